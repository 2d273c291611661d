"""A caller's own roles, sign-ins and tokens."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.auth import principals, sign_ins, tokens
from tackroom.control.paging import by_name
from tackroom.core.util.text import plural
from tackroom.core.util.units import format_duration
from tackroom.server.api.people import NewToken
from tackroom.server.console.accounts.devices import qr_code
from tackroom.server.console.accounts.sign_in import sign_out
from tackroom.server.console.browser import Browser, ShownOnce
from tackroom.server.console.fields import ALL, PAGE_SIZE, read
from tackroom.server.console.pages import page
from tackroom.server.console.wording import from_now

router = APIRouter()


@router.get("/account")
async def show_account(browser: Browser) -> Response:
    caller = browser.caller
    every = (await tokens.listed(browser.plane, caller, ALL, None)).items
    own = [token for token in every if token.principal == caller.id]
    own.sort(key=lambda token: (token.current, token.used or token.created), reverse=True)
    others = [token for token in every if token.principal != caller.id]
    return await page(
        browser,
        "account.html",
        sign_ins=[token for token in own if token.kind != "api"],
        tokens=[token for token in own if token.kind == "api"],
        others=by_name(others, PAGE_SIZE, browser.query.get("before"), lambda token: f"{token.principal} {token.id}"),
        max_age=format_duration((await sign_ins.limits(browser.plane)).max_age),
        qr_code=qr_code,
    )


@router.post("/account/devices")
async def add_device(browser: Browser) -> Response:
    browser.form_page = partial(show_account, browser)
    link = await sign_ins.link_for_device(browser.plane, browser.caller)
    assert link.secret
    note = f"Whoever scans or opens it is signed in as you. It works once, and expires {from_now(link.expires)}."
    return browser.redirect("/account", secret=ShownOnce("A link for your other device", note, link.secret))


@router.post("/account/end-others")
async def end_other_sign_ins(browser: Browser) -> Response:
    """It has no version: whoever fears a stranger means a sign-in that is newer than their page too."""
    browser.form_page = partial(show_account, browser)
    count = await sign_ins.end_others(browser.plane, browser.caller)
    return browser.redirect("/account", f"Ended {plural(count, 'other sign-in')}.")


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
    if token == browser.caller.token:
        return await sign_out(browser)
    await tokens.revoke(browser.plane, browser.caller, token)
    return browser.redirect("/account", "It no longer works.")
