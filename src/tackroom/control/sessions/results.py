"""A served session's result: what its journal adds up to, and what the scheduler owes it."""

from dataclasses import replace
from typing import Any

from tackroom.control.plane import ControlPlane
from tackroom.control.scheduling.queue import SessionRow
from tackroom.core.model import Prompt
from tackroom.journal.events import Entry, Started
from tackroom.journal.log import Journal
from tackroom.journal.state import fold
from tackroom.sessions.queries import current_result, get_result
from tackroom.sessions.result import ACTIVE, Result, result_of

_RESULTS_KEPT = 2000
_JOURNALS_KEPT = 500


async def result_for(plane: ControlPlane, row: SessionRow, session: str = "") -> Result[Any]:
    """`session` may be a child of the ticket's."""
    if session not in ("", row.id):
        return replace(await get_result(plane.store, session), project=row.project)
    # Read after the ticket: a promise is let go of only once the journal has what it promised.
    result = replace(await _folded(plane, row), project=row.project)
    if result.status == "running" or not (row.todo_json or result.status in ACTIVE):
        return result
    if held := row.held:
        return replace(
            result,
            status=held.status,
            reason="revoked" if held.status == "paused" else None,
            error=None if held.status == "cancelled" else held.why,
        )
    return replace(result, status="ready", reason=None, error=None, verdict=None)


async def _folded(plane: ControlPlane, row: SessionRow) -> Result[Any]:
    drive = plane.drives.get(row.id)
    if drive and (state := drive.state) and state.status == "running" and not any(c.child for c in state.open_calls):
        return result_of(state, driven=True)
    if not (length := await plane.store.index.length_of_tree(row.id)):
        return _not_begun(row)
    known, result = plane.results.pop(row.id, (0, None))
    if known != length or result is None or result.status in ACTIVE:
        journal = plane.journals.pop(row.id, None) or await Journal.open(plane.store, row.id)
        if (result := await current_result(journal)).status in ACTIVE:
            plane.journals[row.id] = journal
        if len(plane.journals) > _JOURNALS_KEPT:
            plane.journals.popitem(last=False)
    plane.results[row.id] = length, result
    if len(plane.results) > _RESULTS_KEPT:
        plane.results.popitem(last=False)
    return result


def _not_begun(row: SessionRow) -> Result[Any]:
    todo = row.todo
    assert todo and todo.config and todo.said
    started = Started(todo.config, Prompt("", "", ()), row.project, key=row.key)
    state = fold.begin(row.id, Entry(1, row.created, started, ""))
    fold.apply(state, Entry(2, row.created, todo.said, ""))
    return result_of(state, driven=False)
