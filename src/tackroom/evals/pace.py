"""How many sessions run at once. A rate limit or an overload halves that, and replies win it back one at a time."""

import asyncio
import time

from tackroom.journal import events as e

_LONGEST_HOLD = 300.0


def hopeless(event: e.Event) -> str | None:
    """The provider's error, if every later session would meet it too."""
    if isinstance(event, e.RequestFailed) and event.fault in ("auth", "billing") and not event.fallback:
        return event.error
    return None


class AdaptiveConcurrency:
    def __init__(self, most: int) -> None:
        self.most = self.allowed = most
        self._replies = 0
        self._held_until = 0.0

    def see(self, event: e.Event) -> None:
        if isinstance(event, e.RequestFailed) and event.fault in ("rate_limit", "overloaded"):
            # The refusals of one burst count once.
            if time.monotonic() >= self._held_until:
                self.allowed = max(self.allowed // 2, 1)
                self._replies = 0
            wait = min(max(event.retry_in or 0, 0.1), _LONGEST_HOLD)
            self._held_until = max(self._held_until, time.monotonic() + wait)
        elif isinstance(event, e.Replied) and self.allowed < self.most:
            self._replies += 1
            if self._replies >= 2 * self.allowed:
                self.allowed = self.allowed + 1
                self._replies = 0

    async def room_beside(self, running: set[asyncio.Task[None]]) -> None:
        while (held := self._held_until - time.monotonic()) > 0 or len(running) >= self.allowed:
            await (asyncio.sleep(held) if held > 0 else asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
