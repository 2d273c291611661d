"""The page of a change, and the parts of it that are loaded as they are needed."""

import base64
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastapi import APIRouter, Response

from tackroom.control.errors import Conflict, NotFound
from tackroom.control.sessions import review
from tackroom.control.sessions.reading import OpenChange, open_change
from tackroom.core.errors import UsageError
from tackroom.core.util.line_anchors import Side
from tackroom.record.page.notes import subject_of
from tackroom.record.page.timeline import call_anchor, step_anchor
from tackroom.record.transcript import TranscriptCall
from tackroom.record.why import Authors, WritingCall
from tackroom.runtime.blocking import off_loop
from tackroom.server.console.browser import Browser, BrowserRequest
from tackroom.server.console.fields import read
from tackroom.server.console.pages import fragment, page
from tackroom.server.console.review.diffs import CONTEXT, PART_CHARACTERS, PART_ROWS, FileBody, bodies_of
from tackroom.server.console.review.places import Layout, Place, line_named, standing_of, standing_with_comments
from tackroom.server.console.search import listing
from tackroom.server.context import COOKIE
from tackroom.sessions.review.edited_tests import edited_paths
from tackroom.sessions.review.reading.files import ComparedFile, images_of

router = APIRouter(prefix="/changes")
PAGE_FILES = 500
FILES_AT_ONCE = 20
# About how many rows a page comes with. Edits to tests that a merge accepts have room of their own.
FIRST_ROWS = 400
EDITED_TEST_ROWS = 5000
_BYTES_AT_ONCE = 64 << 20
# A generated file within both is shown like any other.
_GENERATED_ROWS = 100
_GENERATED_BYTES = 10_000
_LAYOUT_COOKIE = f"{COOKIE}_diff"
_LAYOUT_SECONDS = 365 * 86_400
# An image that is opened by itself is saved, and could run nothing if it were not. That matters for SVG.
_ONLY_AN_IMAGE = {"Content-Security-Policy": "default-src 'none'; sandbox", "Content-Disposition": "attachment"}
MOVED_ON = "That file's diff has changed since your page showed it. Reload the page."


@dataclass(slots=True)
class ListedFile:
    """A file on the page. It has no `body` until that is loaded."""

    file: ComparedFile
    is_viewed: bool = False
    # It was viewed, and its diff has changed since.
    has_changed: bool = False
    needs_review: bool = False
    comments: int = 0
    body: FileBody | None = None

    @property
    def rows(self) -> int:
        """About how many its first part has."""
        return min((self.file.change.added or 0) + (self.file.change.removed or 0) + 2 * CONTEXT, PART_ROWS)

    @property
    def waits_for_a_click(self) -> bool:
        """A long lock file or bundle would bury the files after it. It counts as not shown until it is asked for."""
        is_long = self.rows > _GENERATED_ROWS or max(self.file.sizes.values()) > _GENERATED_BYTES
        return self.file.looks_generated and is_long and not (self.comments or self.needs_review)

    @property
    def is_shown(self) -> bool:
        """Whether all of it is on the page, or the person has said that they have viewed it."""
        return self.is_viewed or bool(self.body and self.body.is_whole)


@router.get("")
async def list_changes(browser: Browser) -> Response:
    return await listing(browser, "changes.html", "changes")


@router.get("/{session}")
async def show_change(browser: Browser, session: str) -> Response:
    place = read(Place, browser.form or browser.query)
    if browser.problem and browser.problem.cause:
        # The page has buttons for what a refusal would have the user type.
        browser.problem = replace(browser.problem, message=browser.problem.cause)
    async with open_change(browser.plane, browser.caller, session, place.since) as change:
        summary = await review.summary_of(change)
        marks = await browser.plane.db.viewed_files.of(change.row.id, browser.caller.id)
        state = change.journal.state
        has_edits = review.has_edits_to_accept(change)
        # Edits to the tests belong to the whole change, so they are not among what is new since a round.
        edited = set(edited_paths(state, summary.files) if has_edits and place.since is None else ())
        commented = [step.comment.path for step in change.history.comments if step.comment]
        files = []
        for file in sorted(change.files, key=lambda file: (file.path not in edited, _folders_of(file))):
            viewed = marks.version_of(place.since, file.path)
            files.append(
                ListedFile(
                    file,
                    is_viewed=viewed == file.version,
                    has_changed=viewed not in (None, file.version),
                    needs_review=file.path in edited,
                    comments=sum(map(commented.count, file.change.paths)),
                )
            )
        alone = [each for each in files if each.file.version == place.only]
        has_moved_on = place.only is not None and not alone
        if not alone:
            last_page = max(len(files) - 1, 0) // PAGE_FILES + 1
            place = Place(since=place.since, view=place.view, page=min(place.page, last_page))
        listed = files[(place.page - 1) * PAGE_FILES :][:PAGE_FILES]
        await _load(change, alone or _first_to_load(listed), place)
        authors = await change.authors(alone[0].file, *line_named(place.why)) if alone and place.why else None
    # Work that is not committed yet is new since the latest round too.
    last_round = summary.status.round - bool(summary.commit)
    is_held = state.status == "finished" and await browser.plane.store.locks.is_held(change.row.id)
    response = await page(
        browser,
        "change.html",
        **_drawing(browser, change, place),
        change=summary,
        files=files,
        listed=listed,
        drawn=alone or listed,
        has_next_page=place.page * PAGE_FILES < len(files),
        has_moved_on=has_moved_on,
        has_edits=has_edits,
        authors=authors,
        last_round=last_round,
        last_reviewed=change.history.last_reviewed(browser.caller.id, marks.rounds, last_round),
        standing=standing_of(state, change.history),
        standing_with_comments=standing_with_comments(state, change.history, browser.caller.id),
        is_held=is_held,
    )
    if place.view:
        browser.set_cookie(response, _LAYOUT_COOKIE, place.view, _LAYOUT_SECONDS)
    return response


