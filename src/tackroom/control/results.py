"""A served session's result: what its journal adds up to, and what the scheduler owes it."""

from dataclasses import replace
from typing import Any

from tackroom.control.plane import Plane
from tackroom.control.roster import Ticket, ticket_of
from tackroom.core.model import Prompt
from tackroom.journal import fold
from tackroom.journal.events import Entry, Started
from tackroom.sessions.queries import get_result
from tackroom.sessions.result import Result, result_of

ACTIVE = ("running", "ready", "interrupted")
_RESULTS_KEPT = 2000


async def result_for(plane: Plane, ticket: Ticket, session: str = "") -> Result[Any]:
    """`session` may be a child of the ticket's."""
    if session not in ("", ticket.id):
        return replace(await get_result(plane.store, session), project=ticket.project)
    result = replace(await _folded(plane, ticket), project=ticket.project)
    if result.status != "running" and (ticket.todo_json or result.status in ACTIVE):
        # The scheduler may have kept its promise since the ticket was read.
        ticket = await ticket_of(plane, ticket.id)
    if result.status == "running" or not (ticket.todo_json or result.status in ACTIVE):
        return result
    if held := ticket.held:
        return replace(
            result, status=held.status, reason="revoked" if held.status == "paused" else None, error=held.why
        )
    return replace(result, status="ready", reason=None, error=None, verdict=None)


async def _folded(plane: Plane, ticket: Ticket) -> Result[Any]:
    drive = plane.drives.get(ticket.id)
    if drive and (state := drive.state) and state.status == "running" and not any(c.child for c in state.open_calls):
        return result_of(state, driven=True)
    if not (length := await plane.store.index.length_of_tree(ticket.id)):
        return _not_begun(ticket)
    known, result = plane.results.pop(ticket.id, (0, None))
    if known != length or result is None or result.status in ACTIVE:
        result = await get_result(plane.store, ticket.id)
    plane.results[ticket.id] = length, result
    if len(plane.results) > _RESULTS_KEPT:
        plane.results.popitem(last=False)
    return result


def _not_begun(ticket: Ticket) -> Result[Any]:
    todo = ticket.todo
    assert todo and todo.config and todo.said
    started = Started(todo.config, Prompt("", "", ()), ticket.project, key=ticket.key)
    state = fold.begin(ticket.id, Entry(1, ticket.created, started, ""))
    fold.apply(state, Entry(2, ticket.created, todo.said, ""))
    return result_of(state, driven=False)
