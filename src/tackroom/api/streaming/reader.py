"""Reading a turn from the store, in any process and from any cursor.

Entries come from the journal, and the text of the request in flight from its stored deltas. A cursor counts both, so it
means the same whether that request is still streaming, has been answered or has failed.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import replace
from typing import Any

from tackroom.api.binding import Binding
from tackroom.api.streaming.cursor import Cursor
from tackroom.api.streaming.events import Ended, ReasoningDelta, StreamEvent, TextRetracted, Waiting
from tackroom.api.streaming.messages import Message, Transcript, message_id
from tackroom.api.streaming.translator import Events, Translator
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.journal.codec import Row
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.deltas import DeltaKind
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import Result, result_of

# Where this process cannot go on with a session that is due, a worker has this long to take it up.
TAKEOVER_SECONDS = 3.0
_LOCK_POLL_SECONDS = 0.02
_ENDS_OF_A_REQUEST = ("replied", "request_failed", "resumed", "stopped")
# Drives a session that is due in the background. Gives the task, which ends when the driver does.
Revive = Callable[[], "asyncio.Task[Any]"]


@frozen
class ReplyBegan:
    """The deltas that follow belong to the message with this id."""

    id: str


@frozen
class MessageAdded:
    """A message has joined the conversation."""

    message: Message[Any]


@frozen
class Snapshot:
    """All of the conversation's messages. It comes first, and after any change but a reply or a result at the end."""

    messages: list[Message[Any]]


# What a front end that keeps a list of messages needs beside the stream's events.
ReaderEvent = StreamEvent[Any] | ReplyBegan | MessageAdded | Snapshot


class TurnBoundaries:
    """Finds where turns begin: at a message that comes while the session neither works nor waits."""

    def __init__(self) -> None:
        self._is_at_rest = True
        # The place of the latest turn's first message.
        self.latest = 0

    def on_entry(self, entry: e.Entry) -> None:
        match entry.event:
            case e.UserSaid():
                if self._is_at_rest:
                    self.latest = entry.seq
                self._is_at_rest = False
            case e.Stopped(status=status):
                self._is_at_rest = status != "waiting"
            case e.RequestStarted() | e.CallStarted() | e.GuestPrompted():
                self._is_at_rest = False


