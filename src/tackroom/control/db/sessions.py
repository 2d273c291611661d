"""A server's sessions, what they have cost, and the notifications that are still to be sent for them.

A session has a row in `served` from the moment that it is asked for, before it has a journal. `scopes`, where a query
takes them, are those that the caller may view.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY
from typing import Any, Literal

from tackroom.control.auth.rights import EVERYTHING, Caller, scope_of
from tackroom.control.db import forges
from tackroom.control.db.base import Repository, exists
from tackroom.control.errors import Blocked, Conflict
from tackroom.core.frozen import frozen
from tackroom.journal.search import SessionFilter, StatusFilter
from tackroom.journal.storage import audit, search
from tackroom.journal.storage.database import Transaction, placeholders, prefix_range
from tackroom.journal.storage.index import STATUSES
from tackroom.journal.storage.ledger import SPEND_TOTALS, Spend, spends_of
from tackroom.sessions.storage import queue
from tackroom.sessions.storage.queue import ENTRY_COLUMNS, Job, QueueEntry

Only = Literal["active", "waiting", "stopped", "finished", "changes", "review"]
CostGrouping = Literal["day", "project", "agent", "person", "model", "session"]

# Of one project's sessions that wait to run.
MOST_QUEUED = 20_000
_IN_A_QUERY = 500
_IN = "served.id IN (SELECT id FROM sessions WHERE {})"
_NOT_REMOVED = "project IN (SELECT name FROM projects WHERE removed = 0)"
_OWN = "(SELECT status FROM sessions WHERE id = served.id)"
# As in `result_for`: where a session has work to do, the queue has the last word.
_STATUS = (
    f"CASE WHEN jobs.id IS NOT NULL OR COALESCE({_OWN}, 'ready') IN ('running', 'ready') THEN COALESCE(hold, 'active') "
    f"ELSE {_OWN} END"
)
_ONLY: dict[Only | StatusFilter, str] = {
    **{status: f"{_STATUS} = '{status}'" for status in STATUSES},
    "stopped": f"{_STATUS} IN ('failed', 'paused', 'cancelled')",
    "changes": "(SELECT has_changes FROM sessions WHERE id = served.id) = 1",
    "review": _IN.format("under_review = 1 AND status = 'finished'") + f" AND {_NOT_REMOVED}",
}
_COST_GROUPS: dict[CostGrouping, str] = {
    "day": "day",
    "project": "served.project",
    "agent": "served.project || '/' || served.agent",
    "person": "starter",
    "model": "model",
    "session": "served.id",
}
# `CROSS JOIN` has SQLite start from the queue, which is short, and not from all the sessions that there have been.
_QUEUED = "FROM jobs CROSS JOIN served WHERE served.id = jobs.session AND hold IS NULL"


@frozen
class SessionRow:
    """A served root session, with its entry in the job queue."""

    _: KW_ONLY
    number: int
    id: str
    project: str
    agent: str
    starter: str
    key: str | None
    # A digest of what was asked for.
    request: str
    created: float
    queued: QueueEntry

    @property
    def scope(self) -> str:
        return scope_of(self.project, "agent", self.agent)


class SessionRepository(Repository):
    """Lists are newest first, and leave out what was pruned."""

    async def get(self, session: str) -> SessionRow | None:
        """The row of a session, or for a child that of its root."""
        condition = "served.id = COALESCE((SELECT root FROM sessions WHERE id = ?), ?)"
        return next(iter(await self._rows(condition, (session, session), 1)), None)

    async def row_of(self, session: str) -> SessionRow:
        """As `get`, for a session that is known to be served."""
        row = await self.get(session)
        if row is None:
            raise Conflict(f"Session {session} has just been pruned.")
        return row

    async def named(self, prefix: str, scopes: Collection[str]) -> list[SessionRow]:
        """A few of the sessions whose ids start so."""
        visible, parameters = _visible(scopes)
        return await self._rows(
            f"served.id >= ? AND served.id < ? AND {visible}", (*prefix_range(prefix), *parameters), 5
        )

    async def with_key(self, project: str, agent: str, key: str | None) -> SessionRow | None:
        """The session that has an idempotency key. Raises `Conflict` if it was pruned."""
        if key is None:
            return None
        sql = "SELECT id FROM served WHERE project = ? AND agent = ? AND key = ?"
        found = await self._database.fetch(sql, (project, agent, key))
        if not found:
            return None
        row = await self.get(found[0][0])
        if row is None:
            raise Conflict(f"The key '{key}' names a session that was pruned. To run it again, use a new key.")
        return row

    async def search(
        self,
        scopes: Collection[str],
        limit: int,
        *,
        project: str | None,
        wanted: SessionFilter,
        only: Only | None,
        below: int | None,
        with_removed: bool,
    ) -> list[SessionRow]:
        """The sessions that fit each filter that is given. `below` is a row's number."""
        condition, parameters = _visible(scopes, project)
        if not with_removed:
            condition += f" AND {_NOT_REMOVED}"
        if wanted.agent:
            condition += " AND lower(agent) = lower(?)"
            parameters.append(wanted.agent)
        if wanted.person:
            # Part of a name will do, since one from a provider is a whole address.
            condition += " AND length(replace(lower(starter), lower(?), '')) < length(starter)"
            parameters.append(wanted.person)
        if below is not None:
            condition += " AND number < ?"
            parameters.append(below)
        for status in (only, wanted.status, "finished" if wanted.verdict else None):
            if status:
                condition += f" AND {_ONLY[status]}"
        matches, values = search.matching(self._database.dialect, "served.id", wanted)
        return await self._rows(condition + matches, [*parameters, *values], limit)

    async def asking(
        self, scopes: Collection[str], further_projects: Sequence[str], limit: int, *, project: str | None, below: int
    ) -> list[SessionRow]:
        """The sessions that have an unanswered item, in the scopes or in the further projects."""
        visible, parameters = _visible(scopes)
        condition = (
            f"({visible} OR project IN ({placeholders(further_projects)})) AND project = COALESCE(?, project) "
            f"AND {_NOT_REMOVED} AND number < ? AND number IN (SELECT served FROM requests WHERE open = 1)"
        )
        return await self._rows(condition, (*parameters, *further_projects, project, below), limit)

    async def _rows(self, condition: str, parameters: Sequence[Any], limit: int) -> list[SessionRow]:
        rows = await self._database.fetch(
            f"SELECT number, served.id, project, agent, starter, served.key, request, created, {ENTRY_COLUMNS} "
            f"FROM served LEFT JOIN jobs ON jobs.session = served.id WHERE pruned = 0 AND {condition} "
            "ORDER BY number DESC LIMIT ?",
            (*parameters, limit),
        )
        return [
            SessionRow(
                number=number,
                id=session,
                project=project,
                agent=agent,
                starter=starter,
                key=key,
                request=request,
                created=created,
                queued=QueueEntry.of(session, entry),
            )
            for number, session, project, agent, starter, key, request, created, *entry in rows
        ]

    async def has_begun(self, session: str) -> bool:
        """Whether the session has a journal."""
        return bool(await self._database.fetch("SELECT 1 FROM sessions WHERE id = ?", (session,)))

    async def was_pruned(self, session: str) -> bool:
        return bool(await self._database.fetch("SELECT 1 FROM served WHERE id = ? AND pruned = 1", (session,)))

    async def is_closed(self, session: str) -> bool:
        """Whether the session has finished, its change was merged or rejected, and no job waits."""
        sql = (
            "SELECT 1 FROM sessions JOIN served USING (id) WHERE id = ? AND status = 'finished' AND under_review = 0 "
            "AND NOT EXISTS (SELECT 1 FROM jobs WHERE session = served.id)"
        )
        return bool(await self._database.fetch(sql, (session,)))

    async def add(self, caller: Caller, job: Job, request: str, forge_requests: Sequence[str] = ()) -> bool:
        """Add a session, with the job that starts it. False: another has its key, and nothing was added.

        `forge_requests` are the labels and mentions on its issue that it answers, so that none starts another.
        """
        assert job.start and job.start.config.served and job.message
        config = job.start.config
        served = job.start.config.served
        project = served.project
        key = job.start.key
        shown = {"agent": config.name, "model": config.model, "task": job.message.text, "key": key}
        issue = job.message.issue

        if issue:
            shown |= {"issue": issue.url, "asked_by": issue.by}

        def insert(transaction: Transaction) -> bool:
            # `|| ''` keeps the database off the project's index, through which it would read all its past sessions.
            sql = f"SELECT COUNT(*) {_QUEUED} AND project || '' = ?"
            ((queued,),) = transaction.execute(sql, (project,)).fetchall()
            if queued >= MOST_QUEUED:
                why = f"{MOST_QUEUED:,} sessions of {project} wait to begin, which is the limit. Try later."
                raise Blocked(why, project)
            if not transaction.execute(
                "INSERT INTO served (id, project, agent, starter, key, request, created) VALUES (?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (project, agent, key) DO NOTHING",
                (job.session, project, config.name, served.starter, key, request, time.time()),
            ).rowcount:
                return False
            queue.put(transaction, job, replace=True)

            if issue:
                forges.add_requests(transaction, project, issue.number, forge_requests or [job.session], job.session)
            if served.by_pull_request or (issue and issue.by):
                forges.follow_session(transaction, project, job.session)
            audit.write(
                transaction, caller.id, "session.started", project, job.session, **shown, behind=caller.behind_id
            )
            return True

        return await self._transact(insert)

    async def requeue(self, actor: str, project: str, job: Job, limits: dict[str, Any]) -> None:
        """Put a job in the place of the session's job and hold. `limits` are those that the actor has raised."""

        def replace(transaction: Transaction) -> None:
            queue.put(transaction, job, replace=True)
            # After the put, which has waited for any `started` event that was carrying the earlier job out.
            if job.start and exists(transaction, "SELECT 1 FROM sessions WHERE id = ?", job.session):
                raise Conflict(f"Session {job.session} has just begun, so there is nothing to resume.")
            audit.write(transaction, actor, "session.resumed", project, job.session, **limits)

        await self._transact(replace)

    async def due(self) -> dict[str, str]:
        """Each session that has work and no hold, with its project. Those that have begun come first.

        It includes those that are running.
        """
        unfinished = await self._store.index.unfinished(None, None, time.time())
        places = {session: place for place, session in enumerate(unfinished)}

        def read() -> dict[str, str]:
            sql = "SELECT served.id, project FROM served LEFT JOIN jobs ON session = served.id"
            rows = []
            for start in range(0, len(unfinished), _IN_A_QUERY):
                some = unfinished[start : start + _IN_A_QUERY]
                found = self._database.query(f"{sql} WHERE served.id IN ({placeholders(some)}) AND hold IS NULL", some)
                rows += sorted(found, key=lambda row: places[row[0]])
            return dict(rows + self._database.query(f"SELECT served.id, project {_QUEUED} ORDER BY number"))

        return await self._database.run(read)

    async def running(self) -> dict[str, str]:
        """Each session that has a driver, here or on a worker, with its project."""
        sql = "SELECT id, served.project FROM sessions JOIN served USING (id) WHERE status IN ('running', 'ready')"
        projects = dict(await self._database.fetch(sql))
        held = await self._store.locks.held_among(list(projects))
        return {session: project for session, project in projects.items() if session in held}

    async def count_waiting(self) -> dict[str, int]:
        """By project, how many sessions wait for a person."""
        sql = "SELECT served.project, COUNT(*) FROM sessions JOIN served USING (id) WHERE status = 'waiting' GROUP BY 1"
        return dict(await self._database.fetch(sql))

    async def answered_in(self, root: SessionRow) -> list[str]:
        """The sessions of a tree that have had a pending item answered."""
        sql = "SELECT DISTINCT session FROM requests WHERE open = 0 AND served = ?"
        return [session for (session,) in await self._database.fetch(sql, (root.number,))]

    async def costs(self, scopes: Collection[str], by: CostGrouping, *, since: str, project: str | None) -> list[Spend]:
        """Totals from the UTC day `since` on. A subagent's cost is its root's."""
        visible, parameters = _visible(scopes, project)
        sql = (
            f"SELECT {_COST_GROUPS[by]}, {SPEND_TOTALS} FROM ledger JOIN sessions ON sessions.id = ledger.session "
            f"JOIN served ON served.id = COALESCE(root, sessions.id) WHERE day >= ? AND {visible} GROUP BY 1"
        )
        return spends_of(await self._database.fetch(sql, (since, *parameters)))


