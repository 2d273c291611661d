"""Driving an agent's sessions that have work to do and no driver. The lock decides between workers."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from tackroom.core.errors import SessionBusy, TackroomError, UsageError
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.result import Result

POLL_SECONDS = 0.5
RETRY_SECONDS = 60


async def work(
    service: LocalSessionService,
    spec: AgentSpec,
    on_result: Callable[[Result[Any]], None],
    *,
    forever: bool,
    concurrency: int,
) -> None:
    if concurrency < 1:
        raise UsageError(f"A concurrency of {concurrency} would drive nothing. Give 1 or more.")
    store = service.store
    await service.scope.follow_moves(store)
    slots = asyncio.Semaphore(concurrency)
    # A session that is being driven, or that this process could not drive, is left alone until then.
    not_before: dict[str, float] = {}

    async def take_up(session: str) -> None:
        try:
            async with slots:
                if result := await service.resume_if_due(session, RunCallbacks(cancel_with_task=False)):
                    on_result(result)
        except SessionBusy:
            pass
        except TackroomError as error:
            logging.getLogger("tackroom").warning("Session %s was left as it is: %s", session, error)
            not_before[session] = time.monotonic() + RETRY_SECONDS
            return
        del not_before[session]

    async with asyncio.TaskGroup() as group:
        while True:
            for session in await store.index.unfinished(*spec.owner, time.time()):
                if not_before.get(session, 0) <= time.monotonic() and not store.locks.is_held(session):
                    not_before[session] = float("inf")
                    group.create_task(take_up(session))
            if not forever:
                return
            await asyncio.sleep(POLL_SECONDS)
