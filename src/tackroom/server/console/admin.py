"""The policy in force, the limits on sign-ins, and the emergency stop."""

from dataclasses import asdict
from functools import partial

from fastapi import APIRouter, Response

from tackroom.control import admin
from tackroom.control.auth import sign_ins
from tackroom.control.auth.rights import EVERYTHING
from tackroom.core.util.units import format_duration
from tackroom.server.api.admin import Stop
from tackroom.server.api.people import NewSignInLimits
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import read
from tackroom.server.console.pages import page
from tackroom.server.context import context_of

router = APIRouter(prefix="/server")


@router.get("")
async def show_server(browser: Browser) -> Response:
    settings = context_of(browser.request).settings
    return await page(
        browser,
        "server.html",
        stop=await admin.current_stop(browser.plane),
        limits=asdict(await sign_ins.limits(browser.plane)),
        sso_max_age=settings.oidc and settings.oidc_max_age,
        duration=format_duration,
    )


@router.post("/stop")
async def stop_everything(browser: Browser) -> Response:
    """It is refused only while another stop is in force, whose reason it would replace."""
    browser.form_page = partial(show_server, browser)
    browser.caller.require("admin", EVERYTHING)
    browser.require_unchanged("The emergency stop", await admin.current_stop(browser.plane))
    await admin.stop_everything(browser.plane, browser.caller, read(Stop, browser.form).reason)
    return browser.redirect("/server")


@router.post("/resume")
async def lift_stop(browser: Browser) -> Response:
    browser.form_page = partial(show_server, browser)
    browser.caller.require("admin", EVERYTHING)
    browser.require_unchanged("The emergency stop", await admin.current_stop(browser.plane))
    await admin.lift_stop(browser.plane, browser.caller)
    return browser.redirect("/server", "Sessions go on.")


@router.post("/sign-in-limits")
async def set_sign_in_limits(browser: Browser) -> Response:
    browser.form_page = partial(show_server, browser)
    browser.caller.require("admin", EVERYTHING)
    browser.require_unchanged("A limit on sign-ins", asdict(await sign_ins.limits(browser.plane)))
    given = read(NewSignInLimits, browser.form)
    await sign_ins.set_limits(browser.plane, browser.caller, **given.model_dump(exclude_none=True))
    return browser.redirect("/server", "Saved the limits on sign-ins.")
