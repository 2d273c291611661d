"""The host's end of the supervisor's pipe.

All that comes out of it is untrusted. A frame is read only if it answers an open request and is no larger than that
request allows, and anything else ends the sandbox.
"""

import asyncio
import contextlib
import itertools
import json
import math
import os
import time
from dataclasses import replace
from typing import Any, cast

from tackroom.core.backend import Connection, SandboxBackend, SandboxSpec
from tackroom.core.egress import EGRESS_DIRECTORY, EgressListener
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.core.sandbox import SandboxRefusal
from tackroom.runtime.sandbox import handshake
from tackroom.runtime.sandbox.handshake import initial_settings
from tackroom.runtime.sandbox.streams import PipeStreams, ProtocolViolation
from tackroom.runtime.supervisor import wire

# How much later than its own deadline the supervisor may answer, before it is taken for dead.
GRACE_SECONDS = 60.0


@frozen
class PipeReply:
    """The supervisor's reply to a request."""

    fields: dict[str, Any]
    payload: bytes

    def get(self, name: str, *kinds: type) -> Any:
        """A field that has one of these exact types."""
        value = self.fields.get(name)
        if type(value) not in kinds:
            raise ValueError(f"'{name}' has the wrong type")
        return value


@frozen
class PipeRequest:
    """A request that waits for its reply."""

    number: int
    # The largest payload that the reply may have.
    limit: int
    # Its result is None where the sandbox ended first.
    reply: asyncio.Future[PipeReply | None]


class Pipe:
    """Sends requests to a supervisor, and matches its replies to them."""

    def __init__(self, connection: Connection, egress: EgressListener | None = None) -> None:
        self.connection = connection
        self.streams = PipeStreams(connection.send, egress)
        self._numbers = itertools.count(1)
        self._open: dict[int, PipeRequest] = {}
        self._began = time.monotonic()
        self._ended: float | None = None
        self._cause = "it was closed"
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def open(
        cls, backend: SandboxBackend, spec: SandboxSpec, ignore: str, egress: EgressListener | None = None
    ) -> "Pipe":
        """Start a sandbox, and return once its supervisor has answered."""
        spec = replace(spec, door_ports=egress.ports if egress else None)
        connection = await backend.start(spec, handshake.arguments())
        pipe = cls(connection, egress)
        try:
            with contextlib.suppress(OSError):
                await connection.send(handshake.program())
            settings = initial_settings(backend, spec, connection.environment, ignore=ignore, egress=egress)
            await pipe.answer(await pipe.ask(settings))
            if egress:
                for name, content in egress.files.items():
                    write = {"op": "write", "path": os.path.join(EGRESS_DIRECTORY, name)}
                    await pipe.answer(await pipe.ask(write, content))
        except BaseException as error:
            await pipe.close()
            if isinstance(error, SandboxRefusal):
                raise SandboxError(f"The sandbox cannot start. {error}.") from None
            if isinstance(error, SandboxError):
                raise SandboxError(connection.failure()) from None
            raise
        return pipe

    @property
    def alive(self) -> bool:
        return self._ended is None

    @property
    def seconds(self) -> float:
        return (self._ended or time.monotonic()) - self._began

    def reserve(self, limit: int = 0) -> PipeRequest:
        """Open a request whose reply may have a payload of up to `limit` bytes. Nothing is sent yet."""
        request = PipeRequest(next(self._numbers), limit, asyncio.get_running_loop().create_future())
        if self.alive:
            self._open[request.number] = request
        else:
            request.reply.set_result(None)
        return request

    async def send(self, request: PipeRequest, fields: dict[str, Any], payload: bytes = b"") -> None:
        if self.alive:
            try:
                await self.connection.send(wire.encode(request.number, fields, payload))
            except OSError:
                self._end("its supervisor has gone")

    async def ask(self, fields: dict[str, Any], payload: bytes = b"", *, limit: int = 0) -> PipeRequest:
        request = self.reserve(limit)
        await self.send(request, fields, payload)
        return request

    async def answer(self, request: PipeRequest, seconds: float = 0) -> PipeReply:
        """Wait for a request's reply. Cancelling this leaves the request open, so that it can be awaited again."""
        if not request.reply.done():
            await asyncio.wait([request.reply], timeout=None if seconds == math.inf else seconds + GRACE_SECONDS)
        reply = request.reply.result() if request.reply.done() else None
        if reply is None:
            raise await self.abandon("it stopped answering")
        if "error" in reply.fields:
            raise SandboxRefusal(printable(reply.fields["error"], 32), printable(reply.fields.get("message"), 2000))
        return reply

    async def abandon(self, cause: str) -> SandboxError:
        """End the sandbox, and give the error to raise. The first cause stands."""
        self._end(cause)
        await self.close()
        return SandboxError(f"The sandbox has ended: {self._cause}. Its files are kept, and its jobs are gone.")

    async def close(self) -> None:
        self._end("it was closed")
        self._reader.cancel()
        await self.connection.close()
        await self.streams.ended()

    def _end(self, cause: str) -> None:
        if self.alive:
            self._ended = time.monotonic()
            self._cause = cause
            for request in self._open.values():
                request.reply.set_result(None)
            self._open.clear()
            self.streams.end()

    async def _read(self) -> None:
        receive = self.connection.receive
        try:
            while True:
                number, fields_size, payload_size = wire.HEADER.unpack(await receive(wire.HEADER.size))
                if number & wire.STREAM:
                    await self.streams.take(number, fields_size, payload_size, receive)
                    continue
                request = self._open.get(number)
                if request is None or fields_size > wire.MAX_FIELDS or payload_size > request.limit:
                    raise ValueError
                fields = json.loads(await receive(fields_size))
                if not isinstance(fields, dict):
                    raise ValueError
                reply = PipeReply(cast(dict[str, Any], fields), await receive(payload_size))
                if self._open.pop(number, None):
                    request.reply.set_result(reply)
        except (EOFError, OSError):
            self._end("its supervisor has gone")
        except ProtocolViolation as violation:
            self._end(str(violation))
        except (ValueError, RecursionError):
            self._end("it sent a malformed reply")
        await self.connection.close()


def printable(value: object, limit: int) -> str:
    """Bounded text with no lone surrogate, which no later encoder could take."""
    return str(value)[:limit].encode(errors="replace").decode()
