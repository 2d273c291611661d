"""SSO accounts: creating one when an OIDC provider signs a person in, and expiring its access.

Taking access from people whom the OIDC provider has not vouched for lately.

A provider does not tell us when it drops somebody. All that we see is that they no longer sign in. So the time of each
person's last sign-in is kept, and once it is too old their tokens are revoked and the provider's groups taken away.
"""

import asyncio
import re
import time
from collections.abc import Sequence

from tackroom.control.auth import tokens
from tackroom.control.auth.principals import principal_named
from tackroom.control.errors import Unauthenticated
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

# A row of `switches` has this and a person as its name. Its value is the time of their last sign-in, or `_EXPIRED`.
_PREFIX = "oidc sign-in of "
_EXPIRED = "expired"
_TICK_SECONDS = 60


def record_sign_in(transaction: Transaction, person: str) -> None:
    sql = "INSERT INTO switches VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    transaction.execute(sql, (_PREFIX + person, str(time.time())))


async def keep_expiring(plane: ControlPlane, max_age: float) -> None:
    while True:
        await _expire_due(plane, max_age)
        await asyncio.sleep(min(max_age, _TICK_SECONDS))


async def _expire_due(plane: ControlPlane, max_age: float) -> None:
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


def _expire(plane: ControlPlane, person: str, signed_in: str) -> bool:
    """False: they have just signed in again, or another replica was first."""
    with plane.store.database.transaction() as transaction:
        sql = "UPDATE switches SET value = ? WHERE name = ? AND value = ?"
        if not transaction.execute(sql, (_EXPIRED, _PREFIX + person, signed_in)).rowcount:
            return False
        transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 1", (person,))
        transaction.execute("DELETE FROM tokens WHERE principal = ?", (person,))
        audit.write(transaction, "tackroom", "principal.expired", principal=person)
    return True


# Why an account cannot take its address as its name: it is disabled or in use, or the address is not free.
_RESTS_ON_A_NAME = """
SELECT id FROM principals WHERE id = ? AND disabled = 1
UNION SELECT principal FROM grants WHERE principal = ?
UNION SELECT member FROM members WHERE member = ? AND from_oidc = 0
UNION SELECT starter FROM served WHERE starter = ?
UNION SELECT id FROM principals WHERE id = ? AND (subject IS NOT NULL OR disabled = 1)
"""


async def sign_in_with_oidc(
    plane: ControlPlane, subject: str, email: str | None, groups: Sequence[str]
) -> tokens.Token:
    """`subject` is the issuer and its id for the person. `email` is given only where the provider vouches for it.

    An address takes up the account that an admin made under that name, if nobody has. Nothing else does, or whoever
    could choose their own user name could be anybody.
    """
    known = plane.query("SELECT id, disabled FROM principals WHERE subject = ?", (subject,))
    if known and email and await _gives_up_its_name(plane, known[0][0], _as_name("person", email)):
        known = []
    person = known[0][0] if known else _as_name("person", email or f"oidc-{subject.rpartition(' ')[2]}")
    taken = plane.query("SELECT subject, disabled FROM principals WHERE id = ?", (person,))
    if taken and taken[0][0] != subject and (taken[0][0] or not email or "@" not in email):
        raise Unauthenticated(f"{person} is somebody else's account here. Ask an admin.")
    if taken and taken[0][1]:
        raise Unauthenticated(f"{person} is disabled. Ask an admin.")
    # First, so that the groups and the token that follow cannot be taken for an earlier sign-in's.
    with plane.store.database.transaction() as transaction:
        record_sign_in(transaction, person)
    teams = sorted({_as_name("group", group) for group in groups if group.strip()})
    before = plane.query("SELECT team FROM members WHERE member = ? AND from_oidc = 1", (person,))
    if not known or teams != sorted(team for (team,) in before):
        async with plane.audited_transaction(
            person, "principal.saved", principal=person, oidc_groups=teams
        ) as transaction:
            transaction.executemany(
                "INSERT INTO principals (id) VALUES (?) ON CONFLICT DO NOTHING", zip([person, *teams])
            )
            transaction.execute("UPDATE principals SET subject = ? WHERE id = ?", (subject, person))
            transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 1", (person,))
            transaction.executemany(
                "INSERT INTO members VALUES (?, ?, 1) ON CONFLICT DO NOTHING", [(person, team) for team in teams]
            )
        await enforce(plane)
    return await tokens.issue(plane, person, "browser", person, "by OIDC", tokens.BROWSER_SECONDS)


async def _gives_up_its_name(plane: ControlPlane, nameless: str, address: str) -> bool:
    """Close an account that was made before the provider vouched for its address, if nothing rests on its name.

    One that has roles or sessions keeps its name. Under two names, a person could approve their own work.
    """
    if not nameless.startswith("person:oidc-") or "@" in nameless or "@" not in address:
        return False
    if plane.query(_RESTS_ON_A_NAME, (nameless, nameless, nameless, nameless, address)):
        return False
    async with plane.audited_transaction(
        nameless, "principal.saved", principal=nameless, disabled=True, now=address
    ) as transaction:
        transaction.execute("UPDATE principals SET subject = NULL, disabled = 1 WHERE id = ?", (nameless,))
        transaction.execute("DELETE FROM members WHERE member = ?", (nameless,))
        transaction.execute("DELETE FROM tokens WHERE principal = ?", (nameless,))
    return True


def _as_name(kind: str, text: str) -> str:
    return principal_named(f"{kind}:{re.sub(r'[ ]+', '-', text.strip())}")
