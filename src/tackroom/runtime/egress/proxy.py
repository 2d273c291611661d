"""The egress proxy: what becomes of one connection from a sandbox.

A connection to a host is a tunnel, whose bytes are never looked at, unless a rule on methods or paths or a secret needs
to see inside. Then the proxy terminates its TLS, and each request in it is decided by itself. A plain HTTP request
always is.
"""

import asyncio
import ssl
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

import h11

from tackroom.core.egress import EgressGate, NetRequest, Refusal, RequestBody, Stream
from tackroom.core.util.network import canonical_host, same_host, split_authority, usual_port
from tackroom.runtime.egress.admission import ClientConnection, ConnectionRefused
from tackroom.runtime.egress.exchange import Exchange
from tackroom.runtime.egress.streams import PrefixedStream, TlsStream, join
from tackroom.runtime.egress.upstream import Upstream
from tackroom.runtime.egress.vault import Vault
from tackroom.runtime.egress.wire import Peer, header

if TYPE_CHECKING:
    from tackroom.runtime.egress.certificates import CertificateAuthority

IDLE_SECONDS = 120
MAX_TARGET = 16 * 1024
_TLS_HANDSHAKE = b"\x16"
_DRAIN_SECONDS = 2

Scheme = Literal["http", "https"]
Place = tuple[str, int]


class Proxy:
    """An HTTP proxy that asks `gate` about each connection or request."""

    def __init__(self, gate: EgressGate, vault: Vault) -> None:
        self._gate = gate
        self._vault = vault
        self._upstream = Upstream()

    @cached_property
    def authority(self) -> "CertificateAuthority":
        from tackroom.runtime.egress.certificates import CertificateAuthority

        return CertificateAuthority()

    async def serve(self, stream: Stream, place: Place | None = None, call: str | None = None) -> None:
        """Serve one connection from the sandbox.

        With a `place`, the client thinks that it has reached that host. With none, it knows that this is a proxy.
        """
        connection = ClientConnection(self._gate, self._vault, self._upstream, call)
        try:
            with suppress(OSError, ConnectionRefused):
                if place is None:
                    await self._serve_requests(connection, stream, None)
                elif self._must_inspect(place):
                    await self._inspect(connection, stream, place)
                else:
                    async with connection.admitted(NetRequest(*place), RequestBody(), ()) as admitted:
                        await join(stream, (await admitted.connect()).stream, admitted.counter)
        finally:
            connection.close()

    def _must_inspect(self, place: Place) -> bool:
        # A secret is no reason to look into a connection that will be refused.
        return self._gate.inspects(*place) or (self._vault.serves(*place) and not self._gate.denies(NetRequest(*place)))

    async def _inspect(self, connection: ClientConnection, stream: Stream, place: Place) -> None:
        async with asyncio.timeout(IDLE_SECONDS):
            first = await stream.read()
            stream = PrefixedStream(first, stream)
            secure = first.startswith(_TLS_HANDSHAKE)
            try:
                if secure:
                    stream = await TlsStream(stream, self.authority.context_for(place[0])).handshake()
            except ssl.SSLError as error:
                problem = f"the program did not accept the proxy's certificate, or speak TLS ({error.reason})"
                await self._gate.refuse(Refusal(NetRequest(*place), problem, "the proxy"), connection.call)
                return
        await self._serve_requests(connection, stream, ("https" if secure else "http", place))
        await stream.finish()

    async def _serve_requests(
        self, connection: ClientConnection, stream: Stream, fixed: tuple[Scheme, Place] | None
    ) -> None:
        client = Peer(stream, h11.SERVER)
        request = NetRequest(*fixed[1]) if fixed else NetRequest("unknown", 0)
        try:
            while True:
                async with asyncio.timeout(IDLE_SECONDS):
                    head = await client.receive()
                if not isinstance(head, h11.Request):
                    return
                request = _read_request(head, fixed)
                if request.method == "CONNECT":
                    await self._connect(connection, client, request)
                    return
                await Exchange(connection, client, head, request).run()
                if not client.next_exchange():
                    return
        except (h11.RemoteProtocolError, ValueError) as error:
            problem = f"it is not a request that the proxy can read: {str(error)[:200]}"
            refusal = Refusal(request, problem, "the proxy")
            await self._gate.refuse(refusal, connection.call)
            await client.fail(400, str(refusal))
        except ConnectionRefused as refused:
            await client.fail(refused.status, str(refused))
        # A client that is cut off while it still sends never reads why.
        await stream.finish()
        async with asyncio.timeout(_DRAIN_SECONDS):
            while await stream.read():
                pass

    async def _connect(self, connection: ClientConnection, client: Peer, request: NetRequest) -> None:
        async def accept() -> Stream:
            await client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
            return PrefixedStream(client.http.trailing_data[0], client.stream)

        if not isinstance(await client.receive(), h11.EndOfMessage):
            raise ValueError("a CONNECT has no body")
        place = (request.host, request.port)
        if self._must_inspect(place):
            await self._inspect(connection, await accept(), place)
            return
        async with connection.admitted(request, RequestBody(), ()) as admitted:
            upstream = await admitted.connect()
            await join(await accept(), upstream.stream, admitted.counter)


def _read_request(head: h11.Request, fixed: tuple[Scheme, Place] | None) -> NetRequest:
    """Where a request is going. All that it says of that must agree, or a rule and a server could read it apart."""
    method = head.method.decode()
    target = head.target.decode("ascii")
    if len(target) > MAX_TARGET or "#" in target:
        raise ValueError(f"its address has a fragment, or is over {MAX_TARGET} characters")
    if method.upper() == "CONNECT":
        host, port = split_authority(target)
        if fixed or port is None or method != "CONNECT":
            raise ValueError("a CONNECT goes to the proxy itself, and names a port")
        return NetRequest(canonical_host(host), port)
    if fixed:
        scheme, (host, port) = fixed
    else:
        address = urlsplit(target)
        if address.scheme not in ("http", "https"):
            raise ValueError("its address must start with http:// or https://")
        scheme = "https" if address.scheme == "https" else "http"
        host, port = _place(address.netloc, scheme)
        target = "/" + target[len(f"{scheme}://{address.netloc}") :].removeprefix("/")
    if not target.startswith("/"):
        raise ValueError("its path must start with a slash")
    claimed = header(head.headers, b"host")
    if claimed is not None:
        named, named_port = _place(claimed.decode("ascii"), scheme)
        if not same_host(named, host) or named_port != port:
            raise ValueError(f"its Host header names {named}:{named_port}, but it is sent to {host}:{port}")
        host = named
    return NetRequest(host, port, method=method, scheme=scheme, target=target)


def _place(text: str, scheme: Scheme) -> Place:
    host, port = split_authority(text)
    return canonical_host(host), port or usual_port(scheme)
