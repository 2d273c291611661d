"""Bringing a change of rights to the sessions that are running, here or on a fleet's workers."""

import asyncio
from contextlib import suppress

from tackroom.control.auth.directory import caller_named
from tackroom.control.auth.rights import OWN_TOKEN
from tackroom.control.errors import Forbidden
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit, open_budget_accounts, served_of
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import HELD_FOR_A_RIGHT, Todo
from tackroom.core.config.agent import AgentConfig
from tackroom.journal.events import Halted, Revoked
from tackroom.journal.log import Journal

# A driver of this process that has not stopped by then is cancelled.
_STOP_SECONDS = 10


async def enforce(plane: ControlPlane) -> None:
    """When this returns, no session that has lost a right is running, and its sandbox and connections are closed."""
    stopping = []
    for session, drive in list(plane.drives.items()):
        # It was let in under the old rights, and may be in a long `setup`. Its next attempt is judged by the new.
        if drive.state is None and drive.config and await objection(plane, session, drive.config):
            drive.task.cancel()
            stopping.append(_has_stopped(plane, session, None))
    for session, _ in await queue.being_driven(plane):
        own = plane.drives.get(session)
        state = own.state if own and own.state else (await Journal.open(plane.store, session)).state
        if state.status == "running" and (halt := await halt_for(plane, session, state.config)):
            await (journal := await Journal.open(plane.store, session)).append(halt)
            stopping.append(_has_stopped(plane, session, journal))
    plane.execute(f"UPDATE served SET held = NULL WHERE {HELD_FOR_A_RIGHT}")
    await plane.store.sync()
    await asyncio.gather(*stopping, stop_rechecks(plane))
    plane.wake.set()
    plane.notify_watchers("")


async def stop_rechecks(plane: ControlPlane) -> None:
    for task, config in list(plane.rechecks.items()):
        try:
            await admit(plane, config)
            stays = plane.organisation.decides_as(config.policy.of_organisation)
        except Forbidden:
            stays = False
        if not stays and task.cancel():
            await asyncio.wait([task], timeout=_STOP_SECONDS)


async def _has_stopped(plane: ControlPlane, session: str, journal: Journal | None) -> None:
    if drive := plane.drives.get(session):
        if (await asyncio.wait([drive.task], timeout=_STOP_SECONDS))[1]:
            drive.task.cancel()
            await asyncio.wait([drive.task], timeout=_STOP_SECONDS)
    elif journal:
        # A worker that does not answer can begin nothing either: the journal refuses that after a halt.
        with suppress(TimeoutError), plane.store.watching(session) as news:
            async with asyncio.timeout(_STOP_SECONDS):
                while plane.store.locks.is_held(session) and (journal.state.halt or journal.state.status != "running"):
                    await news()
                    await journal.catch_up()


async def halt_for(plane: ControlPlane, session: str, config: AgentConfig) -> Halted | None:
    """What must stop the session, if anything. One that has lost a right goes on as soon as it is let in again."""
    await _withdraw_lapsed_approvals(plane, session)
    if (halt := await objection(plane, session, config)) and halt.cause == "revoked":
        await queue.promise(plane, session, Todo())
    return halt


async def _withdraw_lapsed_approvals(plane: ControlPlane, root: str) -> None:
    """A standing approval answers for its approver again and again, so it ends when they may no longer answer."""
    row = await queue.row_of(plane, root)
    for (session,) in plane.query("SELECT DISTINCT session FROM requests WHERE open = 0 AND served = ?", (row.number,)):
        journal = await Journal.open(plane.store, session)
        for item, approver in {given.id: given.by for given in journal.state.approvals.standing.values()}.items():
            if not (await caller_named(plane, approver)).may("approver", row.scope):
                await journal.append(Revoked(item, "tackroom"))


async def objection(plane: ControlPlane, session: str, config: AgentConfig) -> Halted | None:
    if (held := (await queue.row_of(plane, session)).held) and held.status == "cancelled":
        return Halted("cancel", held.why or "")
    try:
        variables = await admit(plane, config, session)
    except Forbidden as refusal:
        return Halted("revoked", str(refusal))
    if drive := plane.drives.get(session):
        drive.variables |= {name: value for name, value in variables.items() if name != OWN_TOKEN}
    budget_accounts = await open_budget_accounts(plane, served_of(config))
    if not plane.organisation.decides_as(config.policy.of_organisation):
        return Halted("revoked", f"The rules in {plane.organisation.label} changed.")
    return Halted("budget") if await plane.store.ledger.left_in(budget_accounts) < 0 else None
