"""Following a served session. Each watcher reads the store at its own pace, so a slow one holds up nobody."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.errors import Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import SessionRow
from tackroom.control.sessions.results import result_for
from tackroom.core.frozen import frozen
from tackroom.journal import codec
from tackroom.journal.events import Entry, Replied, RequestFailed
from tackroom.sessions.result import ACTIVE, Result

# How soon it notices what another process has appended, or that its token is gone.
POLL_SECONDS = 2.0
_GATHER_SECONDS = 0.05
_AT_A_TIME = 100


@frozen
class TextUpdate:
    """More of the reply under way. It is in no journal, so it does not come again."""

    text: str


@frozen
class ReasoningUpdate:
    """More of the model's reasoning for that reply. It does not come again either."""

    text: str


@frozen
class SessionIdle:
    """The session has nothing to do until a person acts."""

    result: Result[Any]


@frozen
class SessionChanged:
    """Something may have changed that is no event of this session's, such as a subagent's work."""


News = Entry | TextUpdate | ReasoningUpdate | SessionIdle | SessionChanged | None


async def follow(
    plane: ControlPlane, who: Callable[[], Awaitable[Caller]], row: SessionRow, session: str, after: int
) -> AsyncGenerator[News, None]:
    """None says that there is nothing new. It ends when the server drains, or the caller may no longer view it."""
    plane.watchers.setdefault(row.id, set()).add(notify_watchers := asyncio.Event())
    told = ""
    rested = False
    length = 0
    reasoning_told = ""
    try:
        while not plane.draining:
            notify_watchers.clear()
            try:
                (await who()).require("viewer", row.scope)
            except Forbidden:
                return
            # Read before the entries, so that a rest is never announced ahead of the events that led to it.
            drive = plane.drives.get(row.id)
            running = drive and drive.state and drive.state.status == "running" and session == row.id
            result = None if running else await result_for(plane, await queue.row_of(plane, row.id), session)
            while entries := await _entries(plane, session, after):
                for entry in entries:
                    yield entry
                    if isinstance(entry.event, Replied | RequestFailed):
                        # A retry may begin with the very words of the attempt before it.
                        told = ""
                        reasoning_told = ""
                after = entries[-1].seq
                rested = False
                length = length + len(entries)
            # Whatever the tree has grown by beyond those entries is another session's.
            explained = length
            length = await plane.store.index.length_of_tree(row.id)
            if length != explained:
                yield SessionChanged()
            text = drive.text if drive and running else ""
            reasoning = drive.reasoning if drive and running else ""
            if more := reasoning.removeprefix(reasoning_told):
                yield ReasoningUpdate(more)
            reasoning_told = reasoning
            if more := text.removeprefix(told):
                yield TextUpdate(more)
            told = text
            was_at_rest = rested
            rested = result is not None and result.status not in ACTIVE
            yield SessionIdle(result) if result and rested and not was_at_rest else None
            with suppress(TimeoutError):
                await asyncio.wait_for(notify_watchers.wait(), POLL_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
    finally:
        plane.watchers[row.id].discard(notify_watchers)
        if not plane.watchers[row.id]:
            del plane.watchers[row.id]


async def _entries(plane: ControlPlane, session: str, after: int) -> list[Entry]:
    """The row at `after` is read for its hash, which the next one is checked against."""
    rows = await plane.store.read(session, max(after - 1, 0), _AT_A_TIME)
    hashes = [session, *(row.hash for row in rows)]
    return [
        codec.decode(row, session, previous) for row, previous in zip(rows, hashes, strict=False) if row.seq > after
    ]
