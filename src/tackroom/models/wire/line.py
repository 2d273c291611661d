"""The HTTP connection to a provider, and one exchange on it."""

import asyncio
import io
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

import aiohttp

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.route import proxy_for
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import faults
from tackroom.models.wire.reader import ReplyReader
from tackroom.models.wire.route import trust_for

_CONNECT_TIMEOUT = 30.0
# After a whole reply, its usage and the end of the body are worth a short wait, but not a failure.
_LINGER = 5.0
_MAX_ERROR_BODY = 64 * 1024
# aiohttp wants a body above this size as a stream.
_MAX_PLAIN_BODY = 2**20


class Tap(Protocol):
    """Gets the provider's answer as it comes, whether it is a reply or a refusal."""

    def head(self, status: int, headers: Mapping[str, str]) -> None: ...

    def data(self, chunk: bytes) -> None: ...


@frozen
class Relayed:
    """What a guest's request has beside its body. `suffix` goes after the endpoint's path."""

    suffix: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    tap: Tap


class Line:
    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._proxy = proxy_for(endpoint.url, environ)
        self._trust = trust_for(endpoint.url, environ)
        self._headers = _headers(endpoint)
        self._client: aiohttp.ClientSession | None = None

    async def exchange(self, body: bytes, reader: ReplyReader, relayed: Relayed | None = None) -> str:
        """Feed the reader, and give the reply's content type."""
        content_type, tap = "text/event-stream", relayed.tap if relayed else None
        try:
            async with (
                asyncio.timeout(self._endpoint.first_token_timeout) as deadline,
                self._post(body, relayed) as response,
            ):
                refusal = None if response.status == 200 else await _start_of(response)
                if tap:
                    tap.head(response.status, response.headers)
                    tap.data(refusal or b"")
                if refusal is not None:
                    raise faults.refused(self._endpoint, response.status, response.headers, refusal)
                content_type = response.content_type
                await self._read(response, reader, deadline, tap)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise self._unreachable(error) from None
        except TimeoutError:
            if not reader.assembler.complete:
                raise reader.failure(
                    f"went silent for {self._endpoint.idle_timeout:g} s in the middle of its reply"
                    if reader.assembler.started
                    else f"sent no first token in {self._endpoint.first_token_timeout:g} s"
                ) from None
        except aiohttp.ClientError as error:
            if not reader.assembler.complete:
                raise reader.failure(f"ended its reply before it was whole ({type(error).__name__})") from None
        return content_type

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    def _post(self, body: bytes, relayed: Relayed | None) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        if self._client is None:
            self._client = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._trust),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT),
            )
        path, mark, query = self._endpoint.url.partition("?")
        return self._client.post(
            f"{path}{relayed.suffix}{mark}{query}" if relayed else self._endpoint.url,
            params=relayed.query if relayed else None,
            data=body if len(body) <= _MAX_PLAIN_BODY else io.BytesIO(body),
            # Not the session's defaults, which aiohttp also sends to a proxy.
            headers={**self._headers, **relayed.headers} if relayed else self._headers,
            proxy=self._proxy,
            allow_redirects=False,
        )

    async def _read(
        self, response: aiohttp.ClientResponse, reader: ReplyReader, deadline: asyncio.Timeout, tap: Tap | None
    ) -> None:
        loop = asyncio.get_running_loop()
        idle = self._endpoint.idle_timeout
        while chunk := await response.content.readany():
            if tap:
                tap.data(chunk)
            if reader.feed(chunk) and reader.assembler.complete:
                deadline.reschedule(loop.time() + min(idle, _LINGER))
            # Keep-alives show that a reply under way is alive. They put off neither its first token nor its end.
            elif reader.assembler.started and not reader.assembler.complete:
                deadline.reschedule(loop.time() + idle)

    def _unreachable(self, error: aiohttp.ClientError) -> ModelError:
        start = f"{self._endpoint.info.name}: cannot reach {faults.address(self._endpoint)}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return ModelError(
                f"{start}: its certificate is not trusted ({error.certificate_error}). If it comes from your own "
                "authority, set SSL_CERT_FILE to that authority's PEM file.",
                "request",
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return ModelError(
                f"{start}: the proxy answered HTTP {error.status}. Check HTTPS_PROXY and NO_PROXY.",
                "transient" if error.status >= 500 else "request",
            )
        cause = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else None
        fix = "HTTPS_PROXY, HTTP_PROXY and NO_PROXY" if self._proxy else self._endpoint.url_source
        return ModelError(
            f"{start} ({cause or 'no answer'}). Check that the server is up, and check {fix}.",
            "request" if isinstance(error, aiohttp.ClientSSLError) else "transient",
        )


def _headers(endpoint: Endpoint) -> dict[str, str]:
    headers = {"Content-Type": "application/json", "User-Agent": "tackroom"}
    if endpoint.api == "anthropic":
        headers["anthropic-version"] = endpoint.dialect.anthropic_version
    if endpoint.key:
        headers |= (
            {endpoint.key_header: endpoint.key} if endpoint.key_header else {"Authorization": f"Bearer {endpoint.key}"}
        )
    return headers


async def _start_of(response: aiohttp.ClientResponse) -> bytes:
    """As much of an error's body as comes promptly. The status alone is enough to act on."""
    body = b""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(_LINGER):
            while len(body) < _MAX_ERROR_BODY and (chunk := await response.content.read(_MAX_ERROR_BODY)):
                body += chunk
    return body
