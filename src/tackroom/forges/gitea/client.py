"""`GiteaForge`: the client of Gitea and Forgejo."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal
from urllib.parse import urljoin, urlsplit

from tackroom.core.config.forge import PullRequestState
from tackroom.forges.credentials import Token
from tackroom.forges.errors import ForgeError
from tackroom.forges.gitea import shapes
from tackroom.forges.gitea.access import can_push
from tackroom.forges.gitea.api import collect_pages, get_paged, get_whole, is_refusal, repository_path
from tackroom.forges.gitea.threads import is_reply, reply_to, threads_of
from tackroom.forges.http import ForgeHttp
from tackroom.forges.interface import LOG_BYTES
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
from tackroom.forges.wire import iso_time, segment

# A draft is a pull request whose title has one of these prefixes, unless the server is set to others.
_DRAFT = "WIP: "
_DRAFT_PREFIXES = re.compile(r"\A(?:\s*(?:WIP:|\[WIP\]))+\s*", re.IGNORECASE)
_TITLE_CHARACTERS = 255
_VERDICTS: dict[str, Literal["approved", "changes_requested", "commented"]] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
    "COMMENT": "commented",
}
# The status of a job of the forge's own CI links to the job's page, and says this of one that was cancelled.
_JOB_PAGE = re.compile(r"/actions/(runs/\d+/jobs/\d+)\Z")
_CANCELLED = re.compile(r"(Has been )?cancell?ed", re.IGNORECASE)


class GiteaForge:
    """A `Forge`. `url` is the address of its web pages."""

    # Gitea sets no limit. This is GitHub's, so that a page stays readable.
    text_limit = 65_536

    def __init__(self, url: str, token: Token, environ: Mapping[str, str]) -> None:
        self._url = url
        self._token = token
        self._http = ForgeHttp(f"{url}/api/v1", self._authorise, environ, credential=token.source)
        self._account: Account | None = None

    async def _authorise(self) -> Mapping[str, str]:
        return {"Authorization": f"token {self._token.value}"}

    async def close(self) -> None:
        await self._http.close()

    async def account(self, repository: str) -> Account:
        if self._account is None:
            self._account = shapes.account_of(await self._http.get(shapes.User, "/user"))
        return self._account

    async def git_credentials(self, repository: str) -> tuple[str, str]:
        return (await self.account(repository)).login, self._token.value

    async def repository(self, path: str) -> Repository:
        found = await self._http.get(shapes.Repository, repository_path(path))
        return Repository(found.full_name, found.default_branch, found.parent.full_name if found.parent else None)

    async def can_write(self, repository: str, account: Account) -> bool:
        return await can_push(self._http, repository, account)

    async def activity_since(self, repository: str, since: float) -> Activity:
        """A status, a resolved thread and a base that has moved do not count as updates."""
        query = {"state": "all", "since": iso_time(since)}
        found = await get_paged(self._http, shapes.Issue, f"{repository_path(repository)}/issues", query)
        return Activity(
            issues=tuple(each.number for each in found if each.pull_request is None),
            pull_requests=tuple(each.number for each in found if each.pull_request is not None),
        )

    async def issue(self, repository: str, number: int) -> Issue | None:
        try:
            found = await self._http.get(shapes.Issue, f"{repository_path(repository)}/issues/{number}")
        except ForgeError as error:
            if error.status != 404:
                raise
            # A repository that the token may not see gives the same answer, and that is an error.
            await self.repository(repository)
            return None
        if found.pull_request is not None:
            return None
        return Issue(
            repository=repository,
            number=found.number,
            url=found.html_url,
            title=found.title,
            text=found.body,
            author=found.author,
            is_open=found.state == "open",
            labels=tuple(label.name for label in found.labels or ()),
        )

    async def comments(self, subject: Issue | PullRequest) -> list[Comment]:
        found = await get_whole(self._http, shapes.Remark, f"{_issue_path(subject)}/comments")
        return [each.comment() for each in found]

    async def labellings(self, issue: Issue) -> list[Labelling]:
        return [
            Labelling(id=str(event.id), label=event.label.name, by=event.author, created=event.created_at.timestamp())
            for event in await self._timeline(issue)
            # The text of such an event is 1 if the label was added, and empty if it was removed.
            if event.type == "label" and event.body == "1" and event.label is not None
        ]

    async def _timeline(self, subject: Issue | PullRequest) -> list[shapes.Event]:
        return await get_paged(self._http, shapes.Event, f"{_issue_path(subject)}/timeline")

    async def add_comment(self, subject: Issue | PullRequest, text: str) -> Comment:
        made = await self._http.send(shapes.Remark, "POST", f"{_issue_path(subject)}/comments", {"body": text})
        return made.comment()

    async def pull_request(self, repository: str, number: int) -> PullRequest:
        found = await self._http.get(shapes.Pull, f"{repository_path(repository)}/pulls/{number}")
        return await self._with_closer(_pull_request(repository, found))

    async def _with_closer(self, request: PullRequest) -> PullRequest:
        if request.state != "closed":
            return request
        closers = [event.author for event in await self._timeline(request) if event.type == "close"]
        return replace(request, ended_by=closers[-1] if closers else None)

    async def pull_requests_from(self, repository: str, head_repository: str, branch: str) -> list[PullRequest]:
        found = await get_paged(self._http, shapes.Pull, f"{repository_path(repository)}/pulls", {"state": "open"})
        return [
            _pull_request(repository, each)
            for each in found
            if each.head.ref == branch
            and each.head.repo
            and each.head.repo.full_name.lower() == head_repository.lower()
        ]

    async def open_pull_request(self, new: NewPullRequest) -> PullRequest:
        head = new.branch
        if new.head_repository.lower() != new.repository.lower():
            head = f"{new.head_repository.partition('/')[0]}:{new.branch}"
        body = {"head": head, "base": new.base, "title": _title(new.title, is_draft=new.is_draft), "body": new.text}
        made = await self._http.send(shapes.Pull, "POST", f"{repository_path(new.repository)}/pulls", body)
        return _pull_request(new.repository, made)

    async def edit_pull_request(
        self,
        request: PullRequest,
        *,
        text: str | None = None,
        is_draft: bool | None = None,
        is_open: bool | None = None,
    ) -> PullRequest:
        body = {}
        if text is not None:
            body["body"] = text
        if is_open is not None:
            body["state"] = "open" if is_open else "closed"
        if is_draft is not None:
            # It is read again, since somebody may have changed the title.
            current = await self.pull_request(request.repository, request.number)
            if current.is_draft != is_draft:
                body["title"] = _title(current.title, is_draft=is_draft)
        if body:
            await self._http.request("PATCH", _pull_path(request), body=body)
        return await self.pull_request(request.repository, request.number)

    async def _reviews(self, request: PullRequest) -> list[shapes.Review]:
        """They include requests for a review, and a review of the token's own that is not yet submitted."""
        return await get_paged(self._http, shapes.Review, f"{_pull_path(request)}/reviews")

    async def _line_comments(self, request: PullRequest, review: shapes.Review) -> list[shapes.LineComment]:
        return await get_whole(self._http, shapes.LineComment, f"{_pull_path(request)}/reviews/{review.id}/comments")

    async def reviews(self, request: PullRequest) -> list[Review]:
        return [
            Review(
                Comment(
                    id=f"review-{each.id}",
                    author=each.author,
                    text=each.body,
                    created=each.submitted_at.timestamp(),
                    url=each.html_url or request.url,
                ),
                _VERDICTS[each.state],
            )
            for each in await self._reviews(request)
            if each.state in _VERDICTS and not each.dismissed
        ]

    async def threads(self, request: PullRequest) -> list[Thread]:
        reviews = [each for each in await self._reviews(request) if each.state in _VERDICTS and each.comments_count]
        comments = []
        for review in reviews:
            comments += await self._line_comments(request, review)
        return threads_of(comments, reviews)

    async def reply(self, request: PullRequest, thread: Thread, text: str) -> None:
        await self._clear_pending_review(request)
        review = {"event": "COMMENT", "comments": [reply_to(thread, text)]}
        await self._http.request("POST", f"{_pull_path(request)}/reviews", body=review)

    async def _clear_pending_review(self, request: PullRequest) -> None:
        """A new review would submit the account's pending one. A reply that was cut off leaves one, as a person may."""
        own = await self.account(request.repository)
        for review in await self._reviews(request):
            if review.state != "PENDING" or review.author.id != own.id:
                continue
            comments = await self._line_comments(request, review)
            if not all(map(is_reply, comments)) or (review.body and not comments):
                raise ForgeError(
                    f"{own.login} has begun a review of {request.url}, which a reply would submit. "
                    "Finish that review or delete it."
                )
            await self._http.request("DELETE", f"{_pull_path(request)}/reviews/{review.id}")

    async def _statuses(self, request: PullRequest, commit: str) -> dict[str, shapes.Status]:
        """The latest of each name."""
        path = f"{repository_path(request.repository)}/commits/{segment(commit)}/statuses"
        # The usual order is by the second, in which pages can overlap and miss one.
        found = await get_paged(self._http, shapes.Status, path, {"sort": "leastindex"})
        return {status.context: status for status in found}

    async def set_status(self, request: PullRequest, commit: str, status: CommitStatus) -> None:
        # Gitea trims what it stores.
        name = status.name.strip()
        description = status.description.strip()
        url = status.url or ""
        shown = (await self._statuses(request, commit)).get(name)
        if shown and (shown.status, shown.description, shown.target_url) == (status.state, description, url):
            return
        body = {"context": name, "state": status.state, "description": description, "target_url": url}
        await self._http.request("POST", f"{repository_path(request.repository)}/statuses/{segment(commit)}", body=body)

    async def failed_jobs(self, request: PullRequest, commit: str) -> list[FailedJob]:
        failed = [
            status
            for status in (await self._statuses(request, commit)).values()
            if status.status in ("failure", "error")
            and not (_JOB_PAGE.search(status.target_url) and _CANCELLED.fullmatch(status.description))
        ]
        logs = {}
        if any(_JOB_PAGE.search(status.target_url) for status in failed):
            logs = await self._job_ids(request, commit)
        return [
            FailedJob(
                name=status.context,
                url=self._whole_address(status.target_url),
                summary=status.description,
                log_id=self._log_id(request, self._whole_address(status.target_url), logs),
            )
            for status in failed
        ]

    def _log_id(self, request: PullRequest, url: str, job_ids: Mapping[str, str]) -> str | None:
        """The job's id, or else the end of its page's address, where anybody can get a public repository's log."""
        page = _JOB_PAGE.search(url)
        if page is None or url.lower() != f"{self._url}/{request.repository}{page[0]}".lower():
            return None
        return job_ids.get(url, page[1])

    def _whole_address(self, url: str) -> str:
        if url.startswith("/") and not url.startswith("//"):
            return urljoin(self._url, url)
        return url

    async def _job_ids(self, request: PullRequest, commit: str) -> dict[str, str]:
        """The jobs of the forge's own CI on a commit, by their pages. Gitea 1.25 lists them only to an owner."""
        http = self._http
        path = f"{repository_path(request.repository)}/actions/runs"
        jobs: list[shapes.Job] = []
        try:
            for run in await collect_pages(
                http, path, {"head_sha": commit}, lambda reply: http.parse(shapes.Runs, reply).workflow_runs or []
            ):
                jobs += await collect_pages(
                    http, f"{path}/{run.id}/jobs", {}, lambda reply: http.parse(shapes.Jobs, reply).jobs or []
                )
        except ForgeError as error:
            if not is_refusal(error):
                raise
        # The forge may know itself by another host than `url` has.
        return {self._whole_address(urlsplit(job.html_url).path): str(job.id) for job in jobs}

    async def job_log(self, request: PullRequest, job: FailedJob) -> str | None:
        if job.log_id is None:
            return None
        repository = repository_path(request.repository)
        if job.log_id.isdigit():
            path = f"{repository}/actions/jobs/{job.log_id}/logs"
        else:
            path = f"{self._url}{repository.removeprefix('/repos')}/actions/{job.log_id}/logs"
        try:
            reply = await self._http.request("GET", path, keep_last=LOG_BYTES)
        except ForgeError as error:
            if is_refusal(error):
                return None
            raise
        # A site that is only for those who are signed in sends its page for signing in.
        if reply.headers.get("content-type", "").startswith("text/html"):
            return None
        return reply.body.decode(errors="replace")


