"""Finding sessions, pending items and standing approvals without folding every journal.

These tables only say where to look. What is shown or acted on always comes from a fold.
"""

from collections.abc import Sequence
from typing import Any

from tackroom.core.config.notify import occasion_of
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.journal.contexts import context_terms
from tackroom.journal.search import NO_FILTER, SessionFilter, StatusFilter
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import Database, Transaction, placeholders, prefix_range
from tackroom.journal.storage.search import matching

_IN_A_QUERY = 500
# As conditions on `sessions`.
STATUSES: dict[StatusFilter, str] = {
    "active": "status IN ('running', 'ready')",
    "waiting": "status = 'waiting'",
    "paused": "status = 'paused'",
    "failed": "status = 'failed'",
    "cancelled": "status = 'cancelled'",
    "finished": "status = 'finished'",
}


_CAN_RUN = "jobs.id IS NOT NULL AND error IS NULL AND hold IS NULL"
_HAS_JOB = f"sessions.id IN (SELECT session FROM jobs WHERE {_CAN_RUN})"
_FAR = 2**61
# The sessions that have not begun, with the columns that lists ask of `sessions`. One with no number comes first while
# it can run. Otherwise it comes last, since it may stay for good. A server's is of no project on this machine yet.
_QUEUED = f"""(
    SELECT jobs.session AS id,
        COALESCE(start_number, searchable.number + CASE WHEN {_CAN_RUN} THEN {_FAR} ELSE -{_FAR} END) AS number,
        CASE WHEN NOT EXISTS (SELECT 1 FROM served WHERE served.id = jobs.session) THEN start_project END AS project,
        start_agent AS agent,
        CASE WHEN {_CAN_RUN} THEN 'ready' ELSE COALESCE(hold, 'failed') END AS status
    FROM jobs JOIN searchable ON searchable.session = jobs.session WHERE start_agent IS NOT NULL AND body IS NOT NULL
) AS queued"""


class KeyTaken(Exception):
    """Another session of this project and agent has the key."""


class JobWithdrawn(Exception):
    """The job that an event would carry out was withdrawn, replaced or held meanwhile."""


@frozen
class StandingApproval:
    """An approval that holds for a whole project."""

    project: str
    agent: str
    scope: str
    definition: str
    request: str
    approver: str


def register(transaction: Transaction, session: str, started: e.Started, number: int | None = None) -> None:
    """`number` is the place in lists that the session had while it was queued."""
    config = started.config
    row: dict[str, object] = {
        "id": session,
        "project": started.project,
        "agent": config.name,
        "key": started.key,
        "root": started.lineage and started.lineage.ancestors[0],
        "pool": config.workers,
        "status": "running",
    }
    if number is not None:
        row["number"] = number
    values = list(row.values())
    inserted = transaction.execute(
        f"INSERT INTO sessions ({', '.join(row)}) VALUES ({placeholders(values)}) "
        "ON CONFLICT (project, agent, key) DO NOTHING",
        values,
    )
    if not inserted.rowcount:
        raise KeyTaken
    if started.context is not None:
        terms = context_terms(started.context)
        transaction.executemany("INSERT INTO contexts VALUES (?, ?)", [(term, session) for term in terms])


def _context_conditions(context: str | None, column: str = "id") -> tuple[str, list[str]]:
    """Conditions, and their parameters, that keep the rows whose session in `column` has a context that matches."""
    terms = [] if context is None else context_terms(context)
    return f" AND {column} IN (SELECT contexts.session FROM contexts WHERE term = ?)" * len(terms), terms


def register_fork(transaction: Transaction, state: State) -> None:
    """Register a fork. It is not marked ready, since no worker should run it before a person has resumed it."""
    register(transaction, state.id, state.started)
    changed = int(bool(state.workspace.changed))
    transaction.execute("UPDATE sessions SET status = 'forked', has_changes = ? WHERE id = ?", (changed, state.id))


