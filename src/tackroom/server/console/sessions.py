"""The list of sessions, and the page of one."""

import time
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.scheduling import queue
from tackroom.control.sessions import commands, inbox
from tackroom.record.formatting import Countdown
from tackroom.record.page.overview import page_of
from tackroom.record.record import Record
from tackroom.runtime.blocking import off_loop
from tackroom.server.api.bodies import Body, WithLimits, Word
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import fragment, page
from tackroom.server.console.visits import BrowserRequest, Visiting

router = APIRouter(prefix="/sessions")


class Filter(Body):
    project: Word | None = None
    agent: Word | None = None
    only: commands.Only | None = None
    before: Word | None = None


async def listing(visit: BrowserRequest, template: str, otherwise: commands.Only | None = None) -> Response:
    plane = visit.plane
    caller = visit.caller
    asked = read(Filter, visit.query)
    found = await commands.listed(
        plane, caller, PAGE_SIZE, asked.before, project=asked.project, agent=asked.agent, only=asked.only or otherwise
    )
    every = await visit.visible_projects()
    return await page(visit, template, found=found, asked=asked, projects=[each.name for each in every])


@router.get("")
async def list_sessions(visit: Visiting) -> Response:
    return await listing(visit, "sessions.html")


def _seconds_to_retry(record: Record) -> int:
    countdown = Countdown()
    for entry in record.entries[record.session]:
        countdown.see(entry)
    return countdown.seconds_left(time.time())


async def _view(visit: BrowserRequest, name: str) -> dict[str, Any]:
    """The record is read first, and the page listens from its end. So what the page lacks is still to be heard."""
    plane = visit.plane
    caller = visit.caller
    row, session = await queue.find_row(plane, caller, name)
    record = await commands.record_of(plane, caller, session) if await queue.has_begun(plane, session) else None
    result = await commands.get(plane, caller, session)
    own = {pending.id for pending in result.pending}
    items = await inbox.items_of(plane, caller, await queue.row_of(plane, session)) if own else []
    return {
        "result": result,
        "ticket": row,
        "items": [item for item in items if item.id in own],
        "story": await off_loop(partial(page_of, record, result.status)) if record else None,
        "after": record.entries[session][-1].seq if record else 0,
        "retry_in": _seconds_to_retry(record) if record and result.status == "running" else 0,
        "listens": record is not None and not record.started.config.workflow,
    }


@router.get("/{session}")
async def show_session(visit: Visiting, session: str) -> Response:
    return await page(visit, "session.html", **await _view(visit, session))


@router.get("/{session}/live")
async def show_live_part(visit: Visiting, session: str) -> Response:
    return await fragment(visit, "session_live.html", **await _view(visit, session))


@router.post("/{session}/messages")
async def steer(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_session, visit, session)
    result = await commands.send(visit.plane, visit.caller, session, visit.form.get("text", ""))
    return visit.go_to(f"/sessions/{result.session}#now", "Sent. The agent reads it before its next reply.")


@router.post("/{session}/resume")
async def resume(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_session, visit, session)
    limits = read(WithLimits, visit.form)
    result = await commands.resume(visit.plane, visit.caller, session, limits.overrides)
    return visit.go_to(f"/sessions/{result.session}#now")


@router.post("/{session}/cancel")
async def cancel(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_session, visit, session)
    result = await commands.cancel(visit.plane, visit.caller, session)
    return visit.go_to(f"/sessions/{result.session}")
