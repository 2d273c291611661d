"""Taking access from people whom the OIDC provider has not vouched for lately.

A provider does not tell us when it drops somebody. All that we see is that they no longer sign in. So the time of each
person's last sign-in is kept, and once it is too old their tokens are revoked and the provider's groups taken away.
"""

import asyncio
import time

from tackroom.control.enforcement import enforce
from tackroom.control.plane import Plane
from tackroom.journal import audit
from tackroom.journal.database import Transaction

# A row of `switches` has this and a person as its name. Its value is the time of their last sign-in, or `_EXPIRED`.
_PREFIX = "oidc sign-in of "
_EXPIRED = "expired"
_TICK_SECONDS = 60


def record_sign_in(transaction: Transaction, person: str) -> None:
    sql = "INSERT INTO switches VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    transaction.execute(sql, (_PREFIX + person, str(time.time())))


async def keep_expiring(plane: Plane, max_age: float) -> None:
    while True:
        await _expire_due(plane, max_age)
        await asyncio.sleep(min(max_age, _TICK_SECONDS))


async def _expire_due(plane: Plane, max_age: float) -> None:
    sql = "SELECT id, value FROM principals LEFT JOIN switches ON name = ? || id WHERE subject IS NOT NULL"
    any_expired = False
    for person, signed_in in plane.query(sql, (_PREFIX,)):
        if signed_in is None:
            # With no sign-in on record, the time counts from now.
            with plane.store.database.transaction() as transaction:
                record_sign_in(transaction, person)
        elif signed_in != _EXPIRED and float(signed_in) + max_age <= time.time():
            any_expired |= _expire(plane, person, signed_in)
    if any_expired:
        await enforce(plane)


def _expire(plane: Plane, person: str, signed_in: str) -> bool:
    """False: they have just signed in again, or another replica was first."""
    with plane.store.database.transaction() as transaction:
        sql = "UPDATE switches SET value = ? WHERE name = ? AND value = ?"
        if not transaction.execute(sql, (_EXPIRED, _PREFIX + person, signed_in)).rowcount:
            return False
        transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 1", (person,))
        transaction.execute("DELETE FROM tokens WHERE principal = ?", (person,))
        audit.write(transaction, "tackroom", "principal.expired", principal=person)
    return True
