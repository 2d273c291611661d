"""The fields that we read of GitLab's objects, and what they are in our terms."""

import re
from datetime import UTC, date, datetime

from pydantic import AwareDatetime, BaseModel

from tackroom.core.config.forge import PullRequestState
from tackroom.forges.types import Account, Comment, Issue, PullRequest
from tackroom.forges.wire import is_marked_draft, unmarked

DELETED = Account("", "ghost")
_DEVELOPER = 30
# A note does not say whether its author is a bot. These are the names that GitLab gives its own. A service account
# may have any name, and is known by its profile.
_BOT_NAME = re.compile(
    r"(project|group)_[0-9]+_bot([0-9]*|_[0-9a-f]+)|service_account_\w+"
    r"|(alert|support|automation|visual-review)-bot|GitLab-(Admin|Llm|Security)-Bot|GitLabDuo"
)


class User(BaseModel):
    id: int
    username: str


class Profile(BaseModel):
    bot: bool = False


def account_of(user: User | None) -> Account:
    # What a deleted user wrote goes to nobody, or to the one user `ghost`.
    if user is None or user.username == DELETED.login:
        return DELETED
    return Account(str(user.id), user.username, bool(_BOT_NAME.fullmatch(user.username)))


class Member(BaseModel):
    access_level: int
    # That of the user, who may be blocked, banned or deactivated.
    state: str
    # Only in the paid editions, where a member may be waiting for a seat.
    membership_state: str = "active"
    expires_at: date | None = None

    def can_write(self) -> bool:
        # A membership ends as that day begins, but is removed some time later.
        has_expired = self.expires_at is not None and self.expires_at <= datetime.now(UTC).date()
        is_active = self.state == "active" and self.membership_state == "active"
        return self.access_level >= _DEVELOPER and is_active and not has_expired


class ProjectName(BaseModel):
    id: int
    path_with_namespace: str


class Project(ProjectName):
    # Missing where the token may not read the code.
    default_branch: str | None = None
    forked_from_project: ProjectName | None = None
    only_allow_merge_if_pipeline_succeeds: bool | None = True


class Numbered(BaseModel):
    iid: int


class IssueObject(Numbered):
    web_url: str
    title: str
    description: str | None
    author: User | None
    state: str
    labels: list[str]
    confidential: bool

    def issue(self, repository: str) -> Issue:
        return Issue(
            repository=repository,
            number=self.iid,
            url=self.web_url,
            title=self.title,
            text=self.description or "",
            author=account_of(self.author),
            is_open=self.state == "opened",
            labels=tuple(self.labels),
            is_confidential=self.confidential,
        )


class Label(BaseModel):
    name: str


class LabelEvent(BaseModel):
    id: int
    action: str
    user: User | None
    created_at: AwareDatetime
    # None: the label was deleted.
    label: Label | None


class MergeRequest(Numbered):
    web_url: str
    title: str
    description: str | None
    author: User | None
    state: str
    draft: bool = False
    target_branch: str
    source_branch: str
    # None: the fork was deleted.
    source_project_id: int | None
    sha: str | None
    merge_user: User | None = None
    closed_by: User | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None

    def pull_request(self, repository: str) -> PullRequest:
        # It is `locked` while a merge is under way, which may yet fail.
        state: PullRequestState = "open"
        ended_by = None
        merge_commit = None
        if self.state == "closed":
            state = "closed"
            ended_by = self.closed_by
        elif self.state == "merged":
            state = "merged"
            ended_by = self.merge_user
            # A fast-forward makes no merge commit.
            merge_commit = self.merge_commit_sha or self.squash_commit_sha or self.sha
        return PullRequest(
            repository=repository,
            number=self.iid,
            url=self.web_url,
            title=unmarked(self.title),
            text=self.description or "",
            author=account_of(self.author),
            state=state,
            is_draft=self.draft or is_marked_draft(self.title),
            base=self.target_branch,
            head_commit=self.sha or "",
            ended_by=account_of(ended_by) if ended_by else None,
            merge_commit=merge_commit,
        )


class Lines(BaseModel):
    old_line: int | None = None
    new_line: int | None = None


class LineRange(BaseModel):
    start: Lines | None = None


class Position(Lines):
    head_sha: str | None = None
    old_path: str | None = None
    new_path: str | None = None
    line_range: LineRange | None = None


class Note(BaseModel):
    id: int
    body: str
    author: User | None
    created_at: AwareDatetime
    system: bool
    # Two names for one thing, of which `confidential` is the older.
    internal: bool | None = None
    confidential: bool | None = None
    resolvable: bool = False
    resolved: bool | None = None
    position: Position | None = None

    @property
    def is_public_comment(self) -> bool:
        return not (self.system or self.internal or self.confidential)

    def comment(self, subject: Issue | PullRequest) -> Comment:
        return Comment(
            id=f"note-{self.id}",
            author=account_of(self.author),
            text=self.body,
            created=self.created_at.timestamp(),
            url=f"{subject.url}#note_{self.id}",
        )


class Discussion(BaseModel):
    id: str
    # A comment that nobody has replied to.
    individual_note: bool
    notes: list[Note]
