"""Converting the data of format 3 to format 4: both queues into `jobs`, and what events name into columns.

It is in Python because PostgreSQL's JSON functions refuse a text that holds NUL, as a message may. It works on plain
JSON, and on no class, so that it goes on meaning the same whatever becomes of those.
"""

import json
import re
from typing import Any

from tackroom.journal.storage.database import Transaction

_EVENTS_AT_A_TIME = 2000
_DIGEST = re.compile("[0-9a-f]{32,}")
_REPLACED = (
    "DROP TABLE orders",
    "DROP INDEX served_to_do",
    "ALTER TABLE served DROP COLUMN todo",
    "ALTER TABLE served DROP COLUMN held",
    "ALTER TABLE served DROP COLUMN pool",
)


def convert_to_format_4(transaction: Transaction) -> None:
    _convert_orders(transaction)
    _convert_served(transaction)
    _index_events(transaction)
    for statement in _REPLACED:
        transaction.execute(statement)


def _convert_orders(transaction: Transaction) -> None:
    """The jobs that a fleet's clients submitted. A `failure` is a pair: whether it is a usage error, and its text."""
    orders = transaction.execute("SELECT session, mark, pool, key, body, failure FROM orders").fetchall()
    for session, job_id, pool, key, stored, failure in orders:
        order = json.loads(stored)
        body = {
            "start": order["beginning"],
            "message": order["said"],
            "overrides": order["changes"],
            "budget_accounts": order["purses"],
        }
        is_usage_error, error = json.loads(failure or "[false, null]")
        transaction.execute(
            "INSERT INTO jobs (session, id, pool, key, body, error, is_usage_error) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (session, job_id, pool, key, json.dumps(body), _storable(error), is_usage_error),
        )


def _convert_served(transaction: Transaction) -> None:
    """A server's jobs and holds."""
    rows = transaction.execute(
        "SELECT id, key, pool, todo, held, EXISTS (SELECT 1 FROM sessions WHERE sessions.id = served.id) "
        "FROM served WHERE pruned = 0 AND (todo IS NOT NULL OR held IS NOT NULL)"
    ).fetchall()
    for session, key, pool, todo, held, has_begun in rows:
        job_id, body = _job_columns(json.loads(todo or "{}"), key, has_begun)
        hold, reason, held_by = _hold_columns(json.loads(held or "{}"))
        if job_id or hold:
            transaction.execute(
                "INSERT INTO jobs (session, id, pool, body, hold, hold_reason, held_by) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (session, job_id, pool, body, hold, reason, held_by),
            )


def _job_columns(todo: dict[str, Any], key: str | None, has_begun: bool) -> tuple[str | None, str | None]:
    # Format 3 removed a start just after the session's first event, so a crash may have left one that was carried out.
    if not todo or (todo["config"] and has_begun):
        return None, None
    body = {"message": todo["said"], "overrides": {limit: todo[limit] for limit in ("budget", "steps", "time")}}
    if todo["config"]:
        body["start"] = {"config": todo["config"], "key": key}
    return todo["mark"], json.dumps(body)


def _hold_columns(held: dict[str, Any]) -> tuple[str | None, str | None, str | None]:
    if held.get("status") == "cancelled":
        return "cancelled", None, (held["why"] or "").removeprefix("by ") or None
    return held.get("status"), _storable(held.get("why")), None


def _storable(text: str | None) -> str | None:
    """JSON can hold a lone surrogate, and a column cannot."""
    return text and text.encode(errors="replace").decode()


def _index_events(transaction: Transaction) -> None:
    """Fill `events.blob_names` and `delegations`."""
    page = "SELECT session, seq, body FROM events WHERE (session, seq) > (?, ?) ORDER BY session, seq LIMIT ?"
    last = ("", 0)
    while events := transaction.execute(page, (*last, _EVENTS_AT_A_TIME)).fetchall():
        blob_names = []
        delegations = []
        for session, seq, body in events:
            try:
                envelope = json.loads(body)
                if names := [name for _, name in envelope.get("blobs", ())]:
                    blob_names.append((" ".join(dict.fromkeys(names)), session, seq))
                if envelope["kind"] == "delegated":
                    delegations.append((session, envelope["data"]["child"]))
            except (ValueError, KeyError, TypeError, AttributeError):
                # A damaged event is reported when its session is opened. It must not close the store to all others,
                # and it keeps whatever may be the name of a blob, so that a prune leaves it repairable.
                blob_names.append((" ".join(_DIGEST.findall(body)), session, seq))
        transaction.executemany("UPDATE events SET blob_names = ? WHERE session = ? AND seq = ?", blob_names)
        transaction.executemany("INSERT INTO delegations VALUES (?, ?) ON CONFLICT DO NOTHING", delegations)
        last = events[-1][:2]
