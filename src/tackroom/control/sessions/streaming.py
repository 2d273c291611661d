"""Streaming a served session. Each watcher reads the store at its own pace, so a slow one holds up nobody."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Forbidden
from tackroom.control.live import ActiveRun
from tackroom.control.plane import ControlPlane
from tackroom.control.sessions.results import latest_result
from tackroom.core.frozen import frozen
from tackroom.journal import codec
from tackroom.journal.events import Entry, Replied, RequestFailed
from tackroom.sessions.result import ACTIVE, Result

# How soon it notices what another process has appended, or that its token is gone.
POLL_SECONDS = 2.0
_DEBOUNCE_SECONDS = 0.05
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


Update = Entry | TextUpdate | ReasoningUpdate | SessionIdle | SessionChanged | None


async def follow(
    plane: ControlPlane, authenticate: Callable[[], Awaitable[Caller]], row: SessionRow, session: str, after: int
) -> AsyncGenerator[Update, None]:
    """The session's updates, and None while there are none. It ends with the server, or with the caller's right."""
    sent_text = ""
    sent_reasoning = ""
    is_idle = False
    length = 0
    with plane.events.subscribe(row.id) as changed:
        while not plane.runs.draining:
            changed.clear()
            try:
                (await authenticate()).require("viewer", row.scope)
            except Forbidden:
                return
            run = _streaming_run(plane, session)
            # Read before the entries, so that it is never said to be idle ahead of the events that led to that.
            result = None if run else await latest_result(plane, row.id, session)
            while entries := await _entries(plane, session, after):
                for entry in entries:
                    yield entry
                    if isinstance(entry.event, Replied | RequestFailed):
                        # A retry may begin with the very words of the attempt before it.
                        sent_text = ""
                        sent_reasoning = ""
                after = entries[-1].seq
                is_idle = False
                length += len(entries)
            # Whatever the tree has grown by beyond those entries is another session's.
            explained = length
            length = await plane.store.index.length_of_tree(row.id)
            if length != explained:
                yield SessionChanged()
            text = run.text if run else ""
            reasoning = run.reasoning if run else ""
            if more := reasoning.removeprefix(sent_reasoning):
                yield ReasoningUpdate(more)
            sent_reasoning = reasoning
            if more := text.removeprefix(sent_text):
                yield TextUpdate(more)
            sent_text = text
            was_idle = is_idle
            is_idle = result is not None and result.status not in ACTIVE
            yield SessionIdle(result) if result and is_idle and not was_idle else None
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), POLL_SECONDS)
            await asyncio.sleep(_DEBOUNCE_SECONDS)


def _streaming_run(plane: ControlPlane, session: str) -> ActiveRun | None:
    """The session's run, if it is under way in this process."""
    run = plane.runs.get(session)
    return run if run and run.state and run.state.status == "running" else None


async def _entries(plane: ControlPlane, session: str, after: int) -> list[Entry]:
    """The next entries. The row at `after` is read for its hash, which the next one is checked against."""
    rows = await plane.store.read(session, max(after - 1, 0), _AT_A_TIME)
    hashes = [session, *(row.hash for row in rows)]
    return [
        codec.decode(row, session, previous) for row, previous in zip(rows, hashes, strict=False) if row.seq > after
    ]