@router.get("/{session}/files/{versions}")
async def show_files(browser: Browser, session: str, versions: str) -> Response:
    """The diffs of the files whose versions are given, with commas between them. Large ones may be left for later."""
    place = read(Place, browser.query)
    wanted = versions.split(",")
    if len(wanted) > FILES_AT_ONCE:
        raise UsageError(f"Ask for at most {FILES_AT_ONCE} files at once.")
    async with open_change(browser.plane, browser.caller, session, place.since, expecting=set(wanted)) as change:
        files = [ListedFile(file_at(change, version)) for version in wanted]
        await _load(change, files, place)
    return await fragment(browser, "change_parts.html", **_drawing(browser, change, place), files=files, authors=None)


@router.get("/{session}/files/{version}/why")
async def show_authors(browser: Browser, session: str, version: str) -> Response:
    place = read(Place, browser.query)
    async with open_change(browser.plane, browser.caller, session, place.since, expecting={version}) as change:
        file = file_at(change, version)
        if place.why is None:
            raise UsageError("Name a line with `why`, such as n12.")
        authors: Authors = await change.authors(file, *line_named(place.why))
    return await fragment(browser, "change_parts.html", **_drawing(browser, change, place), files=[], authors=authors)


@router.get("/{session}/files/{version}/image")
async def show_changed_image(browser: Browser, session: str, version: str) -> Response:
    side: Side = "old" if browser.query.get("side") == "old" else "new"
    since = read(Place, browser.query).since
    async with open_change(browser.plane, browser.caller, session, since, expecting={version}) as change:
        file = file_at(change, version)
        images = await off_loop(lambda: images_of(change.comparison.git, file))
    if side not in images:
        raise NotFound("That is no image that may be shown.")
    media_type, content = images[side]
    return Response(content, media_type=media_type, headers=_ONLY_AN_IMAGE)


@router.get("/{session}/images/{call}")
async def show_image(browser: Browser, session: str, call: str) -> Response:
    image = await review.get_image(browser.plane, browser.caller, session, call)
    return Response(base64.b64decode(image.data), media_type=image.media_type)


def file_at(change: OpenChange, version: str) -> ComparedFile:
    """Content is reached only by way of a file of the change as it is now, so no other blob can be asked for."""
    file = next((file for file in change.files if file.version == version), None)
    if file is None:
        raise Conflict(MOVED_ON)
    return file


def _folders_of(file: ComparedFile) -> list[str]:
    """Sorted by this, a folder's files stay together. git puts its subfolders among them."""
    return posixpath.dirname(file.path).split("/")


def _first_to_load(files: Sequence[ListedFile]) -> list[ListedFile]:
    chosen = []
    room = {True: EDITED_TEST_ROWS, False: FIRST_ROWS}
    for each in files:
        if room[each.needs_review] > 0 and not (each.is_viewed or each.waits_for_a_click):
            chosen.append(each)
            # A few very long lines weigh as much as many.
            size = min(max(each.file.sizes.values()), PART_CHARACTERS)
            room[each.needs_review] -= max(each.rows, size * FIRST_ROWS // PART_CHARACTERS)
    return chosen


async def _load(change: OpenChange, files: Sequence[ListedFile], place: Place) -> None:
    chosen = []
    room = _BYTES_AT_ONCE
    for each in files:
        if room > 0:
            chosen.append(each.file)
            room -= sum(each.file.sizes.values()) * (each.file.form != "too_large")
    comparison = change.comparison
    comments = change.history.comments
    bodies = await off_loop(lambda: bodies_of(comparison.git, chosen, comments, place, comparison.status.round))
    for each in files:
        each.body = bodies.get(each.file.version)


def _drawing(browser: BrowserRequest, change: OpenChange, place: Place) -> dict[str, Any]:
    """What the macros of change_files.html need."""
    me = browser.caller
    scope = change.row.scope
    status = change.comparison.status
    merges = me.may("merger", scope)
    steers = merges or me.may("operator", scope)
    revises = steers and "revise" in status.actions
    layout: Layout = "split" if browser.request.cookies.get(_LAYOUT_COOKIE) == "split" else "unified"
    return {
        "path": f"/changes/{change.row.id}",
        "scope": scope,
        "status": status,
        "history": change.history,
        "denials": change.denials,
        "place": place,
        "layout": place.view or layout,
        "merges": merges,
        "steers": steers,
        "revises": revises,
        "comments": revises or (status.state != "merged" and me.may("approver", scope)),
        "call_subject": _subject,
        "call_address": _address,
    }


def _subject(call: WritingCall) -> str:
    return subject_of(TranscriptCall(call.call, call.tool, call.arguments, call.step, 0))[0]


def _address(call: WritingCall) -> str:
    """The call in the timeline of the session that made it, which may be a subagent's."""
    anchor = step_anchor(call.session, call.step) if call.in_step else call_anchor(call.session, call.call)
    return f"/sessions/{call.session}#{anchor}"
