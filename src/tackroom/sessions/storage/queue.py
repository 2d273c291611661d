"""The durable job queue, for a server's scheduler and a fleet's workers alike.

A job asks for a session to be started or resumed, and a session has at most one. The `started` or `resumed` event that
carries it out names it, and deletes it in the same transaction (`journal/storage/index.py`). That fails if the job was
withdrawn, replaced or held meanwhile. So no crash strands or doubles a job, and no cancel is overtaken by one.

Nothing marks a job as claimed: whoever has the session's lock runs it, and a dead worker's lock goes by itself.

A hold keeps a session from running, whether or not it has a job.
"""

import json
import os
import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from functools import cache
from typing import Any, Literal, Self

from pydantic import TypeAdapter

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import StoreError, StoreUnavailable, TackroomError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message, without_attachments
from tackroom.core.workspace import Base
from tackroom.journal.events import UserSaid
from tackroom.journal.storage import audit, search
from tackroom.journal.storage.database import Database, Transaction, placeholders, prefix_range, retry_while_unavailable
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.store import Pack

# What `QueueEntry.of` reads.
ENTRY_COLUMNS = "jobs.id, jobs.pool, jobs.body, error, is_usage_error, hold, hold_reason, held_by"
_INSERT = "INSERT INTO jobs (session, id, pool, key, body, start_project, start_agent) VALUES (?, ?, ?, ?, ?, ?, ?)"
_IN_A_QUERY = 500


@frozen
class SessionStart:
    """What a job needs to create its session."""

    config: AgentConfig
    _: KW_ONLY
    # An idempotency key.
    key: str | None = None
    history: tuple[Message, ...] = ()
    # The client's project: its path, its repository's identity and its first snapshot. A server uses its own clone.
    project: str = ""
    family: str = ""
    base: Base | None = None


@frozen
class Job:
    """A request to run a session. With `start` it creates the session, and otherwise resumes it.

    Its fields are stored as JSON, so renaming one needs a migration.
    """

    _: KW_ONLY
    session: str
    # The workers that may run it.
    pool: str
    start: SessionStart | None = None
    message: UserSaid | None = None
    overrides: Overrides = NO_OVERRIDES
    budget_accounts: tuple[str, ...] = ()
    id: str = field(default_factory=lambda: os.urandom(8).hex())


@frozen
class Hold:
    """Why a session is not run. One that is `paused` is tried again whenever a right changes."""

    status: Literal["paused", "failed", "cancelled"]
    reason: str | None = None
    # Who cancelled it.
    by: str | None = None


@frozen
class QueueEntry:
    """What the queue has for one session, which may be nothing."""

    session: str
    _: KW_ONLY
    job_id: str | None = None
    pool: str | None = None
    # It is parsed only on use, since a list of sessions seldom needs it.
    body: str | None = None
    # Why a worker refused the job.
    error: TackroomError | None = None
    hold: Hold | None = None

    @classmethod
    def of(cls, session: str, columns: Sequence[Any]) -> Self:
        job_id, pool, body, message, is_usage_error, hold, reason, held_by = columns
        error_type = UsageError if is_usage_error else TackroomError
        return cls(
            session,
            job_id=job_id,
            pool=pool,
            body=body,
            error=None if message is None else error_type(message),
            hold=Hold(hold, reason, held_by) if hold else None,
        )

    @property
    def job(self) -> Job | None:
        """The job that waits to be carried out."""
        return None if self.error else self.submitted

    @property
    def submitted(self) -> Job | None:
        """The job, also if a worker has refused it."""
        if self.body is None:
            return None
        columns = {"session": self.session, "id": self.job_id, "pool": self.pool}
        return _job_adapter().validate_python(json.loads(self.body) | columns)