def post(transaction: Transaction, state: State, entry: e.Entry) -> None:
    """Keep the tables in step with an event. `state` is the one before it."""
    event = entry.event

    def set_status(status: str, wake_at: float | None = None) -> None:
        transaction.execute("UPDATE sessions SET status = ?, wake_at = ? WHERE id = ?", (status, wake_at, state.id))

    number = _post_to_queue(transaction, state, entry)
    if isinstance(event, e.UserSaid | e.Updated | e.Resumed | e.Stopped):
        transaction.execute("UPDATE sessions SET unindexed = ? WHERE id = ?", (entry.seq, state.id))
    if state.config.served and isinstance(event, e.Stopped | e.Reviewed | e.Reopened | e.Rechecked):
        # The server then tells the session's forge, if it has one. `control/db/forges.py` has the rest of this queue.
        sql = "UPDATE forge_work SET due = ?, news = news + 1 WHERE project = ? AND subject = ?"
        transaction.execute(sql, (entry.at, state.config.served.project, f"session {state.id}"))
    match event:
        case e.Started():
            register(transaction, state.id, event, number)
        case e.Resumed():
            set_status("running")
        case e.Stopped():
            expiries = [asked.expires for _, asked in state.waiting(0) if asked.expires]
            set_status(event.status, min(expiries, default=None))
            if event.files is not None:
                sql = "UPDATE sessions SET has_changes = ? WHERE id = ?"
                transaction.execute(
                    sql, (int(state.delivers and bool(event.files or state.delivery.published)), state.id)
                )
            for place, webhook in enumerate(state.config.notify if state.config.served else ()):
                if occasion_of(event.status) in webhook.when:
                    sql = "INSERT INTO notices (session, seq, webhook, due) VALUES (?, ?, ?, ?)"
                    transaction.execute(sql, (state.id, entry.seq, place, entry.at))
        case e.UserSaid() if state.status != "running" and not state.waiting(entry.at):
            set_status("ready")
        case e.Updated(before_message=False):
            set_status("ready")
        case e.Asked():
            sql = "INSERT INTO requests VALUES (?, ?, 1, (SELECT number FROM served WHERE id = ?))"
            transaction.execute(sql, (event.id, state.id, (*state.ancestors, state.id)[0]))
        case e.CallEnded() if asked := state.calls[event.call].asked:
            transaction.execute("UPDATE requests SET open = 0 WHERE id = ?", (asked.id,))
        case e.Published() | e.Reviewed() | e.Reopened():
            sql = "UPDATE sessions SET under_review = ? WHERE id = ?"
            transaction.execute(sql, (not isinstance(event, e.Reviewed), state.id))
        case e.Moved():
            # A session that has begun at the new path under the same key keeps that key.
            rival = "SELECT 1 FROM sessions WHERE project = ? AND agent = ? AND key = ? AND id <> ?"
            key = f"CASE WHEN EXISTS ({rival}) THEN NULL ELSE key END"
            transaction.execute(
                f"UPDATE sessions SET project = ?, key = {key} WHERE id = ?",
                (event.root, event.root, state.config.name, state.started.key, state.id, state.id),
            )
        case e.Revoked():
            transaction.execute("DELETE FROM standing_approvals WHERE request = ?", (event.id,))
        case e.Answered():
            transaction.execute("UPDATE requests SET open = 0 WHERE id = ?", (event.id,))
            if state.status not in ("running", "cancelled") and (
                state.config.workflow or len(state.waiting(entry.at)) == 1
            ):
                set_status("ready")
            if event.standing == "project":
                asked = next(asked for _, asked in state.waiting(entry.at) if asked.id == event.id)
                owner = (state.project_key, state.config.name)
                transaction.executemany(
                    "INSERT INTO standing_approvals VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    [(*owner, scope, asked.definition, event.id, event.by) for scope in asked.scopes],
                )


