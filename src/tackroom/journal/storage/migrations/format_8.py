"""Converting the data of format 7 to format 8: the sessions that are queued become part of lists and searches.

It works on plain JSON, so that it goes on meaning the same whatever becomes of a job's class.
"""

import json
import time
from contextlib import suppress

from tackroom.journal.storage import search
from tackroom.journal.storage.database import Transaction

_QUEUED = (
    "SELECT session, body, (SELECT created FROM served WHERE served.id = session) FROM jobs WHERE body IS NOT NULL "
    "AND session NOT IN (SELECT id FROM sessions) ORDER BY 3, session"
)


def convert_to_format_8(transaction: Transaction) -> None:
    """A fleet's client did not record when it queued a session, so that counts as now."""
    for session, body, created in transaction.execute(_QUEUED).fetchall():
        # One damaged job must not close the store to all sessions.
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            job = json.loads(body)
            start = job["start"]
            columns = (start.get("project", ""), start["config"]["name"], session)
            task = search.Searchable(session, created or time.time(), None, [job["message"]["text"]])
            transaction.execute("UPDATE jobs SET start_project = ?, start_agent = ? WHERE session = ?", columns)
            search.put(transaction, task)
