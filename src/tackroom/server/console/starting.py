"""The form that starts a session."""

import secrets
from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.projects import registry
from tackroom.control.sessions import starting
from tackroom.server.api.sessions import NewSession
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import json_in, read
from tackroom.server.console.pages import page
from tackroom.server.console.projects import agents_of

router = APIRouter()


@router.get("/start")
async def show_start(browser: Browser, project: str | None = None, agent: str | None = None) -> Response:
    every = await browser.visible_projects()
    name = project or (every[0].name if every else None)
    chosen = await registry.get(browser.plane, browser.caller, name) if name else None
    agents = await agents_of(browser, chosen) if chosen else []
    fittest = max(agents, key=lambda each: (each.name == agent, each.may_start, each.default), default=None)
    # With the key, a form that is sent twice starts one session.
    key = f"console {secrets.token_hex(12)}"
    return await page(browser, "start.html", projects=every, project=chosen, agents=agents, agent=fittest, key=key)


@router.post("/start")
async def start(browser: Browser) -> Response:
    browser.form_page = partial(show_start, browser, browser.form.get("project"), browser.form.get("agent"))
    asked = read(NewSession, browser.form, input=json_in(browser.form, "input"))
    result, _ = await starting.start(
        browser.plane,
        browser.caller,
        asked.project,
        asked.agent,
        asked.task,
        input=asked.input,
        key=asked.key,
        overrides=asked.overrides,
    )
    return browser.redirect(f"/sessions/{result.session}")