def _post_to_queue(transaction: Transaction, state: State, entry: e.Entry) -> int | None:
    """Change the job queue in an event's own transaction, so that no crash strands or doubles a job.

    Gives the number of the job that the event carries out. `sessions/storage/queue.py` has the rest of the queue.
    """
    match entry.event:
        case e.Started(order=str(job_id)) | e.Resumed(order=str(job_id)):
            sql = "DELETE FROM jobs WHERE session = ? AND id = ? AND hold IS NULL RETURNING start_number"
            if not (deleted := transaction.execute(sql, (state.id, job_id)).fetchall()):
                raise JobWithdrawn
            number: int | None = deleted[0][0]
            return number
        case e.Halted(cause="cancel"):
            transaction.execute("DELETE FROM jobs WHERE session = ?", (state.id,))
        case e.Halted(cause="revoked") if state.status == "running":
            # It goes on as soon as it is admitted again, unless it is being cancelled. A job or a hold stays.
            if not (state.halt and state.halt.cause == "cancel"):
                transaction.execute(
                    "INSERT INTO jobs (session, id, pool, body) VALUES (?, ?, ?, '{}') ON CONFLICT (session) DO UPDATE "
                    "SET id = excluded.id, pool = excluded.pool, body = excluded.body WHERE jobs.id IS NULL",
                    (state.id, entry.hash[:16], state.config.pool),
                )
    return None


