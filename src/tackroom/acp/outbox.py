"""One session's messages to the editor, in order. A slow editor never holds up the agent."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import acp
from acp import schema
from pydantic import BaseModel

# An update that takes I/O to make, and keeps its place all the same.
LazyUpdate = Callable[[], Awaitable[Any]]


class Outbox:
    """The queue of one session's updates to the editor."""

    def __init__(self, client: acp.Client, session: str) -> None:
        self._client = client
        self._session = session
        self._queue: deque[Any] = deque()
        self._sending: asyncio.Task[None] | None = None

    def put(self, update: BaseModel | LazyUpdate) -> None:
        self._queue.append(update)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.ensure_future(self._send())

    async def flush(self) -> None:
        if self._sending:
            await asyncio.shield(self._sending)

    async def choose(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str | None:
        """Request a permission. Returns the chosen option, or None if none was chosen or the editor cannot ask."""
        await self.flush()
        with suppress(ConnectionError, acp.RequestError, ValueError):
            reply = await self._client.request_permission(session_id=self._session, tool_call=call, options=options)
            return reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else None
        return None

    async def _send(self) -> None:
        while self._queue:
            update = self._queue.popleft()
            with suppress(ConnectionError):
                made = await update() if callable(update) else update
                await self._client.session_update(session_id=self._session, update=made)
