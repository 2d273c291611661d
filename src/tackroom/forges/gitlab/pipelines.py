"""CI on GitLab, where every job and every commit status belongs to a pipeline.

A merge request's pipelines may be in its fork or in its target. One of merged results does not run on the merge
request's commit, but on a trial merge of it.
"""

import asyncio
import re

from pydantic import BaseModel

from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.gitlab.api import GitLabApi
from tackroom.forges.gitlab.objects import MergeRequest
from tackroom.forges.http import Query
from tackroom.forges.interface import LOG_BYTES
from tackroom.forges.types import CommitStatus, FailedJob, PullRequest
from tackroom.forges.wire import PAGE, one_line, segment

# GitLab starts a commit's pipeline in the background. These are the pauses between looks for it.
START_SECONDS = (1.0, 2.0, 3.0, 4.0)
_FIELD_LIMIT = 255
_STATES = {"success": "success", "failure": "failed"}
# GitLab nests child pipelines two deep.
_MOST_NESTING = 2
_MERGED_RESULTS = re.compile(r"refs/merge-requests/[0-9]+/merge")
# Older pipelines of merged results are not looked at, since each takes a request to match with its commit.
_MOST_TRIAL_MERGES = 5
_FAILED: Query = {"scope": "failed", **PAGE}


class _Pipeline(BaseModel):
    id: int
    project_id: int
    sha: str
    ref: str
    status: str
    source: str | None = None
    web_url: str


class _Commit(BaseModel):
    parent_ids: list[str]


class _Job(BaseModel):
    id: int
    name: str
    stage: str
    allow_failure: bool
    failure_reason: str | None = None
    web_url: str
    # Only for a job that starts another pipeline.
    downstream_pipeline: _Pipeline | None = None


class _Status(BaseModel):
    id: int
    name: str
    status: str
    description: str | None = None
    target_url: str | None = None
    allow_failure: bool = False


async def set_status(api: GitLabApi, request: PullRequest, commit: str, status: CommitStatus) -> None:
    """Add the status to the commit's pipeline. A success is never all of one under "pipelines must succeed"."""
    state = _STATES[status.state]
    description = one_line(status.description, _FIELD_LIMIT)
    url = status.url if status.url and len(status.url) <= _FIELD_LIMIT else None
    body: dict[str, str | int] = {"name": status.name, "state": state, "description": description}
    if url:
        body["target_url"] = url
    must_succeed = (await api.project(request.repository)).only_allow_merge_if_pipeline_succeeds
    pipeline = await _judged_pipeline(api, request, commit, START_SECONDS if must_succeed else ())
    statuses = await _statuses(api, pipeline) if pipeline else []
    # As the only member of a pipeline that could not start, the status would decide its result.
    if pipeline and pipeline.status == "failed" and not statuses:
        return
    if must_succeed and state == "success" and all(each.name == status.name for each in statuses):
        raise ForgeError(
            f"Pipelines must succeed in {request.repository}, and no CI has begun on the commit. By itself, the status "
            "would pass for that pipeline."
        )
    if pipeline:
        for shown in (each for each in statuses if each.name == status.name):
            if (shown.status, shown.description or "", shown.target_url or None) == (state, description, url):
                return
        path = f"/projects/{pipeline.project_id}/statuses/{segment(pipeline.sha)}"
        body |= {"pipeline_id": pipeline.id, "ref": pipeline.ref}
    else:
        found = await api.http.get(MergeRequest, await api.path_of(request))
        if found.source_project_id is None:
            raise ForgeError(f"The fork that {request.url} came from was deleted, so it can show no status.")
        path = f"/projects/{found.source_project_id}/statuses/{segment(commit)}"
        body["ref"] = found.source_branch
    try:
        await api.http.request("POST", path, body=body)
    except ForgeError as error:
        if error.status == 409:
            raise ForgeUnavailable(str(error), status=409) from None
        raise


async def failed_jobs(api: GitLabApi, request: PullRequest, commit: str) -> list[FailedJob]:
    failed = []
    for pipeline in await _pipelines_of(api, request, commit):
        jobs, ids = await _failed_in(api, pipeline, nesting=0)
        statuses = await _statuses(api, pipeline)
        failed += jobs
        # The list of statuses has the pipeline's own jobs too.
        failed += [
            FailedJob(name=each.name, url=each.target_url or pipeline.web_url, summary=each.description or "")
            for each in statuses
            if each.status == "failed" and not each.allow_failure and each.id not in ids
        ]
        if pipeline.status == "failed" and not statuses:
            summary = "The pipeline failed before any job did. Its configuration may be invalid."
            failed.append(FailedJob(name="pipeline", url=pipeline.web_url, summary=summary))
    return failed


