"""The HTTP client for a server's API. Each way in which a request fails is an error that a person can act on."""

import asyncio
import json
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
from pydantic import TypeAdapter, ValidationError

from tackroom.core import VERSION
from tackroom.core.errors import Hint, TackroomError, UsageError
from tackroom.core.util.network import CA_BUNDLE, is_loopback
from tackroom.core.util.sse import EventSplitter
from tackroom.models.wire.connection import HttpConnection

TOKEN_VARIABLE = "TACKROOM_TOKEN"
T = TypeVar("T")
Query = Mapping[str, str | int | None]

# Long enough for a server to restart.
RETRY_WINDOW_SECONDS = 120
_RETRY_DELAY_SECONDS = 0.5
_CONNECT_SECONDS = 15
# A stream that has nothing to say sends a comment four times as often.
_READ_TIMEOUT_SECONDS = 60
_MAX_PAGE_SIZE = 500
_TRANSIENT_STATUSES = (429, 502, 503, 504)


class ServerError(TackroomError):
    """The server, or something on the way to it, is at fault."""


class ServerUnreachable(ServerError):
    """The server could not be reached. A retry may succeed."""


class RequestRejected(UsageError):
    """The server understood the request and refused it. `code` says why."""

    def __init__(self, message: str, code: str, *hints: Hint) -> None:
        super().__init__(message, *hints)
        self.code = code


