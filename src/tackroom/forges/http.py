"""Requests to one forge's API: its token, its pages, its rate limits and its errors.

The token goes to the API's own origin and nowhere else. A redirect or a next page that leaves it gets no token.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import field
from functools import cache
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import aiohttp
from pydantic import TypeAdapter, ValidationError
from yarl import URL

from tackroom.core import VERSION
from tackroom.core.frozen import frozen
from tackroom.core.util.text import describe_errors, visible
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.models.wire.connection import HttpConnection

T = TypeVar("T")
Query = Mapping[str, str | int]
# Gives the headers that sign a request in. It is asked each time, since a token may expire.
Authorisation = Callable[[], Awaitable[Mapping[str, str]]]

BODY_BYTES = 32 * 2**20
MOST_ITEMS = 10_000
# A rate limit that ends within this time is waited for. A longer one is the caller's to wait for.
PATIENCE_SECONDS = 10.0
RETRY_SECONDS = (0.5, 2.0)
_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=15, sock_read=45)
_MOST_REDIRECTS = 3
_REDIRECTS = (301, 302, 303, 307, 308)
# These may mean that the request was carried out, and that its result is elsewhere.
_RESULT_REDIRECTS = (302, 303)
# GitHub asks for this much where a secondary limit names no time.
_DEFAULT_PAUSE = 60.0
# No forge counts requests over a longer time. A wrong header must not stop a server for good.
_LONGEST_PAUSE = 3600.0
_REASON_CHARACTERS = 300


@frozen
class Reply:
    """A successful answer. The names of its `headers` are in lower case."""

    body: bytes
    headers: dict[str, str]
    next_page: str | None
    # The address that gave it, after any redirect. That of a download is a secret.
    url: str = field(default="", repr=False)


class ForgeHttp:
    """An HTTP client for one API. `credential` names where the token came from, for errors."""

    def __init__(
        self,
        api_url: str,
        authorise: Authorisation,
        environ: Mapping[str, str],
        *,
        credential: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.api_url = api_url
        self._host = urlsplit(api_url).netloc
        self._authorise = authorise
        self._environ = environ
        self._credential = credential
        self._headers = {"User-Agent": f"tackroom/{VERSION}", "Accept": "application/json", **(headers or {})}
        self._connection = HttpConnection(api_url, environ, keep_alive=True)
        # Requests during a rate limit's pause can get an account banned, so none is sent before this time.
        self._paused_until = 0.0

    async def close(self) -> None:
        await self._connection.close()

    async def get(self, kind: type[T], path: str, query: Query | None = None) -> T:
        """Read one object. `kind` is a pydantic model, or any type that pydantic can check."""
        return self.parse(kind, await self.request("GET", path, query=query))

    async def send(self, kind: type[T], method: str, path: str, body: Mapping[str, Any]) -> T:
        return self.parse(kind, await self.request(method, path, body=body))

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Reply]:
        """Each page of a list, by its `Link` headers."""
        for _ in range(MOST_ITEMS):
            reply = await self.request("GET", path, query=query)
            yield reply
            if reply.next_page is None:
                return
            # A forge behind a proxy may name itself wrongly, so only the query is taken from the link.
            path = f"{path.partition('?')[0]}?{urlsplit(reply.next_page).query}"
            query = None
        raise self.too_long(path)

    async def get_all(self, kind: type[T], path: str, query: Query | None = None) -> list[T]:
        items: list[T] = []
        async for page in self.pages(path, query):
            items += self.parse(list[kind], page)  # type: ignore[valid-type]
            if len(items) > MOST_ITEMS:
                raise self.too_long(path)
        return items

    def too_long(self, path: str) -> ForgeError:
        return ForgeError(f"{self._host} lists over {MOST_ITEMS:,} items at {_shown(path)}, which is the limit.")

    def parse(self, kind: type[T], reply: Reply) -> T:
        try:
            parsed: T = _adapter(kind).validate_json(reply.body)  # type: ignore[arg-type]
        except ValidationError as error:
            raise ForgeError(
                f"{self.api_url} did not answer as this kind of forge does. Check the forge's `kind` and `url`. "
                f"{describe_errors(error.errors()[:2])}"
            ) from None
        return parsed

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Mapping[str, Any] | None = None,
        is_read: bool = False,
        keep_last: int | None = None,
    ) -> Reply:
        """Send a request. `path` is already quoted, and is below `api_url` unless it is a whole address.

        A read is tried again after a passing fault. `is_read` says that a POST is one, as a GraphQL query is. With
        `keep_last`, a body of any length is taken, and that many bytes of its end are kept.
        """
        url = path if "://" in path.partition("?")[0] else self.api_url + path
        if query:
            url += f"?{urlencode(query)}"
        data = None if body is None else json.dumps(body).encode()
        for pause in RETRY_SECONDS:
            try:
                return await self._follow(method, url, data, keep_last)
            except ForgeUnavailable as error:
                # A write that a rate limit turned away is known not to have landed.
                may_repeat = method == "GET" or is_read or error.retry_after is not None
                wait = max(pause, error.retry_after or 0)
                if not may_repeat or wait > PATIENCE_SECONDS:
                    raise
            await asyncio.sleep(wait)
        return await self._follow(method, url, data, keep_last)

    def rate_limited(self, headers: Mapping[str, str], status: int | None = None) -> ForgeUnavailable:
        """Begin the pause that these headers ask for, and return the error to raise."""
        self._paused_until = time.monotonic() + min(_pause_in(headers), _LONGEST_PAUSE)
        return self._paused(status)

    def _paused(self, status: int | None = None) -> ForgeUnavailable:
        left = max(self._paused_until - time.monotonic(), 0.0)
        message = f"{self._host} limits the rate of requests. Try again in {left + 1:.0f} seconds."
        return ForgeUnavailable(message, status=status, retry_after=left)

    async def _follow(self, method: str, url: str, data: bytes | None, keep_last: int | None) -> Reply:
        if time.monotonic() < self._paused_until:
            raise self._paused()
        is_signed = True
        for _ in range(_MOST_REDIRECTS + 1):
            # Another host must not choose what is asked with the token, so a redirect back gets none either.
            is_signed = is_signed and self._is_own(url)
            async with self._open(method, url, data, is_signed=is_signed) as response:
                headers = {name.lower(): value for name, value in response.headers.items()}
                may_repeat = method == "GET" or response.status not in _RESULT_REDIRECTS
                if response.status in _REDIRECTS and "location" in headers and may_repeat:
                    url = self._redirected(method, url, headers["location"], is_download=keep_last is not None)
                    continue
                body = await self._read(response, keep_last)
                if response.status >= 300:
                    raise self._error(method, url, response.status, headers, body)
                following = response.links.get("next")
                return Reply(body, headers, str(following["url"]) if following else None, url)
        raise ForgeError(f"{self._host} redirects more than {_MOST_REDIRECTS} times. Check the forge's `url`.")

    def _redirected(self, method: str, url: str, location: str, *, is_download: bool) -> str:
        """Where to go on. A renamed repository redirects within the API, and a log to a store of files."""
        try:
            target = str(URL(urljoin(url, location), encoded=True).with_user(None))
        except ValueError:
            raise ForgeError(f"{self._host} redirects to what is not an address. Check the forge's `url`.") from None
        is_downgrade = urlsplit(target).scheme not in ("https", urlsplit(self.api_url).scheme)
        if self._is_own(target) or (is_download and method == "GET" and not is_downgrade):
            return target
        elsewhere = "://".join(urlsplit(target)[:2])
        raise ForgeError(f"{self._host} redirects to {visible(elsewhere)}. If it has moved, change the forge's `url`.")

    def _is_own(self, url: str) -> bool:
        with suppress(ValueError):
            return URL(url).origin() == URL(self.api_url).origin()
        return False

    @asynccontextmanager
    async def _open(
        self, method: str, url: str, data: bytes | None, *, is_signed: bool
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = dict(self._headers)
        if data is not None:
            headers["Content-Type"] = "application/json"
        if is_signed:
            connection = self._connection
            headers.update(await self._authorise())
        else:
            connection = HttpConnection(url, self._environ)
        try:
            # GitLab takes a project's path as one segment, so its `%2F` must reach the server as it is.
            async with connection.request(
                method, URL(url, encoded=True), headers=headers, timeout=_TIMEOUT, body=data, middlewares=(_send_once,)
            ) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError:
            raise ForgeError(
                f"The certificate of {self._host} is not trusted. If it is your company's, set TACKROOM_CA_BUNDLE."
            ) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Its own text may quote the address of a log, which is a secret.
            raise ForgeUnavailable(f"{self._host} cannot be reached ({type(error).__name__}).") from None
        except ValueError:
            # Its own text may quote the header.
            raise ForgeError(f"{self._credential} or the forge's `url` has a character that HTTP forbids.") from None

    async def _read(self, response: aiohttp.ClientResponse, keep_last: int | None) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if keep_last is not None:
                del body[:-keep_last]
            elif len(body) > BODY_BYTES:
                raise ForgeError(f"{self._host} sent an answer of over {BODY_BYTES // 2**20} MiB, which is the limit.")
        return bytes(body)

    def _error(self, method: str, url: str, status: int, headers: Mapping[str, str], body: bytes) -> ForgeError:
        reason = _reason_in(body)
        is_spent = headers.get("x-ratelimit-remaining") == "0" or "retry-after" in headers
        if status == 429 or (status == 403 and (is_spent or "rate limit" in reason.lower())):
            return self.rate_limited(headers, status)
        said = f"{self._host} answered {method} {_shown(url)} with HTTP {status}"
        said += f": {reason.rstrip('.')}." if reason else "."
        if status >= 500 or status == 408:
            return ForgeUnavailable(said, status=status)
        advice = {
            401: f" Check that {self._credential} is valid, and has not expired.",
            403: f" Check the permissions of {self._credential}.",
            404: f" It does not exist, or {self._credential} may not see it.",
        }
        return ForgeError(said + advice.get(status, ""), status=status)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT again by itself when the connection drops. It does not after this error."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        if request.method == "GET" or isinstance(error, aiohttp.ClientConnectorError):
            raise
        raise aiohttp.ClientConnectionError from None


@cache
def _adapter(kind: type[Any]) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _shown(url: str) -> str:
    return visible(urlsplit(url).path)


def _pause_in(headers: Mapping[str, str]) -> float:
    """The seconds that a rate limit asks for. GitHub and GitLab name the time of its end differently."""
    with suppress(KeyError, ValueError):
        return int(headers["retry-after"])
    for prefix in ("x-ratelimit-", "ratelimit-"):
        with suppress(KeyError, ValueError, OverflowError):
            if headers[f"{prefix}remaining"] == "0":
                return max(int(headers[f"{prefix}reset"]) - time.time(), 1.0)
    return _DEFAULT_PAUSE


def _reason_in(body: bytes) -> str:
    """What an error's JSON says, on one line. A page of HTML says nothing."""
    try:
        fields = json.loads(body)
        parts = [fields.get(name) for name in ("message", "error_description", "error", "errors")]
    except (ValueError, AttributeError, RecursionError):
        return ""
    words = " ".join(part if isinstance(part, str) else json.dumps(part) for part in parts if part)
    return visible(" ".join(words.split()))[:_REASON_CHARACTERS]
