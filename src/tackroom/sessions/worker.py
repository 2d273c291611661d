"""Running sessions that nobody is waiting on: a queued job's, or one that is due. The lock decides between workers."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tackroom.config.overrides import Overrides
from tackroom.core.config.agent import PolicyConfig
from tackroom.core.errors import SessionBusy, TackroomError, UsageError
from tackroom.journal.storage.index import JobWithdrawn
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
from tackroom.sessions.dispatcher import JobInput, NewSession, ProjectFiles, Resumption
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.result import Result
from tackroom.sessions.runner import InlineDispatcher
from tackroom.sessions.storage.queue import Job, JobQueue

POLL_SECONDS = 0.5
RETRY_SECONDS = 60


async def run_job(
    service: LocalSessionService,
    session: str,
    job: Job | None,
    callbacks: RunCallbacks,
    organisation: PolicyConfig | None = None,
) -> None:
    """Carry out a session's job in this process, or with none resume the session if it is due.

    A server's scheduler and a fleet's workers both run sessions through this. `service` has the session's agent, and
    `organisation` is a policy that has changed since the session last ran. A job that raises stays in the queue.
    """
    if job is None:
        await service.resume_if_due(session, callbacks, Overrides(organisation=organisation))
        return
    dispatcher = InlineDispatcher(service.store)
    spec = service.scope.spec
    context = service.context or RunContext()
    # Whoever withdrew, replaced or held the job has decided what happens next.
    with suppress(JobWithdrawn):
        if job.start:
            assert spec and job.message
            new = NewSession(
                spec=spec,
                message=job.message,
                id=session,
                key=job.start.key,
                history=job.start.history,
                source=ProjectFiles() if spec.config.served else JobInput(job.start.base),
                context=context,
                job_id=job.id,
            )
            await dispatcher.start(new, callbacks)
        else:
            request = Resumption(
                session=session,
                message=job.message,
                spec=spec,
                overrides=replace(job.overrides, organisation=organisation),
                context=context,
                job_id=job.id,
            )
            await dispatcher.resume(request, callbacks)
            # A session that had nothing to do has written no event to remove the job with.
            await JobQueue(service.store.database).finish(job)


async def work(
    service: LocalSessionService,
    spec: AgentSpec,
    on_result: Callable[[Result[Any]], None],
    callbacks: RunCallbacks,
    *,
    forever: bool,
    concurrency: int,
) -> None:
    """Resume a program's sessions as they become due, until the process is shutting down."""
    if concurrency < 1:
        raise UsageError(f"A concurrency of {concurrency} would run nothing. Give 1 or more.")
    store = service.store
    await service.scope.follow_moves(store)
    slots = asyncio.Semaphore(concurrency)
    # A session that is running, or that this process could not run, is left alone until then.
    not_before: dict[str, float] = {}

    async def resume(session: str) -> None:
        try:
            async with slots:
                if not callbacks.is_shutting_down() and (result := await service.resume_if_due(session, callbacks)):
                    on_result(result)
        except SessionBusy:
            pass
        except TackroomError as error:
            logging.getLogger("tackroom").warning("Session %s was left as it is: %s", session, error)
            not_before[session] = time.monotonic() + RETRY_SECONDS
            return
        del not_before[session]

    async with asyncio.TaskGroup() as group:
        while not callbacks.is_shutting_down():
            for session in await store.index.unfinished(*spec.owner, time.time()):
                if not_before.get(session, 0) <= time.monotonic() and not await store.locks.is_held(session):
                    not_before[session] = float("inf")
                    group.create_task(resume(session))
            if not forever:
                return
            await asyncio.sleep(POLL_SECONDS)