class RetryWindow:
    """The time for which failed requests are retried. It opens with the first failure."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._until = 0.0

    def reset(self) -> None:
        self._until = 0.0

    async def wait_or_raise(self, error: ServerUnreachable) -> None:
        if not self._until:
            self._until = time.monotonic() + RETRY_WINDOW_SECONDS
            self._note(f"The server has stopped answering. Trying again for {RETRY_WINDOW_SECONDS} seconds.")
        if time.monotonic() > self._until:
            raise error
        await asyncio.sleep(_RETRY_DELAY_SECONDS)


class HttpClient:
    """A client of one server, with the user's token. Paths are those under /v1.

    `note` is called when the client begins to wait for the server.
    """

    def __init__(self, url: str) -> None:
        self.url = _checked_url(url)
        self._token = _token()
        self.note: Callable[[str], None] = lambda _: None
        self._connection = HttpConnection(self.url, os.environ)
        self._has_answered = False

    async def get(self, path: str, query: Query | None = None) -> Any:
        return self._decoded(await self.download(path, query))

    async def download(self, path: str, query: Query | None = None) -> bytes:
        return (await self._request("GET", path, query, None, repeatable=True))[1]

    async def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """Send a POST. It is never retried, since the first may have taken effect."""
        try:
            return self._decoded((await self._request("POST", path, None, body, repeatable=False))[1])
        except ServerUnreachable as error:
            if not self._has_answered or isinstance(error.__cause__, aiohttp.ClientConnectorError):
                raise
            raise ServerUnreachable(
                f"{error} The request may have taken effect, so look before you repeat it."
            ) from error

    async def post_keyed(self, path: str, body: Mapping[str, Any], key: str) -> tuple[Any, bool]:
        """Send a POST with an idempotency key, so it can be retried. Returns the answer, and whether it is new."""
        status, data = await self._request("POST", path, None, {**body, "key": key}, repeatable=True)
        return self._decoded(data), status == 201

    async def listed(self, path: str, query: Query, limit: int | None = None) -> list[Any]:
        items: list[Any] = []
        while limit is None or len(items) < limit:
            wanted = _MAX_PAGE_SIZE if limit is None else min(limit - len(items), _MAX_PAGE_SIZE)
            page = await self.get(path, {**query, "limit": wanted})
            items += self.parsed(list[Any], self.parsed(dict[str, Any], page).get("items"))
            if not page.get("next"):
                break
            query = {**query, "before": page["next"]}
        return items

    async def events(self, path: str, after: int, *, stay: bool = False) -> AsyncGenerator[tuple[str, Any], None]:
        """The kind and the data of each server-sent event, for as long as one connection lasts."""
        async with self._open(
            method="GET", path=path, query={"stay": int(stay)}, body=None, headers={"Last-Event-ID": str(after)}
        ) as response:
            if response.content_type != "text/event-stream":
                raise self._unexpected_response(f"with {response.content_type}")
            splitter = EventSplitter()
            # aiohttp's own lines have a limit, which an event with a large file in it would pass.
            async for piece in response.content.iter_any():
                for event in splitter.feed(piece):
                    yield event.name, self._decoded(event.data)

    def parsed(self, shape: type[T], value: Any) -> T:
        try:
            made: T = _adapter(shape).validate_python(value)  # type: ignore[arg-type]
        except ValidationError:
            raise ServerError(
                f"{self.url} gave an answer that tackroom {VERSION} cannot read. Check the address, and use the "
                "server's version of tackroom."
            ) from None
        return made

    async def _request(
        self, method: str, path: str, query: Query | None, body: Mapping[str, Any] | None, *, repeatable: bool
    ) -> tuple[int, bytes]:
        retries = RetryWindow(self.note)
        while True:
            try:
                async with self._open(method, path, query=query, body=body, headers={}) as response:
                    if response.content_type == "text/html" and "Content-Disposition" not in response.headers:
                        raise self._unexpected_response("with a web page")
                    self._has_answered = True
                    return response.status, await response.read()
            except ServerUnreachable as error:
                # A server that has never answered is more likely misspelt or off than restarting.
                if not (repeatable and self._has_answered):
                    raise
                await retries.wait_or_raise(error)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query | None, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        own = {"Authorization": f"Bearer {self._token}", "User-Agent": f"tackroom/{VERSION}", **headers}
        # A review action may wait for the project's source, and for the checks to run again.
        is_review_action = method == "POST" and path.startswith("/changes/")
        read_timeout = None if is_review_action else _READ_TIMEOUT_SECONDS
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=read_timeout)
        try:
            async with self._connection.request(
                method,
                f"{self.url}/v1{path}",
                query={name: value for name, value in (query or {}).items() if value is not None},
                body=None if body is None else json.dumps(body).encode(),
                headers=own if body is None else own | {"Content-Type": "application/json"},
                timeout=timeout,
            ) as response:
                if response.status >= 300:
                    raise await self._error_for(response)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            why = getattr(error.certificate_error, "verify_message", "unknown")
            raise ServerError(
                f"The certificate of {self.url} is not trusted: {why}. If it is your company's, set {CA_BUNDLE}."
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            way = " through your proxy" if self._connection.proxy else ""
            raise ServerUnreachable(
                f"Cannot reach {self.url}{way}: {_cause_of(error)}. Check the address, and that the server runs."
            ) from error

    async def _error_for(self, response: aiohttp.ClientResponse) -> TackroomError:
        status = response.status
        code = ""
        message = ""
        hints: list[Hint] = []
        if status < 400:
            place = response.headers.get("Location", "").partition("?")[0]
            return ServerError(
                f"{self.url} redirects to {place}, and your token follows no redirect. Give --server the address "
                "that the server itself answers at."
            )
        with suppress(ValueError, LookupError, TypeError):
            problem = json.loads(await response.read())["error"]
            code = str(problem["code"])
            message = str(problem.get("cause") or problem["message"])
            hints = [Hint(str(hint["lead"]), str(hint["command"])) for hint in problem.get("hints", ())]
        if not code:
            unexpected = self._unexpected_response(f"with HTTP {status} and {response.content_type}")
            return ServerUnreachable(str(unexpected)) if status in _TRANSIENT_STATUSES else unexpected
        if code == "unauthenticated":
            return RequestRejected(f"{self.url} refused the token in {TOKEN_VARIABLE}. {message}", code)
        if status in _TRANSIENT_STATUSES:
            return ServerUnreachable(message, *hints)
        return ServerError(message, *hints) if status >= 500 else RequestRejected(message, code, *hints)

    def _decoded(self, data: bytes) -> Any:
        try:
            return json.loads(data)
        except ValueError:
            raise self._unexpected_response("with something that is not JSON") from None

    def _unexpected_response(self, how: str) -> ServerError:
        return ServerError(
            f"{self.url} answered {how}, as no tackroom server does. Check the address, and whether a proxy or a "
            "sign-in page stands before it."
        )


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _cause_of(error: Exception) -> str:
    """The cause of a connection error. aiohttp's own message may quote a proxy's address, with its password."""
    if isinstance(error, TimeoutError):
        return "it does not answer"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status}"
    if isinstance(error, aiohttp.ClientSSLError):
        return "it does not speak https there"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name is not known"
    if isinstance(error, aiohttp.ClientConnectorError):
        return os.strerror(error.errno).lower() if error.errno else "no connection could be made"
    return "the connection broke"


def _checked_url(url: str) -> str:
    example = "such as https://tackroom.example.com"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        usable = False
    if "@" in url:
        raise UsageError(
            f"The server's address holds a credential. Give it bare, {example}, and a token in {TOKEN_VARIABLE}."
        )
    if not usable or not parts.hostname or parts.query or parts.fragment:
        raise UsageError(f"'{url.partition('?')[0]}' is not a server's address. Give one {example}")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise UsageError(
            f"Over plain http, anyone on the way to {parts.hostname} could read your token. Use https, or a tunnel "
            "to localhost."
        )
    return url.rstrip("/").removesuffix("/v1")


def _token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token:
        raise UsageError(
            f"{TOKEN_VARIABLE} is not set. Make a token in the server's console, and put it in that variable."
        )
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} holds characters that no token has. Copy it again.")
    return token
