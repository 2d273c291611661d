"""`Turn`: a turn that runs in the background, and that any number of readers can attach to."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from tackroom.api.binding import Binding
from tackroom.api.streaming.cursor import Cursor
from tackroom.api.streaming.events import Ended, StreamEvent
from tackroom.api.streaming.owned import Drive
from tackroom.api.streaming.reader import MessageAdded, ReaderEvent, ReplyBegan, Snapshot, TurnBoundaries, TurnReader
from tackroom.api.threads import blocking, blocking_iterator, in_background
from tackroom.core.errors import SessionBusy, StoreError
from tackroom.journal.events import Entry, Resumed, Started, UserSaid
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.assembly.deps import require_same_context
from tackroom.sessions.assembly.spec import Caller, RunCallbacks
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")


class Turn(Generic[OutputT]):
    """The agent's work on one message, made by `start` or `turn`. Dropping it, or a reader of it, cancels nothing.

    `session` is its session's id, and `cursor` is where the turn begins.
    """

    session: str
    cursor: str

    def __init__(self, binding: Binding[OutputT], caller: Caller, beginning: Cursor, found_at: Cursor) -> None:
        self.session = beginning.session
        self.cursor = str(beginning)
        self._binding = binding
        self._caller = caller
        # Just after the message that it was found by, or else where the session stood then.
        self._found_at = str(found_at)

    def aevents(self, after: str | None = None) -> AsyncGenerator[StreamEvent[OutputT], None]:
        """The events from the turn's beginning, or those that follow the cursor `after`, until it ends or waits.

        If the turn is due and nothing drives it, as after an approval or a crash, this process goes on with it.
        """
        return _stream_events(self._reader_events(after))

    def events(self, after: str | None = None) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.aevents(after))

    async def aresult(self) -> Result[OutputT]:
        """Wait until the turn ends or waits. Cancelling this does not cancel the turn."""
        async for event in self.aevents():
            last = event
        assert isinstance(last, Ended)
        return last.result

    def result(self) -> Result[OutputT]:
        return blocking(self.aresult())

    async def acancel(self, *, by: str | None = None) -> Result[OutputT]:
        """Stop the turn, in whichever process it runs. Once a later turn has begun, this only gives the result."""
        if (await find_turn(self._binding, self._caller, self.session)).cursor != self.cursor:
            return await self.aresult()
        return self._binding.typed(await self._binding.service.cancel(self.session, by))

    def cancel(self, *, by: str | None = None) -> Result[OutputT]:
        return blocking(self.acancel(by=by))

    def _reader_events(self, after: str | None = None) -> AsyncGenerator[ReaderEvent, None]:
        cursor = Cursor.parse(after or self.cursor, self.session)
        # The callbacks are made now, so that a reader does not take up again what a drain has stopped.
        revive = partial(_revive, self._binding, self._caller, self.session, self._binding.background.callbacks())
        return TurnReader(self._binding, cursor, revive).events()


async def _stream_events(source: AsyncGenerator[ReaderEvent, None]) -> AsyncGenerator[StreamEvent[Any], None]:
    async with aclosing(source):
        async for event in source:
            if not isinstance(event, ReplyBegan | MessageAdded | Snapshot):
                yield event


async def start_turn(
    binding: Binding[OutputT], caller: Caller, drive: Drive[OutputT], message_id: str | None = None
) -> Turn[OutputT]:
    """Drive a session in the background. Returns once its message is on disk, or raises what kept it from that."""
    begun: asyncio.Future[Cursor] = asyncio.get_running_loop().create_future()

    def on_entry(entry: Entry, state: State) -> None:
        # Another writer's entry may come first. These two are appended together with the message.
        if not begun.done() and isinstance(entry.event, Started | Resumed):
            begun.set_result(Cursor(state.id, entry.seq))

    async def run(callbacks: RunCallbacks) -> Result[OutputT]:
        with binding.background.counted():
            return await drive(callbacks)

    task = in_background(run(replace(binding.background.callbacks(), on_entry=on_entry)))
    waited: list[asyncio.Future[Any]] = [begun, task]
    try:
        await asyncio.wait(waited, return_when=asyncio.FIRST_COMPLETED)
    finally:
        if begun.done() or not task.done():
            task.add_done_callback(_log_failure)
    first = begun.result() if begun.done() else None
    session = first.session if first else task.result().session
    await binding.store.sync()

    def is_ours(place: int, message: UserSaid) -> bool:
        if message_id is not None:
            return message.id == message_id
        return first is not None and place >= first.seq

    return await find_turn(binding, caller, session, is_wanted=is_ours)


async def find_turn(
    binding: Binding[OutputT],
    caller: Caller,
    session: str,
    *,
    is_wanted: Callable[[int, UserSaid], bool] = lambda *_: False,
) -> Turn[OutputT]:
    """The turn of the first message that is wanted, or else the session's latest turn."""
    boundaries = TurnBoundaries()
    # For each message that is wanted: where its turn begins, and its own place.
    wanted = list[tuple[int, int]]()

    def on_entry(entry: Entry, _: State) -> None:
        boundaries.on_entry(entry)
        if isinstance(entry.event, UserSaid) and is_wanted(entry.seq, entry.event):
            wanted.append((boundaries.latest, entry.seq))

    journal = await Journal.open(binding.store, session, on_entry)
    require_same_context(journal.state, caller.context)
    beginning, found_at = min(wanted, default=(boundaries.latest, journal.head.seq))
    return Turn(binding, caller, Cursor(session, beginning), Cursor(session, found_at))


def _revive(binding: Binding[Any], caller: Caller, session: str, callbacks: RunCallbacks) -> "asyncio.Task[None]":
    """Go on with a session in the background, if it is due and nothing else does."""

    async def resume() -> None:
        if callbacks.is_shutting_down():
            raise asyncio.CancelledError
        with binding.background.counted(), suppress(SessionBusy):
            result = await binding.service_for(caller).resume_if_due(session, callbacks)
            # A failure that could not even be recorded leaves the session due, and a reader would try it for ever.
            if result and result.status == "failed" and await binding.store.index.is_unfinished(session):
                raise StoreError(result.error or "")

    task = in_background(resume())
    task.add_done_callback(_log_failure)
    return task


def _log_failure(task: "asyncio.Task[Any]") -> None:
    if not task.cancelled() and (error := task.exception()):
        logging.getLogger("tackroom").warning("A turn was left as it is: %s", error)
