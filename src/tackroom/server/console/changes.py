"""Reviewing a change. Its page never updates itself, so the commit that it offers to merge is the one that it shows."""

from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, Response
from pydantic import Field

from tackroom.control.scheduling import queue
from tackroom.control.sessions import merging, review
from tackroom.journal.events import Commented
from tackroom.runtime.blocking import off_loop
from tackroom.server.api.bodies import Body
from tackroom.server.api.changes import Comment, Merge, Rejection, Revision
from tackroom.server.console.fields import read
from tackroom.server.console.pages import page
from tackroom.server.console.patches import patches_of
from tackroom.server.console.sessions import listing
from tackroom.server.console.visits import Visiting

router = APIRouter(prefix="/changes")


class Place(Body):
    """`only` is the one file to show. The form for a comment is put at the `file` and the `line`."""

    only: int | None = Field(default=None, ge=0)
    file: int | None = None
    line: int | None = None


@router.get("")
async def list_changes(visit: Visiting) -> Response:
    return await listing(visit, "changes.html", "changes")


@router.get("/{session}")
async def show_change(visit: Visiting, session: str) -> Response:
    change = await review.get(visit.plane, visit.caller, session)
    row, _ = await queue.find_row(visit.plane, visit.caller, session)
    place = read(Place, visit.form or visit.query)
    patches = await off_loop(lambda: patches_of(change, place.only))
    whole = len(patches) == len(change.files) and not any(each.cut or each.left_out for each in patches)
    shown = {(each.file.path, line.new) for each in patches for line in each.lines if line.new}
    on_lines = dict[tuple[str | None, int | None], list[Commented]]()
    for comment in (each for each in change.comments if (each.path, each.line) in shown):
        on_lines.setdefault((comment.path, comment.line), []).append(comment)
    return await page(
        visit,
        "change.html",
        change=change,
        scope=row.scope,
        patches=patches,
        whole=whole,
        place=place,
        on_lines=on_lines,
    )


@router.post("/{session}/comments")
async def comment(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_change, visit, session)
    # A file's name may hold a line break, which a form would not send as it is.
    given = read(Comment, visit.form, path=unquote(visit.form.get("path", "")) or None)
    place = read(Place, visit.form)
    await review.comment(visit.plane, visit.caller, session, given.text, given.path, given.line)
    only = "" if place.only is None else f"?only={place.only}"
    return visit.go_to(f"/changes/{session}{only}#{f'f{place.file}-{given.line}' if given.line else 'review'}")


@router.post("/{session}/revise")
async def revise(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_change, visit, session)
    result = await review.revise(visit.plane, visit.caller, session, read(Revision, visit.form).text)
    return visit.go_to(f"/sessions/{result.session}#now", "Sent back to the agent.")


@router.post("/{session}/merge")
async def merge(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_change, visit, session)
    given = read(Merge, visit.form)
    result = await merging.merge(
        visit.plane, visit.caller, session, given.commit, accept_test_edits=given.accept_test_edits
    )
    return visit.go_to(f"/changes/{result.session}", "Merged.")


@router.post("/{session}/reject")
async def reject(visit: Visiting, session: str) -> Response:
    visit.form_page = partial(show_change, visit, session)
    result = await review.reject(visit.plane, visit.caller, session, read(Rejection, visit.form).reason)
    return visit.go_to(f"/changes/{result.session}", "Rejected.")
