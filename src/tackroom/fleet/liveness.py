"""Asking whether a session's driver is still at work.

When Temporal has been away, it takes every worker for dead. One that answers through the database is left its session,
so that no call is cut off for nothing. One that is frozen does not answer, and is replaced.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tackroom.core.errors import StoreError
from tackroom.journal.storage.database import Database

_ANSWER_SECONDS = 2.0
_ASKED = "asked:"
_ANSWERED = "answered:"


def _say(database: Database, words: str) -> None:
    database.query("SELECT pg_notify('tackroom', ?)", (words,))


@contextmanager
def answering(database: Database, drives: Callable[[str], bool]) -> Iterator[None]:
    """The answer comes from the event loop, so a worker whose loop hangs gives none."""
    loop = asyncio.get_running_loop()

    def answer(session: str) -> None:
        with suppress(StoreError):
            if drives(session):
                _say(database, _ANSWERED + session)

    def heard(words: str) -> None:
        if words.startswith(_ASKED):
            loop.call_soon_threadsafe(answer, words.removeprefix(_ASKED))

    with database.listen(heard):
        yield


async def is_at_work(database: Database, session: str) -> bool:
    loop = asyncio.get_running_loop()
    answered = asyncio.Event()

    def heard(words: str) -> None:
        if words == _ANSWERED + session:
            loop.call_soon_threadsafe(answered.set)

    with database.listen(heard), suppress(TimeoutError):
        _say(database, _ASKED + session)
        await asyncio.wait_for(answered.wait(), _ANSWER_SECONDS)
    return answered.is_set()
