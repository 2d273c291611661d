"""The HTTP transport to a remote MCP server.

The SDK sees only placeholders. A secret's value is put in as a request leaves, by the same rules as in the proxy.
"""

import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

import httpx2
from mcp.client.auth import OAuthFlowError, OAuthRegistrationError, OAuthTokenError
from mcp.client.streamable_http import streamable_http_client

from tackroom.core import VERSION
from tackroom.core.connectors import Connector
from tackroom.core.egress import NetRequest
from tackroom.core.errors import TackroomError
from tackroom.core.util.network import canonical_host, is_loopback, proxy_for, same_host, usual_port
from tackroom.runtime.egress.upstream import CONNECT_SECONDS, ForbiddenAddress, checked_addresses, verifying_context
from tackroom.runtime.egress.vault import Vault, with_placeholders
from tackroom.runtime.mcp.client import MAX_MESSAGE, NotCarriedOut, Unanswered

SIGN_IN_FAULTS = (OAuthFlowError, OAuthRegistrationError, OAuthTokenError)
_FORM = "application/x-www-form-urlencoded"
_REPLIES = ("application/json", "text/event-stream")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.PoolTimeout)


def net_request(url: str | httpx2.URL, method: str = "POST") -> NetRequest:
    url = httpx2.URL(url)
    scheme: Literal["http", "https"] = "https" if url.scheme == "https" else "http"
    port = url.port or usual_port(scheme)
    return NetRequest(canonical_host(url.host), port, method=method, scheme=scheme, target=url.raw_path.decode())


def sign_in_problem(server: NetRequest, request: NetRequest) -> str | None:
    """Why a sign-in request may not be made, or None if it may.

    A server names the addresses that sign a user in, and a token must not cross the network in the clear.
    """
    own = (request.host, request.port) == (server.host, server.port)
    if own or request.scheme == "https" or (is_loopback(request.host) and is_loopback(server.host)):
        return None
    return f"it asks to sign in at {request.host} without https."


