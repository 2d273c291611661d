"""A channel over a WebSocket of the Kubernetes API, on which each message begins with its stream's number."""

import asyncio
import contextlib

import aiohttp

from tackroom.runtime.container.channel import Channel

PROTOCOL = "v4.channel.k8s.io"
# A load balancer cuts a connection that is idle for as little as a minute, and a command may be silent for longer.
KEEP_ALIVE_SECONDS = 20.0

_STDIN = b"\0"
# The far end holds each message whole.
_PIECE = 1 << 18


class PodChannel(Channel):
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__()
        self._socket = socket
        self._sending = asyncio.Lock()
        self._unsent = bytearray()
        self._keeping_alive = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        with contextlib.suppress(OSError, RuntimeError, aiohttp.ClientError):
            while True:
                await asyncio.sleep(KEEP_ALIVE_SECONDS)
                async with self._sending:
                    await self._socket.send_bytes(_STDIN)

    async def send(self, data: bytes) -> None:
        # What a cancelled sender leaves goes out before the next one's, so that no frame is cut short.
        self._unsent += data
        try:
            async with self._sending:
                while piece := self._unsent[:_PIECE]:
                    del self._unsent[:_PIECE]
                    await self._socket.send_bytes(_STDIN + piece)
        except (RuntimeError, aiohttp.ClientError):
            raise BrokenPipeError from None

    async def _next(self) -> tuple[int, bytes] | None:
        while (message := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if message.data:
                return message.data[0], message.data[1:]
        return None

    async def close(self) -> None:
        self._keeping_alive.cancel()
        with contextlib.suppress(OSError, aiohttp.ClientError):
            async with asyncio.timeout(2):
                await self._socket.close()
