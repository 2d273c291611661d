"""One driver per session, across machines.

Each new driver raises the session's epoch, and each of a driver's appends checks in its transaction that the epoch is
still its own. So a driver that was given up for dead can write nothing. Since every effect follows an append, it can
begin nothing. Nothing here expires: it is for the fleet's scheduler to say when a worker is replaced.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tackroom.core.backend import held_epochs
from tackroom.core.errors import Hint, SessionBusy, StoreError
from tackroom.journal.storage.database import Transaction

if TYPE_CHECKING:
    from tackroom.journal.storage.postgres import Postgres

_CONNECT_SECONDS = 10
# A driver records its stop before it closes its sandbox and lets go, so one refusal does not prove that it is at work.
_TRIES = 10
_PAUSE = 0.1
# The holder's own connection has this lock for as long as it lives.
IS_HELD = "drivers.holder IS NOT NULL AND NOT pg_try_advisory_xact_lock_shared(drivers.holder)"

_scheduled = ContextVar("scheduled", default=False)


class DriverReplaced(StoreError):
    """Another driver has taken the session over."""


@contextmanager
def as_scheduled() -> Iterator[None]:
    """Mark drivers as the fleet's. It runs one for a session at a time, so such a driver replaces an earlier one."""
    token = _scheduled.set(True)
    try:
        yield
    finally:
        _scheduled.reset(token)


class Epochs:
    """Session locks on PostgreSQL. An epoch is a fencing token."""

    def __init__(self, database: "Postgres") -> None:
        self._database = database

    @asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        database = self._database
        for _ in range(_TRIES):
            if epoch := await database.run_with_retry(lambda: self._take(session)):
                break
            await asyncio.sleep(_PAUSE)
        else:
            raise SessionBusy(f"Session {session} already has a driver.", Hint("Watch it with", f"events {session} -f"))
        with database.presence.following(session):
            token = held_epochs.set((*held_epochs.get(), (session, epoch)))
            try:
                yield
            finally:
                held_epochs.reset(token)
                with suppress(StoreError):
                    await database.run_with_retry(lambda: self._release(session, epoch))

    def _take(self, session: str) -> int | None:
        presence = self._database.presence
        presence.connect(_CONNECT_SECONDS)
        with self._database.transaction() as transaction:
            # A parent that was replaced must not take its child from its successor.
            self.fence(transaction)
            taken = transaction.execute(
                "INSERT INTO drivers VALUES (?, 1, ?, ?) ON CONFLICT (session) DO UPDATE "
                "SET epoch = drivers.epoch + 1, holder = excluded.holder, scheduled = excluded.scheduled "
                f"WHERE NOT ({IS_HELD}) OR drivers.scheduled + excluded.scheduled = 2 RETURNING epoch",
                (session, presence.id, _scheduled.get()),
            ).fetchall()
        return int(taken[0][0]) if taken else None

    def _release(self, session: str, epoch: int) -> None:
        sql = (
            "UPDATE drivers SET holder = NULL WHERE session = ? AND epoch = ? RETURNING pg_notify('tackroom', session)"
        )
        self._database.query(sql, (session, epoch))

    async def is_held(self, session: str) -> bool:
        return bool(await self.held_among([session]))

    async def held_among(self, sessions: Sequence[str]) -> set[str]:
        sql = f"SELECT session FROM drivers WHERE session = ANY(?) AND {IS_HELD}"
        return {session for (session,) in await self._database.fetch(sql, (list(sessions),))}

    async def is_ours(self, session: str) -> bool:
        sql = "SELECT 1 FROM drivers WHERE session = ? AND holder = ?"
        return bool(await self._database.fetch(sql, (session, self._database.presence.id)))

    def fence(self, transaction: Transaction) -> None:
        """Check this task's epochs, which for a child include its ancestors'. Each stays locked until the commit."""
        # What the scheduler's own driver appends need not wake it: see the triggers in the migrations.
        marked = "set_config('tackroom.scheduled', scheduled::text, true)"
        sql = f"SELECT {marked} FROM drivers WHERE session = ? AND epoch = ? FOR SHARE"
        for session, epoch in held_epochs.get():
            if not transaction.execute(sql, (session, epoch)).fetchall():
                raise DriverReplaced(f"Another worker has taken over session {session}.")
