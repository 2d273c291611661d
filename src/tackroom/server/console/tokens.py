"""A caller's own roles, and tokens."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.control.db.tokens import Token
from tackroom.server.api.people import NewToken
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import page

router = APIRouter()


async def _account_page(browser: BrowserRequest, made: Token | None = None) -> Response:
    found = await tokens.listed(browser.plane, browser.caller, PAGE_SIZE, browser.query.get("before"))
    return await page(browser, "account.html", found=found, made=made)


@router.get("/account")
async def show_account(browser: Browser) -> Response:
    return await _account_page(browser)


@router.post("/tokens")
async def create_token(browser: Browser) -> Response:
    """The answer is the page itself, so that the secret is in no address and no cookie."""
    browser.form_page = partial(show_account, browser)
    given = read(NewToken, browser.form)
    principal = given.principal and principals.principal_named(given.principal)
    return await _account_page(
        browser, await tokens.create(browser.plane, browser.caller, principal, given.name, given.lasts)
    )


@router.post("/tokens/{token}/revoke")
async def revoke_token(browser: Browser, token: str) -> Response:
    browser.form_page = partial(show_account, browser)
    await tokens.revoke(browser.plane, browser.caller, token)
    return browser.redirect("/account", "Revoked.")
