"""Running a served session until it ends or waits, on the server itself or on a fleet's worker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from tackroom.control.admin import load_policy
from tackroom.control.auth.rights import OWN_TOKEN, secrets_of
from tackroom.control.auth.tokens import LONGEST_SECONDS
from tackroom.control.db.sessions import SessionRow
from tackroom.control.db.tokens import TokenSpec
from tackroom.control.errors import Forbidden
from tackroom.control.live import ActiveRun
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.admission import admit, admit_run, open_budget_accounts, require_project, served_of
from tackroom.control.policy.enforcement import halt_for
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.projects.manifests import models_of
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import GitError, SessionBusy, StoreError, TackroomError
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.runtime.git.project import Project
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.storage.queue import Hold
from tackroom.sessions.worker import run_job


@frozen
class Host:
    """The kind of process that runs a served session."""

    # Makes a project's clone ready for a new session to start from.
    prepare_clone: Callable[[ProjectClone], Awaitable[object]]
    project_is_remote: bool


# A server has fetched the project when the session was asked for. A worker's clone is fetched by nothing else.
# A session that waited for a slow source would keep other projects' sessions from its slot.
SERVER = Host(ProjectClone.at_hand, project_is_remote=False)
WORKER = Host(ProjectClone.fresh_unless_hanging, project_is_remote=True)


async def run_on_worker(plane: ControlPlane, row: SessionRow, is_shutting_down: Callable[[], bool]) -> None:
    task = asyncio.current_task()
    assert task
    plane.runs.by_session[row.id] = ActiveRun(project=row.project, task=task, is_shutting_down=is_shutting_down)
    try:
        await run_or_hold(plane, row.id, WORKER)
    finally:
        del plane.runs.by_session[row.id]


async def run_or_hold(plane: ControlPlane, session: str, host: Host) -> bool:
    """Run an active run's session, or hold it if it cannot run. False: it had nothing to do.

    It raises only where trying again can help.
    """
    run = plane.runs.by_session[session]
    row = await plane.db.sessions.get(session)
    if row is None or row.queued.hold:
        return True
    try:
        await _run(plane, row, run, host)
    except (StoreError, SessionBusy):
        raise
    except Forbidden as refusal:
        await _pause(plane, session, run, str(refusal))
    except Exception as error:
        if not isinstance(error, TackroomError):
            log.exception("session %s failed", session)
        await plane.db.jobs.hold(session, Hold("failed", str(error) or repr(error)))
    else:
        return run.state is not None or row.queued.job_id is not None
    finally:
        if token := run.variables.get(OWN_TOKEN):
            await plane.db.tokens.delete_agent_token(token)
    return True


async def _pause(plane: ControlPlane, session: str, run: ActiveRun, reason: str) -> None:
    """Hold a session that lacks a right. One that came back just now has missed the hold, so it is judged again."""
    await plane.db.jobs.hold(session, Hold("paused", reason))
    if run.config:
        with suppress(Forbidden):
            await load_policy(plane)
            await admit(plane, run.config, session)
            await plane.db.jobs.release_paused(session)


async def _run(plane: ControlPlane, row: SessionRow, run: ActiveRun, host: Host) -> None:
    job = row.queued.job
    if job and job.start:
        own = job.start.config
        config = await _admit(plane, row, run, own)
        project = await _project_to_start_from(plane, row, host)
    else:
        state = await plane.sessions.get_state(row.id)
        if not job and state.status not in ("running", "ready", "waiting"):
            return
        own = state.config
        config = await _admit(plane, row, run, own)
        await _restore_clone(plane, row, config, host)
        project = Project(Path(state.started.project), is_repository=True)
    service = plane.sessions.for_agent(AgentSpec(config, project), await _context(plane, row, run, config, host))
    changed_policy = None if config.policy.above == own.policy.above else config.policy.above
    await run_job(service, row.id, job, _callbacks(plane, row, run), changed_policy)


async def _admit(plane: ControlPlane, row: SessionRow, run: ActiveRun, own: AgentConfig) -> AgentConfig:
    """The session's settings under the policy in force. Raises `Forbidden` if it may not run."""
    await load_policy(plane)
    # First, so that `enforce` judges this run if a right is taken away after the look below.
    run.config = plane.organisation.governing(own)
    await admit_run(plane, run, run.config, row.id)
    return run.config


async def _project_to_start_from(plane: ControlPlane, row: SessionRow, host: Host) -> Project:
    clone = plane.clones.of(await require_project(plane, row.project, row.id))
    await _prepare(clone, host)
    return clone.project


async def _restore_clone(plane: ControlPlane, row: SessionRow, config: AgentConfig, host: Host) -> None:
    """Clone the project again if a resume needs it: a backup has no clones, and a new worker has none either."""
    # A worker reads nothing from the clone on a resume, except a scripted model's file.
    if host.project_is_remote and not any(model.startswith("scripted:") for model in models_of(config)):
        return
    clone = plane.clones.of(await require_project(plane, row.project, row.id))
    if not clone.is_checked_out:
        await _prepare(clone, host)


async def _prepare(clone: ProjectClone, host: Host) -> None:
    try:
        await host.prepare_clone(clone)
    except GitError as error:
        raise StoreError(f"It waits for its project's source. {error}") from None


async def _context(plane: ControlPlane, row: SessionRow, run: ActiveRun, config: AgentConfig, host: Host) -> RunContext:
    served = served_of(config)
    if OWN_TOKEN in secrets_of(config).values():
        agent = f"agent:{served.project}/{config.name}"
        spec = TokenSpec(
            kind="agent", principal=agent, name="", seconds=LONGEST_SECONDS, session=row.id, behind=served.starter
        )
        token = await plane.db.tokens.issue(agent, spec)
        run.variables[OWN_TOKEN] = token.secret or ""

    async def check_admission() -> e.Halted | None:
        await load_policy(plane)
        return await halt_for(plane, row.id, config)

    accounts = await open_budget_accounts(plane, served)
    return RunContext(
        variables=run.variables,
        shared_budget=SharedBudget(accounts, plane.runs.requests[served.project, served.starter]),
        project_is_remote=host.project_is_remote,
        check_admission=check_admission,
    )


def _callbacks(plane: ControlPlane, row: SessionRow, run: ActiveRun) -> RunCallbacks:
    events = plane.events

    def on_entry(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Started | e.Resumed):
            run.state = state
            events.scheduler_wake.set()
        elif isinstance(entry.event, e.Replied | e.RequestFailed):
            run.text = ""
            run.reasoning = ""
        events.notify_watchers(row.id)

    def on_text(text: str) -> None:
        run.text += text
        events.notify_watchers(row.id)

    def on_thought(text: str) -> None:
        run.reasoning += text
        events.notify_watchers(row.id)

    def on_child(entry: e.Entry, state: State) -> None:
        events.notify_watchers(row.id)

    return RunCallbacks(
        on_entry,
        on_text=on_text,
        on_thought=on_thought,
        on_child=on_child,
        cancel_with_task=False,
        is_shutting_down=run.is_shutting_down,
    )
