"""Listing served sessions, and steering, resuming and cancelling them."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.control.auth.rights import Caller, Role
from tackroom.control.db.sessions import Only, SessionRow
from tackroom.control.errors import Conflict, Forbidden
from tackroom.control.paging import Paged
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.steering import require_may_steer
from tackroom.control.sessions.indexing import update_index
from tackroom.control.sessions.results import find_session, latest_result, result_for, results_for
from tackroom.control.sessions.statuses import with_statuses
from tackroom.control.sessions.updating import follow_up
from tackroom.journal.search import NO_FILTER, SessionFilter
from tackroom.journal.storage.ledger import ORGANISATION_BUDGET_RAN_OUT
from tackroom.record.record import Record, from_store
from tackroom.sessions.inputs import require_accepts_messages, user_message
from tackroom.sessions.records.lookup import exported
from tackroom.sessions.result import Result
from tackroom.sessions.storage.queue import Hold, Job


async def listed(
    plane: ControlPlane,
    caller: Caller,
    limit: int,
    before: str | None,
    *,
    project: str | None = None,
    wanted: SessionFilter = NO_FILTER,
    only: Only | None = None,
    with_removed: bool = True,
) -> Paged[Result[Any]]:
    """A page of the sessions that the caller may view, newest first. `with_removed`: also those of removed projects."""
    if wanted.needs_index:
        await update_index(plane)
    below = None
    if before is not None:
        last, _ = await find_session(plane, caller, before)
        below = last.number
    shown: list[Result[Any]] = []
    while True:
        room = limit - len(shown)
        found = await plane.db.sessions.search(
            caller.visible, room + 1, project=project, wanted=wanted, only=only, below=below, with_removed=with_removed
        )
        rows = found[:room]
        results = await with_statuses(plane, [result async for _, result in results_for(plane, rows)])
        # The index cannot know that a change was merged with git until somebody has looked.
        shown += [each for each in results if only != "review" or each.review == "open"]
        if len(found) <= room:
            return Paged(shown)
        if len(shown) == limit:
            return Paged(shown, rows[-1].id)
        below = rows[-1].number


async def get(plane: ControlPlane, caller: Caller, name: str) -> Result[Any]:
    row, session = await find_session(plane, caller, name)
    (result,) = await with_statuses(plane, [await result_for(plane, row, session)])
    return result


async def record_of(plane: ControlPlane, caller: Caller, name: str) -> Record:
    _, session = await find_session(plane, caller, name)
    await require_begun(plane, session)
    return await from_store(plane.store, session)


async def export(plane: ControlPlane, caller: Caller, name: str, form: str) -> tuple[str, Iterable[bytes]]:
    """The session's whole id, and its record in that format."""
    record = await record_of(plane, caller, name)
    return record.session, await exported(plane.store, record, form)


async def require_begun(plane: ControlPlane, session: str) -> None:
    if not await plane.db.sessions.has_begun(session):
        raise Conflict(f"Session {session} has not begun. Try again once it has.")


async def authorised_root(plane: ControlPlane, caller: Caller, name: str, *roles: Role) -> SessionRow:
    """The session that a command names, if it is a root and the caller has one of the roles on it."""
    row, session = await find_session(plane, caller, name)
    caller.require_any(roles, row.scope, session)
    if row.id == caller.session:
        raise Forbidden("An agent cannot act on its own session. A person must.", row.project, session)
    if session != row.id:
        raise Conflict(f"Session {session} is a subagent's. Do that to its root, {row.id}.")
    return row


async def send(plane: ControlPlane, caller: Caller, name: str, text: str) -> Result[Any]:
    """Send a message. A running session reads it before its next reply. Any other goes on with it."""
    row = await authorised_root(plane, caller, name, "operator")
    await require_begun(plane, row.id)
    state = await plane.sessions.get_state(row.id)
    await require_may_steer(plane, caller, row, state.config, "operator")
    await plane.db.jobs.release(row.id)
    message = replace(user_message(text), by=caller.id)
    if state.status == "finished" and state.delivery.published:
        await follow_up(plane, row, message, caller.id)
    else:
        await plane.sessions.send(row.id, message)
    return await publish_change(plane, row)


async def resume(
    plane: ControlPlane, caller: Caller, name: str, overrides: Overrides, text: str | None = None
) -> Result[Any]:
    """Queue a session again after a failure, a cancel or a pause, with any higher limits and any message."""
    row = await authorised_root(plane, caller, name, "operator")
    if overrides != NO_OVERRIDES:
        caller.require_no_agent("change a session's limits", row.project, row.id)
    status = (await result_for(plane, row)).status
    if status in ("running", "finished"):
        raise Conflict(f"Session {row.id} is {status}, so there is nothing to resume. Send it a message.")
    message = None if text is None else replace(user_message(text), by=caller.id)
    queued = row.queued.job
    if queued and queued.start and queued.message:
        # It has no journal yet, so the message becomes part of its task.
        task = queued.message
        if message:
            task = replace(task, text=user_message(f"{task.text}\n\nAdded by {caller.id}:\n{message.text}").text)
            message = None
        config = replace(queued.start.config, limits=overrides.limits(queued.start.config.limits))
        job = Job(session=row.id, pool=config.pool, start=replace(queued.start, config=config), message=task)
    else:
        config = (await plane.sessions.get_state(row.id)).config
        # A limit that is not possible is refused now, and not when the job runs.
        overrides.limits(config.limits)
        job = Job(session=row.id, pool=config.pool, overrides=Overrides(**overrides.given_limits))
    await require_may_steer(plane, caller, row, config, "operator")
    if message:
        require_accepts_messages(await plane.sessions.get_state(row.id))
        # The hold keeps the message from waking the session under its old limits. The job then replaces the hold.
        await plane.db.jobs.hold(row.id, Hold("paused", "It is being resumed."))
        await plane.sessions.send(row.id, message)
    await plane.db.sessions.requeue(caller.id, row.project, job, overrides.given_limits)
    return await publish_change(plane, row)


async def is_at_own_budget(plane: ControlPlane, result: Result[Any]) -> bool:
    """Whether the session has paused at its own budget, and not at one that it shares."""
    if result.reason != "budget" or result.limits is None or result.limits.budget is None:
        return False
    if result.error == ORGANISATION_BUDGET_RAN_OUT:
        return False
    shared = (await plane.sessions.get_state(result.session)).shared_budget_accounts
    left_in = plane.store.ledger.left_in
    return not shared or await left_in([result.session]) <= await left_in(shared)


async def cancel(plane: ControlPlane, caller: Caller, name: str) -> Result[Any]:
    row = await authorised_root(plane, caller, name, "operator")
    # A held job is never carried out, so a session that has not begun by now does not begin.
    await plane.db.jobs.hold(row.id, Hold("cancelled", by=caller.id))
    run = plane.runs.get(row.id)
    if run and run.state is None:
        run.task.cancel()
        await asyncio.wait([run.task])
    if await plane.db.sessions.has_begun(row.id):
        await plane.sessions.cancel(row.id, caller.id)
        await plane.store.sync()
    else:
        await plane.db.audit.record(caller.id, "session.cancelled", row.project, row.id)
    return await publish_change(plane, row)


async def publish_change(plane: ControlPlane, row: SessionRow) -> Result[Any]:
    """Tell watchers and the scheduler that a command has changed the session, and give its result."""
    plane.events.publish(row.id)
    return await latest_result(plane, row.id)
