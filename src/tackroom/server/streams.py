"""Responses that stay open: a session's events, and an export."""

import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from fastapi import Request
from pydantic_core import to_json
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tackroom.control.sessions.streaming import ReasoningUpdate, SessionChanged, SessionIdle, TextUpdate, Update
from tackroom.core.util.sse import comment_bytes, event_bytes, retry_bytes
from tackroom.journal.codec import readable
from tackroom.server.context import caller_of, context_of

# Proxies close a connection that is silent for long.
_QUIET_SECONDS = 15


class Stream(StreamingResponse):
    """A streaming response. It counts against its caller's limit for as long as it is open."""

    media_type = "text/event-stream"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        caller = caller_of(request)
        assert caller
        with context_of(request).streams.held(caller.id):
            self.headers["X-Accel-Buffering"] = "no"
            await super().__call__(scope, receive, send)


def _message(kind: str, data: Any, seq: int | None = None) -> bytes:
    return event_bytes(to_json(data), kind, id=seq)


def _piece(text: str) -> dict[str, str]:
    return {"text": text.encode(errors="replace").decode()}


async def as_events(updates: AsyncGenerator[Update, None], *, stay: bool) -> AsyncIterator[bytes]:
    yield retry_bytes(1000)
    last_sent = time.monotonic()
    async with aclosing(updates):
        async for item in updates:
            match item:
                case None if time.monotonic() < last_sent + _QUIET_SECONDS:
                    continue
                case None:
                    yield comment_bytes()
                case TextUpdate():
                    yield _message("text", _piece(item.text))
                case ReasoningUpdate():
                    yield _message("reasoning", _piece(item.text))
                case SessionChanged():
                    yield _message("stir", {})
                case SessionIdle():
                    yield _message("rest", item.result)
                    if not stay:
                        return
                case _:
                    yield _message("entry", readable(item), item.seq)
            last_sent = time.monotonic()
