"""Cancelling a session and its children, from any process and without its model, tools or sandbox."""

import asyncio
from contextlib import suppress

from tackroom.core.attempts import DiffSize
from tackroom.core.children import ChildReport
from tackroom.core.errors import SessionBusy, StoreError
from tackroom.core.tool import Handoff
from tackroom.harness.base import Harness
from tackroom.journal.events import Halted
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.loop.next_step import next_step
from tackroom.sessions.queries import current_result, get_result
from tackroom.sessions.storage.queue import JobQueue
from tackroom.steps.driver import drive
from tackroom.steps.run import Run

_POLLS = 100
_POLL_SECONDS = 0.1


async def cancel(store: Store, session: str, by: str) -> Journal:
    """Record the cancel, and wait until it is carried out. A session that has finished stays finished."""
    # First, or a worker could resume it just after the cancel.
    await JobQueue(store.database).withdraw(session)
    journal = await Journal.open(store, session)
    halt = Halted("cancel", f"by {by}", by=by)
    while journal.state.status not in ("finished", "cancelled"):
        if await journal.append(halt, sync=True, only_after=journal.head):
            break
    for _ in range(_POLLS):
        if not _is_cancelling(journal.state):
            break
        with suppress(SessionBusy):
            async with store.locks.hold(session):
                await finish_cancelling(journal)
        await journal.catch_up()
        await asyncio.sleep(_POLL_SECONDS if _is_cancelling(journal.state) else 0)
    return journal


async def finish_cancelling(journal: Journal) -> None:
    """Carry out a cancel that no driver was there to see. The caller holds the session's lock."""
    await journal.catch_up()
    if _is_cancelling(journal.state):
        run = Run(journal, Harness())
        run.children = StoredChildren(journal.store)
        await drive(run, next_step)


def _is_cancelling(state: State) -> bool:
    return state.halt is not None and state.halt.cause == "cancel"


class StoredChildren:
    """A session's children as the store has them. They can be looked at and cancelled, which needs no agent."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def drive(self, child: str, call: str, handoff: Handoff) -> ChildReport:
        raise AssertionError("The fold lets no call start in a session that is being cancelled.")

    async def has_woken(self, child: str) -> bool:
        return (await get_result(self._store, child)).status != "waiting"

    async def cancel(self, child: str) -> ChildReport | None:
        if not await self._store.index.sessions_named(child):
            return None
        await cancel(self._store, child, "its parent")
        return await self.report(child)

    async def report(self, child: str) -> ChildReport:
        """How a child has stopped, as its parent records it."""
        journal = await Journal.open(self._store, child)
        result = await current_result(journal)
        state = journal.state
        if state.stopped is None:
            raise StoreError(f"The subagent's session {child} could not record its end. Check the disk, and resume.")
        # Where a budget above it has run out, and not its own, it can go on once that is raised.
        left_in = self._store.ledger.left_in
        starved = result.reason == "budget" and await left_in(state.shared_budget_accounts) <= await left_in([child])
        failures = (f"{check.name}: {check.output.strip()}" for check in result.checks if check.outcome == "failed")
        return ChildReport(
            status=state.stopped.status,
            reason=state.stopped.reason,
            text=result.answer or result.error or "",
            verdict=result.verdict,
            detail="\n".join(failures),
            holds=state.stopped.status == "waiting" or starved,
            totals=state.tree_totals,
            head=journal.head.hash,
            origin=state.origin,
            snapshot=state.workspace.snapshot,
            warnings=tuple(result.warnings),
            steps=state.steps,
            diff=_diff_size(state),
            proof=result.proof,
        )


def _diff_size(state: State) -> DiffSize:
    files = state.workspace.files
    return DiffSize(len(files), sum(file.added or 0 for file in files), sum(file.removed or 0 for file in files))
