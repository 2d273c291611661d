"""Converting the data of format 6 to format 7: which part of the ledger's spend is an estimate.

It works on plain JSON, and on no class, so that it goes on meaning the same whatever becomes of those.
"""

import json
import time
from collections import Counter
from contextlib import suppress

from tackroom.journal.storage.database import Transaction

_KINDS = ("forked", "request_started", "replied", "summarised", "request_failed")


def convert_to_format_7(transaction: Transaction) -> None:
    """A session that was pruned has no events, so all of its spend counts as exact."""
    sql = "UPDATE ledger SET estimated_nano_usd = ? WHERE session = ? AND day = ? AND model = ?"
    for (session,) in transaction.execute("SELECT DISTINCT session FROM ledger WHERE nano_usd <> 0").fetchall():
        estimates = _estimates(transaction, session)
        transaction.executemany(sql, [(amount, session, *key) for key, amount in estimates.items() if amount])


def _estimates(transaction: Transaction, session: str) -> Counter[tuple[str, str]]:
    """By day and model."""
    estimates = Counter[tuple[str, str]]()
    in_flight = None
    for body in _bodies(transaction, session):
        # One damaged event must not close the store to all others.
        with suppress(ValueError, KeyError, TypeError, AttributeError, OverflowError):
            event = json.loads(body)
            data = event["data"]
            if event["kind"] == "forked":
                # What came before is a copy, and another session's spend.
                estimates.clear()
                in_flight = None
            elif event["kind"] == "request_started":
                key = time.strftime("%Y-%m-%d", time.gmtime(event["at"])), str(data["model"])
                reserved = _nano(data.get("reserved"))
                estimates[key] += reserved
                in_flight = key, reserved
            elif in_flight:
                key, reserved = in_flight
                is_estimate = not data.get("usage") or data["usage"].get("estimated")
                estimates[key] += (_nano(data.get("cost")) if is_estimate else 0) - reserved
                in_flight = None
    return estimates


def _bodies(transaction: Transaction, session: str) -> list[str]:
    kinds = " OR ".join(["SUBSTR(body, 1, 80) LIKE ?"] * len(_KINDS))
    sql = f"SELECT body FROM events WHERE session = ? AND ({kinds}) ORDER BY seq"
    return [body for (body,) in transaction.execute(sql, (session, *(f'%"kind":"{kind}"%' for kind in _KINDS)))]


def _nano(usd: float | None) -> int:
    return round((usd or 0) * 1e9)
