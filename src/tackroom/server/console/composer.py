"""A session's one composer. It sends a message, and where the session has stopped, resumes it."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Response

from tackroom.config.overrides import Overrides
from tackroom.control.errors import Conflict
from tackroom.control.policy.admission import open_budget_accounts
from tackroom.control.sessions import commands
from tackroom.control.sessions.results import result_for
from tackroom.core.config.agent import Served
from tackroom.core.errors import UsageError
from tackroom.core.util.units import format_duration, format_usd
from tackroom.server.api.bodies import WithLimits
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import read, usd_in
from tackroom.server.console.inbox import show_inbox
from tackroom.server.console.sessions import show_session
from tackroom.server.console.wording import composer_state, is_resumable
from tackroom.sessions.result import Result

router = APIRouter()


@router.post("/sessions/{session}/messages")
async def compose(browser: Browser, session: str) -> Response:
    """A form in the inbox says so, and leads back there."""
    plane = browser.plane
    caller = browser.caller
    in_inbox = "inbox" in browser.form
    browser.form_page = partial(show_inbox, browser) if in_inbox else partial(show_session, browser, session)
    row = await commands.authorised_root(plane, caller, session, "operator")
    result = await result_for(plane, row)
    browser.require_unchanged("The session", composer_state(result))
    text = browser.form.get("text", "")
    if is_resumable(result):
        overrides = read(WithLimits, browser.form, budget=usd_in(browser.form, "budget")).overrides
        await _require_room(browser, result, overrides, has_message=bool(text.strip()))
        if result.reason == "budget":
            await _require_shared_room(browser, Served(row.project, row.starter))
        await commands.resume(plane, caller, row.id, overrides, text if text.strip() else None)
        notice = "Resumed, with your message." if text.strip() else "Resumed."
    else:
        sent = await commands.send(plane, caller, row.id, text)
        notice = "Sent. The agent reads it before its next reply."
        if sent.status == "waiting":
            notice = "Queued. The agent reads it once what waits has been answered."
    return browser.redirect("/" if in_inbox else f"/sessions/{row.id}#now", notice)


async def _require_shared_room(browser: BrowserRequest, served: Served) -> None:
    if await browser.plane.store.ledger.left_in(await open_budget_accounts(browser.plane, served)) <= 0:
        raise Conflict(f"The budget of {served.starter} or of {served.project} is used up, so it would pause again.")


async def _require_room(browser: BrowserRequest, result: Result[Any], overrides: Overrides, has_message: bool) -> None:
    """Refuse a resume that would pause again at once. A message starts the count of steps and time anew."""
    limits = result.limits
    assert limits
    raised = overrides.limits(limits)
    if result.reason == "budget" and limits.budget is not None and (raised.budget or 0) <= limits.budget:
        if await commands.is_at_own_budget(browser.plane, result):
            raise UsageError(f"Budget: give more than {format_usd(limits.budget)}, or it pauses again at once.")
    elif result.reason == "steps" and raised.steps <= limits.steps and not has_message:
        raise UsageError(f"Steps: give more than {limits.steps:,}, or write a message. Otherwise it pauses again.")
    elif result.reason == "time" and raised.seconds <= limits.seconds and not has_message:
        time = format_duration(limits.seconds)
        raise UsageError(f"Time: give more than {time}, or write a message. Otherwise it pauses again.")
