"""Handling signals in an event loop, on any operating system."""

import asyncio
import signal
import sys
from collections.abc import Callable


def on_signals(names: str, handle: Callable[[int], object], *, unless_ignored: bool = False) -> None:
    """Call `handle` in the running loop, with its number, for each of these signals that the system has.

    `names` is such as "SIGINT SIGTERM". `unless_ignored` leaves alone one that the parent has ignored, as `nohup` does.
    """
    loop = asyncio.get_running_loop()

    def from_outside(number: int, _: object) -> None:
        if loop.is_closed():
            raise KeyboardInterrupt
        loop.call_soon_threadsafe(handle, number)

    for name in names.split():
        number = getattr(signal, name, None)
        if number is None or (unless_ignored and signal.getsignal(number) == signal.SIG_IGN):
            continue
        if sys.platform == "win32":
            signal.signal(number, from_outside)
        else:
            loop.add_signal_handler(number, handle, number)
