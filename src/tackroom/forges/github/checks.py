"""CI on GitHub: commit statuses, the jobs of Actions, and the check runs of other apps.

Each takes a permission of its own, and a fine-grained token may lack that of checks. So the jobs of Actions are read
through its own API, and one source that is refused leaves the others.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pydantic import BaseModel

from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.github.api import GitHubApi, root_of
from tackroom.forges.http import MOST_ITEMS, ForgeHttp, Query
from tackroom.forges.interface import LOG_BYTES
from tackroom.forges.types import CommitStatus, FailedJob
from tackroom.forges.wire import PAGE, one_line, segment

T = TypeVar("T")
Page = TypeVar("Page")

_log = logging.getLogger(__name__)

_DESCRIPTION_LIMIT = 140
_SUMMARY_LIMIT = 500
_FAILED = ("failure", "timed_out", "startup_failure")
_JOB_URL = re.compile(r"/actions/runs/[0-9]+/job/[0-9]+")


class _Status(BaseModel):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class _Statuses(BaseModel):
    statuses: list[_Status]


class _Run(BaseModel):
    id: int
    name: str | None = None
    workflow_id: int
    event: str
    head_branch: str | None
    conclusion: str | None
    html_url: str


class _Runs(BaseModel):
    workflow_runs: list[_Run]


class _Step(BaseModel):
    name: str
    conclusion: str | None


class _Job(BaseModel):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    steps: list[_Step] = []


class _Jobs(BaseModel):
    jobs: list[_Job]


class _Output(BaseModel):
    title: str | None
    summary: str | None


class _App(BaseModel):
    id: int


class _CheckRun(BaseModel):
    id: int
    name: str
    conclusion: str | None
    html_url: str | None
    output: _Output
    app: _App | None


class _CheckRuns(BaseModel):
    check_runs: list[_CheckRun]


class Checks:
    def __init__(self, api: GitHubApi) -> None:
        self._api = api
        self._warned: set[tuple[str, str]] = set()

    async def set_status(self, repository: str, commit: str, status: CommitStatus) -> None:
        # GitHub refuses a description that has a character outside the Basic Multilingual Plane, as an emoji is.
        description = one_line(re.sub("[\U00010000-\U0010ffff]", "", status.description), _DESCRIPTION_LIMIT)
        wanted = (status.name.lower(), status.state, description, status.url)
        # A commit takes 1,000 statuses of one name, and each of them is a delivery to every webhook.
        for shown in await self._statuses(repository, commit):
            if (shown.context.lower(), shown.state, shown.description or "", shown.target_url or None) == wanted:
                return
        body = {"context": status.name, "state": status.state, "description": description, "target_url": status.url}
        await self._api.http(repository).request("POST", f"{root_of(repository)}/statuses/{segment(commit)}", body=body)

    async def failed_jobs(self, repository: str, commit: str) -> list[FailedJob]:
        jobs = await self._if_permitted(repository, "Actions", self._failed_actions(repository, commit))
        runs = await self._if_permitted(repository, "Checks", self._failed_checks(repository, commit))
        statuses = await self._if_permitted(repository, "Commit statuses", self._failed_statuses(repository, commit))
        if jobs is None and runs is None and statuses is None:
            raise ForgeError(
                f"{self._api.source} may read no CI results of {repository}. "
                "Let it read Actions, Checks and Commit statuses.",
                status=403,
            )
        if jobs is not None:
            # Each job of Actions is a check run too.
            runs = [run for run in runs or [] if not _JOB_URL.search(run.url)]
        return [*(jobs or []), *(runs or []), *(statuses or [])]

    async def job_log(self, repository: str, log_id: str) -> str | None:
        path = f"{root_of(repository)}/actions/jobs/{segment(log_id)}/logs"
        try:
            reply = await self._api.http(repository).request("GET", path, keep_last=LOG_BYTES)
        except ForgeError as error:
            if isinstance(error, ForgeUnavailable) or error.status not in (403, 404, 410):
                raise
            return None
        return reply.body.decode("utf-8-sig", "replace")

    async def _if_permitted(
        self, repository: str, permission: str, reading: Awaitable[list[FailedJob]]
    ) -> list[FailedJob] | None:
        try:
            return await reading
        except ForgeError as error:
            # A server that has Actions switched off answers 404.
            is_absent = error.status == 404 and permission == "Actions"
            if isinstance(error, ForgeUnavailable) or not (error.status == 403 or is_absent):
                raise
        if (repository, permission) not in self._warned:
            self._warned.add((repository, permission))
            _log.warning(
                "%s may not read %s in %s, so some of CI's results may be missing.",
                self._api.source,
                permission,
                repository,
            )
        return None

    async def _statuses(self, repository: str, commit: str) -> list[_Status]:
        """The latest of each name."""
        path = f"{root_of(repository)}/commits/{segment(commit)}/status"
        return await _listed(self._api.http(repository), _Statuses, lambda page: page.statuses, path, PAGE)

    async def _failed_statuses(self, repository: str, commit: str) -> list[FailedJob]:
        return [
            FailedJob(name=status.context, url=status.target_url or "", summary=status.description or "")
            for status in await self._statuses(repository, commit)
            if status.state in ("failure", "error")
        ]

    async def _failed_actions(self, repository: str, commit: str) -> list[FailedJob]:
        http = self._api.http(repository)
        root = f"{root_of(repository)}/actions/runs"
        runs = await _listed(http, _Runs, lambda page: page.workflow_runs, root, {"head_sha": commit, **PAGE})
        # A workflow runs anew on the same commit when a pull request is reopened or leaves its draft.
        latest = {(run.workflow_id, run.event, run.head_branch): run for run in sorted(runs, key=lambda run: run.id)}
        failed = []
        for run in latest.values():
            # A job may fail in a run that succeeds, by `continue-on-error`. That is only known once the run has ended.
            if run.conclusion not in _FAILED:
                continue
            query: Query = {"filter": "latest", **PAGE}
            jobs = await _listed(http, _Jobs, lambda page: page.jobs, f"{root}/{run.id}/jobs", query)
            failed += [_failed_job(run, job) for job in jobs if job.conclusion in _FAILED]
            if not jobs:
                summary = "The workflow failed before any job started. Its file may be invalid."
                failed.append(FailedJob(name=run.name or "workflow", url=run.html_url, summary=summary))
        return failed

    async def _failed_checks(self, repository: str, commit: str) -> list[FailedJob]:
        path = f"{root_of(repository)}/commits/{segment(commit)}/check-runs"
        query: Query = {"filter": "latest", **PAGE}
        runs = await _listed(self._api.http(repository), _CheckRuns, lambda page: page.check_runs, path, query)
        # GitHub's filter keeps the latest of each suite, and a commit may have several suites of one app.
        latest = {(run.app and run.app.id, run.name): run for run in sorted(runs, key=lambda run: run.id)}
        return [
            FailedJob(
                name=run.name,
                url=run.html_url or "",
                summary=one_line(f"{run.output.title or ''} {run.output.summary or ''}", _SUMMARY_LIMIT),
            )
            for run in latest.values()
            if run.conclusion in _FAILED
        ]


def _failed_job(run: _Run, job: _Job) -> FailedJob:
    steps = [step.name for step in job.steps if step.conclusion in _FAILED]
    return FailedJob(
        name=f"{run.name} / {job.name}" if run.name else job.name,
        url=job.html_url or run.html_url,
        summary=one_line(f"Failed at: {', '.join(steps)}", _SUMMARY_LIMIT) if steps else "",
        log_id=str(job.id),
    )


async def _listed(
    http: ForgeHttp, kind: type[Page], items_of: Callable[[Page], list[T]], path: str, query: Query
) -> list[T]:
    """A whole list whose pages are objects, each with some of its items."""
    items: list[T] = []
    async for page in http.pages(path, query):
        items += items_of(http.parse(kind, page))
        if len(items) > MOST_ITEMS:
            raise http.too_long(path)
    return items
