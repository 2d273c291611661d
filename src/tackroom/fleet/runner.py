"""Running a session that a client or a program gave to the fleet. `control/scheduling/runner.py` runs a server's."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from tackroom.core.errors import GitError, SandboxError, SessionBusy, StoreError, TackroomError
from tackroom.journal.events import Stopped
from tackroom.journal.log import Journal
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.store import Store
from tackroom.runtime.git.project import Project
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.storage.queue import Job, JobQueue
from tackroom.sessions.worker import run_job


async def run_submitted(
    store: Store, session: str, programs: Sequence[AgentSpec], is_shutting_down: Callable[[], bool], is_last_try: bool
) -> None:
    """Carry out the session's job, and then go on with it if it is due. It raises only where trying again can help.

    `programs` are the Python agents that this worker has.
    """
    queue = JobQueue(store.database)
    callbacks = RunCallbacks(cancel_with_task=False, is_shutting_down=is_shutting_down)
    job = (await queue.get(session)).job
    if job and (error := await _attempt(store, job, callbacks)):
        await queue.refuse(job, error)
    if await store.index.is_runnable(session):
        await _resume_or_fail(store, session, programs, callbacks, is_last_try)


async def _attempt(store: Store, job: Job, callbacks: RunCallbacks) -> TackroomError | None:
    """Carry the job out. Gives the error that whoever submitted it must hear of, if any."""
    try:
        await run_job(await _service_for(store, job), job.session, job, callbacks)
    except (StoreError, SessionBusy):
        raise
    except KeyTaken:
        return TackroomError("Another session has just taken this key. Run the command again.")
    except TackroomError as error:
        return error
    except Exception as error:
        # Whoever submitted the job would otherwise wait through attempts that can only fail the same way.
        logging.getLogger("tackroom").exception("session %s failed", job.session)
        return TackroomError(f"tackroom has a bug: {error!r}. The worker's log says where. Please report it.")
    return None


async def _service_for(store: Store, job: Job) -> LocalSessionService:
    service = LocalSessionService(store)
    if job.start:
        spec = AgentSpec(job.start.config, _project_at(job.start.project, job.start.family))
    else:
        state = await service.get_state(job.session)
        spec = AgentSpec(state.config, _project_at(state.started.project))
    budget = SharedBudget(job.budget_accounts) if job.budget_accounts else None
    return service.for_agent(spec, RunContext(shared_budget=budget, project_is_remote=True))


async def _resume_or_fail(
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
        await run_job(service, session, None, callbacks)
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
    """The client's project. Its path is another machine's, and nothing is read from it."""
    return Project(Path(root), True, family) if root else None
