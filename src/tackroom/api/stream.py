"""Streaming: the events that a program gets while a session runs."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from tackroom.core.frozen import frozen
from tackroom.journal import events
from tackroom.journal.state.session import State
from tackroom.record.formatting import arguments_of
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.result import Pending, Result

OutputT = TypeVar("OutputT")


@frozen
class TextDelta:
    """Text as the model writes it."""

    text: str


@frozen
class ReasoningDelta:
    """The model's reasoning or its summary, where the provider streams that. It is no part of the answer."""

    text: str


@frozen
class TextRetracted:
    """A request failed midway. `text` is all that had come of it, which is no part of the conversation."""

    text: str


@frozen
class CallStarted:
    """A call was allowed, and now runs. Its `CallEnded` has the same `id`."""

    id: str
    tool: str
    arguments: dict[str, Any]


@frozen
class CallEnded:
    """A call has ended. This also comes for a call that never started, such as one that was denied."""

    id: str
    tool: str
    outcome: events.Outcome
    result: str


@frozen
class Waiting:
    """The session has stopped until these are answered. `Ended` follows."""

    pending: list[Pending]


@dataclass(frozen=True)
class Ended(Generic[OutputT]):
    """The session's result. It is always the last event, however the session stopped."""

    result: Result[OutputT]


StreamEvent = TextDelta | ReasoningDelta | TextRetracted | CallStarted | CallEnded | Waiting | Ended[OutputT]


async def streamed(
    drive: Callable[[RunCallbacks], Coroutine[Any, Any, Result[OutputT]]],
) -> AsyncGenerator[StreamEvent[OutputT], None]:
    """Drive a session and yield its events. A slow reader never holds it up, and closing the stream cancels it."""
    queue: asyncio.Queue[StreamEvent[OutputT] | None] = asyncio.Queue()

    unconfirmed: list[str] = []

    def on_text(text: str) -> None:
        unconfirmed.append(text)
        queue.put_nowait(TextDelta(text))

    def on_thought(text: str) -> None:
        queue.put_nowait(ReasoningDelta(text))

    def on_entry(entry: events.Entry, state: State) -> None:
        match event := entry.event:
            case events.RequestStarted():
                unconfirmed.clear()
            case events.RequestFailed() if unconfirmed:
                queue.put_nowait(TextRetracted("".join(unconfirmed)))
            case events.CallStarted():
                call = state.calls[event.call]
                queue.put_nowait(CallStarted(call.id, call.tool, arguments_of(call.arguments)))
            case events.CallEnded():
                queue.put_nowait(CallEnded(event.call, state.calls[event.call].tool, event.outcome, event.text))

    task = asyncio.ensure_future(drive(RunCallbacks(on_entry, on_text=on_text, on_thought=on_thought)))
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while (event := await queue.get()) is not None:
            yield event
    finally:
        if task.cancel():
            await asyncio.wait([task])
    result = task.result()
    if result.status == "waiting":
        yield Waiting(result.pending)
    yield Ended(result)
