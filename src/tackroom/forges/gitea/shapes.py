"""The parts of Gitea's JSON that are read. Go writes an empty list as null, so a list may be None."""

from pydantic import AwareDatetime, BaseModel

from tackroom.forges.types import Account, Comment

# Gitea gives these two ids to the author of what a deleted user wrote, and to its own CI.
_GHOST = -1
_ACTIONS = -2


class Identified(BaseModel):
    id: int


class User(Identified):
    login: str


def account_of(user: User | None) -> Account:
    if user is None or user.id in (0, _GHOST):
        return Account("", "ghost")
    return Account(str(user.id), user.login, is_bot=user.id == _ACTIONS)


class Written(Identified):
    """Anything that has an author and a text."""

    user: User | None = None
    # Who wrote it on another forge. `user` is then whoever imported it, and their rights must not count.
    original_author: str = ""
    body: str = ""
    html_url: str

    @property
    def author(self) -> Account:
        if self.original_author:
            return Account("", self.original_author)
        return account_of(self.user)


class Remark(Written):
    created_at: AwareDatetime

    def comment(self) -> Comment:
        created = self.created_at.timestamp()
        return Comment(id=str(self.id), author=self.author, text=self.body, created=created, url=self.html_url)


class LineComment(Remark):
    pull_request_review_id: int
    path: str
    position: int
    original_position: int
    diff_hunk: str = ""
    resolver: User | None = None


class Review(Written):
    state: str
    commit_id: str = ""
    dismissed: bool = False
    comments_count: int
    # Despite its name, this is when the review was begun.
    submitted_at: AwareDatetime


class Label(BaseModel):
    name: str


class Event(Remark):
    type: str
    label: Label | None = None


class Named(Identified):
    full_name: str


class Repository(Named):
    default_branch: str
    parent: Named | None = None


class Issue(Written):
    number: int
    title: str
    state: str
    labels: list[Label] | None = None
    pull_request: dict[str, object] | None = None


class Branch(BaseModel):
    ref: str
    sha: str
    repo: Named | None = None


class Pull(Written):
    number: int
    title: str
    state: str
    draft: bool = False
    merged: bool
    merged_by: User | None = None
    merge_commit_sha: str | None = None
    base: Branch
    head: Branch


class Status(Identified):
    context: str
    status: str
    description: str = ""
    target_url: str = ""


class Job(Identified):
    html_url: str


class Jobs(BaseModel):
    jobs: list[Job] | None = None


class Runs(BaseModel):
    workflow_runs: list[Job] | None = None


class Team(Identified):
    name: str
    permission: str
    units_map: dict[str, str] | None = None


class Permission(BaseModel):
    permission: str


class OrganisationRole(BaseModel):
    is_owner: bool