class JobQueue:
    """The repository of jobs and holds. A change is on disk after the store's next `sync`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def submit(self, job: Job, packs: Sequence[Pack] = ()) -> Job:
        """Queue a client's job with its files, and give the job that stands: this one, or an earlier one.

        Raises `KeyTaken` if a session has the job's key. It is retried while the database is away, unless its
        commit was under way: that job may have been carried out already, and must not run twice.
        """
        may_have_landed = False

        def insert(transaction: Transaction) -> Job | None:
            nonlocal may_have_landed
            standing = put(transaction, job, replace=False)
            if job.start:
                taken = "SELECT 1 FROM sessions WHERE project = ? AND agent = ? AND key = ?"
                if transaction.execute(taken, (job.start.project, job.start.config.name, job.start.key)).fetchall():
                    raise KeyTaken
            if standing is job:
                for pack in packs:
                    pack.put(transaction)
            may_have_landed = standing is job
            return standing

        async def attempt() -> Job | None:
            try:
                return await self._database.write(insert)
            except StoreUnavailable as error:
                if may_have_landed:
                    raise StoreError(f"Session {job.session} may or may not have been queued. {error}") from error
                raise

        while (standing := await retry_while_unavailable(attempt)) is None:
            # The job that was in the way has just been carried out, so there is room now.
            pass
        return standing

    async def get(self, session: str) -> QueueEntry:
        sql = f"SELECT {ENTRY_COLUMNS} FROM jobs WHERE session = ?"
        found = await self._database.fetch(sql, (session,), retry=True)
        return QueueEntry.of(session, found[0]) if found else QueueEntry(session)

    async def among(self, sessions: Sequence[str]) -> dict[str, tuple[QueueEntry, float]]:
        """The entries of those sessions that have a job, each with when its session was asked for, if that is known."""
        found = {}
        for start in range(0, len(sessions), _IN_A_QUERY):
            wanted = sessions[start : start + _IN_A_QUERY]
            sql = (
                f"SELECT jobs.session, COALESCE(created, 0), {ENTRY_COLUMNS} FROM jobs "
                "LEFT JOIN searchable ON searchable.session = jobs.session "
                f"WHERE body IS NOT NULL AND jobs.session IN ({placeholders(wanted)})"
            )
            for session, created, *columns in await self._database.fetch(sql, wanted, retry=True):
                found[session] = (QueueEntry.of(session, columns), created)
        return found

    async def not_begun_named(self, prefix: str) -> list[str]:
        """A few of the sessions that have not begun, and whose ids start so."""
        sql = (
            "SELECT session FROM jobs WHERE session >= ? AND session < ? AND start_agent IS NOT NULL "
            "AND body IS NOT NULL LIMIT 5"
        )
        return [name for (name,) in await self._database.fetch(sql, prefix_range(prefix), retry=True)]

    async def cancel_start(self, session: str, by: str) -> bool:
        """Keep a queued session from beginning. False: it has begun, or was dropped already.

        A client's job is dropped. A server's is held, as the server itself would, so that it stays in its lists.
        """

        def cancel(transaction: Transaction) -> bool:
            is_start = "session = ? AND start_agent IS NOT NULL"
            served = transaction.execute("SELECT project FROM served WHERE id = ?", (session,)).fetchall()
            if not served:
                return bool(transaction.execute(f"DELETE FROM jobs WHERE {is_start}", (session,)).rowcount)
            sql = f"UPDATE jobs SET hold = 'cancelled', hold_reason = NULL, held_by = ? WHERE {is_start}"
            if not transaction.execute(sql, (by, session)).rowcount:
                return False
            audit.write(transaction, by, "session.cancelled", served[0][0], session)
            return True

        return await self._database.write(cancel)

    async def drop_never_begun(self, refused_before: float | None) -> None:
        """Delete the tasks of the jobs that were dropped, and the refused jobs that were queued before then."""

        def delete(transaction: Transaction) -> None:
            old = "SELECT session FROM searchable WHERE created < ?"
            sql = f"DELETE FROM jobs WHERE error IS NOT NULL AND start_agent IS NOT NULL AND session IN ({old})"
            transaction.execute(sql, (refused_before or 0,))
            transaction.execute(
                "DELETE FROM searchable WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE id = searchable.session) "
                "AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.session = searchable.session)"
            )

        await self._database.write(delete)

    async def finish(self, job: Job) -> bool:
        """Remove a job that no event has carried out. A hold stays. False: the job was already gone."""

        def remove(transaction: Transaction) -> bool:
            # The update locks the row, so a hold cannot be lifted between the two and leave it empty.
            sql = "UPDATE jobs SET id = NULL, key = NULL, body = NULL WHERE session = ? AND id = ?"
            removed = transaction.execute(sql, (job.session, job.id)).rowcount
            transaction.execute("DELETE FROM jobs WHERE session = ? AND id IS NULL AND hold IS NULL", (job.session,))
            return bool(removed)

        return await self._database.write(remove, retry=True)

    async def refuse(self, job: Job, error: TackroomError) -> None:
        """Leave the error in the job's place, for whoever submitted it."""
        sql = "UPDATE jobs SET error = ?, is_usage_error = ? WHERE session = ? AND id = ?"
        values = (_storable(str(error)), isinstance(error, UsageError), job.session, job.id)
        await self._database.write(lambda transaction: transaction.execute(sql, values), retry=True)

    async def withdraw(self, session: str) -> None:
        """Remove the session's job and its hold."""
        sql = "DELETE FROM jobs WHERE session = ?"
        await self._database.write(lambda transaction: transaction.execute(sql, (session,)), retry=True)

    async def hold(self, session: str, hold: Hold) -> None:
        """Keep the session from running. A cancel replaces any hold, and nothing else replaces one."""
        sql = (
            "INSERT INTO jobs (session, hold, hold_reason, held_by) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (session) DO UPDATE "
            "SET hold = excluded.hold, hold_reason = excluded.hold_reason, held_by = excluded.held_by "
            "WHERE jobs.hold IS NULL OR excluded.hold = 'cancelled'"
        )
        values = (session, hold.status, hold.reason and _storable(hold.reason), hold.by)
        await self._database.write(lambda transaction: transaction.execute(sql, values))

    async def release(self, session: str) -> None:
        """Lift the session's hold, whatever it is."""
        await self._release("session = ? AND hold IS NOT NULL", (session,))

    async def release_paused(self, session: str | None = None) -> None:
        """Lift the holds that wait for a right: this session's, or all."""
        await self._release("session = COALESCE(?, session) AND hold = 'paused'", (session,))

    async def _release(self, condition: str, parameters: Sequence[Any]) -> None:
        def release(transaction: Transaction) -> None:
            sql = f"UPDATE jobs SET hold = NULL, hold_reason = NULL, held_by = NULL WHERE {condition} RETURNING session"
            released = transaction.execute(sql, parameters).fetchall()
            transaction.executemany("DELETE FROM jobs WHERE session = ? AND id IS NULL", released)

        await self._database.write(release)


