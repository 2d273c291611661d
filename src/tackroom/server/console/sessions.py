"""The page of a session."""

import time
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.sessions import commands, inbox
from tackroom.control.sessions.results import find_session, result_for
from tackroom.record.formatting import Countdown
from tackroom.record.page.overview import page_of
from tackroom.record.record import Record
from tackroom.runtime.blocking import off_loop
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.pages import fragment, page
from tackroom.server.console.wording import can_cancel

router = APIRouter(prefix="/sessions")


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
        "is_workflow": record is not None and bool(record.started.config.workflow),
        "at_own_budget": await commands.is_at_own_budget(plane, result),
    }


@router.get("/{session}")
async def show_session(browser: Browser, session: str) -> Response:
    return await page(browser, "session.html", **await _view(browser, session))


@router.get("/{session}/live")
async def show_live_part(browser: Browser, session: str) -> Response:
    return await fragment(browser, "session_live.html", **await _view(browser, session))


@router.post("/{session}/cancel")
async def cancel(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_session, browser, session)
    row = await commands.authorised_root(browser.plane, browser.caller, session, "operator")
    browser.require_unchanged("The session", can_cancel(await result_for(browser.plane, row)))
    await commands.cancel(browser.plane, browser.caller, row.id)
    return browser.redirect(f"/sessions/{row.id}")
