"""A liveness probe between workers: is a session's worker still running it?

After an outage, Temporal takes every worker for dead. One that answers through the database keeps its session, so that
no call is cut off for nothing. One that is frozen does not answer, and is replaced.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from tackroom.core.errors import StoreError
from tackroom.fleet.storage import broadcast
from tackroom.journal.storage.database import Database

_ANSWER_SECONDS = 2.0
_ASKED = "asked:"
_ANSWERED = "answered:"


@contextmanager
def answering_probes(database: Database, is_running: Callable[[str], Awaitable[bool]]) -> Iterator[None]:
    """Answer other workers' probes. The answer comes from the event loop, so a worker whose loop hangs gives none."""
    loop = asyncio.get_running_loop()

    async def answer(session: str) -> None:
        with suppress(StoreError):
            if await is_running(session):
                await broadcast(database, _ANSWERED + session)

    def on_news(message: str) -> None:
        if message.startswith(_ASKED):
            asyncio.run_coroutine_threadsafe(answer(message.removeprefix(_ASKED)), loop)

    with database.listen(on_news):
        yield


async def is_running_elsewhere(database: Database, session: str) -> bool:
    """Whether a worker answers that it is running the session."""
    loop = asyncio.get_running_loop()
    answered = asyncio.Event()

    def on_news(message: str) -> None:
        if message == _ANSWERED + session:
            loop.call_soon_threadsafe(answered.set)

    with database.listen(on_news), suppress(TimeoutError):
        await broadcast(database, _ASKED + session)
        await asyncio.wait_for(answered.wait(), _ANSWER_SECONDS)
    return answered.is_set()
