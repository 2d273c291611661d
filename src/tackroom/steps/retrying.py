"""Whether a failed request is tried again on the same model, and after how long."""

import asyncio
import random
import time
from collections.abc import Callable

from tackroom.core.errors import ModelError

RETRIES = 4
REPAIRS = 6
FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 60.0
# The most that one request waits for a model, over all its retries. It is far less where another model could answer.
PATIENCE = 600.0
PATIENCE_BEFORE_FALLBACK = 15.0
# A provider that keeps asking for next to no delay is not asked more often than this, once the backoff has grown.
_SLOWEST_PACE = 5.0
_LOOK_SECONDS = 0.2


class Retries:
    """The failures of one request on one model."""

    def __init__(self, *, has_fallback: bool) -> None:
        self._patience = PATIENCE_BEFORE_FALLBACK if has_fallback else PATIENCE
        self._waits = 0
        self._faults = 0
        self._repairs = 0

    def delay_after(self, error: ModelError) -> float | None:
        """Seconds until the next attempt. None: this model is given up on."""
        if not error.retryable:
            return None
        if error.repaired and self._repairs < REPAIRS:
            self._repairs += 1
            return 0.0
        if not error.repaired:
            self._repairs = 0
        if not _passes_with_time(error):
            self._faults += 1
        if self._faults > RETRIES or self._patience <= 0 or (error.retry_after or 0) > self._patience:
            return None
        delay = min(self._next_delay(error.retry_after), self._patience)
        self._patience -= delay
        self._waits += 1
        return round(delay, 3)

    def _next_delay(self, asked: float | None) -> float:
        # The jitter keeps sessions that failed together from coming back together.
        backoff = min(FIRST_BACKOFF * 2.0 ** min(self._waits, 30), LONGEST_BACKOFF) * random.uniform(0.75, 1.0)
        if asked is None:
            return backoff
        return max(asked, min(backoff, _SLOWEST_PACE))


def _passes_with_time(error: ModelError) -> bool:
    """An attempt that costs money gets only the few retries of any other fault."""
    return error.fault in ("rate_limit", "overloaded") and not error.billable


async def wait_to_retry(seconds: float, leaving: Callable[[], bool]) -> bool:
    """False: this process is shutting down. A halt or the time limit ends the wait by cancelling the step."""
    deadline = time.monotonic() + seconds
    while not leaving():
        left = max(deadline - time.monotonic(), 0)
        await asyncio.sleep(min(left, _LOOK_SECONDS))
        if left <= _LOOK_SECONDS:
            return True
    return False
