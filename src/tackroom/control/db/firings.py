"""Triggers' latest firings, and how far each cron trigger's schedule has been dealt with."""

import time
from dataclasses import KW_ONLY
from typing import Literal

from tackroom.control.db.base import Repository
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

Cause = Literal["schedule", "webhook", "person"]
# `unverified` is a delivery with a wrong signature, which anybody can send.
Outcome = Literal["started", "refused", "missed", "unverified"]

FIRINGS_KEPT = 10
_OF_TRIGGER = "FROM firings WHERE project = ? AND name = ?"
_BEGIN_SCHEDULE = (
    "INSERT INTO schedules (project, name, fired, schedule) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (project, name) DO UPDATE SET schedule = excluded.schedule, "
    "fired = CASE WHEN schedules.schedule <> excluded.schedule THEN excluded.fired ELSE schedules.fired END"
)


@frozen
class FiringRow:
    """One time that a trigger was due. Its `key` is the same on every replica and at every attempt."""

    _: KW_ONLY
    project: str
    trigger: str
    key: str
    fired: float
    cause: Cause
    outcome: Outcome
    session: str | None = None
    reason: str | None = None
    # When it is read: the status of its session, if that has begun or is held.
    status: str | None = None


@frozen
class ScheduleRow:
    """A cron trigger's schedule, and the time up to which that has been dealt with."""

    # None in a row of an earlier format, which takes on the manifest's.
    schedule: str | None
    fired: float


class FiringRepository(Repository):
    """A trigger keeps its latest firings, and the latest that started nothing however old that is."""

    async def of_project(self, project: str) -> list[FiringRow]:
        """Newest first."""
        rows = await self._database.fetch(
            "SELECT name, firings.key, fired, cause, outcome, firings.session, reason, COALESCE(hold, status) "
            "FROM firings LEFT JOIN sessions ON sessions.id = firings.session "
            "LEFT JOIN jobs ON jobs.session = firings.session WHERE firings.project = ? ORDER BY fired DESC",
            (project,),
        )
        return [
            FiringRow(
                project=project,
                trigger=trigger,
                key=key,
                fired=fired,
                cause=cause,
                outcome=outcome,
                session=session,
                reason=reason,
                status=status,
            )
            for trigger, key, fired, cause, outcome, session, reason, status in rows
        ]

    async def record(self, firing: FiringRow) -> None:
        await self._database.write(lambda transaction: record(transaction, firing))

    async def settle(self, firing: FiringRow, due: float) -> None:
        """Move a schedule on to `due`. Whichever replica does that first records why the firing started nothing."""

        def settle(transaction: Transaction) -> None:
            sql = "UPDATE schedules SET fired = ? WHERE project = ? AND name = ? AND fired < ?"
            if not transaction.execute(sql, (due, firing.project, firing.trigger, due)).rowcount:
                return
            if firing.reason and record(transaction, firing):
                action = "trigger.missed" if firing.outcome == "missed" else "refused.trigger"
                audit.write(transaction, "tackroom", action, firing.project, trigger=firing.trigger, why=firing.reason)

        await self._transact(settle)

    async def schedules(self, project: str) -> dict[str, ScheduleRow]:
        rows = await self._database.fetch("SELECT name, schedule, fired FROM schedules WHERE project = ?", (project,))
        return {name: ScheduleRow(schedule, fired) for name, schedule, fired in rows}

    async def save_schedules(self, project: str, schedules: dict[str, str]) -> dict[str, ScheduleRow]:
        """Make these a project's schedules, by trigger, and give them. A new or a changed one counts from now."""
        stored = await self.schedules(project)
        for name in stored.keys() - schedules.keys():
            await self._execute("DELETE FROM schedules WHERE project = ? AND name = ?", (project, name))
        for name, schedule in schedules.items():
            if name not in stored or stored[name].schedule != schedule:
                await self._execute(_BEGIN_SCHEDULE, (project, name, time.time(), schedule))
        return await self.schedules(project)


def record(transaction: Transaction, firing: FiringRow) -> bool:
    """Store a firing, in place of an earlier attempt at it. False: that attempt has started a session."""
    trigger = (firing.project, firing.trigger)
    is_stored = transaction.execute(
        "INSERT INTO firings VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (project, name, key) DO UPDATE SET "
        "fired = excluded.fired, outcome = excluded.outcome, session = excluded.session, reason = excluded.reason "
        "WHERE firings.session IS NULL",
        (*trigger, firing.key, firing.fired, firing.cause, firing.outcome, firing.session, firing.reason),
    ).rowcount
    transaction.execute(
        f"DELETE {_OF_TRIGGER} AND key NOT IN (SELECT key {_OF_TRIGGER} ORDER BY fired DESC LIMIT {FIRINGS_KEPT}) "
        f"AND key NOT IN (SELECT key {_OF_TRIGGER} AND outcome IN ('refused', 'missed') ORDER BY fired DESC LIMIT 1)",
        trigger * 3,
    )
    return bool(is_stored)