def _issue_path(subject: Issue | PullRequest) -> str:
    return f"{repository_path(subject.repository)}/issues/{subject.number}"


def _pull_path(request: PullRequest) -> str:
    return f"{repository_path(request.repository)}/pulls/{request.number}"


def _title(title: str, *, is_draft: bool) -> str:
    title = _DRAFT_PREFIXES.sub("", title) or "Untitled"
    if is_draft:
        title = _DRAFT + title
    if len(title) > _TITLE_CHARACTERS:
        # Gitea counts an ellipsis as three characters.
        return title[: _TITLE_CHARACTERS - 3] + "…"
    return title


def _pull_request(repository: str, found: shapes.Pull) -> PullRequest:
    state: PullRequestState = "closed"
    if found.merged:
        state = "merged"
    elif found.state == "open":
        state = "open"
    return PullRequest(
        repository=repository,
        number=found.number,
        url=found.html_url,
        title=_DRAFT_PREFIXES.sub("", found.title),
        text=found.body,
        author=found.author,
        state=state,
        is_draft=found.draft or _DRAFT_PREFIXES.match(found.title) is not None,
        base=found.base.ref,
        head_commit=found.head.sha,
        ended_by=shapes.account_of(found.merged_by) if found.merged_by else None,
        merge_commit=found.merge_commit_sha or None,
    )
