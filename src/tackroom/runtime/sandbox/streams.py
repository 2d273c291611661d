"""The host's end of the streams that share the supervisor's pipe. `supervisor/wire.py` has the protocol.

The supervisor's frames are untrusted. Each is judged by its header before its payload is read, and one that breaks the
protocol ends the sandbox. So a stream never holds more than its window, and there are never more than the cap.
"""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable, Callable

from tackroom.core.egress import EgressListener
from tackroom.runtime.supervisor import wire

# Data waits while this much is unsent. Other frames cannot wait, and fill the rest only if they are never read.
_BUSY = 256 << 10
_MAX_UNSENT = 2 << 20


class ProtocolViolation(Exception):
    """The supervisor broke the protocol. The message says how."""


class PipeStream:
    """One two-way byte stream on the pipe, with credit-based flow control."""

    def __init__(self, streams: "PipeStreams", number: int) -> None:
        self.number = number
        self.gone = False
        self.closed = False
        self._streams = streams
        self._unread = bytearray()
        # How much the supervisor may still send, how much we may, and the credit that we have yet to give.
        self._allowance = wire.WINDOW
        self._credit = wire.WINDOW
        self._owed = 0
        self._they_finished = False
        self._we_finished = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    async def read(self) -> bytes:
        while not self._unread:
            if self._they_finished:
                return b""
            self._require_open()
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._unread)
        self._unread.clear()
        self._owed += len(data)
        if self._owed >= wire.MAX_DATA:
            self._allowance += self._owed
            self._post(wire.CREDIT, self._owed)
            self._owed = 0
        return data

    async def write(self, data: bytes) -> None:
        sent = 0
        while sent < len(data):
            await self._streams.wait_for_room()
            self._require_open()
            if self._we_finished:
                raise BrokenPipeError("The stream has been finished.")
            if chunk := data[sent : sent + min(self._credit, wire.MAX_DATA)]:
                self._credit -= len(chunk)
                sent += len(chunk)
                self._post(wire.DATA, 0, chunk)
            else:
                self._writable.clear()
                await self._writable.wait()

    async def finish(self) -> None:
        if not self._we_finished:
            self._we_finished = True
            self._post(wire.FINISH)

    def close(self) -> None:
        self._post(wire.CLOSE)
        self.closed = True
        self._unread.clear()
        self.wake()
        self._streams.forget(self)

    def admit(self, size: int) -> None:
        if self._they_finished:
            raise ProtocolViolation("it sent data on a connection that it had finished")
        if not 0 < size <= min(self._allowance, wire.MAX_DATA):
            raise ProtocolViolation(
                "it sent more on a connection than it had credit for" if size else "it sent empty data"
            )
        self._allowance -= size

    def take(self, kind: int, value: int, payload: bytes) -> None:
        if kind == wire.DATA:
            if not self.closed:
                self._unread += payload
        elif kind == wire.CREDIT and 0 < value <= wire.WINDOW - self._credit:
            self._credit += value
        elif kind == wire.CREDIT:
            raise ProtocolViolation("it gave credit for data that it was never sent")
        elif kind == wire.FINISH and not self._they_finished:
            self._they_finished = True
        elif kind == wire.CLOSE:
            self.gone = True
            self._streams.forget(self)
        else:
            raise ProtocolViolation("it sent a malformed frame on a connection")
        self.wake()

    def wake(self) -> None:
        self._readable.set()
        self._writable.set()

    def _require_open(self) -> None:
        if self.gone or self.closed:
            raise ConnectionResetError("The connection in the sandbox has gone.")

    def _post(self, kind: int, value: int = 0, payload: bytes = b"") -> None:
        if not self.closed:
            self._streams.post(wire.encode_stream(self.number, kind, value, payload))


