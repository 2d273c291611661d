"""Connecting to the real server: directly, to an address that has been checked, or through a company's proxy."""

import asyncio
import base64
import ipaddress
import os
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from urllib.parse import unquote, urlsplit

import h11

from tackroom.core.egress import NetRequest, Stream
from tackroom.core.util.network import CA_BUNDLE, authority, proxy_for, usual_port
from tackroom.core.util.tls import client_context
from tackroom.runtime.egress.ca_bundle import company_certificates
from tackroom.runtime.egress.resolver import Resolver
from tackroom.runtime.egress.streams import CHUNK, PrefixedStream, SocketStream, TlsStream
from tackroom.runtime.egress.wire import Headers, Peer

_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_OLD_STYLE_IPV4 = ipaddress.ip_network("::/96")
# Clouds' metadata services that lie outside the link-local ranges. They hand out the machine's credentials.
_METADATA = {ipaddress.ip_address(text) for text in ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")}

CONNECT_SECONDS = 30
_ADDRESS_SECONDS = 10


def address_problem(host: str, address: str, *, named: bool) -> str | None:
    """Why an address may not be connected to, or None if it may. This is the guard against SSRF.

    `named` says that a rule names this very host. Anyone can point a name under a wildcard at any address.
    """
    ip = ipaddress.ip_address(address.partition("%")[0])
    literal = str(ip) == host
    if isinstance(ip, ipaddress.IPv6Address) and not ip.is_loopback:
        inner = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 or ip in _OLD_STYLE_IPV4 else None
        ip = ip.ipv4_mapped or ip.sixtofour or inner or ip
    if ip.is_multicast or ip.is_unspecified:
        return f"{address} is not one machine's address"
    if ip.is_link_local or ip in _METADATA:
        if named and literal:
            return None
        return f"{address} is link-local or a metadata service, and no rule names it"
    is_site_local = isinstance(ip, ipaddress.IPv6Address) and ip.is_site_local
    if named or (ip.is_global and not is_site_local):
        return None
    return f"{address} is private, and no rule names {host}"


class ForbiddenAddress(Exception):
    """A host resolves to an address that no rule opens."""


class UpstreamConnection:
    """An open connection. `via` holds the headers for a company's proxy that takes plain requests whole."""

    def __init__(self, socket: SocketStream) -> None:
        self.socket = socket
        self.stream: Stream = socket
        self.via: Headers | None = None


def verifying_context() -> ssl.SSLContext:
    # The company's are read apart, so that a file which holds none is refused.
    context = client_context({name: value for name, value in os.environ.items() if name != CA_BUNDLE})
    if company := company_certificates():
        context.load_verify_locations(cadata=company.decode("ascii", errors="ignore"))
    return context


class Upstream:
    """Opens connections to real servers."""

    def __init__(self) -> None:
        self._resolver = Resolver()

    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        return verifying_context()

    async def open(self, request: NetRequest, *, named: bool) -> UpstreamConnection:
        """Connect to a request's server. For https the connection is TLS, with the server's certificate verified."""
        async with asyncio.timeout(CONNECT_SECONDS):
            proxy = proxy_for(f"{request.scheme or 'https'}://{authority(request.host, request.port)}", os.environ)
            if proxy is None:
                connection = await _connect(await checked_addresses(request, named, self._resolver), request.port)
            else:
                # A company's proxy resolves names that this machine may not know. What it does know is still checked.
                if not named:
                    with suppress(socket.gaierror):
                        await checked_addresses(request, named, self._resolver)
                address = urlsplit(proxy)
                connection = await _connect([address.hostname or ""], address.port or usual_port(address.scheme))
            try:
                if proxy:
                    await self._go_through(proxy, connection, request)
                if request.scheme == "https":
                    connection.stream = await TlsStream(connection.stream, self._verifying, request.host).handshake()
            except BaseException:
                connection.socket.close()
                raise
            return connection

    async def _go_through(self, proxy: str, connection: UpstreamConnection, request: NetRequest) -> None:
        address = urlsplit(proxy)
        if address.scheme == "https":
            connection.stream = await TlsStream(connection.stream, self._verifying, address.hostname).handshake()
        login = f"{unquote(address.username or '')}:{unquote(address.password or '')}".encode()
        headers = [(b"proxy-authorization", b"Basic " + base64.b64encode(login))] if address.username else []
        if request.scheme == "http":
            connection.via = headers
            return
        peer = Peer(connection.stream, h11.CLIENT)
        place = authority(request.host, request.port).encode()
        await peer.send(h11.Request(method="CONNECT", target=place, headers=[(b"host", place), *headers]))
        await peer.send(h11.EndOfMessage())
        reply = await peer.receive()
        if not isinstance(reply, h11.Response) or reply.status_code // 100 != 2:
            status = getattr(reply, "status_code", "nothing")
            raise ConnectionRefusedError(f"the proxy at {address.hostname} answered {status}")
        connection.stream = PrefixedStream(peer.http.trailing_data[0], connection.stream)


async def checked_addresses(request: NetRequest, named: bool, resolver: Resolver | None = None) -> list[str]:
    addresses = await (resolver or Resolver()).addresses(request.host)
    for address in addresses:
        if problem := address_problem(request.host, address, named=named):
            raise ForbiddenAddress(problem)
    return addresses


async def _connect(addresses: list[str], port: int) -> UpstreamConnection:
    """Connect to the first of these addresses that answers.

    No name is used, since it could resolve to one thing for the check and to another for the connection.
    """
    for address in addresses[:-1]:
        with suppress(OSError):
            async with asyncio.timeout(_ADDRESS_SECONDS):
                return UpstreamConnection(SocketStream(*await asyncio.open_connection(address, port, limit=CHUNK)))
    return UpstreamConnection(SocketStream(*await asyncio.open_connection(addresses[-1], port, limit=CHUNK)))