class HttpServer:
    """The `McpTransport` to a server over streamable HTTP or SSE."""

    def __init__(self, connector: Connector, vault: Vault, auth: httpx2.Auth | None, advice: str) -> None:
        self._connector = connector
        self._vault = vault
        self._auth = auth
        self._advice = advice
        self._status = ""

    def scrub(self, text: str) -> str:
        return self._vault.scrubber.text(text)

    def diagnostics(self) -> str:
        return self._status

    def client(self) -> httpx2.AsyncClient:
        connector = self._connector
        headers = httpx2.Headers({"user-agent": f"tackroom/{VERSION}", "accept-encoding": "identity"})
        headers.update({name: with_placeholders(text, connector.secrets) for name, text in connector.headers.items()})
        return _CheckedClient(
            self._error_for,
            transport=_GuardedTransport(connector, self._vault),
            auth=self._auth,
            headers=headers,
            # A call has a deadline of its own, and a stream of notifications may be silent for good.
            timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
            trust_env=False,
        )

    @asynccontextmanager
    async def open(self, on_end: Callable[[], None]) -> AsyncIterator[Any]:
        url = with_placeholders(self._connector.url, self._connector.secrets)
        if self._connector.transport == "sse":
            from mcp.client.sse import sse_client

            factory: Any = lambda **_: self.client()  # noqa: E731
            async with sse_client(url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE) as streams:
                yield streams
            return
        async with (
            self.client() as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=MAX_MESSAGE, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams

    def _error_for(self, request: httpx2.Request, response: httpx2.Response) -> Exception | None:
        """The error to raise for a response, or None to leave it to the SDK.

        The SDK reports every status alike, and so cannot tell a call that was refused from one that was lost.
        """
        status = response.status_code
        streamable = self._connector.transport == "http"
        if request.method != "POST" and streamable:
            return None
        self._status = f"Its last answer was HTTP {status}." if status >= 400 else ""
        if status in (401, 403):
            self._status = ""
            return NotCarriedOut(f"it answered HTTP {status}. {self._advice}")
        if status in (404, 405) and streamable:
            self._status += " Check its `url`. A server of 2024 needs `transport: sse`."
        readable = status != 202 and response.headers.get("content-type", "").lower().startswith(_REPLIES)
        lost = status >= 500 or (status < 300 and streamable and not readable)
        if lost and request.content and json.loads(request.content).get("method") == "tools/call":
            self._status = ""
            return Unanswered(f"HTTP {status} came in its place")
        return None


class _CheckedClient(httpx2.AsyncClient):
    """An HTTP client that raises the errors which tell a refused request from a lost one."""

    def __init__(
        self, error_for: Callable[[httpx2.Request, httpx2.Response], Exception | None], **settings: Any
    ) -> None:
        super().__init__(**settings)
        self._error_for = error_for

    async def send(self, request: httpx2.Request, **settings: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **settings)
        except SIGN_IN_FAULTS as error:
            raise NotCarriedOut(f"signing in failed: {error}") from None
        except _NEVER_SENT as error:
            reason = str(error) or "no answer"
            raise NotCarriedOut(f"{request.url.host} cannot be reached ({reason}). Check its `url`.") from None
        if problem := self._error_for(request, response):
            await response.aclose()
            raise problem
        return response


class _GuardedTransport(httpx2.AsyncBaseTransport):
    """An HTTP transport that checks where each request goes, and puts secrets into it."""

    def __init__(self, connector: Connector, vault: Vault) -> None:
        self._server = net_request(with_placeholders(connector.url, connector.secrets))
        self._vault = vault
        self._routes: dict[tuple[str | None, str], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        place = net_request(request.url, request.method)
        try:
            await self._require_safe(place)
            filled, names = await self._filled(request, place)
            response = await self._route(request.url).handle_async_request(filled)
        except TackroomError as error:
            raise NotCarriedOut(str(error)) from None
        if response.status_code == 401:
            self._vault.expire(names)
        if not response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _BoundedStream(response.stream)
        return response

    async def aclose(self) -> None:
        for route in self._routes.values():
            await route.aclose()

    def _route(self, url: httpx2.URL) -> httpx2.AsyncHTTPTransport:
        key = proxy_for(str(url), os.environ), url.scheme
        if key not in self._routes:
            self._routes[key] = httpx2.AsyncHTTPTransport(verify=verifying_context(), proxy=key[0], trust_env=False)
        return self._routes[key]

    async def _require_safe(self, place: NetRequest) -> None:
        if problem := sign_in_problem(self._server, place):
            raise NotCarriedOut(problem)
        if not same_host(place.host, self._server.host):
            # A public server must not be able to send us into the user's own network.
            named = not await _is_public(self._server) or self._vault.serves(place.host, place.port)
            try:
                with suppress(socket.gaierror):
                    await checked_addresses(place, named)
            except ForbiddenAddress as error:
                raise NotCarriedOut(f"it asks to sign in at {place.host}, but {error}.") from None

    async def _filled(self, request: httpx2.Request, place: NetRequest) -> tuple[httpx2.Request, tuple[str, ...]]:
        # Only the SDK's requests for tokens are forms. A call's arguments are JSON, and are never filled in.
        form = request.content if request.headers.get("content-type") == _FORM else b""
        headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
        # The current revision copies some arguments into headers, and those are the model's text too.
        echoed = [pair for pair in headers if pair[0].lower().startswith(b"mcp-")]
        headers = [pair for pair in headers if pair not in echoed]
        found = self._vault.found_in(place, [*headers, (b"", form)])
        names = self._vault.allowed_in(place, [*headers, (b"", form)])
        for name in found:
            if name not in names:
                raise NotCarriedOut(f"the secret {name} may not go to {place.host_pattern}. Add that to its `hosts`.")
        if not names:
            return request, ()
        target, headers = await self._vault.fill(names, request.url.raw_path, headers)
        content = (await self._vault.fill(names, form, []))[0] or await request.aread()
        url = request.url.copy_with(raw_path=target)
        extensions = request.extensions
        filled = httpx2.Request(place.method, url, headers=headers + echoed, content=content, extensions=extensions)
        return filled, names


class _BoundedStream(httpx2.AsyncByteStream):
    """A response's body, which fails once it passes `MAX_MESSAGE`."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            size += len(chunk)
            if size > MAX_MESSAGE:
                raise Unanswered(f"it sent a message of over {MAX_MESSAGE >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _is_public(server: NetRequest) -> bool:
    try:
        with suppress(socket.gaierror):
            await checked_addresses(server, named=False)
    except ForbiddenAddress:
        return False
    return True
