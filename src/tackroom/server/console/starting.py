"""The form that starts a session."""

from functools import partial

from fastapi import APIRouter, Response

from tackroom.control.forge.issues import issue_as_task
from tackroom.control.projects import registry
from tackroom.control.sessions import starting
from tackroom.core.config.model_settings import EFFORTS
from tackroom.journal.events import UserSaid
from tackroom.server.api.sessions import NewSession
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import json_in, read, usd_in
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
    return await page(
        browser, "start.html", projects=every, project=chosen, agents=agents, agent=fittest, efforts=EFFORTS
    )


@router.post("/start")
async def start(browser: Browser) -> Response:
    browser.form_page = partial(show_start, browser, browser.form.get("project"), browser.form.get("agent"))
    asked = read(NewSession, browser.form, input=json_in(browser.form, "input"), budget=usd_in(browser.form, "budget"))
    task: str | UserSaid | None = asked.task
    if asked.issue:
        task = await issue_as_task(
            browser.plane, browser.caller, asked.project, asked.agent, asked.issue.strip(), asked.task
        )
    result, _ = await starting.start(
        browser.plane,
        browser.caller,
        asked.project,
        asked.agent,
        task,
        input=asked.input,
        key=asked.key,
        overrides=asked.overrides,
    )
    return browser.redirect(f"/sessions/{result.session}")
