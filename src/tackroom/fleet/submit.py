"""The queued dispatcher: submitting a session to a fleet's workers, following it, and fetching its branch.

Only the store is written to. The fleet hears of the job from there, so this process may die at any moment.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from tackroom.config.overrides import NO_OVERRIDES
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import Hint, SessionBusy, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.workspace import Base
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import retry_while_unavailable
from tackroom.journal.storage.store import Pack, Store, repacking_if_pruned
from tackroom.policy.grants import grants_for
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.workspace.lifecycle import seed_for_elsewhere
from tackroom.sessions import keys
from tackroom.sessions.assembly.resume_checks import require_root, spec_for_resume
from tackroom.sessions.assembly.spec import RunCallbacks, RunContext
from tackroom.sessions.cancelling import cancel
from tackroom.sessions.dispatcher import NewSession, ProjectFiles, Resumption
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import ACTIVE, Result
from tackroom.sessions.review.changes import fetch
from tackroom.sessions.runner import InlineDispatcher, prepare_start
from tackroom.sessions.storage.queue import Job, JobQueue, SessionStart
from tackroom.sessions.storage.snapshot_packs import DatabasePackStore

# Given a pool's name, says what is wrong with its workers, if anything.
WorkerCheck = Callable[[str], Awaitable[str | None]]


class QueuedDispatcher:
    """The `Dispatcher` of a fleet's client."""

    def __init__(self, store: Store, check_workers: WorkerCheck) -> None:
        self._store = store
        self._check_workers = check_workers
        self._queue = JobQueue(store.database)
        self._inline = InlineDispatcher(store)

    async def start(self, new: NewSession, callbacks: RunCallbacks) -> Result[Any]:
        store = self._store
        if not _is_for_workers(new.spec.config):
            return await self._inline.start(new, callbacks)
        new = await prepare_start(store, new, callbacks)
        spec = new.spec
        pool = spec.config.pool
        await self._warn_of_no_workers(pool, callbacks)
        base = await self._seed(new, callbacks)
        family = spec.project.family if spec.project else ""
        start = SessionStart(
            spec.config, key=new.key, history=new.history, project=spec.owner[0], family=family, base=base
        )
        job = Job(
            session=new.id, pool=pool, start=start, message=new.message, budget_accounts=_accounts_of(new.context)
        )

        async def submit() -> Job:
            return await self._queue.submit(job, await self._packs_of(new.id, base))

        queued = await repacking_if_pruned(submit)
        queued_task = keys.task_digest(queued.message) if queued.message else None
        keys.require_same_task(new.key, queued.session, queued_task, keys.task_digest(new.message))
        if queued.start:
            keys.require_same_kind(new.key, queued.session, queued.start.config, spec.config)
        # A batch has one line for all its rows.
        if not new.context.shared_budget:
            callbacks.on_note(f"Handed session {queued.session} to the pool {pool}.")
        return await _follow(store, queued.session, queued, None, callbacks, is_own=queued is job)

    async def resume(self, request: Resumption, callbacks: RunCallbacks) -> Result[Any]:
        store = self._store
        journal = await Journal.open(store, request.session)
        state = journal.state
        if not _is_for_workers(state.config):
            return await self._inline.resume(request, callbacks)
        # What a worker would refuse is refused here, before it waits in the queue.
        require_root(state)
        spec_for_resume(state, request.spec, request.overrides)
        status = (await current_result(journal)).status
        journal.listener = callbacks.on_entry
        await self._warn_of_no_workers(state.config.pool, callbacks)
        goes_on_by_itself = (
            status in ("waiting", "finished")
            or await store.index.is_unfinished(state.id)
            or (status == "ready" and state.status == "waiting")
        )
        job = None
        if request.message or request.overrides != NO_OVERRIDES or not goes_on_by_itself:
            job = Job(
                session=state.id,
                pool=state.config.pool,
                message=request.message,
                overrides=request.overrides,
                budget_accounts=_accounts_of(request.context),
            )
            if await self._queue.submit(job) is not job:
                raise SessionBusy(
                    f"Session {state.id} already waits for a worker.", Hint("Watch it with", f"resume {state.id}")
                )
        queued = job or (await self._queue.get(state.id)).job
        return await _follow(store, state.id, queued, journal, callbacks, is_own=queued is job)

    async def _warn_of_no_workers(self, pool: str, callbacks: RunCallbacks) -> None:
        if note := await self._check_workers(pool):
            callbacks.on_note(note)

    async def _seed(self, new: NewSession, callbacks: RunCallbacks) -> Base | None:
        """Take the session's first snapshot."""
        store = self._store
        spec = new.spec
        if not (spec.config.sandbox and spec.project):
            return None
        assert isinstance(new.source, ProjectFiles)
        base, notes = await seed_for_elsewhere(
            store.home,
            new.id,
            spec.project,
            dirty=new.source.dirty,
            branches=new.source.branches,
            grants=grants_for(spec.config),
        )
        for note in notes:
            callbacks.on_note(note)
        return base

    async def _packs_of(self, session: str, base: Base | None) -> list[Pack]:
        """The git packs that bring the first snapshot to a worker."""
        if base is None:
            return []
        pack_store = DatabasePackStore(self._store.home, self._store.database)
        return await off_loop(lambda: pack_store.packs_of(session, session, base, [("base", base.snapshot.commit)]))


def _is_for_workers(config: AgentConfig) -> bool:
    """A trial runs where its stand-ins are, a program's agent in its program, and a server's session where it says."""
    return not (config.trial or config.needs_program or config.served)


def _accounts_of(context: RunContext) -> tuple[str, ...]:
    return context.shared_budget.accounts if context.shared_budget else ()


async def _is_queued(queue: JobQueue, job: Job) -> bool:
    """Whether the job still waits. Raises what kept a worker from carrying it out."""
    entry = await queue.get(job.session)
    if entry.job_id != job.id:
        return False
    if entry.error:
        raise type(entry.error)(f"On the worker: {entry.error}")
    return True


async def _follow(
    store: Store, session: str, job: Job | None, journal: Journal | None, callbacks: RunCallbacks, *, is_own: bool
) -> Result[Any]:
    """Wait until the session ends or waits, and fetch its branch. `is_own`: this process submitted the job."""
    queue = JobQueue(store.database)
    try:
        with store.watching(session) as news:
            while job and await _is_queued(queue, job):
                await news()
            if journal is None and not await store.index.sessions_named(session):
                raise UsageError("The session was cancelled before it began. Run the command again.")
            journal = journal or await Journal.open(store, session, callbacks.on_entry)
            while True:
                result = await retry_while_unavailable(partial(current_result, journal))
                if result.status in ACTIVE:
                    await news()
                elif not await _attended(callbacks, journal.state):
                    break
    except asyncio.CancelledError:
        if is_own and callbacks.cancel_with_task and not (job and await queue.finish(job)):
            await cancel(store, session, current_user())
        raise
    await retry_while_unavailable(partial(fetch, store, journal.state))
    return result


async def _attended(callbacks: RunCallbacks, state: State) -> bool:
    """Whether a person who is present has answered what the session waits for."""
    return bool(callbacks.prompt_user and state.waiting(state.now) and await callbacks.prompt_user(state))
