"""The fields that we read of GitHub's REST objects, and what they are in our terms."""

from pydantic import AwareDatetime, BaseModel

from tackroom.core.config.forge import PullRequestState
from tackroom.forges.types import Account, Comment, Issue, PullRequest
from tackroom.forges.wire import is_marked_draft, unmarked

DELETED = Account("", "ghost")
BOT_SUFFIX = "[bot]"


class User(BaseModel):
    id: int
    login: str
    type: str = "User"


def account_of(user: User | None) -> Account:
    # What a deleted user wrote goes to nobody, or to the one user `ghost`.
    if user is None or user.login == DELETED.login:
        return DELETED
    return Account(str(user.id), user.login, user.type == "Bot")


class RepositoryName(BaseModel):
    id: int
    full_name: str


class RepositoryObject(RepositoryName):
    default_branch: str
    owner: User | None = None
    parent: RepositoryName | None = None


class Permission(BaseModel):
    permission: str
    user: User | None = None


class Label(BaseModel):
    name: str = ""


class IssueObject(BaseModel):
    number: int
    html_url: str
    repository_url: str
    title: str
    body: str | None = None
    user: User | None
    state: str
    labels: list[Label | str]
    closed_by: User | None = None
    # Every pull request is an issue too, and has this.
    pull_request: dict[str, object] | None = None

    def issue(self, repository: str) -> Issue:
        return Issue(
            repository=repository,
            number=self.number,
            url=self.html_url,
            title=self.title,
            text=self.body or "",
            author=account_of(self.user),
            is_open=self.state == "open",
            labels=tuple(label if isinstance(label, str) else label.name for label in self.labels),
        )


class IssueEvent(BaseModel):
    id: int | None = None
    event: str = ""
    actor: User | None = None
    created_at: AwareDatetime | None = None
    label: Label | None = None


class CommentObject(BaseModel):
    id: int
    user: User | None
    body: str | None = None
    created_at: AwareDatetime
    html_url: str

    def comment(self) -> Comment:
        # Comments, reviews and review comments are numbered apart, so each kind has a prefix.
        return Comment(
            id=f"comment-{self.id}",
            author=account_of(self.user),
            text=self.body or "",
            created=self.created_at.timestamp(),
            url=self.html_url,
        )


class ReviewObject(BaseModel):
    id: int
    user: User | None
    body: str | None = None
    state: str
    html_url: str
    submitted_at: AwareDatetime | None = None


class Branch(BaseModel):
    ref: str
    sha: str
    # None: the fork was deleted.
    repo: RepositoryName | None = None


class PullObject(BaseModel):
    number: int
    node_id: str
    html_url: str
    title: str
    body: str | None
    user: User | None
    state: str
    draft: bool = False
    head: Branch
    base: Branch
    merged_at: AwareDatetime | None
    merged_by: User | None = None
    merge_commit_sha: str | None = None

    def pull_request(self, repository: str, closed_by: User | None = None) -> PullRequest:
        state: PullRequestState = "open" if self.state == "open" else "closed"
        if self.merged_at:
            state = "merged"
        ended_by = self.merged_by or closed_by
        return PullRequest(
            repository=repository,
            number=self.number,
            url=self.html_url,
            title=unmarked(self.title),
            text=self.body or "",
            author=account_of(self.user),
            state=state,
            is_draft=self.draft or is_marked_draft(self.title),
            base=self.base.ref,
            head_commit=self.head.sha,
            ended_by=account_of(ended_by) if ended_by else None,
            # Before a merge, it names a trial merge that is on no branch.
            merge_commit=self.merge_commit_sha if self.merged_at else None,
        )
