"""`Forge`: all that tackroom asks of a forge. It has no way to approve or to merge."""

from typing import Protocol

from tackroom.forges.types import (
    Account,
    Activity,
    Comment,
    CommitStatus,
    FailedJob,
    Issue,
    Labelling,
    NewPullRequest,
    PullRequest,
    Repository,
    Review,
    Thread,
)

# Of a job's log, only the end is kept.
LOG_BYTES = 2**20


class Forge(Protocol):
    """A client that is signed in to one forge. Lists are whole, and oldest first. Every method raises `ForgeError`.

    A write that got no answer is never repeated here, since it may have landed. The caller looks before it writes.
    """

    # The longest description or comment that it takes, in characters.
    text_limit: int

    async def account(self, repository: str) -> Account:
        """The account that writes as this client, in the form that it has as the `author` of a comment."""

    async def git_credentials(self, repository: str) -> tuple[str, str]:
        """The user name and the password with which git can push over HTTP."""

    async def repository(self, path: str) -> Repository: ...

    async def can_write(self, repository: str, account: Account) -> bool:
        """Whether the account may push to the repository now. It raises where the forge will not say.

        It is false for a bot that `Account.is_bot` does not show to be one.
        """

    async def activity_since(self, repository: str, since: float) -> Activity:
        """The issues and the pull requests, open or not, that were updated at this time or later."""

    async def issue(self, repository: str, number: int) -> Issue | None:
        """None: there is no such issue, or the number is a pull request's."""

    async def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        """What people wrote outside any review. What only the project's members may read is left out."""

    async def labellings(self, issue: Issue) -> list[Labelling]: ...

    async def add_comment(self, subject: Issue | PullRequest, text: str) -> Comment: ...

    async def pull_request(self, repository: str, number: int) -> PullRequest: ...

    async def pull_requests_from(self, repository: str, head_repository: str, branch: str) -> list[PullRequest]:
        """Those that are open, from this branch into any of the repository's."""

    async def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        """The title is cut to fit. Where the repository has no drafts, it marks one in the title."""

    async def edit_pull_request(
        self,
        request: PullRequest,
        *,
        text: str | None = None,
        is_draft: bool | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        """Change what is given, and nothing else."""

    async def reviews(self, request: PullRequest) -> list[Review]: ...

    async def threads(self, request: PullRequest) -> list[Thread]: ...

    async def reply(self, request: PullRequest, thread: Thread, text: str) -> None:
        """Add a comment to the thread. It stays unresolved, since that is for the reviewer to say."""

    async def set_status(self, request: PullRequest, commit: str, status: CommitStatus) -> None:
        """Show a status on a commit of the pull request. It does nothing if the commit shows that already."""

    async def failed_jobs(self, request: PullRequest, commit: str) -> list[FailedJob]:
        """Those that were cancelled, or that are allowed to fail, are left out."""

    async def job_log(self, request: PullRequest, job: FailedJob) -> str | None:
        """The last `LOG_BYTES` of a job's log. None: it has none, it has expired, or the token may not read it."""

    async def close(self) -> None: ...
