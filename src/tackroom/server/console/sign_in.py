"""Signing in with a link, coming back to the page that was wanted, and signing out."""

import re
import secrets
from urllib.parse import quote, unquote

from fastapi import APIRouter, Response

from tackroom.control.auth import tokens
from tackroom.server.console.pages import page
from tackroom.server.console.visits import BrowserRequest, Visiting
from tackroom.server.context import COOKIE, caller_of, site_of

router = APIRouter()
# The way back is kept in a cookie, since a sign-in link cannot carry it.
_NEXT_COOKIE = f"{COOKIE}_next"
_NEXT_SECONDS = 900
# A browser reads // and /\ as the start of another host, and drops tabs and line breaks before it looks.
_LOCAL_PATH = re.compile(r"/(?!/|sign-in)[!-\[\]-~]{0,1000}")


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


async def sign_in_page(visit: BrowserRequest, link: str = "") -> Response:
    """A form's token is bound to the cookie, so a stranger is given one, which signs in nobody."""
    is_new = not visit.cookie
    visit.cookie = visit.cookie or secrets.token_urlsafe(32)
    response = await page(visit, "sign_in.html", link=link, oidc=site_of(visit.request).settings.oidc)
    # A request from another site's form comes without the cookie, and its answer must not replace a real one.
    if is_new and visit.request.method == "GET":
        visit.set_cookie(response, COOKIE, visit.cookie, tokens.BROWSER_SECONDS)
    return response


async def signed_in(visit: BrowserRequest, token: tokens.Token) -> Response:
    assert token.secret
    if earlier := caller_of(visit.request):
        await tokens.sign_out(visit.plane, earlier, visit.cookie)
    response = visit.go_to(_local(unquote(visit.request.cookies.get(_NEXT_COOKIE, ""))))
    visit.set_cookie(response, COOKIE, token.secret, tokens.BROWSER_SECONDS)
    visit.set_cookie(response, _NEXT_COOKIE, "", 0)
    return response


@router.get("/sign-in")
async def show_sign_in(visit: Visiting, next: str = "/") -> Response:
    if caller_of(visit.request):
        return visit.go_to(_local(next))
    response = await sign_in_page(visit)
    visit.set_cookie(response, _NEXT_COOKIE, quote(_local(next), safe=""), _NEXT_SECONDS)
    return response


@router.get("/sign-in/link")
async def show_link(visit: Visiting, token: str = "") -> Response:
    """Chat programs fetch a link to preview it, so only the button uses it up."""
    return await sign_in_page(visit, token)


@router.post("/sign-in/link")
async def use_link(visit: Visiting) -> Response:
    return await signed_in(visit, await tokens.redeem(visit.plane, visit.form.get("link", ""), "browser"))


@router.post("/sign-out")
async def sign_out(visit: Visiting) -> Response:
    await tokens.sign_out(visit.plane, visit.caller, visit.cookie)
    response = visit.go_to("/sign-in", "You are signed out.")
    visit.set_cookie(response, COOKIE, "", 0)
    return response
