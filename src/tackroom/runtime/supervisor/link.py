"""The supervisor's end of the pipe. It never blocks, so it cannot deadlock against a host that is also writing."""

from __future__ import annotations

import os
import select

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_READ = 256 << 10


class HostPipe:
    """The non-blocking pipe to the host, and the poll set of the supervisor's loop."""

    def __init__(self) -> None:
        # Commands inherit 0, 1 and 2, so the pipe moves to descriptors that close on exec.
        self.source = os.dup(0)
        self.sink = os.dup(1)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        os.close(nothing)
        os.set_blocking(self.source, False)
        os.set_blocking(self.sink, False)
        self.poll = select.poll()
        self._events: dict[int, int] = {}
        self._received = bytearray()
        self._unsent = bytearray()
        self.watch(self.source, select.POLLIN)

    def watch(self, descriptor: int, events: int) -> None:
        """Poll a descriptor for these events.

        With none it is not polled at all, since a hang-up would be reported for ever.
        """
        if events != self._events.get(descriptor, 0):
            if events:
                self._events[descriptor] = events
                self.poll.register(descriptor, events)
            else:
                del self._events[descriptor]
                self.poll.unregister(descriptor)

    @property
    def busy(self) -> bool:
        """Whether much is unsent. Streams then wait, so that a reply never queues behind much of their data."""
        return len(self._unsent) >= wire.MAX_DATA

    def send(self, frame: bytes) -> None:
        self._unsent += frame

    def flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: os.write(self.sink, self._unsent)]
        except BlockingIOError:
            pass
        self.watch(self.sink, select.POLLOUT if self._unsent else 0)

    def frames(self) -> Iterator[tuple[int, int, bytes]]:
        """The first two words and the body of each frame that is now whole."""
        try:
            data = os.read(self.source, _READ)
        except BlockingIOError:
            return
        if not data:
            raise EOFError
        self._received += data
        while len(self._received) >= wire.HEADER.size:
            number, word, size = wire.HEADER.unpack_from(self._received)
            end = wire.HEADER.size + size + (0 if number & wire.STREAM else word)
            if len(self._received) < end:
                return
            with memoryview(self._received) as view:
                body = bytes(view[wire.HEADER.size : end])
            del self._received[:end]
            yield number, word, body