def _visible(scopes: Collection[str], project: str | None = None) -> tuple[str, list[Any]]:
    """A condition on `served`, and its parameters."""
    alternatives = ["1 = 0"]
    parameters = list[Any]()
    if EVERYTHING in scopes:
        alternatives = ["1 = 1"]
    else:
        for scope in sorted(scopes):
            # A role on a connector or a secret shows no session.
            match scope.split("/"):
                case [name]:
                    alternatives.append("served.project = ?")
                    parameters.append(name)
                case [name, "agent", agent]:
                    alternatives.append("served.project = ? AND served.agent = ?")
                    parameters += [name, agent]
    condition = f"({' OR '.join(alternatives)})"
    if project is not None:
        condition += " AND served.project = ?"
        parameters.append(project)
    return condition, parameters


@frozen
class UnsentNotice:
    """A webhook, by its place in the agent's `notify`, that has yet to hear of the stop at `seq`."""

    session: str
    seq: int
    webhook: int
    attempts: int

    @property
    def key(self) -> tuple[str, int, int]:
        return self.session, self.seq, self.webhook


class NoticeRepository(Repository):
    """The outbox of notifications, which a session's `stopped` event fills in its own transaction."""

    async def due(self, limit: int) -> list[UnsentNotice]:
        sql = "SELECT session, seq, webhook, attempts FROM notices WHERE due <= ? ORDER BY due LIMIT ?"
        return [UnsentNotice(*row) for row in await self._database.fetch(sql, (time.time(), limit))]

    async def claim(self, notice: UnsentNotice, retry_at: float) -> bool:
        """Count an attempt, and put the next off. False: another replica has made this attempt."""
        sql = (
            "UPDATE notices SET attempts = attempts + 1, due = ? "
            "WHERE session = ? AND seq = ? AND webhook = ? AND attempts = ?"
        )
        return bool(await self._execute(sql, (retry_at, *notice.key, notice.attempts)))

    async def delete(self, notice: UnsentNotice) -> None:
        await self._execute("DELETE FROM notices WHERE session = ? AND seq = ? AND webhook = ?", notice.key)

    async def count(self) -> int:
        ((count,),) = await self._database.fetch("SELECT COUNT(*) FROM notices")
        return int(count)