class PipeStreams:
    """All the streams of one pipe.

    Taking a frame never waits for the pipe to be written, so the two ends cannot wait for each other.
    """

    def __init__(self, send: Callable[[bytes], Awaitable[None]], egress: EgressListener | None) -> None:
        self._send = send
        self._egress = egress
        self._ports = egress.ports if egress else ()
        self._open: dict[int, PipeStream] = {}
        self._numbers = itertools.count(2, 2)
        self._connections = 0
        self._unsent = bytearray()
        self._sending = False
        self._sent = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._half_closed: dict[int, None] = {}
        self._ended = False

    def open(self) -> PipeStream:
        """Open a stream from the host's side. The supervisor learns of it from a request."""
        stream = PipeStream(self, next(self._numbers))
        stream.gone = self._ended
        self._open[stream.number] = stream
        return stream

    async def take(self, number: int, word: int, size: int, receive: Callable[[int], Awaitable[bytes]]) -> None:
        """Read the rest of the frame that has this header."""
        name, kind, value = wire.decode_stream(number, word)
        if len(self._unsent) > _MAX_UNSENT:
            raise ProtocolViolation("it stopped reading its pipe")
        if size and kind != wire.DATA:
            raise ProtocolViolation("it sent a malformed frame on a connection")
        if kind == wire.OPEN:
            return self._accept(name, value)
        stream = self._open.get(name)
        if stream is None or stream.gone:
            raise ProtocolViolation("it used a connection that is not open")
        if kind == wire.DATA:
            stream.admit(size)
        stream.take(kind, value, await receive(size) if size else b"")
        if kind in (wire.FINISH, wire.CLOSE) and name in self._serving:
            self._half_closed[name] = None
            self._make_room()
        return None

    def _make_room(self) -> None:
        """Drop the oldest half-closed connections, when few connections are left.

        A client that has given up looks like one that has only finished sending, and its server may never answer. Both
        are served while there is room.
        """
        while self._half_closed and len(self._serving) > wire.MAX_CONNECTIONS * 3 // 4:
            oldest = next(iter(self._half_closed))
            del self._half_closed[oldest]
            self._serving.pop(oldest).cancel()

    def post(self, frame: bytes) -> None:
        if not self._ended:
            self._unsent += frame
            if not self._sending:
                self._sending = True
                self._track(asyncio.create_task(self._flush()))

    async def wait_for_room(self) -> None:
        while len(self._unsent) >= _BUSY:
            self._sent.clear()
            await self._sent.wait()

    def forget(self, stream: PipeStream) -> None:
        if stream.gone and stream.closed and self._open.pop(stream.number, None) is not None:
            self._connections -= stream.number & 1

    def end(self) -> None:
        self._ended = True
        self._unsent.clear()
        self._sent.set()
        for stream in self._open.values():
            stream.gone = True
            stream.wake()
        for task in self._tasks:
            task.cancel()

    async def ended(self) -> None:
        """Wait until the egress listener has let go of every connection."""
        if others := self._tasks - {asyncio.current_task()}:
            await asyncio.wait(others)

    def _accept(self, number: int, port: int) -> None:
        if self._egress is None or port not in self._ports:
            raise ProtocolViolation(f"it opened a connection on port {port}, which is not granted")
        if not number & 1 or number in self._open:
            raise ProtocolViolation("it opened a connection under a number that is not free")
        if self._connections >= wire.MAX_CONNECTIONS:
            raise ProtocolViolation(f"it opened more than {wire.MAX_CONNECTIONS} connections")
        if not self._ended:
            self._connections += 1
            stream = PipeStream(self, number)
            self._open[number] = stream
            task = asyncio.create_task(_serve(self._egress, port, stream))
            self._serving[number] = task
            task.add_done_callback(lambda _: self._served(stream))
            self._track(task)
            self._make_room()

    def _served(self, stream: PipeStream) -> None:
        self._serving.pop(stream.number, None)
        self._half_closed.pop(stream.number, None)
        stream.close()

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _flush(self) -> None:
        # The pipe's reader finds out that the supervisor has gone, and ends the streams.
        with contextlib.suppress(OSError):
            while self._unsent:
                data = bytes(self._unsent)
                self._unsent.clear()
                self._sent.set()
                await self._send(data)
        self._sending = False


async def _serve(egress: EgressListener, port: int, stream: PipeStream) -> None:
    try:
        await egress.serve(port, stream)
    except Exception:
        logging.getLogger("tackroom").debug("A connection on port %d failed.", port, exc_info=True)