class TurnReader:
    """One reader, from a cursor to the end of the turn that follows it."""

    def __init__(self, binding: Binding[Any], after: Cursor, revive: Revive) -> None:
        self._binding = binding
        self._store = binding.store
        self._after = after
        self._revive = revive
        self._translator = Translator(binding.spec.answer_contract.output)
        self._transcript = Transcript(binding.spec.answer_contract.output)
        self._boundaries = TurnBoundaries()
        self._reasoning_length = 0
        # What the entry that is being folded has given.
        self._events: Events = []
        self._changes: list[ReaderEvent] = []
        # The latest stop after the cursor, in case that the turn ends there.
        self._stop: Ended[Any] | None = None
        self._driver: asyncio.Task[Any] | None = None
        self._gives_up_at: float | None = None

    async def events(self) -> AsyncGenerator[ReaderEvent, None]:
        session = self._after.session
        with self._store.watching(session) as news:
            rows = await self._store.read(session)
            self._journal = self._folded_to_cursor(rows)
            yield Snapshot(self._transcript.messages)
            if self._journal.state.requests.in_flight:
                yield ReplyBegan(message_id(self._journal.state.requests.place))
            rows = rows[self._journal.head.seq :]
            while True:
                for row in rows:
                    events = await self._take(row)
                    if self._stop and self._boundaries.latest == row.seq:
                        yield self._stop
                        return
                    for event in events:
                        yield event
                for event in await self._live_deltas():
                    yield event
                if result := await self._result_or_wait(news):
                    break
                rows = await self._store.read(session, self._journal.head.seq)
        if result.status == "waiting" and self._stop:
            yield Waiting(result.pending, cursor=self._cursor())
        yield Ended(self._binding.typed(result), cursor=self._cursor())

    def _folded_to_cursor(self, rows: list[Row]) -> Journal:
        after = self._after
        if after.seq > len(rows) > 0:
            raise UsageError("That cursor is past the end of its session. Give the `cursor` of one of its events.")
        journal = Journal.of(self._store, after.session, rows[: max(after.seq, 1)], self._on_entry)
        if journal.state.requests.in_flight:
            self._translator.already_read = after.text
            self._reasoning_length = after.reasoning
        return journal

    def _on_entry(self, entry: e.Entry, state: State) -> None:
        transcript = self._transcript
        self._boundaries.on_entry(entry)
        self._events = self._translator.on_entry(entry, state)
        had_queue = transcript.has_queue
        added = transcript.on_entry(entry, state)
        self._changes = []
        if entry.seq <= self._after.seq:
            return
        if added and added.role != "user":
            self._changes.append(MessageAdded(added))
        retracts = any(isinstance(each, TextRetracted) for each in self._events)
        if retracts or isinstance(entry.event, e.UserSaid) or had_queue != transcript.has_queue:
            self._changes.append(Snapshot(transcript.messages))

    async def _take(self, row: Row) -> list[ReaderEvent]:
        """Fold a row, and give its events."""
        journal = self._journal
        state = journal.state
        events = list[ReaderEvent]()
        if state.requests.in_flight and any(map(row.is_a, _ENDS_OF_A_REQUEST)):
            events += await self._new_reasoning()
            await self._recall_text_already_read()
        before = Cursor(state.id, journal.head.seq, reasoning=self._reasoning_length)
        journal.fold_row(row)
        event = journal.head.event
        if state.requests.in_flight is None:
            self._reasoning_length = 0
        if isinstance(event, e.RequestStarted | e.Returned):
            events.append(ReplyBegan(message_id(row.seq)))
        for each in self._events:
            # A reader that stops between a retraction and the reply that replaces it must still get that reply.
            comes_before_reply = isinstance(each, TextRetracted) and isinstance(event, e.Replied)
            events.append(replace(each, cursor=str(before) if comes_before_reply else self._cursor()))
        if isinstance(event, e.Stopped):
            self._stop = Ended(self._binding.typed(result_of(state, driven=False)), cursor=self._cursor())
        return [*events, *self._changes]

    async def _recall_text_already_read(self) -> None:
        """Learn what the reader had before its cursor, since that is what a failure must retract."""
        translator = self._translator
        if translator.length < translator.already_read:
            text = await self._stored("text", translator.length)
            translator.on_text(text[: translator.already_read - translator.length])

    async def _live_deltas(self) -> Events:
        if self._journal.state.requests.in_flight is None:
            return []
        events = await self._new_reasoning()
        text = await self._stored("text", self._translator.length)
        return events + [replace(each, cursor=self._cursor()) for each in self._translator.on_text(text)]

    async def _new_reasoning(self) -> Events:
        text = await self._stored("reasoning", self._reasoning_length)
        self._reasoning_length += len(text)
        return [ReasoningDelta(text, cursor=self._cursor())] if text else []

    async def _stored(self, kind: DeltaKind, known: int) -> str:
        state = self._journal.state
        return await self._store.deltas.after(state.id, state.requests.place, kind, known)

    def _cursor(self) -> str:
        text = max(self._translator.length, self._translator.already_read)
        return str(Cursor(self._after.session, self._journal.head.seq, text=text, reasoning=self._reasoning_length))

    async def _result_or_wait(self, news: Callable[[], Awaitable[None]]) -> Result[Any] | None:
        """The result, if the session has come to rest. Otherwise wait until it may have news."""
        journal = self._journal
        session = journal.state.id
        if await self._store.locks.is_held(session):
            # A driver lets go a moment after its stop. Until then, the reader's next message would find it busy.
            await (news() if journal.state.status == "running" else asyncio.sleep(_LOCK_POLL_SECONDS))
            return None
        if await self._store.read(session, journal.head.seq, limit=1):
            return None
        result = await current_result(journal, ours=True)
        if result.status not in ("ready", "interrupted") or not await self._store.index.is_runnable(session):
            return result
        if self._driver is None or _has_run(self._driver):
            self._driver = self._revive()
        elif self._driver.done():
            self._gives_up_at = self._gives_up_at or time.monotonic() + TAKEOVER_SECONDS
            if time.monotonic() > self._gives_up_at:
                return result
        await news()
        return None


def _has_run(driver: "asyncio.Task[Any]") -> bool:
    return driver.done() and not driver.cancelled() and driver.exception() is None
