"""A channel to a launched process. Each write is a request to the vendor, and stdout comes as lines of base64."""

import asyncio
import base64
import contextlib

from tackroom.runtime.backends.container.channel import STDOUT, Channel
from tackroom.runtime.backends.hosted.launcher import PIECE
from tackroom.runtime.backends.hosted.vendor import Process, Vendor, VirtualMachine

_STDERR = 2
_REQUEST_BYTES = 1 << 18
_MAX_LINE = 2 * PIECE
_UNREAD_MESSAGES = 16
_KILL_SECONDS = 10


class HostedChannel(Channel):
    _process: Process
    _following: asyncio.Task[None]

    def __init__(self, vendor: Vendor) -> None:
        super().__init__()
        self._vendor = vendor
        self._heard: asyncio.Queue[tuple[int, bytes] | None] = asyncio.Queue(_UNREAD_MESSAGES)
        self._line = ""
        self._unsent = bytearray()
        self._writing: asyncio.Task[None] | None = None
        self._broken = False
        self._closed = False

    @classmethod
    async def open(cls, vendor: Vendor, machine: VirtualMachine, command: str) -> "HostedChannel":
        channel = cls(vendor)
        try:
            channel._process = await machine.start(command, channel._hear_output, channel._hear_errors)
        except Exception as error:
            raise ConnectionError(vendor.said(error)) from None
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
            self._errors += f"\n{self._vendor.said(error)}".encode()

    async def _hear_output(self, text: str) -> None:
        *lines, self._line = (self._line + text).split("\n")
        for line in lines:
            await self._heard.put((STDOUT, base64.b64decode(line, validate=True)))
        if len(self._line) > _MAX_LINE:
            raise ValueError("its output is malformed")

    async def _hear_errors(self, text: str) -> None:
        await self._heard.put((_STDERR, text.encode(errors="replace")))

    async def _follow(self) -> None:
        try:
            await self._process.follow()
        except Exception as error:
            # E2B's SDK may turn a cancel into an error, and by then nobody makes room in the queue.
            if self._closed:
                return
            await self._hear_errors(f"\n{self._vendor.said(error)}")
        await self._heard.put(None)

    async def _next(self) -> tuple[int, bytes] | None:
        return None if self._following.done() and self._heard.empty() else await self._heard.get()

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = self._broken = True
        tasks = [task for task in (self._following, self._writing) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        # This wakes a reader that is waiting.
        if self._heard.empty():
            self._heard.put_nowait(None)
        # Deleting the machine ends it in any case.
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_KILL_SECONDS):
                await self._process.kill()
