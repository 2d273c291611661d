"""`GitHubForge`: the `Forge` of GitHub."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import AliasPath, BaseModel, Field

from tackroom.forges.credentials import AppKey, Token
from tackroom.forges.errors import ForgeError
from tackroom.forges.github.access import can_push
from tackroom.forges.github.api import GitHubApi, root_of
from tackroom.forges.github.checks import Checks
from tackroom.forges.github.objects import (
    BOT_SUFFIX,
    CommentObject,
    IssueEvent,
    IssueObject,
    PullObject,
    RepositoryObject,
    ReviewObject,
    account_of,
)
from tackroom.forges.github.threads import THREAD_PREFIX, threads_of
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
from tackroom.forges.wire import PAGE, is_marked_draft, iso_time, segment, title_to_send

_TITLE_LIMIT = 256
_VERDICTS: dict[str, Literal["approved", "changes_requested", "commented"]] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "COMMENTED": "commented",
}
# REST's /user refuses the token of an App or of Actions. This answers for every kind, with `name[bot]` for those two.
_VIEWER = "query { viewer { databaseId login } }"
_TO_DRAFT = "mutation ($id: ID!) { convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }"
_TO_READY = "mutation ($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }"


class _Viewer(BaseModel):
    id: int = Field(validation_alias=AliasPath("data", "viewer", "databaseId"))
    login: str = Field(validation_alias=AliasPath("data", "viewer", "login"))


class _Mutated(BaseModel):
    data: dict[str, object]


class GitHubForge:
    """`url` is the address of the web pages."""

    text_limit = 65_536

    def __init__(self, url: str, credential: Token | AppKey, environ: Mapping[str, str]) -> None:
        self._api = GitHubApi(url, credential, environ)
        self._checks = Checks(self._api)
        self._account: Account | None = None

    async def account(self, repository: str) -> Account:
        if self._account is None:
            viewer = await self._api.graphql(_Viewer, repository, _VIEWER, {})
            self._account = Account(str(viewer.id), viewer.login, viewer.login.endswith(BOT_SUFFIX))
        return self._account

    async def git_credentials(self, repository: str) -> tuple[str, str]:
        return "x-access-token", await self._api.token(repository)

    async def repository(self, path: str) -> Repository:
        found = await self._api.http(path).get(RepositoryObject, root_of(path))
        return Repository(found.full_name, found.default_branch, found.parent.full_name if found.parent else None)

    async def can_write(self, repository: str, account: Account) -> bool:
        return await can_push(self._api, repository, account)

    async def activity_since(self, repository: str, since: float) -> Activity:
        # In the order of creation, an update during the paging can repeat an item but cannot hide one.
        query: Query = {"state": "all", "since": iso_time(since), "sort": "created", "direction": "asc", **PAGE}
        found = await self._api.http(repository).get_all(IssueObject, f"{root_of(repository)}/issues", query)
        return Activity(
            issues=tuple(sorted({each.number for each in found if each.pull_request is None})),
            pull_requests=tuple(sorted({each.number for each in found if each.pull_request is not None})),
        )

    async def issue(self, repository: str, number: int) -> Issue | None:
        try:
            found = await self._api.http(repository).get(IssueObject, f"{root_of(repository)}/issues/{number}")
        except ForgeError as error:
            if error.status not in (404, 410):
                raise
            # A repository that the token may not see gives the same answer, and that is an error.
            await self.repository(repository)
            return None
        if found.pull_request is not None:
            return None
        # GitHub redirects alike for a repository that was renamed, and for an issue that went to another one.
        home = "/".join(found.repository_url.split("/")[-2:]).lower()
        if home != repository.lower() and home != (await self.repository(repository)).path.lower():
            return None
        return found.issue(repository)

    async def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        path = f"{root_of(subject.repository)}/issues/{subject.number}/comments"
        return [each.comment() for each in await self._api.http(subject.repository).get_all(CommentObject, path, PAGE)]

    async def labellings(self, issue: Issue) -> list[Labelling]:
        path = f"{root_of(issue.repository)}/issues/{issue.number}/events"
        return [
            Labelling(
                id=f"event-{each.id}",
                label=each.label.name,
                by=account_of(each.actor),
                created=each.created_at.timestamp(),
            )
            for each in await self._api.http(issue.repository).get_all(IssueEvent, path, PAGE)
            if each.event == "labeled" and each.label and each.created_at
        ]

    async def add_comment(self, subject: Issue | PullRequest, text: str) -> Comment:
        path = f"{root_of(subject.repository)}/issues/{subject.number}/comments"
        return (await self._api.http(subject.repository).send(CommentObject, "POST", path, {"body": text})).comment()

    async def pull_request(self, repository: str, number: int) -> PullRequest:
        http = self._api.http(repository)
        found = await http.get(PullObject, f"{root_of(repository)}/pulls/{number}")
        if found.state == "open" or found.merged_at:
            return found.pull_request(repository)
        # Only its issue says who closed it.
        issue = await http.get(IssueObject, f"{root_of(repository)}/issues/{number}")
        return found.pull_request(repository, issue.closed_by)

    async def pull_requests_from(self, repository: str, head_repository: str, branch: str) -> list[PullRequest]:
        http = self._api.http(repository)
        head = await http.get(RepositoryObject, root_of(head_repository))
        owner = head.full_name.partition("/")[0]
        query: Query = {"state": "open", "head": f"{owner}:{branch}", "sort": "created", "direction": "asc", **PAGE}
        # The filter knows only the owner, and an organisation may have several forks of one repository.
        return [
            each.pull_request(repository)
            for each in await http.get_all(PullObject, f"{root_of(repository)}/pulls", query)
            if each.head.repo and each.head.repo.id == head.id and each.head.ref == branch
        ]

    async def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        http = self._api.http(new.repository)
        body: dict[str, Any] = {
            "title": title_to_send(new.title, _TITLE_LIMIT, is_marked=False),
            "body": new.text,
            "base": new.base,
            "head": new.branch,
            "draft": new.is_draft,
        }
        if new.head_repository.lower() != new.repository.lower():
            # A redirect follows a renamed repository in the path, but not in the body.
            head = (await http.get(RepositoryObject, root_of(new.head_repository))).full_name
            body["head"] = f"{head.partition('/')[0]}:{new.branch}"
            body["head_repo"] = head
            # Only a person who owns the fork may allow that, and GitHub refuses the request of any other.
            body["maintainer_can_modify"] = False
        path = f"{root_of(new.repository)}/pulls"
        try:
            opened = await http.send(PullObject, "POST", path, body)
        except ForgeError as error:
            if not _says_no_drafts(error):
                raise
            body["draft"] = False
            body["title"] = title_to_send(new.title, _TITLE_LIMIT, is_marked=True)
            opened = await http.send(PullObject, "POST", path, body)
        return opened.pull_request(new.repository)

    async def edit_pull_request(
        self,
        request: PullRequest,
        *,
        text: str | None = None,
        is_draft: bool | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        # Only an open pull request can become a draft, so it opens first and closes last.
        if is_open:
            await self._patch(request, {"state": "open"})
        if is_draft is not None:
            await self._set_draft(request, is_draft)
        if text is not None:
            await self._patch(request, {"body": text})
        if is_open is False:
            await self._patch(request, {"state": "closed"})
        return await self.pull_request(request.repository, request.number)

    async def reviews(self, request: PullRequest) -> list[Review]:
        reviews = []
        for each in await self._api.http(request.repository).get_all(ReviewObject, f"{_path(request)}/reviews", PAGE):
            if each.state in _VERDICTS and each.submitted_at:
                comment = Comment(
                    id=f"review-{each.id}",
                    author=account_of(each.user),
                    text=each.body or "",
                    created=each.submitted_at.timestamp(),
                    url=each.html_url,
                )
                reviews.append(Review(comment, _VERDICTS[each.state]))
        return sorted(reviews, key=lambda review: review.comment.created)

    async def threads(self, request: PullRequest) -> list[Thread]:
        return await threads_of(self._api, request)

    async def reply(self, request: PullRequest, thread: Thread, text: str) -> None:
        # Not by GraphQL, which would hide the reply in a review that the token's user has yet to submit.
        path = f"{_path(request)}/comments/{segment(thread.id.removeprefix(THREAD_PREFIX))}/replies"
        await self._api.http(request.repository).request("POST", path, body={"body": text})

    async def set_status(self, request: PullRequest, commit: str, status: CommitStatus) -> None:
        await self._checks.set_status(request.repository, commit, status)

    async def failed_jobs(self, request: PullRequest, commit: str) -> list[FailedJob]:
        return await self._checks.failed_jobs(request.repository, commit)

    async def job_log(self, request: PullRequest, job: FailedJob) -> str | None:
        if job.log_id is None:
            return None
        return await self._checks.job_log(request.repository, job.log_id)

    async def close(self) -> None:
        await self._api.close()

    async def _patch(self, request: PullRequest, changes: Mapping[str, str]) -> None:
        await self._api.http(request.repository).request("PATCH", _path(request), body=changes)

    async def _set_draft(self, request: PullRequest, is_draft: bool) -> None:
        # Read anew, since a person may have changed the title.
        now = await self._api.http(request.repository).get(PullObject, _path(request))
        is_marked = is_marked_draft(now.title)
        if is_draft and not (now.draft or is_marked):
            try:
                await self._api.graphql(_Mutated, request.repository, _TO_DRAFT, {"id": now.node_id})
            except ForgeError as error:
                if not _says_no_drafts(error):
                    raise
                await self._patch(request, {"title": title_to_send(now.title, _TITLE_LIMIT, is_marked=True)})
        if not is_draft and now.draft:
            await self._api.graphql(_Mutated, request.repository, _TO_READY, {"id": now.node_id})
        if not is_draft and is_marked:
            await self._patch(request, {"title": title_to_send(now.title, _TITLE_LIMIT, is_marked=False)})


def _path(request: PullRequest) -> str:
    return f"{root_of(request.repository)}/pulls/{request.number}"


def _says_no_drafts(error: ForgeError) -> bool:
    return "draft pull requests are not supported" in str(error).lower()
