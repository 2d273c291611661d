"""Applying a change of rights to the sessions that are running, here or on a fleet's workers."""

import asyncio
from contextlib import suppress

from tackroom.control.errors import Forbidden
from tackroom.control.live import ActiveRun
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit, admit_run, open_budget_accounts, served_of
from tackroom.core.config.agent import AgentConfig
from tackroom.journal.events import Halted, Revoked
from tackroom.journal.log import Journal
from tackroom.journal.storage.ledger import ORGANISATION_BUDGET_RAN_OUT

# A run of this process that has not stopped by then is cancelled.
_STOP_SECONDS = 10


async def enforce(plane: ControlPlane) -> None:
    """Stop each session that has lost a right. When this returns, its sandbox and connections are closed."""
    stopping_here = await _cancel_starting_runs(plane)
    stopping_elsewhere = []
    for session in await plane.db.sessions.running():
        run = plane.runs.get(session)
        state = run.state if run and run.state else await plane.sessions.get_state(session)
        if state.status != "running" or not (halt := await halt_for(plane, session, state.config)):
            continue
        journal = await Journal.open(plane.store, session)
        # Before the halt, since the run that follows this one may have been admitted anew.
        run = plane.runs.get(session)
        if not await _halt_if_running(journal, halt):
            continue
        if run:
            stopping_here.append(run)
        else:
            stopping_elsewhere.append(journal)
    await plane.db.jobs.release_paused()
    await plane.store.sync()
    await asyncio.gather(
        *map(_wait_for_run, stopping_here), *map(_wait_for_worker, stopping_elsewhere), stop_rechecks(plane)
    )
    plane.events.publish("")


async def _cancel_starting_runs(plane: ControlPlane) -> list[ActiveRun]:
    """Cancel those that were admitted under the old rights, and may be in a long `setup`. Each is then judged anew."""
    cancelled = []
    for session, run in list(plane.runs.by_session.items()):
        is_refused = run.state is None and run.config and await _objection(plane, session, run.config)
        # One that has begun meanwhile is halted through its journal.
        if is_refused and run.state is None:
            run.task.cancel()
            cancelled.append(run)
    return cancelled


async def _halt_if_running(journal: Journal, halt: Halted) -> bool:
    while journal.state.status == "running":
        if await journal.append(halt, only_after=journal.head):
            return True
    return False


async def stop_rechecks(plane: ControlPlane) -> None:
    """Cancel the checks before a merge whose sessions have lost a right."""
    for task, config in list(plane.runs.rechecks.items()):
        try:
            await admit(plane, config)
            stays = plane.organisation.decides_as(config.policy.of_organisation)
        except Forbidden:
            stays = False
        if not stays and task.cancel():
            await asyncio.wait([task], timeout=_STOP_SECONDS)


async def _wait_for_run(run: ActiveRun) -> None:
    await asyncio.wait([run.task], timeout=_STOP_SECONDS)
    if run.task.cancel():
        await asyncio.wait([run.task], timeout=_STOP_SECONDS)


async def _wait_for_worker(journal: Journal) -> None:
    """A worker that does not answer can begin nothing either: the journal refuses that after a halt."""
    store = journal.store
    state = journal.state
    with suppress(TimeoutError), store.watching(state.id) as news:
        async with asyncio.timeout(_STOP_SECONDS):
            while (state.halt or state.status != "running") and await store.locks.is_held(state.id):
                await news()
                await journal.catch_up()


async def halt_for(plane: ControlPlane, session: str, config: AgentConfig) -> Halted | None:
    """The event that must stop the session, if any.

    Appending one for a lost right also queues a job, so the session goes on as soon as it is admitted again.
    """
    await revoke_lapsed_approvals(plane, session)
    return await _objection(plane, session, config)


async def revoke_lapsed_approvals(plane: ControlPlane, root: str) -> None:
    """A standing approval answers for its approver again and again, so it ends when they may no longer answer."""
    row = await plane.db.sessions.row_of(root)
    for session in await plane.db.sessions.answered_in(row):
        journal = await Journal.open(plane.store, session)
        for item, approver in {given.id: given.by for given in journal.state.approvals.standing.values()}.items():
            if not (await plane.db.principals.caller(approver)).may("approver", row.scope):
                await journal.append(Revoked(item, "tackroom"))


async def _objection(plane: ControlPlane, session: str, config: AgentConfig) -> Halted | None:
    hold = (await plane.db.jobs.get(session)).hold
    if hold and hold.status == "cancelled":
        return Halted("cancel", f"by {hold.by}", by=hold.by)
    try:
        await admit_run(plane, plane.runs.get(session), config, session)
    except Forbidden as refusal:
        return Halted("revoked", str(refusal))
    accounts = await open_budget_accounts(plane, served_of(config))
    if not plane.organisation.decides_as(config.policy.of_organisation):
        return Halted("revoked", f"The rules in {plane.organisation.label} changed.")
    if await plane.store.ledger.left_in(accounts) < 0:
        return Halted("budget", ORGANISATION_BUDGET_RAN_OUT)
    return None
