"""Listing served sessions, and steering, resuming and cancelling them."""

import asyncio
from dataclasses import replace
from typing import Any, Literal

from tackroom.control import roster
from tackroom.control.directing import require_may_direct
from tackroom.control.errors import Conflict, Refused
from tackroom.control.paging import Paged, cut, in_turns
from tackroom.control.plane import Plane
from tackroom.control.results import result_for
from tackroom.control.rights import Caller, Role
from tackroom.control.roster import Held, Ticket, Todo
from tackroom.journal.log import Journal
from tackroom.record.record import Record, from_store
from tackroom.sessions import amendments, commands
from tackroom.sessions.result import Result

Only = Literal["active", "waiting", "stopped", "finished", "changes", "review"]

_IN = "id IN (SELECT id FROM sessions WHERE {})"
_ONLY: dict[Only, str] = {
    "active": "held IS NULL AND (todo IS NOT NULL OR " + _IN.format("status IN ('running', 'ready')") + ")",
    "waiting": "(SELECT status FROM sessions WHERE id = served.id) = 'waiting'",
    "stopped": "(held IS NOT NULL OR " + _IN.format("status IN ('failed', 'paused', 'cancelled')") + ")",
    "finished": "(SELECT status FROM sessions WHERE id = served.id) = 'finished'",
    "changes": "(SELECT has_changes FROM sessions WHERE id = served.id) = 1",
    "review": _IN.format("under_review = 1 AND status = 'finished'"),
}


async def listed(
    plane: Plane,
    caller: Caller,
    limit: int,
    before: str | None,
    *,
    project: str | None = None,
    agent: str | None = None,
    only: Only | None = None,
) -> Paged[Result[Any]]:
    """Newest first."""
    where, visible = roster.visible_to(caller, project)
    parameters: list[Any] = [*visible]
    if agent is not None:
        where, parameters = f"{where} AND agent = ?", [*parameters, agent]
    if before is not None:
        where += " AND number < ?"
        parameters.append((await roster.find_ticket(plane, caller, before))[0].number)
    found = await roster.tickets(plane, f"{where} AND {_ONLY[only]}" if only else where, parameters, limit + 1)
    page = cut(found, limit, lambda ticket: ticket.id)
    return Paged([await result_for(plane, ticket) async for ticket in in_turns(page.items)], page.next)


async def get(plane: Plane, caller: Caller, name: str) -> Result[Any]:
    return await result_for(plane, *await roster.find_ticket(plane, caller, name))


async def record_of(plane: Plane, caller: Caller, name: str) -> Record:
    session = (await roster.find_ticket(plane, caller, name))[1]
    await require_begun(plane, session)
    return await from_store(plane.store, session)


async def require_begun(plane: Plane, session: str) -> None:
    if not await roster.has_begun(plane, session):
        raise Conflict(f"Session {session} has not begun. Try again once it has.")


async def commanded(plane: Plane, caller: Caller, name: str, *roles: Role) -> Ticket:
    """The session, if the caller has one of the roles on it."""
    ticket, session = await roster.find_ticket(plane, caller, name)
    caller.require_any(roles, ticket.scope, session)
    if ticket.id == caller.session:
        raise Refused("An agent cannot act on its own session. A person must.", ticket.project, session)
    if session != ticket.id:
        raise Conflict(f"Session {session} is a subagent's. Do that to its root, {ticket.id}.")
    return ticket


async def send(plane: Plane, caller: Caller, name: str, text: str) -> Result[Any]:
    """A running session reads it before its next reply. Any other goes on with it."""
    ticket = await commanded(plane, caller, name, "operator")
    await require_begun(plane, ticket.id)
    journal = await Journal.open(plane.store, ticket.id)
    await require_may_direct(plane, caller, ticket, journal.state.config, "operator")
    await roster.hold(plane, ticket.id, None)
    await commands.send(plane.store, ticket.id, replace(commands.user_said(text), by=caller.id))
    return await stirred(plane, ticket)


async def resume(
    plane: Plane, caller: Caller, name: str, budget: float | None, steps: int | None, time: float | None
) -> Result[Any]:
    """After a failure, a cancel or a pause, with higher limits where they are given."""
    ticket = await commanded(plane, caller, name, "operator")
    if (changes := amendments.Changes(None, budget, steps, time)) != amendments.NO_CHANGES:
        caller.require_no_agent("change a session's limits", ticket.project, ticket.id)
    if (status := (await result_for(plane, ticket)).status) in ("running", "finished"):
        raise Conflict(f"Session {ticket.id} is {status}, so there is nothing to resume. Send it a message.")
    if await roster.has_begun(plane, ticket.id):
        config, todo = (await Journal.open(plane.store, ticket.id)).state.config, Todo(None, None, budget, steps, time)
        changes.limits(config.limits)
    else:
        assert ticket.todo and ticket.todo.config
        config = replace(ticket.todo.config, limits=changes.limits(ticket.todo.config.limits))
        todo = Todo(config, ticket.todo.said)
    await require_may_direct(plane, caller, ticket, config, "operator")
    async with plane.deed(
        caller.id, "session.resumed", ticket.project, ticket.id, budget=budget, steps=steps, time=time
    ) as transaction:
        transaction.execute("UPDATE served SET todo = ?, held = NULL WHERE id = ?", (roster.as_json(todo), ticket.id))
    return await stirred(plane, ticket)


async def cancel(plane: Plane, caller: Caller, name: str) -> Result[Any]:
    ticket = await commanded(plane, caller, name, "operator")
    # Held, it is not taken up while this looks at it.
    await roster.hold(plane, ticket.id, Held("cancelled", f"by {caller.id}"))
    if (drive := plane.drives.get(ticket.id)) and drive.state is None:
        drive.task.cancel()
        await asyncio.wait([drive.task])
    if await roster.has_begun(plane, ticket.id):
        # Let go of now, and not after the cancel, so that a resume which is asked for meanwhile stands.
        await roster.promise(plane, ticket.id, None)
        await commands.cancel(plane.store, ticket.id, caller.id)
        await plane.store.sync()
    else:
        await plane.note(caller.id, "session.cancelled", ticket.project, ticket.id)
    return await stirred(plane, ticket)


async def stirred(plane: Plane, ticket: Ticket) -> Result[Any]:
    plane.stirred(ticket.id)
    return await result_for(plane, await roster.ticket_of(plane, ticket.id))
