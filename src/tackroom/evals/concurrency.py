"""Adaptive concurrency for batches and evaluations, and the errors that stop one."""

import asyncio
import time

from tackroom.journal import events as e

_LONGEST_HOLD = 300.0


def fatal_error(event: e.Event) -> str | None:
    """Return the provider's error, if every later session would meet it too."""
    if isinstance(event, e.RequestFailed) and event.fault in ("auth", "billing") and not event.fallback:
        return event.error
    return None


class AdaptiveConcurrency:
    """A limit on how many sessions run at once.

    A rate limit or an overload halves it, and replies win it back one at a time.
    """

    def __init__(self, maximum: int) -> None:
        self.maximum = maximum
        self.allowed = maximum
        self._replies = 0
        self._held_until = 0.0

    def on_event(self, event: e.Event) -> None:
        if isinstance(event, e.RequestFailed) and event.fault in ("rate_limit", "overloaded"):
            # The refusals of one burst count once.
            if time.monotonic() >= self._held_until:
                self.allowed = max(self.allowed // 2, 1)
                self._replies = 0
            wait = min(max(event.retry_in or 0, 0.1), _LONGEST_HOLD)
            self._held_until = max(self._held_until, time.monotonic() + wait)
        elif isinstance(event, e.Replied) and self.allowed < self.maximum:
            self._replies += 1
            if self._replies >= 2 * self.allowed:
                self.allowed = self.allowed + 1
                self._replies = 0

    async def wait_for_slot(self, running: set[asyncio.Task[None]]) -> None:
        """Wait until another session may start beside these."""
        while True:
            held = self._held_until - time.monotonic()
            if held > 0:
                await asyncio.sleep(held)
            elif len(running) >= self.allowed:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            else:
                return
