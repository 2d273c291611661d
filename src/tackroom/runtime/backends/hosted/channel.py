"""A channel to a launched process. Each write is a request to the vendor, and stdout comes as lines of base64."""

import asyncio
import base64
import contextlib

from tackroom.runtime.backends.container.channel import STDOUT, Channel
from tackroom.runtime.backends.hosted.launcher import PIECE
from tackroom.runtime.backends.hosted.vendor import Vendor, VirtualMachine, VmProcess

_STDERR = 2
_REQUEST_BYTES = 1 << 18
_MAX_LINE = 2 * PIECE
_UNREAD_MESSAGES = 16
_KILL_SECONDS = 10


class HostedChannel(Channel):
    """The stdio of a process that `launcher.py` started in a vendor's machine."""

    _process: VmProcess
    _following: asyncio.Task[None]

    def __init__(self, vendor: Vendor) -> None:
        super().__init__()
        self._vendor = vendor
        self._received: asyncio.Queue[tuple[int, bytes] | None] = asyncio.Queue(_UNREAD_MESSAGES)
        self._line = ""
        self._unsent = bytearray()
        self._writing: asyncio.Task[None] | None = None
        self._broken = False
        self._closed = False

    @classmethod
    async def open(cls, vendor: Vendor, machine: VirtualMachine, command: str) -> "HostedChannel":
        channel = cls(vendor)
        try:
            channel._process = await machine.start(command, channel._on_stdout, channel._on_stderr)
        except Exception as error:
            raise ConnectionError(vendor.error_text(error)) from None
        channel._following = asyncio.create_task(channel._follow())
        return channel

    async def send(self, data: bytes) -> None:
        if not self._broken:
            self._unsent += data
            # A request that was cancelled may or may not have arrived, so the writing outlives a cancelled sender.
            if self._writing is None or self._writing.done():
                self._writing = asyncio.create_task(self._write())
            await asyncio.wait([self._writing])
        if self._broken:
            raise BrokenPipeError

    async def _write(self) -> None:
        try:
            while piece := bytes(self._unsent[:_REQUEST_BYTES]):
                del self._unsent[:_REQUEST_BYTES]
                await self._process.write(piece)
        except Exception as error:
            # To send it again could run a command twice, and to go on would leave a hole in the stream.
            self._broken = True
            self._errors += f"\n{self._vendor.error_text(error)}".encode()

    async def _on_stdout(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            await self._received.put((STDOUT, base64.b64decode(line, validate=True)))
        if len(self._line) > _MAX_LINE:
            raise ValueError("its output is malformed")

    async def _on_stderr(self, text: str) -> None:
        await self._received.put((_STDERR, text.encode(errors="replace")))

    async def _follow(self) -> None:
        try:
            await self._process.follow()
        except Exception as error:
            # E2B's SDK may turn a cancel into an error, and by then nobody makes room in the queue.
            if self._closed:
                return
            await self._on_stderr(f"\n{self._vendor.error_text(error)}")
        await self._received.put(None)

    async def _next(self) -> tuple[int, bytes] | None:
        if self._following.done() and self._received.empty():
            return None
        return await self._received.get()

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._broken = True
        tasks = [task for task in (self._following, self._writing) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        # This wakes a reader that is waiting.
        if self._received.empty():
            self._received.put_nowait(None)
        # Deleting the machine ends it in any case.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_KILL_SECONDS):
                await self._process.kill()
