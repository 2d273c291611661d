"""Signing in with a link, coming back to the page that was wanted, and signing out."""

import re
import secrets
from urllib.parse import quote, unquote

from fastapi import APIRouter, Response

from tackroom.control.auth import tokens
from tackroom.control.db.tokens import Token
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.pages import page
from tackroom.server.context import COOKIE, caller_of, context_of

router = APIRouter()
# The way back is kept in a cookie, since a sign-in link cannot carry it.
_NEXT_COOKIE = f"{COOKIE}_next"
_NEXT_SECONDS = 900
# A browser reads // and /\ as the start of another host, and drops tabs and line breaks before it looks.
_LOCAL_PATH = re.compile(r"/(?!/|sign-in)[!-\[\]-~]{0,1000}")


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


async def sign_in_page(browser: BrowserRequest, link: str = "") -> Response:
    """A form's token is bound to the cookie, so a stranger is given one, which signs in nobody."""
    is_new = not browser.cookie
    browser.cookie = browser.cookie or secrets.token_urlsafe(32)
    response = await page(browser, "sign_in.html", link=link, oidc=context_of(browser.request).settings.oidc)
    # A request from another site's form comes without the cookie, and its answer must not replace a real one.
    if is_new and browser.request.method == "GET":
        browser.set_cookie(response, COOKIE, browser.cookie, tokens.BROWSER_SECONDS)
    return response


async def signed_in(browser: BrowserRequest, token: Token) -> Response:
    assert token.secret
    if earlier := caller_of(browser.request):
        await tokens.sign_out(browser.plane, earlier, browser.cookie)
    response = browser.redirect(_local(unquote(browser.request.cookies.get(_NEXT_COOKIE, ""))))
    browser.set_cookie(response, COOKIE, token.secret, tokens.BROWSER_SECONDS)
    browser.set_cookie(response, _NEXT_COOKIE, "", 0)
    return response


@router.get("/sign-in")
async def show_sign_in(browser: Browser, next: str = "/") -> Response:
    if caller_of(browser.request):
        return browser.redirect(_local(next))
    response = await sign_in_page(browser)
    browser.set_cookie(response, _NEXT_COOKIE, quote(_local(next), safe=""), _NEXT_SECONDS)
    return response


@router.get("/sign-in/link")
async def show_link(browser: Browser, token: str = "") -> Response:
    """Chat programs fetch a link to preview it, so only the button uses it up."""
    return await sign_in_page(browser, token)


@router.post("/sign-in/link")
async def use_link(browser: Browser) -> Response:
    return await signed_in(browser, await tokens.redeem(browser.plane, browser.form.get("link", ""), "browser"))


@router.post("/sign-out")
async def sign_out(browser: Browser) -> Response:
    await tokens.sign_out(browser.plane, browser.caller, browser.cookie)
    response = browser.redirect("/sign-in", "You are signed out.")
    browser.set_cookie(response, COOKIE, "", 0)
    return response
