"""Following a session that a server drives, and calling a front end's callbacks as a local driver would."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace
from io import BytesIO
from typing import Any

from tackroom.client.http import HttpClient, RequestRejected, RetryWindow, ServerUnreachable
from tackroom.core.messages import AssistantMessage
from tackroom.journal import events as e
from tackroom.journal.codec import from_readable
from tackroom.journal.state import fold
from tackroom.journal.state.session import State
from tackroom.record.reading import read
from tackroom.record.record import Record
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.result import Pending, Result


async def record_of(client: HttpClient, session: str) -> Record | None:
    """A session's record from the server, or None if it has not begun."""
    try:
        data = await client.download(f"/sessions/{session}/export")
    except RequestRejected as error:
        if error.code == "conflict":
            return None
        raise
    return replace(read(BytesIO(data), client.url, None), live=True)


class SessionFollower:
    """Reads one session's server-sent events, and passes them to the callbacks."""

    def __init__(self, client: HttpClient, session: str, callbacks: RunCallbacks) -> None:
        self._client = client
        self.session = session
        self._callbacks = callbacks
        self._events = f"/sessions/{session}/events"
        self.state: State | None = None
        # The last entry that the front end has, of this session and of each below it.
        self._last_seq: dict[str, int] = {}
        self._reply = ""
        self._reasoning = ""

    def skip(self, record: Record | None, until: float = float("inf")) -> None:
        """Fold what the record holds up to that time, without passing it to the callbacks."""
        if record is None:
            return
        for session, entries in record.entries.items():
            self._last_seq[session] = max((entry.seq for entry in entries if entry.at <= until), default=0)
        for entry in record.entries[self.session][: self._last_seq[self.session]]:
            self._fold(entry)

    async def until_stopped(self) -> Result[Any]:
        """Follow until the session stops. A broken connection is made again, and goes on after the last entry."""
        retries = RetryWindow(self._callbacks.on_note)
        while True:
            try:
                if result := await self._read_stream(retries):
                    return result
                raise ServerUnreachable(
                    f"{self._client.url} keeps closing the session's stream. Check what stands before it."
                )
            except ServerUnreachable as error:
                await retries.wait_or_raise(error)

    async def follow_and_prompt(self, may_answer: Callable[[Pending], Awaitable[bool]]) -> Result[Any]:
        """Follow until the session stops on something that the user cannot answer, or leaves for later."""
        while True:
            result = await self.until_stopped()
            prompt_user = self._callbacks.prompt_user
            items = [item for item in result.pending if item.kind != "timer"]
            if result.status != "waiting" or not prompt_user or not items or not await may_answer(items[0]):
                return result
            record = await record_of(self._client, items[0].session)
            assert record
            asking = asyncio.create_task(prompt_user(record.fold()))
            elsewhere = asyncio.create_task(self._until_pending_changes(result))
            try:
                await asyncio.wait([asking, elsewhere], return_when=asyncio.FIRST_COMPLETED)
            finally:
                asking.cancel()
                elsewhere.cancel()
                await asyncio.wait([asking, elsewhere])
            if not elsewhere.cancelled():
                elsewhere.result()
            if not asking.cancelled() and not asking.result():
                return result

    async def _until_pending_changes(self, waiting: Result[Any]) -> None:
        """Return once what the session waits for has changed, as when somebody else answers."""
        while True:
            with suppress(ServerUnreachable):
                async with aclosing(
                    self._client.events(self._events, self._last_seq[self.session], stay=True)
                ) as stream:
                    async for _ in stream:
                        now = self._client.parsed(Result[Any], await self._client.get(f"/sessions/{self.session}"))
                        if now.pending != waiting.pending:
                            return
            await asyncio.sleep(1)

    async def _read_stream(self, retries: RetryWindow) -> Result[Any] | None:
        # Each connection begins the reply under way from its start.
        text = ""
        reasoning = ""
        async with aclosing(self._client.events(self._events, self._last_seq.get(self.session, 0))) as stream:
            async for kind, data in stream:
                if kind == "entry":
                    retries.reset()
                    entry = from_readable(data)
                    await self._emit_entry(entry)
                    if isinstance(entry.event, e.RequestStarted | e.Replied | e.RequestFailed):
                        text = ""
                        self._reply = ""
                        reasoning = ""
                        self._reasoning = ""
                elif kind == "reasoning" and self.state and self.state.requests.in_flight:
                    reasoning += data["text"]
                    self._emit_reasoning(reasoning)
                elif kind == "text" and self.state and self.state.requests.in_flight:
                    text += data["text"]
                    if text.startswith(self._reply):
                        self._emit_text(text)
                elif kind == "stir":
                    retries.reset()
                elif kind == "rest":
                    for call in self.state.open_calls if self.state else ():
                        await self._emit_child_entries(call.child)
                    return self._client.parsed(Result[Any], data)
        return None

    async def _emit_entry(self, entry: e.Entry) -> None:
        if isinstance(entry.event, e.Replied) and self._reply:
            # The stream has only as much of a reply as the server saw before the entry was written.
            self._emit_text(AssistantMessage(entry.event.parts).text)
        elif isinstance(entry.event, e.CallEnded) and self.state:
            await self._emit_child_entries(self.state.calls[entry.event.call].child)
        if self._callbacks.on_entry:
            self._callbacks.on_entry(entry, self.state or fold.begin(self.session, entry))
        self._fold(entry)
        self._last_seq[self.session] = entry.seq

    def _fold(self, entry: e.Entry) -> None:
        if self.state is None:
            self.state = fold.begin(self.session, entry)
        else:
            fold.apply(self.state, entry)

    def _emit_text(self, so_far: str) -> None:
        more = so_far.removeprefix(self._reply) if so_far.startswith(self._reply) else f"\n{so_far}"
        self._reply = so_far
        self._callbacks.on_text(more)

    def _emit_reasoning(self, so_far: str) -> None:
        if len(so_far) > len(self._reasoning) and self._callbacks.on_thought:
            self._callbacks.on_thought(so_far[len(self._reasoning) :])
            self._reasoning = so_far

    async def _emit_child_entries(self, child: str | None) -> None:
        on_child = self._callbacks.on_child
        if not child or not on_child:
            return

        def emit(entry: e.Entry, state: State) -> None:
            if entry.seq > self._last_seq.get(state.id, 0):
                self._last_seq[state.id] = entry.seq
                on_child(entry, state)

        # A call may have ended before its child began.
        with suppress(RequestRejected):
            if record := await record_of(self._client, child):
                record.fold(emit, emit)
