"""Signing in through an OpenID Connect provider: the code flow, with state, a nonce and PKCE."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import MismatchingStateError
from authlib.integrations.starlette_client import OAuth, StarletteOAuth2App
from fastapi import APIRouter, Response
from itsdangerous import BadData, URLSafeTimedSerializer

from tackroom.control.auth.oidc import sign_in_with_oidc
from tackroom.control.errors import NotFound, Unauthenticated
from tackroom.control.plane import log
from tackroom.server.console.accounts.devices import device_of
from tackroom.server.console.accounts.sign_in import sign_in_page, signed_in
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.context import COOKIE, context_of
from tackroom.server.problems import Problem
from tackroom.server.settings import Oidc

router = APIRouter()
CALLBACK = "/sign-in/oidc/callback"
_STATE_COOKIE = f"{COOKIE}_oidc"
_STATE_SECONDS = 600
_PROVIDER_SECONDS = 10
_STALE = "This sign-in was not begun in this browser, or took over ten minutes. Begin it again."
# authlib lets most of these through when a provider's answer is not what the standard says.
_BROKEN = (httpx2.HTTPError, httpx2.InvalidURL, ValueError, KeyError, TypeError, RuntimeError)


@cache
def _client(oidc: Oidc) -> StarletteOAuth2App:
    """The OAuth client. It keeps the provider's description and keys once it has them."""
    client: StarletteOAuth2App = OAuth().register(
        "provider",
        client_id=oidc.client_id,
        client_secret=oidc.client_secret,
        server_metadata_url=f"{oidc.issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"scope": oidc.scopes, "code_challenge_method": "S256", "timeout": _PROVIDER_SECONDS},
    )
    return client


def _provider(browser: BrowserRequest) -> Oidc:
    if (oidc := context_of(browser.request).settings.oidc) is None:
        raise NotFound("This server has no identity provider. Sign in with a link from an admin.")
    return oidc


def _signer(browser: BrowserRequest) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(browser.plane.keys.derived("state of OIDC sign-ins"))


@router.get("/sign-in/oidc")
async def begin(browser: Browser) -> Response:
    oidc = _provider(browser)
    state = dict[str, Any]()
    browser.request.scope["session"] = state
    try:
        named = (await _client(oidc).load_server_metadata())["issuer"]
        if str(named).rstrip("/") != oidc.issuer.rstrip("/"):
            raise ValueError(f"it calls itself {named}")
        response = await _client(oidc).authorize_redirect(browser.request, browser.plane.url + CALLBACK)
    except (AuthlibBaseError, *_BROKEN) as error:
        return await _provider_unavailable(browser, oidc, error)
    browser.set_cookie(response, _STATE_COOKIE, _signer(browser).dumps(state), _STATE_SECONDS)
    return response


@router.get(CALLBACK)
async def finish(browser: Browser) -> Response:
    oidc = _provider(browser)
    try:
        kept = browser.request.cookies.get(_STATE_COOKIE, "")
        browser.request.scope["session"] = _signer(browser).loads(kept, max_age=_STATE_SECONDS)
        sources = await _claims(browser, oidc)
    except (BadData, MismatchingStateError):
        raise Unauthenticated(_STALE) from None
    except AuthlibBaseError as error:
        said = ": ".join(str(part) for part in (error.error, error.description) if part)[:300]
        raise Unauthenticated(f"The identity provider did not sign you in ({said}). Try again.") from None
    except _BROKEN as error:
        return await _provider_unavailable(browser, oidc, error)
    subject = f"{oidc.issuer} {sources[0]['sub']}"
    groups = _groups(sources, oidc.groups_claim)
    token = await sign_in_with_oidc(browser.plane, subject, _email(sources), groups, device_of(browser))
    response = await signed_in(browser, token)
    browser.set_cookie(response, _STATE_COOKIE, "", 0)
    return response


async def _claims(browser: BrowserRequest, oidc: Oidc) -> list[Mapping[str, Any]]:
    """The claims of the id token, and where it lacks some, those of the userinfo."""
    client = _client(oidc)
    token = await client.authorize_access_token(browser.request)
    if "id_token" not in token or "userinfo" not in token:
        raise ValueError("it gave no id token, for which --oidc-scopes must hold openid")
    own = token["userinfo"]
    is_whole = oidc.groups_claim in own and not own.keys().isdisjoint(("email_verified", "xms_edov"))
    if is_whole or "userinfo_endpoint" not in client.server_metadata:
        return [own]
    return [own, await client.userinfo(token=token)]


def _email(sources: list[Mapping[str, Any]]) -> str | None:
    """The email address, if the provider has verified it."""
    verified = (claims.get("email") for claims in sources if _is_verified(claims))
    return next((email for email in verified if isinstance(email, str)), None)


def _is_verified(claims: Mapping[str, Any]) -> bool:
    if "email_verified" in claims:
        return claims["email_verified"] is True
    # Entra ID lets an admin of any tenant give a user any address. This claim, which it also writes as text, says that
    # the owner of the address's domain is verified.
    return claims.get("xms_edov") in (True, "true", "1")


def _groups(sources: list[Mapping[str, Any]], claim: str) -> list[str]:
    given: object = next((claims[claim] for claims in sources if claim in claims), [])
    return [group for group in (given if isinstance(given, list) else [given]) if isinstance(group, str)]


async def _provider_unavailable(browser: BrowserRequest, oidc: Oidc, error: Exception) -> Response:
    log.warning("the identity provider %s cannot be used: %r", oidc.issuer, error)
    browser.problem = Problem(
        "unavailable",
        f"The identity provider {oidc.issuer} cannot be reached, or is not set up as this server expects. "
        "Try again, or tell an admin: the server's log has the cause.",
    )
    return await sign_in_page(browser)
