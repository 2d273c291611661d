"""HTTP that tackroom answers itself, on a port of the sandbox. No socket of the host's listens for it."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from tackroom.core.egress import Stream
from tackroom.runtime.egress.streams import ByteCounter, SocketStream, join

# What a sandbox or a web page sends is no reason to write on the user's terminal.
QUIET_LOGGER = logging.getLogger("tackroom.internal_server")
QUIET_LOGGER.addHandler(logging.NullHandler())
QUIET_LOGGER.propagate = False


class InternalHttpServer:
    """Serves an aiohttp handler on connections from a sandbox. A handler is cancelled when its client goes."""

    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._server = web.Server(handler, handler_cancellation=True, access_log=None, logger=QUIET_LOGGER)

    async def serve(self, stream: Stream) -> None:
        near, far = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._server, far)
        ours = SocketStream(*await asyncio.open_connection(sock=near))
        try:
            await join(stream, ours, ByteCounter())
        finally:
            ours.close()


async def body_of(request: web.BaseRequest, limit: int) -> bytes:
    return await request.clone(client_max_size=limit).read()
