"""Signing in with a link, coming back to the page that was wanted, and signing out."""

import re
import secrets
from urllib.parse import quote, unquote

from fastapi import APIRouter, Response

from tackroom.control.auth import sign_ins, tokens
from tackroom.control.db.tokens import Token
from tackroom.control.errors import Unauthenticated
from tackroom.server.console.accounts.devices import device_of
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.pages import page
from tackroom.server.context import COOKIE, caller_of, context_of
from tackroom.server.problems import problem_of

router = APIRouter()
# The store decides when a sign-in ends. The cookie outlasts any, so that renewing one sends nothing to the browser.
_COOKIE_SECONDS = tokens.LONGEST_SECONDS
# What a person has typed and not sent is kept in the browser, and is not for the next person there.
_FORGET_DRAFTS = {"Clear-Site-Data": '"storage"'}
# The way back is kept in a cookie, since a sign-in link cannot carry it.
_NEXT_COOKIE = f"{COOKIE}_next"
_NEXT_SECONDS = 900
# A browser reads // and /\ as the start of another host, and drops tabs and line breaks before it looks.
_LOCAL_PATH = re.compile(r"/(?!/|sign-in)[!-\[\]-~]{0,1000}")


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


async def sign_in_page(browser: BrowserRequest, link: str = "", owner: str = "") -> Response:
    """A form's token is bound to the cookie, so a stranger is given one, which signs in nobody."""
    is_new = not browser.cookie
    browser.cookie = browser.cookie or secrets.token_urlsafe(32)
    oidc = context_of(browser.request).settings.oidc
    response = await page(browser, "sign_in.html", link=link, owner=owner, oidc=oidc)
    # A request from another site's form comes without the cookie, and its answer must not replace a real one.
    if is_new and browser.request.method == "GET":
        browser.set_cookie(response, COOKIE, browser.cookie, _COOKIE_SECONDS)
    return response


async def signed_in(browser: BrowserRequest, token: Token) -> Response:
    assert token.secret
    response = browser.redirect(_local(unquote(browser.request.cookies.get(_NEXT_COOKIE, ""))))
    if earlier := caller_of(browser.request):
        await sign_ins.sign_out(browser.plane, earlier)
        if earlier.id != token.principal:
            response.headers.update(_FORGET_DRAFTS)
    browser.set_cookie(response, COOKIE, token.secret, _COOKIE_SECONDS)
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
    """Chat programs fetch a link to preview it, so only the button uses it up.

    Anybody can make a link to their own account, so the page says whose it is.
    """
    try:
        owner = token and await sign_ins.owner_of_link(browser.plane, token)
    except Unauthenticated as error:
        browser.problem = problem_of(error)
        return await sign_in_page(browser)
    return await sign_in_page(browser, token, owner)


@router.post("/sign-in/link")
async def use_link(browser: Browser) -> Response:
    token = await sign_ins.sign_in(browser.plane, browser.form.get("link", ""), device_of(browser))
    return await signed_in(browser, token)


@router.post("/sign-out")
async def sign_out(browser: Browser) -> Response:
    await sign_ins.sign_out(browser.plane, browser.caller)
    response = browser.redirect("/sign-in", "You are signed out.")
    response.headers.update(_FORGET_DRAFTS)
    browser.set_cookie(response, COOKIE, "", 0)
    return response
