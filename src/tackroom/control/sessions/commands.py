"""Listing served sessions, and steering, resuming and cancelling them."""

import asyncio
from dataclasses import replace
from typing import Any, Literal

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.control.auth.rights import Caller, Role
from tackroom.control.errors import Conflict, Forbidden
from tackroom.control.paging import Paged, cut, in_turns
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.steering import require_may_direct
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import Hold, SessionRow, Todo
from tackroom.control.sessions.results import result_for
from tackroom.journal.log import Journal
from tackroom.record.record import Record, from_store
from tackroom.sessions.inputs import user_message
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
    plane: ControlPlane,
    caller: Caller,
    limit: int,
    before: str | None,
    *,
    project: str | None = None,
    agent: str | None = None,
    only: Only | None = None,
) -> Paged[Result[Any]]:
    """Newest first."""
    where, visible = queue.visible_to(caller, project)
    parameters: list[Any] = [*visible]
    if agent is not None:
        where = f"{where} AND agent = ?"
        parameters = [*parameters, agent]
    if before is not None:
        where += " AND number < ?"
        parameters.append((await queue.find_row(plane, caller, before))[0].number)
    found = await queue.session_rows(plane, f"{where} AND {_ONLY[only]}" if only else where, parameters, limit + 1)
    page = cut(found, limit, lambda row: row.id)
    return Paged([await result_for(plane, row) async for row in in_turns(page.items)], page.next)


async def get(plane: ControlPlane, caller: Caller, name: str) -> Result[Any]:
    return await result_for(plane, *await queue.find_row(plane, caller, name))


async def record_of(plane: ControlPlane, caller: Caller, name: str) -> Record:
    session = (await queue.find_row(plane, caller, name))[1]
    await require_begun(plane, session)
    return await from_store(plane.store, session)


async def require_begun(plane: ControlPlane, session: str) -> None:
    if not await queue.has_begun(plane, session):
        raise Conflict(f"Session {session} has not begun. Try again once it has.")


async def commanded(plane: ControlPlane, caller: Caller, name: str, *roles: Role) -> SessionRow:
    """The session, if the caller has one of the roles on it."""
    row, session = await queue.find_row(plane, caller, name)
    caller.require_any(roles, row.scope, session)
    if row.id == caller.session:
        raise Forbidden("An agent cannot act on its own session. A person must.", row.project, session)
    if session != row.id:
        raise Conflict(f"Session {session} is a subagent's. Do that to its root, {row.id}.")
    return row


async def send(plane: ControlPlane, caller: Caller, name: str, text: str) -> Result[Any]:
    """A running session reads it before its next reply. Any other goes on with it."""
    row = await commanded(plane, caller, name, "operator")
    await require_begun(plane, row.id)
    journal = await Journal.open(plane.store, row.id)
    await require_may_direct(plane, caller, row, journal.state.config, "operator")
    await queue.hold(plane, row.id, None)
    await plane.sessions.send(row.id, replace(user_message(text), by=caller.id))
    return await session_changed(plane, row)


async def resume(plane: ControlPlane, caller: Caller, name: str, overrides: Overrides) -> Result[Any]:
    """After a failure, a cancel or a pause, with higher limits where they are given."""
    row = await commanded(plane, caller, name, "operator")
    if overrides != NO_OVERRIDES:
        caller.require_no_agent("change a session's limits", row.project, row.id)
    if (status := (await result_for(plane, row)).status) in ("running", "finished"):
        raise Conflict(f"Session {row.id} is {status}, so there is nothing to resume. Send it a message.")
    if await queue.has_begun(plane, row.id):
        config = (await plane.sessions.get_state(row.id)).config
        todo = Todo(**overrides.given_limits)
        overrides.limits(config.limits)
    else:
        assert row.todo and row.todo.config
        config = replace(row.todo.config, limits=overrides.limits(row.todo.config.limits))
        todo = Todo(config, row.todo.said)
    await require_may_direct(plane, caller, row, config, "operator")
    async with plane.audited_transaction(
        caller.id,
        "session.resumed",
        row.project,
        row.id,
        budget=overrides.budget,
        steps=overrides.steps,
        time=overrides.time,
    ) as transaction:
        transaction.execute("UPDATE served SET todo = ?, held = NULL WHERE id = ?", (queue.as_json(todo), row.id))
    return await session_changed(plane, row)


async def cancel(plane: ControlPlane, caller: Caller, name: str) -> Result[Any]:
    row = await commanded(plane, caller, name, "operator")
    # Held, it is not taken up while this looks at it.
    await queue.hold(plane, row.id, Hold("cancelled", f"by {caller.id}"))
    if (drive := plane.drives.get(row.id)) and drive.state is None:
        drive.task.cancel()
        await asyncio.wait([drive.task])
    if await queue.has_begun(plane, row.id):
        # Let go of now, and not after the cancel, so that a resume which is asked for meanwhile stands.
        await queue.promise(plane, row.id, None)
        await plane.sessions.cancel(row.id, caller.id)
        await plane.store.sync()
    else:
        await plane.note(caller.id, "session.cancelled", row.project, row.id)
    return await session_changed(plane, row)


async def session_changed(plane: ControlPlane, row: SessionRow) -> Result[Any]:
    plane.session_changed(row.id)
    return await result_for(plane, await queue.row_of(plane, row.id))
