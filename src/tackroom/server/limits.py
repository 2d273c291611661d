"""Rate and stream limits for each caller."""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from tackroom.server.problems import Problem
from tackroom.server.settings import BURST_SECONDS, STREAMS_IN_ALL

_CALLERS_KEPT = 100_000


class RateLimiter:
    """A rate limit. It keeps, for each caller, the time until which their requests so far have used up their rate."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._used_until: OrderedDict[str, float] = OrderedDict()

    def take(self, caller: str) -> None:
        if self._used_until.get(caller, 0) > time.monotonic() + BURST_SECONDS:
            raise Problem("too_many", f"That is over {self._per_second} requests a second. Wait, and send it again.")
        self.charge(caller, 1)

    def charge(self, caller: str, requests: int) -> None:
        seconds = requests / self._per_second
        self._used_until[caller] = max(self._used_until.pop(caller, 0), time.monotonic()) + seconds
        if len(self._used_until) > _CALLERS_KEPT:
            self._used_until.popitem(last=False)


class StreamLimiter:
    """A limit on open streams, for each caller and in all."""

    def __init__(self, each: int) -> None:
        self._each = each
        self._open: Counter[str] = Counter()

    def __len__(self) -> int:
        return self._open.total()

    @contextmanager
    def held(self, caller: str) -> Iterator[None]:
        if self._open[caller] >= self._each or len(self) >= self._each * STREAMS_IN_ALL:
            limits = f"{self._each} for each caller and {self._each * STREAMS_IN_ALL:,} in all"
            raise Problem("too_many", f"Too many streams are open. The limit is {limits}. Close one.")
        self._open[caller] += 1
        try:
            yield
        finally:
            self._open -= Counter([caller])
