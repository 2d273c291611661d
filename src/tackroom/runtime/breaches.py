"""Telling which command ran into a memory or process limit, from counters that cover the whole sandbox."""

import asyncio
import contextlib
from typing import Literal

from tackroom.core.errors import SandboxError
from tackroom.runtime.pipe import Pipe, Request

Breach = Literal["memory", "processes"]

_POLL_SECONDS = 0.25
# A backend may have to ask a daemon. A command that succeeded waits only this long for the answer.
_GLANCE_SECONDS = 0.003
_KINDS: tuple[Breach, ...] = ("processes", "memory")


class Breaches:
    """A rise in a counter is laid to the first command that looks."""

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._seen = dict.fromkeys(_KINDS, 0)
        self._turn = asyncio.Lock()
        self._glance: asyncio.Task[Breach | None] | None = None

    async def during(self, request: Request, seconds: float) -> Breach | None:
        """Wait for the reply, or for a breach. A shell that is refused a process would try again for many seconds."""
        loop, pause = asyncio.get_running_loop(), _POLL_SECONDS
        deadline = loop.time() + seconds
        while loop.time() < deadline and not (await asyncio.wait([request.reply], timeout=pause))[0]:
            began = loop.time()
            if breach := await self.look():
                return breach
            pause = max(_POLL_SECONDS, 10 * (loop.time() - began))
        return None

    async def after(self, *, succeeded: bool) -> Breach | None:
        if not succeeded:
            return await self.look()
        if self._glance and not self._glance.done():
            return None
        glance = self._glance = asyncio.create_task(self.look())
        await asyncio.wait([glance], timeout=_GLANCE_SECONDS)
        return glance.result() if glance.done() else None

    async def look(self) -> Breach | None:
        risen = []
        async with self._turn:
            # The next request finds out that the sandbox has ended.
            with contextlib.suppress(SandboxError, OSError):
                counts = await self._pipe.connection.breaches() if self._pipe.alive else {}
                risen = [kind for kind in _KINDS if counts.get(kind, 0) > self._seen[kind]]
                self._seen |= {kind: counts[kind] for kind in risen}
        return risen[0] if risen else None