def put(transaction: Transaction, job: Job, *, replace: bool) -> Job | None:
    """Queue a job within a larger transaction, and give the job that stands for its session or its key.

    With `replace`, it takes the place of the session's job and hold. Without, an earlier job for the same pool stands,
    and None says that this has gone since it was found.
    """
    key = None
    if job.start and job.start.key and not job.start.config.served:
        # A server's keys are unique in `served`.
        key = json.dumps([job.start.project, job.start.config.name, job.start.key])
    body = _job_adapter().dump_json(job, exclude={"session", "id", "pool"}).decode()
    owner = (job.start.project, job.start.config.name) if job.start else (None, None)
    row = (job.session, job.id, job.pool, key, body, *owner)
    if replace:
        transaction.execute(
            f"{_INSERT} ON CONFLICT (session) DO UPDATE SET id = excluded.id, pool = excluded.pool, "
            "key = excluded.key, body = excluded.body, error = NULL, hold = NULL, hold_reason = NULL, held_by = NULL",
            row,
        )
        _make_searchable(transaction, job)
        return job
    same = "(session = ? OR key = ?)"
    transaction.execute(
        f"DELETE FROM jobs WHERE (error IS NOT NULL OR pool <> ?) AND {same}", (job.pool, job.session, key)
    )
    if transaction.execute(f"{_INSERT} ON CONFLICT DO NOTHING", row).rowcount:
        _make_searchable(transaction, job)
        return job
    found = transaction.execute(
        f"SELECT session, {ENTRY_COLUMNS} FROM jobs WHERE {same}", (job.session, key)
    ).fetchall()
    return QueueEntry.of(found[0][0], found[0][1:]).job if found else None


def _make_searchable(transaction: Transaction, job: Job) -> None:
    """A new session may wait long for its journal, or never get one, and must be found all the same."""
    if job.start and job.message:
        search.put(
            transaction, search.Searchable(job.session, time.time(), None, [without_attachments(job.message.text)])
        )


@cache
def _job_adapter() -> TypeAdapter[Job]:
    """Built on first use, since most commands read no job."""
    return TypeAdapter(Job)


def _storable(text: str) -> str:
    """An error may quote a file's name, which can hold a lone surrogate."""
    return text.encode(errors="replace").decode()
