"""A stream that owns its turn: it drives the session, and closing it cancels that."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, TypeVar

from pydantic import TypeAdapter

from tackroom.api.streaming.events import Ended, ReasoningDelta, StreamEvent, Waiting
from tackroom.api.streaming.translator import Events, Translator
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")
Drive = Callable[[RunCallbacks], Coroutine[Any, Any, Result[OutputT]]]


async def streamed(
    drive: Drive[OutputT], output: TypeAdapter[Any] | None
) -> AsyncGenerator[StreamEvent[OutputT], None]:
    """Drive a session and yield its events. A slow reader never holds it up."""
    queue: asyncio.Queue[StreamEvent[OutputT] | None] = asyncio.Queue()
    translator = Translator(output)

    def put(events: Events) -> None:
        for event in events:
            queue.put_nowait(event)

    callbacks = RunCallbacks(
        lambda entry, state: put(translator.on_entry(entry, state)),
        on_text=lambda text: put(translator.on_text(text)),
        on_thought=lambda text: put([ReasoningDelta(text)]),
    )
    task = asyncio.ensure_future(drive(callbacks))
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
