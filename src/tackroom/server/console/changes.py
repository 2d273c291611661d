"""Reviewing a change. Its page never updates itself, so the commit that it offers to merge is the one that it shows."""

import base64
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, Response
from pydantic import Field

from tackroom.control.forge.pushing import allow_push
from tackroom.control.sessions import checking, merging, review
from tackroom.control.sessions.results import find_session
from tackroom.journal.events import Commented
from tackroom.runtime.blocking import off_loop
from tackroom.server.api.bodies import Body
from tackroom.server.api.changes import Comment, Merge, Push, Rejection, Revision, Seen
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import read
from tackroom.server.console.pages import address, page
from tackroom.server.console.patches import patches_of
from tackroom.server.console.search import listing

router = APIRouter(prefix="/changes")


class Place(Body):
    """A place in a change. `only` is the one file to show, and `since` the round to compare it with.

    A comment's form is put at `file` and `line`.
    """

    since: int | None = None
    only: int | None = Field(default=None, ge=0)
    file: int | None = None
    line: int | None = None


@router.get("")
async def list_changes(browser: Browser) -> Response:
    return await listing(browser, "changes.html", "changes")


@router.get("/{session}")
async def show_change(browser: Browser, session: str) -> Response:
    row, _ = await find_session(browser.plane, browser.caller, session)
    place = read(Place, browser.form or browser.query)
    change = await review.get(browser.plane, browser.caller, session, place.since)
    if browser.problem and browser.problem.cause:
        # The page has buttons for what a refusal would have the user type.
        browser.problem = replace(browser.problem, message=browser.problem.cause)
    # Edits to the tests belong to the whole change, so they are not among what is new since a round.
    listed = change if place.since is None else replace(change, edited_tests=None)
    patches = await off_loop(lambda: patches_of(listed, place.only))
    is_cut = len(patches) != len(change.files) or any(each.cut or each.left_out for each in patches)
    shown = {(each.file.path, line.new) for each in patches for line in each.lines if line.new}
    on_lines = dict[tuple[str | None, int | None], list[Commented]]()
    for comment in (each for each in change.comments if (each.path, each.line) in shown):
        on_lines.setdefault((comment.path, comment.line), []).append(comment)
    return await page(
        browser,
        "change.html",
        change=change,
        scope=row.scope,
        patches=patches,
        whole=place.since is None and not is_cut,
        place=place,
        on_lines=on_lines,
    )


@router.get("/{session}/images/{call}")
async def show_image(browser: Browser, session: str, call: str) -> Response:
    image = await review.get_image(browser.plane, browser.caller, session, call)
    return Response(base64.b64decode(image.data), media_type=image.media_type)


@router.post("/{session}/comments")
async def comment(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    # A file's name may hold a line break, which a form would not send as it is.
    given = read(Comment, browser.form, path=unquote(browser.form.get("path", "")) or None)
    place = read(Place, browser.form)
    await review.comment(browser.plane, browser.caller, session, given.text, given.path, given.line)
    anchor = f"f{place.file}-{given.line}" if given.line else "review"
    return browser.redirect(f"{address(f'/changes/{session}', since=place.since, only=place.only)}#{anchor}")


@router.post("/{session}/revise")
async def revise(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    given = read(Revision, browser.form)
    result = await review.revise(browser.plane, browser.caller, session, given.text, given.commit)
    return browser.redirect(f"/sessions/{result.session}#now", "Sent back to the agent.")


@router.post("/{session}/update")
async def update(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result, has_moved = await review.update(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    if has_moved:
        return browser.redirect(f"/sessions/{result.session}#now", "The update has begun.")
    return browser.redirect(f"/changes/{result.session}", "There is nothing new to take in.")


@router.post("/{session}/check")
async def check(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result = await checking.check(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Checked.")


@router.post("/{session}/merge")
async def merge(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    given = read(Merge, browser.form)
    result = await merging.merge(
        browser.plane, browser.caller, session, given.commit, given.style, accept_test_edits=given.accept_test_edits
    )
    is_ours = result.change is not None and result.change.by == browser.caller.id
    return browser.redirect(f"/changes/{result.session}", "Merged." if is_ours else "It was merged already.")


@router.post("/{session}/push")
async def push(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result = await allow_push(browser.plane, browser.caller, session, read(Push, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Pushed.")


@router.post("/{session}/reject")
async def reject(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    given = read(Rejection, browser.form)
    result = await review.reject(browser.plane, browser.caller, session, given.reason, given.commit)
    return browser.redirect(f"/changes/{result.session}", "Rejected.")


@router.post("/{session}/reopen")
async def reopen(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result = await review.reopen(browser.plane, browser.caller, session, read(Seen, browser.form).commit)
    return browser.redirect(f"/changes/{result.session}", "Reopened.")
