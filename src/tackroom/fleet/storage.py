"""The fleet's own queries: the outbox of wakes, and messages between workers."""

import time

from tackroom.core.frozen import frozen
from tackroom.journal.storage.database import Database
from tackroom.journal.storage.epochs import IS_HELD

_AT_ONCE = 50
_WAKE_OVERDUE = f"""
INSERT INTO wakes (session) SELECT due FROM (
    SELECT id FROM sessions WHERE status IN ('running', 'ready', 'waiting')
    AND id IN (SELECT COALESCE(root, id) FROM sessions WHERE status IN ('running', 'ready') OR wake_at <= ?)
    UNION SELECT session FROM jobs WHERE error IS NULL
) AS found (due)
WHERE NOT EXISTS (SELECT 1 FROM drivers WHERE session = due AND {IS_HELD})
AND NOT EXISTS (SELECT 1 FROM jobs WHERE session = due AND hold IS NOT NULL)
ON CONFLICT DO NOTHING
"""
_PENDING = f"""
SELECT session, times, COALESCE(
    (SELECT pool FROM sessions WHERE id = wakes.session),
    (SELECT pool FROM jobs WHERE jobs.session = wakes.session))
FROM wakes LIMIT {_AT_ONCE}
"""


@frozen
class Wake:
    """A session that Temporal has yet to be told of. One with no `pool` was withdrawn before it began."""

    session: str
    # How many reasons it has had, so that one which comes while Temporal is being told is not dropped.
    times: int
    pool: str | None


class WakeOutbox:
    """The table `wakes`, which triggers fill in the transaction that gives a session work."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def pending(self) -> list[Wake]:
        return [Wake(*row) for row in await self._database.fetch(_PENDING, retry=True)]

    async def remove(self, wake: Wake) -> None:
        sql = "DELETE FROM wakes WHERE session = ? AND times = ?"
        await self._database.fetch(sql, (wake.session, wake.times), retry=True)

    async def add_overdue(self) -> None:
        """Wake each session that is due, and is neither running nor held."""
        await self._database.fetch(_WAKE_OVERDUE, (time.time(),), retry=True)


async def broadcast(database: Database, message: str) -> None:
    """Send a message to every process that listens to the database."""
    await database.fetch("SELECT pg_notify('tackroom', ?)", (message,))
