"""The forms of a change's page. Each is refused if what it showed has changed."""

from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, Response

from tackroom.control.auth.rights import Role
from tackroom.control.errors import Conflict
from tackroom.control.forge.pushing import allow_push
from tackroom.control.sessions import checking, merging, review
from tackroom.control.sessions.commands import authorised_root
from tackroom.control.sessions.reading import OpenChange, journal_with_a_change, open_change
from tackroom.journal.events import Commented
from tackroom.server.api.changes import Merge, Push, Rejection, Revision, Seen
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import read
from tackroom.server.console.pages import address
from tackroom.server.console.review.places import Place, line_named, standing_of, standing_with_comments
from tackroom.server.console.review.reading import MOVED_ON, show_change
from tackroom.sessions.review.actions import require_seen
from tackroom.sessions.review.reading.files import ComparedFile
from tackroom.sessions.review.reading.history import ReviewHistory
from tackroom.sessions.review.status import inspect

router = APIRouter(prefix="/changes")


async def _require_unchanged(browser: BrowserRequest, session: str, *roles: Role, with_comments: bool = False) -> None:
    browser.form_page = partial(show_change, browser, session)
    row = await authorised_root(browser.plane, browser.caller, session, *roles)
    history = ReviewHistory()
    state = (await journal_with_a_change(browser.plane, row, history.see)).state
    status = inspect(state, None).status
    seen = browser.form.get("commit")
    # The action itself refuses a commit that has moved on or was merged, and can say who did that.
    if seen and (not (status.commit or "").startswith(seen) or status.state == "merged"):
        return
    if with_comments:
        browser.require_unchanged("The review", standing_with_comments(state, history, browser.caller.id))
    else:
        browser.require_unchanged("The review", standing_of(state, history))


def _file_as_shown(browser: BrowserRequest, change: OpenChange) -> ComparedFile:
    # A file's name may hold a line break, which a form would not send as it is.
    file = change.find(unquote(browser.form.get("path", "")))
    browser.require_unchanged("That file's diff", file.version if file else None)
    if file is None:
        raise Conflict(MOVED_ON)
    return file


@router.post("/{session}/comments")
async def comment(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    row = await authorised_root(browser.plane, browser.caller, session, *review.COMMENTERS)
    place = read(Place, browser.form)
    made = Commented(browser.caller.id, read(Revision, browser.form).text)
    expecting = {place.only} if place.only else None
    async with open_change(browser.plane, browser.caller, session, place.since, expecting=expecting) as change:
        if place.comment is None:
            # A colleague's comment is no reason to refuse this one.
            require_seen(change.journal.state, change.comparison.status, read(Seen, browser.form).commit)
        else:
            made = replace(made, path=_file_as_shown(browser, change).path)
        if place.comment and place.comment != "file":
            side, line = line_named(place.comment)
            made = replace(made, side=side, line=line)
        await review.add_comment(change, made)
    seq = change.history.comments[-1].seq
    anchor = f"comment-{seq}" if place.comment else f"step-{seq}"
    back = address(f"/changes/{row.id}", since=place.since, only=place.only, find=seq if place.only else None)
    return browser.redirect(f"{back}#{anchor}")


@router.post("/{session}/viewed")
async def mark_viewed(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    place = read(Place, browser.form)
    expecting = {browser.form.get("file", "")}
    async with open_change(browser.plane, browser.caller, session, place.since, expecting=expecting) as change:
        file = _file_as_shown(browser, change)
        await change.set_viewed(file, browser.form.get("viewed") == "true")
    back = address(f"/changes/{change.row.id}", since=place.since, page=place.page if place.page > 1 else None)
    return browser.redirect(f"{back}#f{file.version}")


@router.post("/{session}/revise")
async def revise(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "operator", "merger", with_comments=True)
    given = read(Revision, browser.form)
    result = await review.revise(browser.plane, browser.caller, session, given.text, given.commit)
    return browser.redirect(f"/sessions/{result.session}#now", "Sent back to the agent.")


@router.post("/{session}/update")
async def update(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "operator", "merger")
    result, has_moved = await review.update(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    if has_moved:
        return browser.redirect(f"/sessions/{result.session}#now", "The update has begun.")
    return browser.redirect(f"/changes/{result.session}", "There is nothing new to take in.")


@router.post("/{session}/check")
async def check(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "operator", "merger")
    result = await checking.check(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Checked.")


@router.post("/{session}/merge")
async def merge(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "merger")
    given = read(Merge, browser.form)
    result = await merging.merge(
        browser.plane, browser.caller, session, given.commit, given.style, accept_test_edits=given.accept_test_edits
    )
    is_ours = result.change is not None and result.change.by == browser.caller.id
    return browser.redirect(f"/changes/{result.session}", "Merged." if is_ours else "It was merged already.")


@router.post("/{session}/push")
async def push(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "merger")
    result = await allow_push(browser.plane, browser.caller, session, read(Push, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Pushed.")


@router.post("/{session}/reject")
async def reject(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "merger")
    given = read(Rejection, browser.form)
    result = await review.reject(browser.plane, browser.caller, session, given.reason, given.commit)
    return browser.redirect(f"/changes/{result.session}", "Rejected.")


@router.post("/{session}/reopen")
async def reopen(browser: Browser, session: str) -> Response:
    await _require_unchanged(browser, session, "merger")
    result = await review.reopen(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Reopened.")
