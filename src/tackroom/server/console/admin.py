"""The policy in force, and the emergency stop."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control import admin
from tackroom.server.api.admin import Stop
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import read
from tackroom.server.console.pages import page

router = APIRouter(prefix="/server")


@router.get("")
async def show_server(browser: Browser) -> Response:
    return await page(browser, "server.html")


@router.post("/stop")
async def stop_everything(browser: Browser) -> Response:
    browser.form_page = partial(show_server, browser)
    await admin.stop_everything(browser.plane, browser.caller, read(Stop, browser.form).reason)
    return browser.redirect("/server")


@router.post("/resume")
async def lift_stop(browser: Browser) -> Response:
    browser.form_page = partial(show_server, browser)
    await admin.lift_stop(browser.plane, browser.caller)
    return browser.redirect("/server", "Sessions go on.")
