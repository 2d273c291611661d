"""The list of sessions, and the page of one."""

import time
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.db.sessions import Only
from tackroom.control.sessions import commands, inbox
from tackroom.control.sessions.results import find_session
from tackroom.record.formatting import Countdown
from tackroom.record.page.overview import page_of
from tackroom.record.record import Record
from tackroom.runtime.blocking import off_loop
from tackroom.server.api.bodies import Body, WithLimits, Word
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import fragment, page

router = APIRouter(prefix="/sessions")


class Filter(Body):
    """The query of a list of sessions."""

    project: Word | None = None
    agent: Word | None = None
    only: Only | None = None
    before: Word | None = None


async def listing(browser: BrowserRequest, template: str, otherwise: Only | None = None) -> Response:
    plane = browser.plane
    caller = browser.caller
    asked = read(Filter, browser.query)
    found = await commands.listed(
        plane, caller, PAGE_SIZE, asked.before, project=asked.project, agent=asked.agent, only=asked.only or otherwise
    )
    every = await browser.visible_projects()
    return await page(browser, template, found=found, asked=asked, projects=[each.name for each in every])


@router.get("")
async def list_sessions(browser: Browser) -> Response:
    return await listing(browser, "sessions.html")


def _seconds_to_retry(record: Record) -> int:
    countdown = Countdown()
    for entry in record.entries[record.session]:
        countdown.see(entry)
    return countdown.seconds_left(time.time())


async def _view(browser: BrowserRequest, name: str) -> dict[str, Any]:
    """The page's values. The record is read first, and the page listens from its end, so it misses nothing."""
    plane = browser.plane
    caller = browser.caller
    row, session = await find_session(plane, caller, name)
    record = await commands.record_of(plane, caller, session) if await plane.db.sessions.has_begun(session) else None
    result = await commands.get(plane, caller, session)
    own = {pending.id for pending in result.pending}
    items = await inbox.items_of(plane, caller, await plane.db.sessions.row_of(session)) if own else []
    return {
        "result": result,
        "row": row,
        "items": [item for item in items if item.id in own],
        "story": await off_loop(partial(page_of, record, result.status)) if record else None,
        "after": record.entries[session][-1].seq if record else 0,
        "retry_in": _seconds_to_retry(record) if record and result.status == "running" else 0,
        "listens": record is not None and not record.started.config.workflow,
    }


@router.get("/{session}")
async def show_session(browser: Browser, session: str) -> Response:
    return await page(browser, "session.html", **await _view(browser, session))


@router.get("/{session}/live")
async def show_live_part(browser: Browser, session: str) -> Response:
    return await fragment(browser, "session_live.html", **await _view(browser, session))


@router.post("/{session}/messages")
async def steer(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_session, browser, session)
    result = await commands.send(browser.plane, browser.caller, session, browser.form.get("text", ""))
    return browser.redirect(f"/sessions/{result.session}#now", "Sent. The agent reads it before its next reply.")


@router.post("/{session}/resume")
async def resume(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_session, browser, session)
    limits = read(WithLimits, browser.form)
    result = await commands.resume(browser.plane, browser.caller, session, limits.overrides)
    return browser.redirect(f"/sessions/{result.session}#now")


@router.post("/{session}/cancel")
async def cancel(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_session, browser, session)
    result = await commands.cancel(browser.plane, browser.caller, session)
    return browser.redirect(f"/sessions/{result.session}")
