"""Retrying a failed model request: how often, and with what backoff.

`models/wire/errors.py` decides which of a provider's errors can be retried at all.
"""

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
MAX_RETRY_WAIT = 600.0
MAX_RETRY_WAIT_WITH_FALLBACK = 15.0
# A provider that keeps asking for next to no delay is not asked more often than this, once the backoff has grown.
_MIN_RETRY_INTERVAL = 5.0
_POLL_SECONDS = 0.2


class RetryPolicy:
    """The retries of one request on one model, with exponential backoff."""

    def __init__(self, *, has_fallback: bool) -> None:
        self._wait_left = MAX_RETRY_WAIT_WITH_FALLBACK if has_fallback else MAX_RETRY_WAIT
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
        if not _is_free_throttling(error):
            self._faults += 1
        if self._faults > RETRIES or self._wait_left <= 0 or (error.retry_after or 0) > self._wait_left:
            return None
        delay = min(self._next_delay(error.retry_after), self._wait_left)
        self._wait_left -= delay
        self._waits += 1
        return round(delay, 3)

    def _next_delay(self, asked: float | None) -> float:
        # The jitter keeps sessions that failed together from coming back together.
        backoff = min(FIRST_BACKOFF * 2.0 ** min(self._waits, 30), LONGEST_BACKOFF) * random.uniform(0.75, 1.0)
        if asked is None:
            return backoff
        return max(asked, min(backoff, _MIN_RETRY_INTERVAL))


def _is_free_throttling(error: ModelError) -> bool:
    """Whether waiting alone may cure the error. An attempt that costs money gets only the few usual retries."""
    return error.fault in ("rate_limit", "overloaded") and not error.billable


async def wait_to_retry(seconds: float, is_shutting_down: Callable[[], bool]) -> bool:
    """Sleep, and return False if the process starts to shut down. A halt or the time limit cancels the step."""
    deadline = time.monotonic() + seconds
    while not is_shutting_down():
        left = max(deadline - time.monotonic(), 0)
        await asyncio.sleep(min(left, _POLL_SECONDS))
        if left <= _POLL_SECONDS:
            return True
    return False
