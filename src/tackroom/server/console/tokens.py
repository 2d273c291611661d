"""A caller's own roles, and tokens."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, tokens
from tackroom.server.api.people import NewToken
from tackroom.server.console.browser import Browser, ShownOnce
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.wording import from_now

router = APIRouter()


@router.get("/account")
async def show_account(browser: Browser) -> Response:
    found = await tokens.listed(browser.plane, browser.caller, PAGE_SIZE, browser.query.get("before"))
    return await page(browser, "account.html", found=found)


@router.post("/tokens")
async def create_token(browser: Browser) -> Response:
    browser.form_page = partial(show_account, browser)
    given = read(NewToken, browser.form)
    principal = given.principal and principals.principal_named(given.principal)
    made = await tokens.create(browser.plane, browser.caller, principal, given.name, given.lasts)
    assert made.secret
    note = f"It acts as {made.principal}, and expires {from_now(made.expires)}."
    return browser.redirect("/account", secret=ShownOnce(f"The token {made.name}", note, made.secret))


@router.post("/tokens/{token}/revoke")
async def revoke_token(browser: Browser, token: str) -> Response:
    browser.form_page = partial(show_account, browser)
    await tokens.revoke(browser.plane, browser.caller, token)
    return browser.redirect("/account", "Revoked.")
