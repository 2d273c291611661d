"""OAuth for MCP servers. A session uses and refreshes the tokens of the user's login, and never starts one itself."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.auth import OAuthClientProvider
from mcp.client.auth.extensions.client_credentials import ClientCredentialsOAuthProvider
from mcp.shared.auth import (
    AuthorizationCodeResult,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthMetadata,
    OAuthToken,
)
from pydantic import AnyUrl, ValidationError

from tackroom.core.connectors import Connector, OAuth
from tackroom.runtime.egress.scrub import Scrubber
from tackroom.runtime.egress.secret_sources import SHORTEST
from tackroom.runtime.egress.vault import placeholder
from tackroom.runtime.mcp.client import NotCarriedOut
from tackroom.runtime.mcp.logins import StoredLogin

_SCRUBBED = "tackroom_oauth_token"


class _TokenStorage:
    """The SDK's token storage. With `anew` it starts empty, and the earlier login stands until there is a new one."""

    def __init__(self, login: StoredLogin | None, scrubber: Scrubber, *, anew: bool) -> None:
        self._login = login
        self._scrubber = scrubber
        self._anew = anew
        self._learned: set[str] = set()
        self.tokens: OAuthToken | None = None
        self.client: OAuthClientInformationFull | None = None

    async def get_tokens(self) -> OAuthToken | None:
        if not self._login or self._anew:
            return self.tokens
        kept = self._login.read()
        if kept.get("tokens"):
            self.tokens = OAuthToken.model_validate(kept["tokens"])
            self.client = OAuthClientInformationFull.model_validate(kept["client"])
            self._learn(self.tokens)
        else:
            self.tokens = None
        return self.tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self.tokens = tokens
        self._learn(tokens)
        if self._login and self.client:
            self._login.update(tokens=tokens.model_dump(mode="json"), client=self.client.model_dump(mode="json"))

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        return self.client

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self.client = client_info

    def _learn(self, tokens: OAuthToken) -> None:
        for value in {tokens.access_token, tokens.refresh_token or ""} - self._learned:
            self._learned.add(value)
            if len(value) >= SHORTEST:
                self._scrubber.learn(value, _SCRUBBED)


def _metadata(redirect: str) -> OAuthClientMetadata:
    return OAuthClientMetadata(client_name="tackroom", redirect_uris=[AnyUrl(redirect)])


class _OAuthProvider(OAuthClientProvider):
    """The SDK's OAuth client, made to accept the servers of an older MCP revision."""

    async def _read_oauth_metadata(self, response: httpx2.Response, expected_issuer: str) -> bool:
        """Read the metadata, accepting an issuer under another path of the same origin.

        A server of 2025-03-26 names no authorization server, and may be its own under such a path.
        """
        if self.context.auth_server_url is None and response.status_code == 200:
            with suppress(ValidationError):
                issuer = str(OAuthMetadata.model_validate_json(await response.aread()).issuer)
                if urlsplit(issuer)[:2] == urlsplit(expected_issuer)[:2]:
                    expected_issuer = issuer
        return await super()._read_oauth_metadata(response, expected_issuer)


class _SessionOAuth(_OAuthProvider):
    """OAuth for a session, which takes the stored login afresh for each request."""

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        # Another process may have logged in or out, or have used up the refresh token that this one holds.
        tokens = await self.context.storage.get_tokens()
        if tokens != self.context.current_tokens:
            self.context.clear_tokens()
            client_info = await self.context.storage.get_client_info()
            self.context.current_tokens = tokens
            self.context.client_info = client_info
        flow = super().async_auth_flow(request)
        try:
            outgoing = await anext(flow)
            while True:
                response = yield outgoing
                outgoing = await flow.asend(response)
        except StopAsyncIteration:
            return
        finally:
            await flow.aclose()


def unattended(connector: Connector, login: StoredLogin, scrubber: Scrubber, advice: str) -> httpx2.Auth | None:
    """The authentication for a session's requests to a connector, or None if it uses no OAuth."""
    oauth = connector.oauth
    if oauth is None:
        return None
    if oauth.grant == "client_credentials":

        async def chosen(offered: list[str]) -> list[str]:
            return list(oauth.scopes) or offered

        storage = _TokenStorage(None, scrubber, anew=True)
        secret = placeholder(oauth.client_secret or "")
        return ClientCredentialsOAuthProvider(
            connector.url, storage, oauth.client_id or "", secret, issuer=oauth.issuer, select_scopes=chosen
        )

    async def refuse(scopes: list[str]) -> list[str]:
        """Refuse to log in. The SDK calls this just before it would register a client and send the user to sign in."""
        login.update(wanted=scopes)
        needs = f" with the scopes {' '.join(scopes)[:300]}" if scopes else ""
        raise NotCarriedOut(f"it needs a login{needs}. {advice}")

    storage = _TokenStorage(login, scrubber, anew=False)
    return _SessionOAuth(connector.url, _metadata("http://127.0.0.1/callback"), storage, select_scopes=refuse)


class InteractiveOAuth(_OAuthProvider):
    """OAuth for one login by the user. `visit` takes them to a URL, and returns what their browser brings back."""

    def __init__(
        self,
        url: str,
        oauth: OAuth,
        login: StoredLogin,
        scrubber: Scrubber,
        redirect: str,
        visit: Callable[[str], Awaitable[AuthorizationCodeResult]],
    ) -> None:
        self._oauth = oauth
        self._visit = visit
        self._address = ""
        self._wanted: list[str] = login.read().get("wanted", [])
        self._storage = _TokenStorage(login, scrubber, anew=True)
        if oauth.client_id:
            self._storage.client = OAuthClientInformationFull(
                client_id=oauth.client_id,
                client_secret=oauth.client_secret and placeholder(oauth.client_secret),
                token_endpoint_auth_method="client_secret_basic" if oauth.client_secret else "none",
            )
        handlers: Any = (self._send_to, lambda: self._visit(self._address), oauth.client_metadata_url)
        super().__init__(url, _metadata(redirect), self._storage, *handlers, select_scopes=self._choose)

    @property
    def done(self) -> bool:
        return self._storage.tokens is not None

    async def _send_to(self, address: str) -> None:
        self._address = address

    async def _choose(self, offered: list[str]) -> list[str]:
        if self.done:
            # A server that is never satisfied must not keep a person signing in.
            raise NotCarriedOut("it refuses the token that its own login gave. Check the connector's `oauth.scopes`.")
        client = self.context.client_info
        known = self.context.oauth_metadata
        ways = ["client_secret_basic"]
        if known and known.token_endpoint_auth_methods_supported:
            ways = known.token_endpoint_auth_methods_supported
        if client and client.client_secret and "client_secret_basic" not in ways:
            client.token_endpoint_auth_method = "client_secret_post"
        return list(self._oauth.scopes) or [*offered, *self._wanted]
