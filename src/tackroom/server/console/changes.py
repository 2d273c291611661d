"""Reviewing a change. Its page never updates itself, so the commit that it offers to merge is the one that it shows."""

from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, Response
from pydantic import Field

from tackroom.control.sessions import merging, review
from tackroom.control.sessions.results import find_session
from tackroom.journal.events import Commented
from tackroom.runtime.blocking import off_loop
from tackroom.server.api.bodies import Body
from tackroom.server.api.changes import Comment, Merge, Rejection, Revision
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import read
from tackroom.server.console.pages import page
from tackroom.server.console.patches import patches_of
from tackroom.server.console.sessions import listing

router = APIRouter(prefix="/changes")


class Place(Body):
    """A place in a change. `only` is the one file to show. A comment's form is put at `file` and `line`."""

    only: int | None = Field(default=None, ge=0)
    file: int | None = None
    line: int | None = None


@router.get("")
async def list_changes(browser: Browser) -> Response:
    return await listing(browser, "changes.html", "changes")


@router.get("/{session}")
async def show_change(browser: Browser, session: str) -> Response:
    change = await review.get(browser.plane, browser.caller, session)
    row, _ = await find_session(browser.plane, browser.caller, session)
    place = read(Place, browser.form or browser.query)
    patches = await off_loop(lambda: patches_of(change, place.only))
    whole = len(patches) == len(change.files) and not any(each.cut or each.left_out for each in patches)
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
        whole=whole,
        place=place,
        on_lines=on_lines,
    )


@router.post("/{session}/comments")
async def comment(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    # A file's name may hold a line break, which a form would not send as it is.
    given = read(Comment, browser.form, path=unquote(browser.form.get("path", "")) or None)
    place = read(Place, browser.form)
    await review.comment(browser.plane, browser.caller, session, given.text, given.path, given.line)
    only = "" if place.only is None else f"?only={place.only}"
    return browser.redirect(f"/changes/{session}{only}#{f'f{place.file}-{given.line}' if given.line else 'review'}")


@router.post("/{session}/revise")
async def revise(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result = await review.revise(browser.plane, browser.caller, session, read(Revision, browser.form).text)
    return browser.redirect(f"/sessions/{result.session}#now", "Sent back to the agent.")


@router.post("/{session}/merge")
async def merge(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    given = read(Merge, browser.form)
    result = await merging.merge(
        browser.plane, browser.caller, session, given.commit, accept_test_edits=given.accept_test_edits
    )
    return browser.redirect(f"/changes/{result.session}", "Merged.")


@router.post("/{session}/reject")
async def reject(browser: Browser, session: str) -> Response:
    browser.form_page = partial(show_change, browser, session)
    result = await review.reject(browser.plane, browser.caller, session, read(Rejection, browser.form).reason)
    return browser.redirect(f"/changes/{result.session}", "Rejected.")
