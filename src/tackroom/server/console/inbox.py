"""The inbox, which has all that needs a person, and the answers to its approvals and questions."""

import time
from datetime import datetime
from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.auth.rights import scope_of
from tackroom.control.paging import Paged
from tackroom.control.projects import registry, secrets
from tackroom.control.scheduling.health import failing_triggers
from tackroom.control.sessions import commands, inbox
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.search import SessionFilter, StatusFilter
from tackroom.server.api.sessions import GivenAnswer
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import ALL, PAGE_SIZE, json_in, read
from tackroom.server.console.pages import page
from tackroom.server.console.sessions import show_session
from tackroom.sessions.result import Result

router = APIRouter()
_LISTED = 20
# Nothing ends a failure, so it leaves the inbox with time.
_FAILURE_SECONDS = 2 * 86_400
_NOTICES = {"approved": "Approved.", "denied": "Denied.", "answered": "Answered."}


@frozen
class FirstSteps:
    """How far a server is set up, for somebody who can see no session yet."""

    project: registry.Project | None
    has_secret: bool


@router.get("/")
async def show_inbox(browser: Browser, before: str | None = None) -> Response:
    plane = browser.plane
    caller = browser.caller
    waiting = await inbox.listed(plane, caller, PAGE_SIZE, before)
    # A timer ends by itself, so it waits for nobody.
    items = sorted((item for item in waiting.items if item.kind != "timer"), key=lambda item: bool(item.objection))
    changes = await commands.listed(plane, caller, _LISTED, None, only="review")
    paused = await _stopped(browser, "paused")
    is_new = not items and not (await commands.listed(plane, caller, 1, None)).items
    steps = await _first_steps(browser) if is_new else None
    viewed = {item.root for item in items if caller.may("viewer", scope_of(item.project, "agent", item.agent))}
    models = {root: (await commands.get(plane, caller, root)).model for root in viewed}
    return await page(
        browser,
        "inbox.html",
        items=items,
        more=waiting.next,
        models=models,
        changes=changes,
        paused=paused,
        at_own_budget={each.session for each in paused.items if await commands.is_at_own_budget(plane, each)},
        failed=await _lately_failed(browser),
        triggers=await failing_triggers(plane, caller),
        steps=steps,
    )


async def _stopped(browser: BrowserRequest, status: StatusFilter) -> Paged[Result[Any]]:
    """It must need no search index, or the inbox would wait for that after an upgrade, and fail on a full disk."""
    wanted = SessionFilter(status=status)
    return await commands.listed(browser.plane, browser.caller, _LISTED, None, wanted=wanted, with_removed=False)


async def _lately_failed(browser: BrowserRequest) -> list[Result[Any]]:
    """It goes by a session's last event, since one may wait for days before it fails."""
    failed = (await _stopped(browser, "failed")).items
    times = {each.session: datetime.fromisoformat(each.created).timestamp() for each in failed}
    times |= await browser.plane.store.last_used(list(times))
    return [each for each in failed if times[each.session] > time.time() - _FAILURE_SECONDS]


async def _first_steps(browser: BrowserRequest) -> FirstSteps:
    for project in (await registry.listed(browser.plane, browser.caller, 1, None)).items:
        stored = await secrets.listed(browser.plane, browser.caller, project.name, ALL, None)
        return FirstSteps(project, bool(stored.items))
    return FirstSteps(None, False)


@router.post("/pending/{item}/answer")
async def answer(browser: Browser, item: str) -> Response:
    """A form on a session's page names the session, and leads back to it."""
    session = browser.form.get("session")
    browser.form_page = partial(show_session, browser, session) if session else partial(show_inbox, browser)
    given = read(GivenAnswer, browser.form, edit=_edit(browser) if "arguments" in browser.form else None)
    if given.answer in ("approved", "retry"):
        # A message such as "stop" may have come since the card was drawn.
        _, waiting = await inbox.answerable(browser.plane, browser.caller, item)
        browser.require_unchanged("What the agent was told", waiting.queued)
    result = await inbox.answer(browser.plane, browser.caller, item, given.response)
    back = f"/sessions/{result.session}#now" if session and result else "/"
    return browser.redirect(back, _NOTICES.get(given.answer, "Settled."))


def _edit(browser: BrowserRequest) -> dict[str, Any]:
    """The person edits all the arguments, so one that they took out must be dropped, and not left as it was."""
    edited = json_in(browser.form, "arguments")
    names = json_in(browser.form, "names")
    if not isinstance(edited, dict) or not isinstance(names, list):
        raise UsageError('The arguments must be one JSON object, such as {"command": "make test"}.')
    return dict.fromkeys(map(str, names)) | edited
