"""One HTTP request and its reply, streamed both ways, with secrets put in going out and taken out coming back."""

import asyncio
import hashlib
import tempfile
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, suppress
from typing import IO

import h11

from tackroom.core.egress import NetRequest, Refusal, RequestBody
from tackroom.core.errors import UsageError
from tackroom.core.util.network import authority
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.runtime.egress.admission import AdmittedConnection, ClientConnection, ConnectionRefused
from tackroom.runtime.egress.scrub import Scrubber
from tackroom.runtime.egress.secret_sources import SecretCommandFailed
from tackroom.runtime.egress.streams import CHUNK, PrefixedStream, join
from tackroom.runtime.egress.wire import Headers, Peer, end_to_end, header, without

# A request that may need approval is read whole first, since the approval is for exactly its content.
MAX_BUFFERED_BODY = 256 * 2**20
_SHOWN_BODY = 64 * 1024
# Many servers take these for the request's real method or path, which a rule would not have seen.
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-url", b"x-rewrite-url")
_WEBSOCKET = [(b"connection", b"upgrade"), (b"upgrade", b"websocket")]


class Exchange:
    """Forwards one request from the sandbox, and relays its reply."""

    def __init__(self, connection: ClientConnection, client: Peer, head: h11.Request, request: NetRequest) -> None:
        self._connection = connection
        self._client = client
        self._request = request
        # A host that has ever been sent a secret may echo it in any later reply.
        self._must_scrub = connection.vault.serves(request.host, request.port)
        self._headers = end_to_end(list(head.headers.raw_items()))
        if header(self._headers, b"host") is None:
            self._headers.insert(0, (b"host", authority(request.host, request.port).encode()))
        if connection.gate.inspects(request.host, request.port):
            self._headers = without(self._headers, *_OVERRIDES)
        if self._must_scrub:
            self._headers = [*without(self._headers, b"accept-encoding"), (b"accept-encoding", b"identity")]
        elif (header(head.headers, b"upgrade") or b"").lower() == b"websocket":
            self._headers += _WEBSOCKET

    async def run(self) -> None:
        connection = self._connection
        request = self._request
        with ExitStack() as stack:
            body = RequestBody()
            buffered = None
            if connection.gate.asks(request):
                buffered = stack.enter_context(tempfile.SpooledTemporaryFile(CHUNK))
                body = await self._buffer_body(buffered)
            secrets = connection.vault.allowed_in(request, self._headers)
            async with connection.admitted(request, body, secrets) as admitted:
                await self._forward(admitted, secrets, buffered)

    async def _buffer_body(self, buffered: IO[bytes]) -> RequestBody:
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        self._headers = without(self._headers, b"expect")
        digest = hashlib.sha256()
        async for data in self._client.body():
            if buffered.tell() + len(data) > MAX_BUFFERED_BODY:
                problem = f"a request that needs approval may hold {MAX_BUFFERED_BODY // 2**20} MiB"
                refusal = Refusal(self._request, problem, "the proxy")
                await self._connection.gate.refuse(refusal, self._connection.call)
                raise ConnectionRefused(413, str(refusal))
            buffered.write(data)
            digest.update(data)
        size = buffered.tell()
        buffered.seek(0)
        start = buffered.read(_SHOWN_BODY).decode(errors="replace")
        if size > _SHOWN_BODY:
            start += f"\n[and {size - _SHOWN_BODY:,} more bytes, which are not shown]"
        buffered.seek(0)
        return RequestBody(digest.hexdigest() if size else "", size, start)

    async def _forward(
        self, admitted: AdmittedConnection, secrets: tuple[str, ...], buffered: IO[bytes] | None
    ) -> None:
        connection = self._connection
        request = self._request
        upstream = await admitted.connect()
        try:
            target, headers = await connection.vault.fill(secrets, request.target.encode(), self._headers)
        except UsageError as error:
            # The sandbox reads this, so it gets no advice that quotes the secret's command.
            cause = error.cause if isinstance(error, SecretCommandFailed) else str(error)
            raise admitted.failed(f"a secret could not be renewed. {cause}") from None
        if upstream.via is not None:
            target = request.url.removesuffix(request.target).encode() + target
        server = Peer(upstream.stream, h11.CLIENT)
        head = h11.Request(method=request.method, target=target, headers=[*headers, *(upstream.via or ())])
        sending = asyncio.ensure_future(self._send(admitted, server, head, buffered))
        try:
            await self._relay(admitted, server, sending)
        except (OSError, h11.ProtocolError, zlib.error) as error:
            failure = sending.exception() if sending.done() else None
            if isinstance(failure, h11.RemoteProtocolError):
                raise failure from None
            if admitted.reused and admitted.status is None:
                # The server dropped an idle connection. So do we, and the client does what it would have done.
                raise ConnectionResetError from None
            raise admitted.failed(f"its reply broke off, or is not HTTP ({type(error).__name__})") from None
        finally:
            await cancel_and_wait(sending)
            if not server.next_exchange() or server.http.trailing_data[0]:
                connection.close()
            if admitted.status == 401:
                connection.vault.expire(secrets)

    async def _send(
        self, admitted: AdmittedConnection, server: Peer, head: h11.Request, buffered: IO[bytes] | None
    ) -> None:
        async def pass_on(event: h11.Event) -> None:
            # A server may answer and hang up before it has read the whole body. Its answer is still wanted.
            with suppress(OSError):
                await server.send(event)

        await pass_on(head)
        try:
            body = _replayed(buffered) if buffered else self._client.body()
            async for data in body:
                admitted.counter.sent += len(data)
                await pass_on(h11.Data(data=data))
        except (OSError, h11.RemoteProtocolError):
            # The client has gone, so the server must not wait for the rest.
            self._connection.close()
            raise
        await pass_on(h11.EndOfMessage())

    async def _relay(self, admitted: AdmittedConnection, server: Peer, sending: "asyncio.Future[None]") -> None:
        client = self._client
        reply = await server.receive()
        while isinstance(reply, h11.InformationalResponse):
            if reply.status_code == 101:
                await sending
                headers = [*end_to_end(list(reply.headers.raw_items())), *_WEBSOCKET]
                await client.send(h11.InformationalResponse(status_code=101, headers=headers))
                admitted.status = 101
                ends = [PrefixedStream(peer.http.trailing_data[0], peer.stream) for peer in (client, server)]
                await join(ends[0], ends[1], admitted.counter)
                return
            if reply.status_code == 100 and client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
            reply = await server.receive()
        if not isinstance(reply, h11.Response):
            raise ConnectionResetError
        admitted.status = reply.status_code
        headers = end_to_end(list(reply.headers.raw_items()))
        reason = reply.reason
        scrubber = self._connection.vault.scrubber
        content = _ReplyScrubber(admitted, scrubber, headers) if self._must_scrub else None
        if content:
            resized = () if self._request.method == "HEAD" else (b"content-length", b"content-encoding")
            headers = [(scrubber.data(name), scrubber.data(value)) for name, value in without(headers, *resized)]
            reason = scrubber.data(reason)
        await client.send(h11.Response(status_code=reply.status_code, headers=headers, reason=reason))
        async for chunk in server.body():
            admitted.counter.received += len(chunk)
            pieces = content.feed(chunk) if content else (chunk,)
            for data in pieces:
                await client.send(h11.Data(data=data))
        last = content.finish() if content else b""
        rest = [h11.Data(data=last)] if last else []
        await client.send(*rest, h11.EndOfMessage())


