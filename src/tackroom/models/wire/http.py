"""Sending one request to a provider over HTTP and reading its response, with timeouts."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

import aiohttp

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.models.addresses import with_path
from tackroom.models.endpoint import Endpoint
from tackroom.models.headers import without_secrets
from tackroom.models.wire import errors
from tackroom.models.wire.connection import HttpConnection
from tackroom.models.wire.reader import ReplyReader
from tackroom.models.wire.transports import transport_for
from tackroom.models.wire.transports.base import Decoder, OutgoingRequest

_CONNECT_TIMEOUT = 30.0
# After a whole reply, its usage and the end of the body are worth a short wait, but not a failure.
_GRACE_SECONDS = 5.0
_MAX_ERROR_BODY = 64 * 1024


class ResponseTap(Protocol):
    """A receiver of the provider's raw response as it arrives, whether that is a reply or an error."""

    def head(self, status: int, headers: Mapping[str, str]) -> None: ...

    def data(self, chunk: bytes) -> None: ...


@frozen
class RelayOptions:
    """The parts of a guest's request other than its body."""

    # Goes after the endpoint's path.
    suffix: str
    query: Mapping[str, str]
    headers: Mapping[str, str]
    tap: ResponseTap
    streams: bool = True


class HttpTransport:
    """The connection to one endpoint. It adds the headers and enforces the first-token and idle timeouts."""

    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._connection = HttpConnection(endpoint.url, environ, keep_alive=True)
        self._headers = _headers(endpoint)
        self._transport = transport_for(endpoint, environ)

    async def exchange(self, body: bytes, reader: ReplyReader, relayed: RelayOptions | None = None) -> str:
        """Send a request, feed its response to the reader, and return the response's content type."""
        request = await self._prepare(body, relayed)
        content_type = "text/event-stream"
        tap = relayed.tap if relayed else None
        try:
            async with (
                asyncio.timeout(self._endpoint.first_token_timeout) as deadline,
                self._post(request, relayed) as response,
            ):
                if response.status != 200:
                    raise await self._refusal(response, tap)
                content_type = response.content_type
                headers: Mapping[str, str] = response.headers
                if decoder := self._transport.decoder(content_type, request):
                    content_type = "text/event-stream" if request.streams else "application/json"
                    headers = {"content-type": content_type}
                if tap:
                    tap.head(200, headers)
                    # This lets the guest have the headers before the first token.
                    tap.data(b"")
                await self._read(response, reader=reader, deadline=deadline, tap=tap, decoder=decoder)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError) as error:
            raise self._unreachable(error) from None
        except TimeoutError:
            if not reader.assembler.complete:
                if reader.assembler.started:
                    problem = f"went silent for {self._endpoint.idle_timeout:g} s in the middle of its reply"
                else:
                    problem = f"sent no first token in {self._endpoint.first_token_timeout:g} s"
                raise reader.failure(problem) from None
        except aiohttp.ClientError as error:
            if not reader.assembler.complete:
                raise reader.cut_short(type(error).__name__) from None
        return content_type

    async def close(self) -> None:
        await self._connection.close()

    async def _prepare(self, body: bytes, relayed: RelayOptions | None) -> OutgoingRequest:
        request = OutgoingRequest(self._endpoint.url, self._headers, body)
        if relayed:
            url = with_path(request.url, relayed.suffix)
            request = OutgoingRequest(url, _merge_guest_headers(self._headers, relayed.headers), body, relayed.streams)
        try:
            async with asyncio.timeout(self._endpoint.first_token_timeout):
                return await self._transport.prepare(request)
        except TimeoutError:
            raise ModelError(
                f"{self._endpoint.info.name}: its credentials did not come in time.", "transient"
            ) from None

    async def _refusal(self, response: aiohttp.ClientResponse, tap: ResponseTap | None) -> ModelError:
        body = without_secrets(await _read_error_body(response), (*self._endpoint.secrets, *self._transport.secrets))
        if tap:
            tap.head(response.status, response.headers)
            tap.data(body)
        return self._transport.refused(response.status, response.headers, body)

    def _post(
        self, request: OutgoingRequest, relayed: RelayOptions | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._connection.request(
            "POST",
            request.url,
            headers=request.headers,
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT),
            query=relayed.query if relayed else None,
            body=request.body,
        )

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        reader: ReplyReader,
        deadline: asyncio.Timeout,
        tap: ResponseTap | None,
        decoder: Decoder | None,
    ) -> None:
        loop = asyncio.get_running_loop()
        idle = self._endpoint.idle_timeout
        while chunk := await response.content.readany():
            if decoder:
                try:
                    chunk = decoder(chunk)
                except ValueError:
                    raise reader.failure("sent a reply that was damaged on its way") from None
            if tap:
                tap.data(chunk)
            if reader.feed(chunk) and reader.assembler.complete:
                deadline.reschedule(loop.time() + min(idle, _GRACE_SECONDS))
            # Keep-alives show that a reply under way is alive. They put off neither its first token nor its end.
            elif reader.assembler.started and not reader.assembler.complete:
                deadline.reschedule(loop.time() + idle)

    def _unreachable(self, error: aiohttp.ClientError) -> ModelError:
        start = f"{self._endpoint.info.name}: cannot reach {errors.display_url(self._endpoint)}"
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
        fix = "HTTPS_PROXY, HTTP_PROXY and NO_PROXY" if self._connection.proxy else self._endpoint.url_source
        return ModelError(
            f"{start} ({cause or 'no answer'}). Check that the server is up, and check {fix}.",
            "request" if isinstance(error, aiohttp.ClientSSLError) else "transient",
        )


def _headers(endpoint: Endpoint) -> dict[str, str]:
    """Return an endpoint's request headers. Names are in lower case, so that one in another case replaces its like."""
    headers = {"content-type": "application/json", "user-agent": "tackroom"}
    if endpoint.api == "anthropic" and not endpoint.dialect.version_in_body:
        headers["anthropic-version"] = endpoint.dialect.anthropic_version
    headers |= {name.lower(): value for name, value in endpoint.headers}
    if endpoint.key and endpoint.key_header:
        headers[endpoint.key_header.lower()] = endpoint.key
    elif endpoint.key:
        headers["authorization"] = f"Bearer {endpoint.key}"
    return headers


def _merge_guest_headers(own: Mapping[str, str], guests: Mapping[str, str]) -> dict[str, str]:
    """Merge a guest's headers into the endpoint's.

    The guest's say how it wrote its body, so they win. Beta features add up.
    """
    headers = {**own, **guests}
    if "anthropic-beta" in own and "anthropic-beta" in guests:
        headers["anthropic-beta"] = f"{own['anthropic-beta']},{guests['anthropic-beta']}"
    return headers


async def _read_error_body(response: aiohttp.ClientResponse) -> bytes:
    """Read as much of an error's body as comes promptly. The status alone is enough to act on."""
    body = b""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(_GRACE_SECONDS):
            while len(body) < _MAX_ERROR_BODY:
                chunk = await response.content.read(_MAX_ERROR_BODY)
                if not chunk:
                    break
                body += chunk
    return body
