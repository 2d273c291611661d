"""Connecting to the real server: directly, to an address that has been checked, or through a company's proxy."""

import asyncio
import base64
import os
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote, urlsplit

import h11

from tackroom.core.door import Stream
from tackroom.core.egress import NetRequest
from tackroom.core.hosts import authority, usual_port
from tackroom.core.route import proxy_for
from tackroom.runtime.egress.addresses import address_problem
from tackroom.runtime.egress.bundle import company_certificates
from tackroom.runtime.egress.streams import CHUNK, Replayed, SocketStream, TlsStream
from tackroom.runtime.egress.wire import Headers, Peer

CONNECT_SECONDS = 30
_ADDRESS_SECONDS = 10


class ForbiddenAddress(Exception):
    pass


class Link:
    """An open connection. `via` holds the headers for a company's proxy that takes plain requests whole."""

    def __init__(self, socket: SocketStream) -> None:
        self.socket = socket
        self.stream: Stream = socket
        self.via: Headers | None = None


def verifying_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if company := company_certificates():
        context.load_verify_locations(cadata=company.decode("ascii", errors="ignore"))
    return context


class Upstream:
    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        return verifying_context()

    async def open(self, request: NetRequest, *, named: bool) -> Link:
        """For an https request the link is TLS, with the server's certificate verified."""
        async with asyncio.timeout(CONNECT_SECONDS):
            proxy = proxy_for(f"{request.scheme or 'https'}://{authority(request.host, request.port)}", os.environ)
            if proxy is None:
                link = await _connect(await checked_addresses(request, named), request.port)
            else:
                # A company's proxy resolves names that this machine may not know. What it does know is still checked.
                if not named:
                    with suppress(socket.gaierror):
                        await checked_addresses(request, named)
                address = urlsplit(proxy)
                link = await _connect([address.hostname or ""], address.port or usual_port(address.scheme))
            try:
                if proxy:
                    await self._go_through(proxy, link, request)
                if request.scheme == "https":
                    link.stream = await TlsStream(link.stream, self._verifying, request.host).shake_hands()
            except BaseException:
                link.socket.close()
                raise
            return link

    async def _go_through(self, proxy: str, link: Link, request: NetRequest) -> None:
        address = urlsplit(proxy)
        if address.scheme == "https":
            link.stream = await TlsStream(link.stream, self._verifying, address.hostname).shake_hands()
        login = f"{unquote(address.username or '')}:{unquote(address.password or '')}".encode()
        headers = [(b"proxy-authorization", b"Basic " + base64.b64encode(login))] if address.username else []
        if request.scheme == "http":
            link.via = headers
            return
        peer, place = Peer(link.stream, h11.CLIENT), authority(request.host, request.port).encode()
        await peer.send(h11.Request(method="CONNECT", target=place, headers=[(b"host", place), *headers]))
        await peer.send(h11.EndOfMessage())
        reply = await peer.receive()
        if not isinstance(reply, h11.Response) or reply.status_code // 100 != 2:
            status = getattr(reply, "status_code", "nothing")
            raise ConnectionRefusedError(f"the proxy at {address.hostname} answered {status}")
        link.stream = Replayed(peer.http.trailing_data[0], link.stream)


async def checked_addresses(request: NetRequest, named: bool) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(request.host, request.port, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    for address in addresses:
        if problem := address_problem(request.host, address, named=named):
            raise ForbiddenAddress(problem)
    return addresses


async def _connect(addresses: list[str], port: int) -> Link:
    """By address, so that a name cannot resolve to one thing for the check and to another for the connection."""
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_ADDRESS_SECONDS):
                return Link(SocketStream(*await asyncio.open_connection(address, port, limit=CHUNK)))
    return Link(SocketStream(*await asyncio.open_connection(addresses[-1], port, limit=CHUNK)))