class _ReplyScrubber:
    """Decompresses a reply's body, and takes secrets out of it. What cannot be read is refused."""

    def __init__(self, admitted: AdmittedConnection, scrubber: Scrubber, headers: Headers) -> None:
        encoding = (header(headers, b"content-encoding") or b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"deflate"):
            raise admitted.failed("its reply is compressed in a way that hides whether it holds a secret")
        self._unpacker = None if encoding == b"identity" else zlib.decompressobj(zlib.MAX_WBITS + 32)
        self._scrubber = scrubber.stream()
        self._fed = False

    def finish(self) -> bytes:
        if self._unpacker and self._fed and not self._unpacker.eof:
            raise zlib.error("it is cut short")
        return self._scrubber.finish()

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._fed = True
        more = True
        while more:
            plain = data
            if self._unpacker:
                plain = self._unpacker.decompress(data, CHUNK)
                data = self._unpacker.unconsumed_tail
                if self._unpacker.unused_data:
                    raise zlib.error("there is more after its end")
            more = self._unpacker is not None and bool(data or len(plain) == CHUNK)
            if clean := self._scrubber.feed(plain):
                yield clean


async def _replayed(buffered: IO[bytes]) -> AsyncIterator[bytes]:
    while data := buffered.read(CHUNK):
        yield data
