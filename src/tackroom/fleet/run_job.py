"""What a fleet's worker does for a session: carry out its queued job, or go on with it if it is due."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from tackroom.core.errors import GitError, SandboxError, SessionBusy, StoreError, TackroomError
from tackroom.journal.events import Stopped
from tackroom.journal.log import Journal
from tackroom.journal.storage.index import JobWithdrawn, KeyTaken
from tackroom.journal.storage.store import Store
from tackroom.runtime.git.project import Project
from tackroom.sessions import jobs
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.dispatcher import JobInput, NewSession, Resumption
from tackroom.sessions.jobs import Job
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.runner import InlineDispatcher


async def run_job(
    store: Store, session: str, programs: Sequence[AgentSpec], leaving: Callable[[], bool], is_last_try: bool
) -> None:
    """`programs` are the Python agents that this worker has. It raises only where trying again can help."""
    callbacks = RunCallbacks(cancel_with_task=False, leaving=leaving)
    if job := await jobs.queued_job(store, session):
        await jobs.close(store, job, await _attempt(store, job, callbacks))
    # A fork waits for a person to resume it.
    if store.database.query("SELECT 1 FROM sessions WHERE id = ? AND status NOT IN ('forked', 'pruned')", (session,)):
        await _resume_if_due(store, session, programs, callbacks, is_last_try)


async def _attempt(store: Store, job: Job, callbacks: RunCallbacks) -> TackroomError | None:
    """Carry the job out. Gives the error that whoever queued it must hear of, if any."""
    try:
        await _carry_out(store, job, callbacks)
    except (StoreError, SessionBusy):
        raise
    except KeyTaken:
        return TackroomError("Another session has just taken this key. Run the command again.")
    except TackroomError as error:
        return error
    except JobWithdrawn:
        return None
    except Exception as error:
        # Whoever queued the job would otherwise wait through attempts that can only fail the same way.
        logging.getLogger("tackroom").exception("session %s failed", job.session)
        return TackroomError(f"tackroom has a bug: {error!r}. The worker's log says where. Please report it.")
    return None


async def _carry_out(store: Store, job: Job, callbacks: RunCallbacks) -> None:
    dispatcher = InlineDispatcher(store)
    context = RunContext(shared_budget=SharedBudget(job.purses) if job.purses else None, project_is_remote=True)
    if job.beginning and job.said:
        beginning = job.beginning
        new = NewSession(
            spec=AgentSpec(beginning.config, _project_at(beginning.project, beginning.family)),
            message=job.said,
            id=job.session,
            key=beginning.key,
            history=beginning.history,
            source=JobInput(job.mark, beginning.base),
            context=context,
        )
        await dispatcher.start(new, callbacks)
        return
    state = (await Journal.open(store, job.session)).state
    request = Resumption(
        session=job.session,
        message=job.said,
        spec=AgentSpec(state.config, _project_at(state.started.project)),
        overrides=job.changes,
        context=context,
        job_id=job.mark,
    )
    await dispatcher.resume(request, callbacks)


async def _resume_if_due(
    store: Store, session: str, programs: Sequence[AgentSpec], callbacks: RunCallbacks, is_last_try: bool
) -> None:
    journal = await Journal.open(store, session)
    state = journal.state
    service = LocalSessionService(store)
    if program := next((spec for spec in programs if spec.owner == state.owner), None):
        service = service.for_agent(program)
    elif not state.config.needs_program:
        spec = AgentSpec(state.config, _project_at(state.started.project))
        service = service.for_agent(spec, RunContext(project_is_remote=True))
    try:
        await service.resume_if_due(session, callbacks)
    except (StoreError, SessionBusy):
        raise
    except TackroomError as error:
        if isinstance(error, GitError | SandboxError) and not is_last_try:
            # It may be this machine's disk or kernel, so another gets its turn.
            raise
        # Nobody waits for this attempt, so the journal must say why the session did not go on.
        async with store.locks.hold(session):
            await journal.append(Stopped("failed", None, f"On the worker: {error}"))


def _project_at(root: str, family: str = "") -> Project | None:
    """The path is another machine's, and nothing is read from it."""
    return Project(Path(root), True, family) if root else None
