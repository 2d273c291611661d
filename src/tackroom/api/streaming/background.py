"""The runs of an agent that no request waits for, and how a process that is about to exit brings them to rest."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tackroom.core.util.text import plural
from tackroom.sessions.assembly.spec import RunCallbacks

_POLL_SECONDS = 0.02


class BackgroundRuns:
    """One agent's turns and workers in this process. They may be on the event loops of many threads."""

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._draining = threading.Event()

    def callbacks(self) -> RunCallbacks:
        """For runs that the next drain stops, and that are left for another process if their task is cancelled."""
        return RunCallbacks(cancel_with_task=False, is_shutting_down=self._draining.is_set)

    @contextmanager
    def counted(self) -> Iterator[None]:
        """A drain waits until this block ends."""
        run = object()
        self._running.add(run)
        try:
            yield
        finally:
            self._running.remove(run)

    async def drain(self, seconds: float) -> None:
        self._draining.set()
        deadline = time.monotonic() + seconds
        try:
            while self._running and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
            if left := len(self._running):
                logging.getLogger("tackroom").warning(
                    "The drain's time ran out, with %s in mid-step.", plural(left, "run")
                )
        finally:
            # An application may start again in the same process, as it does in its tests.
            self._draining = threading.Event()
