"""A channel over the Docker API."""

import contextlib

import aiohttp
from aiodocker.stream import Stream

from tackroom.runtime.container.channel import Channel


class DockerChannel(Channel):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        self._closed = False

    @classmethod
    async def open(cls, stream: Stream) -> "DockerChannel":
        return cls(await stream.__aenter__())

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.write_in(data)
        except (AssertionError, RuntimeError, aiohttp.ClientError):
            # The client tells of a connection that has gone in all of these ways.
            raise BrokenPipeError from None

    async def _next(self) -> tuple[int, bytes] | None:
        try:
            message = None if self._closed else await self._stream.read_out()
        except aiohttp.ClientError:
            return None
        return None if message is None else (message.stream, message.data)

    async def close(self) -> None:
        self._closed = True
        with contextlib.suppress(AssertionError, RuntimeError, OSError):
            await self._stream.close()
