"""The HTTP client for providers, tackroom servers, webhooks and price lists, with proxy and TLS settings.

aiohttp's own `trust_env` is not used: it also reads ~/.netrc, and does so in a thread for every request.
"""

import io
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import aiohttp
from yarl import URL

from tackroom.core.util.network import CA_BUNDLE, proxy_for
from tackroom.core.util.tls import client_context, has_own_trust_store

# aiohttp wants a body above this size as a stream.
_MAX_PLAIN_BODY = 2**20


class HttpConnection:
    """An HTTP client for one server, through the environment's proxy. It keeps no cookies.

    It follows no redirect, since that could take a credential to another host, or past the proxy that applies there.
    """

    def __init__(self, url: str, environ: Mapping[str, str], *, keep_alive: bool = False) -> None:
        """Set up the client. With `keep_alive`, sockets stay open from one request to the next, until `close`."""
        self.proxy = proxy_for(url, environ)
        self._trust = ssl_context_for(url, environ)
        self._keep_alive = keep_alive
        self._session: aiohttp.ClientSession | None = None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str | URL,
        *,
        headers: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        query: Mapping[str, str | int] | None = None,
        body: bytes | None = None,
        middlewares: tuple[aiohttp.ClientMiddlewareType, ...] = (),
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._trust), cookie_jar=aiohttp.DummyCookieJar()
        )
        if self._keep_alive:
            self._session = session
        try:
            async with session.request(
                method,
                url,
                params=query,
                data=io.BytesIO(body) if body and len(body) > _MAX_PLAIN_BODY else body,
                # Not the session's defaults, which aiohttp also sends to a proxy.
                headers=headers,
                timeout=timeout,
                proxy=self.proxy,
                allow_redirects=False,
                middlewares=middlewares,
            ) as response:
                yield response
        finally:
            if not self._keep_alive:
                await session.close()

    async def close(self) -> None:
        session = self._session
        self._session = None
        if session:
            await session.close()


def ssl_context_for(url: str, environ: Mapping[str, str]) -> ssl.SSLContext | bool:
    """Return the TLS context for a URL, or True where the one that aiohttp has already loaded is the same."""
    is_special = environ.get("SSL_CERT_FILE") or environ.get(CA_BUNDLE) or has_own_trust_store()
    return client_context(environ) if is_special and urlsplit(url).scheme == "https" else True
