"""Reviewing a served session's change: reading it, commenting, sending it back and rejecting it."""

import asyncio
from dataclasses import replace
from typing import Any

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Conflict
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.steering import require_may_steer
from tackroom.control.sessions.commands import authorised_root, publish_change, require_begun
from tackroom.control.sessions.results import find_session, result_for
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import FileChange
from tackroom.journal.events import Commented, Rechecked
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.runtime.blocking import off_loop
from tackroom.sessions.inputs import user_message
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes, rejecting
from tackroom.sessions.review.edited_tests import EditedTests, edited_tests

DIFF_BYTES = 4 * 2**20
OPEN_COMMENTS = 500
_RELEASE_SECONDS = 5


@frozen
class ServedChange:
    """A session's change. A merge must name `commit`, which is there once the session has finished.

    `comments` await a revision. Where there are `edited_tests`, the change needs review, and a merge must accept them.
    """

    session: Result[Any]
    commit: str | None
    files: tuple[FileChange, ...]
    diff: str
    diff_is_whole: bool
    comments: list[Commented]
    rechecked: Rechecked | None
    edited_tests: EditedTests | None = None


def commit_of(state: State) -> str | None:
    published = state.delivery.published
    current = (
        published
        and state.workspace.snapshot
        and published.tree == state.workspace.snapshot.tree
        and state.status == "finished"
    )
    return published.branch.commit if published and published.branch and current else None


async def journal_with_a_change(plane: ControlPlane, row: SessionRow) -> Journal:
    await require_begun(plane, row.id)
    if (run := plane.runs.get(row.id)) and run.state and run.state.status == "finished":
        # It has recorded its stop, and releases the session's lock once its sandbox is closed.
        await asyncio.wait([run.task], timeout=_RELEASE_SECONDS)
    journal = await Journal.open(plane.store, row.id)
    if not journal.state.workspace.changed and not journal.state.delivery.published:
        raise Conflict(f"Session {row.id} has changed no files.")
    return journal


async def get(plane: ControlPlane, caller: Caller, name: str) -> ServedChange:
    row, _ = await find_session(plane, caller, name)
    state = (await journal_with_a_change(plane, row)).state
    result = await result_for(plane, row)
    found = await changes.diff_of(plane.store, state)
    files = found.files
    diff = found.patch
    shown = diff[:DIFF_BYTES].decode(errors="replace")
    # They have a limit of their own, so that a large file before them cannot push them out of sight.
    edits = None if changes.was_rejected(state) else await off_loop(lambda: edited_tests(state, files, diff))
    if edits and len(encoded := edits.diff.encode()) > DIFF_BYTES:
        edits = replace(edits, diff=encoded[:DIFF_BYTES].decode(errors="replace"), diff_is_whole=False)
    return ServedChange(
        session=result,
        commit=commit_of(state),
        files=files,
        diff=shown,
        diff_is_whole=len(diff) <= DIFF_BYTES,
        comments=state.review.comments,
        rechecked=state.review.rechecked,
        edited_tests=edits,
    )


async def comment(
    plane: ControlPlane, caller: Caller, name: str, text: str, path: str | None, line: int | None
) -> Commented:
    row = await authorised_root(plane, caller, name, "operator", "approver", "merger")
    journal = await journal_with_a_change(plane, row)
    if not text.strip():
        raise UsageError("The comment is empty. Say what should change.")
    if (path or line) and path not in journal.state.workspace.changed:
        raise UsageError("A comment's `path` must be one of the changed files, and a `line` needs a `path`.")
    if len(journal.state.review.comments) >= OPEN_COMMENTS:
        raise Conflict(f"This change has {OPEN_COMMENTS} open comments, which is the limit. Send them back first.")
    made = Commented(caller.id, text.strip(), path, line)
    await journal.append(made, sync=True)
    plane.events.notify_watchers(row.id)
    return made


async def revise(plane: ControlPlane, caller: Caller, name: str, text: str) -> Result[Any]:
    """Send the open comments to the agent, with `text`. It goes on, and the checks run again."""
    row = await authorised_root(plane, caller, name, "operator", "merger")
    journal = await journal_with_a_change(plane, row)
    await require_may_steer(plane, caller, row, journal.state.config, "operator", "merger")
    await plane.db.jobs.release(row.id)
    while True:
        seen = journal.head
        comments = journal.state.review.comments
        if not comments and not text.strip():
            raise UsageError("There is nothing to send back. Add a comment, or say what should change.")
        listed = [f"- {f'{each.place}: ' if each.place else ''}{each.text} ({each.by})" for each in comments]
        words = "\n".join([text.strip(), *(["", "Comments on your change:", *listed] if listed else [])]).strip()
        if await journal.append(replace(user_message(words), by=caller.id, revises=True), sync=True, only_after=seen):
            return await publish_change(plane, row)


async def reject(plane: ControlPlane, caller: Caller, name: str, reason: str) -> Result[Any]:
    row = await authorised_root(plane, caller, name, "merger")
    await journal_with_a_change(plane, row)
    await rejecting.reject(plane.store, row.id, reason, by=caller.id)
    return await publish_change(plane, row)
