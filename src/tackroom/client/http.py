"""Requests to a server's API, and each way in which one fails as an error that a person can act on."""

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

TOKEN = "TACKROOM_TOKEN"
T = TypeVar("T")
Query = Mapping[str, str | int | None]

# Long enough for a server to restart.
PATIENCE_SECONDS = 120
_AGAIN_SECONDS = 0.5
_CONNECT_SECONDS = 15
# A stream that has nothing to say sends a comment four times as often.
_SILENT_SECONDS = 60
_MOST_IN_A_PAGE = 500
_PASSING = (429, 502, 503, 504)


class ServerError(TackroomError):
    """The server, or something on the way to it, is at fault."""


class ServerUnreachable(ServerError):
    """It may pass."""


class RequestRejected(UsageError):
    """The server understood, and said no."""

    def __init__(self, message: str, code: str, *hints: Hint) -> None:
        super().__init__(message, *hints)
        self.code = code


class RetryWindow:
    """Waiting out one failure after another, for a while."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._until = 0.0

    def renew(self) -> None:
        self._until = 0.0

    async def bear(self, error: ServerUnreachable) -> None:
        if not self._until:
            self._until = time.monotonic() + PATIENCE_SECONDS
            self._note(f"The server has stopped answering. Trying again for {PATIENCE_SECONDS} seconds.")
        if time.monotonic() > self._until:
            raise error
        await asyncio.sleep(_AGAIN_SECONDS)


class HttpClient:
    """Paths are those under /v1. `note` hears that the server is being waited for."""

    def __init__(self, url: str) -> None:
        self.url = _checked(url)
        self._token = _token()
        self.note: Callable[[str], None] = lambda _: None
        self._connection = HttpConnection(self.url, os.environ)
        self._has_answered = False

    async def get(self, path: str, query: Query | None = None) -> Any:
        return self._decoded(await self.download(path, query))

    async def download(self, path: str, query: Query | None = None) -> bytes:
        return (await self._request("GET", path, query, None, repeatable=True))[1]

    async def post(self, path: str, body: Mapping[str, Any]) -> Any:
        """Never repeated, since the first may have taken effect."""
        try:
            return self._decoded((await self._request("POST", path, None, body, repeatable=False))[1])
        except ServerUnreachable as error:
            if not self._has_answered or isinstance(error.__cause__, aiohttp.ClientConnectorError):
                raise
            raise ServerUnreachable(
                f"{error} The request may have taken effect, so look before you repeat it."
            ) from error

    async def post_keyed(self, path: str, body: Mapping[str, Any], key: str) -> tuple[Any, bool]:
        """The answer, and whether this made something new. The key makes it safe to repeat."""
        status, data = await self._request("POST", path, None, {**body, "key": key}, repeatable=True)
        return self._decoded(data), status == 201

    async def listed(self, path: str, query: Query, limit: int | None = None) -> list[Any]:
        items: list[Any] = []
        while limit is None or len(items) < limit:
            wanted = _MOST_IN_A_PAGE if limit is None else min(limit - len(items), _MOST_IN_A_PAGE)
            page = await self.get(path, {**query, "limit": wanted})
            items += self.parsed(list[Any], self.parsed(dict[str, Any], page).get("items"))
            if not page.get("next"):
                break
            query = {**query, "before": page["next"]}
        return items

    async def events(self, path: str, after: int, *, stay: bool = False) -> AsyncGenerator[tuple[str, Any], None]:
        """The kind and the data of each server-sent event, for as long as one connection lasts."""
        async with self._open("GET", path, {"stay": int(stay)}, None, {"Last-Event-ID": str(after)}) as response:
            if response.content_type != "text/event-stream":
                raise self._stranger(f"with {response.content_type}")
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
        patience = RetryWindow(self.note)
        while True:
            try:
                async with self._open(method, path, query, body, {}) as response:
                    if response.content_type == "text/html" and "Content-Disposition" not in response.headers:
                        raise self._stranger("with a web page")
                    self._has_answered = True
                    return response.status, await response.read()
            except ServerUnreachable as error:
                # A server that has never answered is more likely misspelt or off than restarting.
                if not (repeatable and self._has_answered):
                    raise
                await patience.bear(error)

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, query: Query | None, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        own = {"Authorization": f"Bearer {self._token}", "User-Agent": f"tackroom/{VERSION}", **headers}
        # A merge answers only when its checks have run again.
        silence = None if path.endswith("/merge") else _SILENT_SECONDS
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_read=silence)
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
                    raise await self._refusal(response)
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

    async def _refusal(self, response: aiohttp.ClientResponse) -> TackroomError:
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
            stranger = self._stranger(f"with HTTP {status} and {response.content_type}")
            return ServerUnreachable(str(stranger)) if status in _PASSING else stranger
        if code == "unauthenticated":
            return RequestRejected(f"{self.url} refused the token in {TOKEN}. {message}", code)
        if status in _PASSING:
            return ServerUnreachable(message, *hints)
        return ServerError(message, *hints) if status >= 500 else RequestRejected(message, code, *hints)

    def _decoded(self, data: bytes) -> Any:
        try:
            return json.loads(data)
        except ValueError:
            raise self._stranger("with something that is not JSON") from None

    def _stranger(self, how: str) -> ServerError:
        return ServerError(
            f"{self.url} answered {how}, as no tackroom server does. Check the address, and whether a proxy or a "
            "sign-in page stands before it."
        )


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)


def _cause_of(error: Exception) -> str:
    """aiohttp's own words may quote a proxy's address, with its password."""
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


def _checked(url: str) -> str:
    example = "such as https://tackroom.example.com"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable() and " " not in url
    except ValueError:
        usable = False
    if "@" in url:
        raise UsageError(f"The server's address holds a credential. Give it bare, {example}, and a token in {TOKEN}.")
    if not usable or not parts.hostname or parts.query or parts.fragment:
        raise UsageError(f"'{url.partition('?')[0]}' is not a server's address. Give one {example}")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise UsageError(
            f"Over plain http, anyone on the way to {parts.hostname} could read your token. Use https, or a tunnel "
            "to localhost."
        )
    return url.rstrip("/").removesuffix("/v1")


def _token() -> str:
    if not (token := os.environ.get(TOKEN, "").strip()):
        raise UsageError(f"{TOKEN} is not set. Make a token in the server's console, and put it in that variable.")
    if not (token.isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN} holds characters that no token has. Copy it again.")
    return token
