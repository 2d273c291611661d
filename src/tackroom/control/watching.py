"""Following a served session. Each watcher reads the store at its own pace, so a slow one holds up nobody."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from tackroom.control import roster
from tackroom.control.errors import Refused
from tackroom.control.plane import Plane
from tackroom.control.results import result_for
from tackroom.control.rights import Caller
from tackroom.control.roster import Ticket
from tackroom.core.frozen import frozen
from tackroom.journal import codec
from tackroom.journal.events import Entry, Replied, RequestFailed
from tackroom.sessions.result import ACTIVE, Result

# How soon it notices what another process has appended, or that its token is gone.
POLL_SECONDS = 2.0
_GATHER_SECONDS = 0.05
_AT_A_TIME = 100


@frozen
class Text:
    """More of the reply under way. It is in no journal, so it does not come again."""

    text: str


@frozen
class Reasoning:
    """More of the model's reasoning for that reply. It does not come again either."""

    text: str


@frozen
class Rest:
    """The session has nothing to do until a person acts."""

    result: Result[Any]


@frozen
class Stir:
    """Something may have changed that is no event of this session's, such as a subagent's work."""


News = Entry | Text | Reasoning | Rest | Stir | None


async def follow(
    plane: Plane, who: Callable[[], Awaitable[Caller]], ticket: Ticket, session: str, after: int
) -> AsyncGenerator[News, None]:
    """None says that there is nothing new. It ends when the server drains, or the caller may no longer view it."""
    plane.watchers.setdefault(ticket.id, set()).add(pulse := asyncio.Event())
    told, rested, length = "", False, 0
    reasoning_told = ""
    try:
        while not plane.draining:
            pulse.clear()
            try:
                (await who()).require("viewer", ticket.scope)
            except Refused:
                return
            # Read before the entries, so that a rest is never announced ahead of the events that led to it.
            drive = plane.drives.get(ticket.id)
            running = drive and drive.state and drive.state.status == "running" and session == ticket.id
            result = None if running else await result_for(plane, await roster.ticket_of(plane, ticket.id), session)
            while entries := await _entries(plane, session, after):
                for entry in entries:
                    yield entry
                    if isinstance(entry.event, Replied | RequestFailed):
                        # A retry may begin with the very words of the attempt before it.
                        told = ""
                        reasoning_told = ""
                after, rested, length = entries[-1].seq, False, length + len(entries)
            # Whatever the tree has grown by beyond those entries is another session's.
            explained, length = length, await plane.store.index.length_of_tree(ticket.id)
            if length != explained:
                yield Stir()
            text = drive.text if drive and running else ""
            reasoning = drive.reasoning if drive and running else ""
            if more := reasoning.removeprefix(reasoning_told):
                yield Reasoning(more)
            reasoning_told = reasoning
            if more := text.removeprefix(told):
                yield Text(more)
            told, was_at_rest, rested = text, rested, result is not None and result.status not in ACTIVE
            yield Rest(result) if result and rested and not was_at_rest else None
            with suppress(TimeoutError):
                await asyncio.wait_for(pulse.wait(), POLL_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
    finally:
        plane.watchers[ticket.id].discard(pulse)
        if not plane.watchers[ticket.id]:
            del plane.watchers[ticket.id]


async def _entries(plane: Plane, session: str, after: int) -> list[Entry]:
    """The row at `after` is read for its hash, which the next one is checked against."""
    rows = await plane.store.read(session, max(after - 1, 0), _AT_A_TIME)
    hashes = [session, *(row.hash for row in rows)]
    return [
        codec.decode(row, session, previous) for row, previous in zip(rows, hashes, strict=False) if row.seq > after
    ]
