"""The stdio of a process in a container, as plain bytes."""

import asyncio
import contextlib

import aiohttp
from aiodocker.stream import Stream

_STDOUT = 1
_LAST_WORDS = 4000


class Channel:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._held = bytearray()
        self._errors = bytearray()
        self._closed = False

    @classmethod
    async def open(cls, stream: Stream) -> "Channel":
        return cls(await stream.__aenter__())

    @property
    def last_words(self) -> str:
        return self._errors.decode(errors="replace").strip()

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.write_in(data)
        except (AssertionError, RuntimeError, aiohttp.ClientError):
            # The client tells of a connection that has gone in all of these ways.
            raise BrokenPipeError from None

    async def receive(self, size: int, *, patience: float | None = None) -> bytes:
        """`patience` is how many seconds it may be silent."""
        while len(self._held) < size:
            try:
                async with asyncio.timeout(patience):
                    message = None if self._closed else await self._stream.read_out()
            except aiohttp.ClientError:
                message = None
            if message is None:
                raise EOFError
            if message.stream == _STDOUT:
                self._held += message.data
            else:
                self._errors += message.data
                del self._errors[:-_LAST_WORDS]
        data = bytes(self._held[:size])
        del self._held[:size]
        return data

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(AssertionError, RuntimeError, OSError):
            await self._stream.close()
