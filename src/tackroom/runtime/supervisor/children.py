"""The processes that the supervisor has started, and the requests that wait for them."""

from __future__ import annotations

import os
import time

from . import processes
from .output import Capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .streams import Channel


class Child:
    """A shell, a search, or a program that is attached to `channels`.

    `source` is None once its output has ended, and `capture` once nobody will ask for it.
    """

    def __init__(self, pid: int, source: int | None) -> None:
        self.pid = pid
        self.source = source
        self.channels: tuple[Channel, ...] = ()
        self.capture: Capture | None = Capture()
        self.ended = False
        self.exit_code: int | None = None
        self.stopped = False
        self.timed_out = False
        self.filled_disk = False

    def stop(self) -> None:
        if self.ended:
            processes.end_session(self.pid)
        else:
            self.stopped = True
            processes.end_tree(self.pid)

    def end(self, status: int) -> None:
        self.ended = True
        for channel in self.channels:
            channel.wind_down()
        # An attached program always has a code, since that is all that its caller sees.
        if self.channels or not self.stopped:
            self.exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


class Wait:
    """A request that is answered when its child ends. At the deadline a poll is answered, and any other is stopped."""

    def __init__(self, child: Child, request: dict[str, Any]) -> None:
        self.child = child
        self.op: str = request["op"]
        self.keep: int = request.get("keep", 0)
        self.deadline: float = time.monotonic() + request.get("seconds", float("inf") if self.op == "attach" else 0)
