"""`GitLabForge`: the `Forge` of GitLab."""

from collections.abc import Mapping

from tackroom.forges.credentials import Token
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.gitlab import discussions, pipelines
from tackroom.forges.gitlab.api import GitLabApi
from tackroom.forges.gitlab.objects import (
    IssueObject,
    LabelEvent,
    Member,
    MergeRequest,
    Note,
    Numbered,
    Profile,
    User,
    account_of,
)
from tackroom.forges.http import Query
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
from tackroom.forges.wire import PAGE, iso_time, segment, title_to_send

_TITLE_LIMIT = 255
# In this order, an update during the paging can repeat an item but cannot hide one.
_OLDEST_FIRST: Query = {"order_by": "created_at", "sort": "asc", **PAGE}


class GitLabForge:
    """`url` is the address of the web pages, with its path if GitLab is served below one."""

    # GitLab takes about a million, which it counts in bytes in places. A character has four at most.
    text_limit = 250_000

    def __init__(self, url: str, token: Token, environ: Mapping[str, str]) -> None:
        self._api = GitLabApi(url, token, environ)
        self._http = self._api.http
        self._account: Account | None = None

    async def account(self, repository: str) -> Account:
        if self._account is None:
            self._account = account_of(await self._http.get(User, "/user"))
        return self._account

    async def git_credentials(self, repository: str) -> tuple[str, str]:
        # An OAuth token needs this name, and the other kinds take any.
        return "oauth2", self._api.token

    async def repository(self, path: str) -> Repository:
        found = await self._api.project(path)
        if not found.default_branch:
            raise ForgeError(f"{path} has no branch yet, or {self._api.source} may not read its code.")
        parent = found.forked_from_project.path_with_namespace if found.forked_from_project else None
        return Repository(found.path_with_namespace, found.default_branch, parent)

    async def can_write(self, repository: str, account: Account) -> bool:
        if not account.id:
            return False
        # `all` takes in the members of its groups, and of the groups that it is shared with.
        path = f"{await self._api.root_of(repository)}/members/all/{segment(account.id)}"
        try:
            member = await self._http.get(Member, path)
        except ForgeError as error:
            _require_absent(error)
            return False
        return member.can_write() and not (await self._http.get(Profile, f"/users/{segment(account.id)}")).bot

    async def activity_since(self, repository: str, since: float) -> Activity:
        root = await self._api.root_of(repository)
        query = {"state": "all", "updated_after": iso_time(since), **_OLDEST_FIRST}
        requests = await self._http.get_all(Numbered, f"{root}/merge_requests", {"view": "simple", **query})
        try:
            issues = await self._http.get_all(Numbered, f"{root}/issues", query)
        except ForgeError as error:
            # A project that keeps its issues elsewhere has them switched off.
            if isinstance(error, ForgeUnavailable) or error.status != 403:
                raise
            issues = []
        return Activity(
            issues=tuple(sorted({each.iid for each in issues})),
            pull_requests=tuple(sorted({each.iid for each in requests})),
        )

    async def issue(self, repository: str, number: int) -> Issue | None:
        path = f"{await self._api.root_of(repository)}/issues/{number}"
        try:
            return (await self._http.get(IssueObject, path)).issue(repository)
        except ForgeError as error:
            _require_absent(error)
            return None

    async def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        return await discussions.comments_on(self._api, subject)

    async def labellings(self, issue: Issue) -> list[Labelling]:
        events = await self._http.get_all(LabelEvent, f"{await self._api.path_of(issue)}/resource_label_events", PAGE)
        return [
            Labelling(
                id=f"event-{each.id}",
                label=each.label.name,
                by=account_of(each.user),
                created=each.created_at.timestamp(),
            )
            for each in sorted(events, key=lambda each: (each.created_at, each.id))
            if each.action == "add" and each.label
        ]

    async def add_comment(self, subject: Issue | PullRequest, text: str) -> Comment:
        note = await self._http.send(Note, "POST", f"{await self._api.path_of(subject)}/notes", {"body": text})
        return note.comment(subject)

    async def pull_request(self, repository: str, number: int) -> PullRequest:
        path = f"{await self._api.root_of(repository)}/merge_requests/{number}"
        return (await self._http.get(MergeRequest, path)).pull_request(repository)

    async def pull_requests_from(self, repository: str, head_repository: str, branch: str) -> list[PullRequest]:
        source = await self._api.project_id(head_repository)
        path = f"{await self._api.root_of(repository)}/merge_requests"
        # Any fork may have a branch of the same name.
        return [
            each.pull_request(repository)
            for each in await self._http.get_all(
                MergeRequest, path, {"state": "opened", "source_branch": branch, **_OLDEST_FIRST}
            )
            if each.source_project_id == source
        ]

    async def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        body = {
            "title": title_to_send(new.title, _TITLE_LIMIT, is_marked=new.is_draft),
            "description": new.text,
            "source_branch": new.branch,
            "target_branch": new.base,
            "target_project_id": await self._api.project_id(new.repository),
        }
        # It is asked of the project that has the branch, and is numbered in the target.
        path = f"{await self._api.root_of(new.head_repository)}/merge_requests"
        return (await self._http.send(MergeRequest, "POST", path, body)).pull_request(new.repository)

    async def edit_pull_request(
        self,
        request: PullRequest,
        *,
        text: str | None = None,
        is_draft: bool | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        # Read anew, since a person may have changed the title.
        now = await self.pull_request(request.repository, request.number)
        changes = {}
        if text is not None:
            changes["description"] = text
        if is_draft is not None and is_draft != now.is_draft:
            changes["title"] = title_to_send(now.title, _TITLE_LIMIT, is_marked=is_draft)
        if is_open is not None and is_open != (now.state == "open"):
            changes["state_event"] = "reopen" if is_open else "close"
        if not changes:
            return now
        edited = await self._http.send(MergeRequest, "PUT", await self._api.path_of(request), changes)
        return edited.pull_request(request.repository)

    async def reviews(self, request: PullRequest) -> list[Review]:
        return await discussions.reviews_of(self._api, request)

    async def threads(self, request: PullRequest) -> list[Thread]:
        return await discussions.threads_of(self._api, request)

    async def reply(self, request: PullRequest, thread: Thread, text: str) -> None:
        path = f"{await self._api.path_of(request)}/discussions/{segment(thread.id)}/notes"
        await self._http.request("POST", path, body={"body": text})

    async def set_status(self, request: PullRequest, commit: str, status: CommitStatus) -> None:
        await pipelines.set_status(self._api, request, commit, status)

    async def failed_jobs(self, request: PullRequest, commit: str) -> list[FailedJob]:
        return await pipelines.failed_jobs(self._api, request, commit)

    async def job_log(self, request: PullRequest, job: FailedJob) -> str | None:
        if job.log_id is None:
            return None
        return await pipelines.job_log(self._api, job.log_id)

    async def close(self) -> None:
        await self._http.close()


def _require_absent(error: ForgeError) -> None:
    """Raise unless the error means that the thing does not exist. A hidden project gives 404 as well."""
    if error.status != 404 or "Project Not Found" in str(error):
        raise error
