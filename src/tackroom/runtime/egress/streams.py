"""Streams on sockets, under TLS, and joined to one another."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tackroom.core.egress import Stream

CHUNK = 256 * 1024
T = TypeVar("T")


class SocketStream:
    """A `Stream` on a socket."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @property
    def ended(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    async def read(self) -> bytes:
        return await self._reader.read(CHUNK)

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError("the connection was closed")
        self._writer.write(data)
        await self._writer.drain()

    async def finish(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()

    def close(self) -> None:
        self._writer.close()


class PrefixedStream:
    """A stream with bytes that were already read put back in front of it."""

    def __init__(self, first: bytes, inner: Stream) -> None:
        self._first = first
        self._inner = inner
        self.write = inner.write
        self.finish = inner.finish

    async def read(self) -> bytes:
        first = self._first
        self._first = b""
        return first or await self._inner.read()


class TlsStream:
    """TLS over another stream. With a `server_name` it is a client, and verifies that name. With none, a server."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self._inner = inner
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_name is None, server_name)
        self._sending = asyncio.Lock()

    async def handshake(self) -> "TlsStream":
        await self._retrying(self._tls.do_handshake)
        await self._flush()
        return self

    async def read(self) -> bytes:
        try:
            pieces = [await self._retrying(lambda: self._tls.read(CHUNK))]
        except (ssl.SSLZeroReturnError, ssl.SSLEOFError):
            return b""
        # TLS gives one 16 KB record at a time. Passing on all that has come saves most of the work.
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError, ssl.SSLEOFError):
            while pieces[-1]:
                pieces.append(self._tls.read(CHUNK))
        return b"".join(pieces)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def finish(self) -> None:
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        await self._flush()
        await self._inner.finish()

    async def _retrying(self, operation: Callable[[], T]) -> T:
        while True:
            try:
                return operation()
            except ssl.SSLWantReadError:
                await self._flush()
                if data := await self._inner.read():
                    self._incoming.write(data)
                else:
                    self._incoming.write_eof()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            async with self._sending:
                if data := self._outgoing.read():
                    await self._inner.write(data)


class ByteCounter:
    """The bytes that a connection has carried each way."""

    def __init__(self) -> None:
        self.sent = 0
        self.received = 0


async def join(client: Stream, server: Stream, counter: ByteCounter) -> None:
    """Copy both ways until both have finished, or one has failed."""

    async def upward() -> None:
        while data := await client.read():
            counter.sent += len(data)
            await server.write(data)
        await server.finish()

    async def downward() -> None:
        while data := await server.read():
            counter.received += len(data)
            await client.write(data)
        await client.finish()

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(upward())
            group.create_task(downward())
    except* OSError:
        pass