async def job_log(api: GitLabApi, log_id: str) -> str | None:
    project, _, job = log_id.partition("/")
    try:
        path = f"/projects/{segment(project)}/jobs/{segment(job)}/trace"
        reply = await api.http.request("GET", path, keep_last=LOG_BYTES)
    except ForgeError as error:
        if isinstance(error, ForgeUnavailable) or error.status not in (403, 404):
            raise
        return None
    # An erased log comes as an empty one.
    return reply.body.decode("utf-8-sig", "replace") or None


async def _judged_pipeline(
    api: GitLabApi, request: PullRequest, commit: str, pauses: tuple[float, ...]
) -> _Pipeline | None:
    """The one that GitLab judges the merge request by: its own before its branch's."""
    pipelines = await _pipelines_of(api, request, commit)
    for pause in pauses:
        if pipelines:
            break
        await asyncio.sleep(pause)
        pipelines = await _pipelines_of(api, request, commit)
    return max(
        pipelines, key=lambda each: (each.ref.startswith("refs/"), each.source != "external", each.id), default=None
    )


async def _pipelines_of(api: GitLabApi, request: PullRequest, commit: str) -> list[_Pipeline]:
    """The latest pipeline of each kind that ran on the commit, oldest first."""
    listed = await api.http.get_all(_Pipeline, f"{await api.path_of(request)}/pipelines")
    latest: dict[tuple[str, bool], _Pipeline] = {}
    trial_merges = 0
    for pipeline in sorted(listed, key=lambda each: -each.id):
        # A merge request's own pipeline replaces its last, whether it runs on its head or on a trial merge.
        place = "merge request" if pipeline.ref.startswith("refs/") else pipeline.ref
        kind = (place, pipeline.source == "external")
        if kind in latest:
            continue
        if pipeline.sha == commit:
            latest[kind] = pipeline
        elif _MERGED_RESULTS.fullmatch(pipeline.ref) and trial_merges < _MOST_TRIAL_MERGES:
            trial_merges += 1
            if await _is_merge_of(api, pipeline, commit):
                latest[kind] = pipeline
    return sorted(latest.values(), key=lambda each: each.id)


async def _is_merge_of(api: GitLabApi, pipeline: _Pipeline, commit: str) -> bool:
    try:
        path = f"/projects/{pipeline.project_id}/repository/commits/{segment(pipeline.sha)}"
        return commit in (await api.http.get(_Commit, path)).parent_ids[1:]
    except ForgeError as error:
        # An old trial merge is on no ref, and may have been pruned.
        if error.status != 404:
            raise
        return False


async def _statuses(api: GitLabApi, pipeline: _Pipeline) -> list[_Status]:
    """The latest of each name."""
    path = f"/projects/{pipeline.project_id}/repository/commits/{segment(pipeline.sha)}/statuses"
    return await api.http.get_all(_Status, path, {"pipeline_id": pipeline.id, **PAGE})


async def _failed_in(api: GitLabApi, pipeline: _Pipeline, nesting: int) -> tuple[list[FailedJob], set[int]]:
    """What has failed in a pipeline and its children, and the ids of its own failed jobs. Retried ones are left out."""
    root = f"/projects/{pipeline.project_id}/pipelines/{pipeline.id}"
    jobs = sorted(await api.http.get_all(_Job, f"{root}/jobs", _FAILED), key=lambda job: job.id)
    triggers = sorted(await api.http.get_all(_Job, f"{root}/bridges", _FAILED), key=lambda job: job.id)
    failed = [_failed_job(job, f"{pipeline.project_id}/{job.id}") for job in jobs if not job.allow_failure]
    for trigger in triggers:
        if trigger.allow_failure:
            continue
        child = trigger.downstream_pipeline
        below: list[FailedJob] = []
        # Another project's logs are not read, since the people on this merge request may have no right to them.
        if child and child.project_id == pipeline.project_id and nesting < _MOST_NESTING:
            below, _ = await _failed_in(api, child, nesting + 1)
        failed += below or [_failed_job(trigger, None)]
    return failed, {job.id for job in jobs + triggers}


def _failed_job(job: _Job, log_id: str | None) -> FailedJob:
    reason = (job.failure_reason or "failed").replace("_", " ")
    return FailedJob(name=job.name, url=job.web_url, summary=f"Stage {job.stage}: {reason}", log_id=log_id)