class Index:
    """Queries on the index tables."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def _rows(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        return await self._database.fetch(sql, parameters, retry=True)

    async def _column(self, sql: str, *parameters: object) -> list[str]:
        return [value for (value,) in await self._rows(sql, parameters)]

    async def sessions_named(self, prefix: str) -> list[str]:
        return await self._column(
            "SELECT id FROM sessions WHERE id >= ? AND id < ? AND status <> 'pruned' LIMIT 5", *prefix_range(prefix)
        )

    async def tree(self, root: str) -> list[str]:
        return await self._column("SELECT id FROM sessions WHERE id = ? OR root = ? ORDER BY number", root, root)

    async def roots_of(self, sessions: Sequence[str]) -> dict[str, str]:
        """The root of each session. One that is not known counts as its own."""
        roots = {session: session for session in sessions}
        for start in range(0, len(sessions), _IN_A_QUERY):
            wanted = sessions[start : start + _IN_A_QUERY]
            sql = f"SELECT id, COALESCE(root, id) FROM sessions WHERE id IN ({placeholders(wanted)})"
            roots.update(await self._rows(sql, wanted))
        return roots

    async def project_of(self, session: str) -> str | None:
        found = await self._column("SELECT project FROM sessions WHERE id = ?", session)
        return found[0] if found else None

    async def session_with_key(self, project: str, agent: str, key: str) -> str | None:
        found = await self._column(
            "SELECT id FROM sessions WHERE project = ? AND agent = ? AND key = ?", project, agent, key
        )
        return found[0] if found else None

    async def newest(
        self,
        *,
        project: str | None,
        before: str | None,
        limit: int,
        with_changes: bool = False,
        agent: str | None = None,
        context: str | None = None,
        wanted: SessionFilter = NO_FILTER,
        with_queued: bool = False,
    ) -> list[str]:
        """`with_queued`: also the sessions that have not begun, and so have no journal."""
        filters: dict[str, object] = {"project = ?": project, "agent = ?": agent or wanted.agent}
        if before is not None:
            sql = f"SELECT number FROM sessions WHERE id = ? UNION ALL SELECT number FROM {_QUEUED} WHERE id = ?"
            filters["number < ?"] = next((number for (number,) in await self._rows(sql, (before, before))), -_FAR)
        used = {clause: value for clause, value in filters.items() if value is not None}
        in_context, terms = _context_conditions(context)
        matches, values = matching(self._database.dialect, "id", wanted)
        where = " AND ".join(["status <> 'pruned'", *used]) + in_context + matches
        status = STATUSES[wanted.status] if wanted.status else "1 = 1"

        async def numbers_in(table: str, condition: str) -> dict[str, int]:
            sql = f"SELECT id, number FROM {table} WHERE {condition} AND {where} ORDER BY number DESC LIMIT ?"
            return dict(await self._rows(sql, (*used.values(), *terms, *values, limit)))

        found = {}
        if with_queued and not with_changes:
            # First, so that one which begins in between is found twice, and not missed.
            found = await numbers_in(_QUEUED, status)
        if wanted.status:
            status = f"({status} OR {_HAS_JOB})" if wanted.status == "active" else f"{status} AND NOT {_HAS_JOB}"
        found |= await numbers_in("sessions", f"{'has_changes = 1' if with_changes else 'root IS NULL'} AND {status}")
        return sorted(found, key=found.__getitem__, reverse=True)[:limit]

    async def unfinished(self, project: str | None, agent: str | None, now: float) -> list[str]:
        """Roots that may have work to do with no word from a person, oldest first. Those that wait cost it nothing."""
        return await self._column(
            "SELECT id FROM sessions WHERE id IN ("
            "SELECT COALESCE(root, id) FROM sessions WHERE status IN ('running', 'ready') "
            "UNION SELECT COALESCE(root, id) FROM sessions WHERE wake_at <= ? "
            "UNION SELECT root FROM sessions WHERE status = 'cancelled' AND root IS NOT NULL) "
            "AND status || '' IN ('running', 'ready', 'waiting') "
            "AND project = COALESCE(?, project) AND agent = COALESCE(?, agent) ORDER BY number",
            now,
            project,
            agent,
        )

    async def is_unfinished(self, root: str) -> bool:
        """Whether the session has work now, and is not held."""
        due = "SELECT 1 FROM sessions WHERE id = ? AND status IN ('running', 'ready')"
        held = "SELECT 1 FROM jobs WHERE session = ? AND hold IS NOT NULL"
        return bool(await self._column(f"{due} AND NOT EXISTS ({held})", root, root))

    async def is_runnable(self, session: str) -> bool:
        """Whether the session has a journal, and is not a fork that waits for a person to resume it."""
        sql = "SELECT 1 FROM sessions WHERE id = ? AND status NOT IN ('forked', 'pruned')"
        return bool(await self._column(sql, session))

    async def wake_at(self, root: str) -> float | None:
        """When a tree that waits can go on unanswered."""
        waits = "EXISTS (SELECT 1 FROM sessions WHERE id = ? AND status = 'waiting')"
        sql = f"SELECT MIN(wake_at) FROM sessions WHERE (id = ? OR root = ?) AND {waits}"
        moment: float | None = (await self._rows(sql, (root, root, root)))[0][0]
        return moment

    async def length_of_tree(self, root: str) -> int:
        """How many events a session and its children have. While that stands, so does all that is folded from them."""
        sql = "SELECT SUM((SELECT MAX(seq) FROM events WHERE session = id)) FROM sessions WHERE id = ? OR root = ?"
        return int((await self._rows(sql, (root, root)))[0][0] or 0)

    async def lengths_of_trees(self, roots: Sequence[str]) -> dict[str, int]:
        """As `length_of_tree`, for a page of sessions in one query. One that has no journal is left out."""
        sql = (
            "SELECT COALESCE(root, id), SUM((SELECT MAX(seq) FROM events WHERE session = id)) FROM sessions "
            f"WHERE id IN ({placeholders(roots)}) OR root IN ({placeholders(roots)}) GROUP BY 1"
        )
        return {root: int(length) for root, length in await self._rows(sql, [*roots, *roots]) if length}

    async def requests_named(self, prefix: str, context: str | None = None) -> dict[str, str]:
        """The session of each pending item, open or answered, whose id starts so."""
        in_context, terms = _context_conditions(context, "session")
        sql = f"SELECT id, session FROM requests WHERE id >= ? AND id < ?{in_context} LIMIT 5"
        return dict(await self._rows(sql, (*prefix_range(prefix), *terms)))

    async def asking(
        self, *, project: str | None, agent: str | None, up_to: str | None, context: str | None = None
    ) -> list[str]:
        """Sessions with an unanswered item, newest first, and none newer than the session `up_to`.

        A child counts as its root's agent's.
        """
        in_context, terms = _context_conditions(context)
        return await self._column(
            "SELECT id FROM sessions AS own WHERE id IN (SELECT session FROM requests WHERE open = 1) "
            "AND project = COALESCE(?, project) "
            "AND COALESCE(own.root, own.id) IN (SELECT id FROM sessions WHERE id = COALESCE(own.root, own.id) "
            "AND agent = COALESCE(?, agent)) "
            "AND number <= COALESCE((SELECT number FROM sessions WHERE id = ?), number)"
            f"{in_context} ORDER BY number DESC",
            project,
            agent,
            up_to,
            *terms,
        )

    async def standing(self, project: str | None = None) -> list[StandingApproval]:
        sql = "SELECT * FROM standing_approvals WHERE project = COALESCE(?, project)"
        return [StandingApproval(*row) for row in await self._rows(sql, (project,))]
