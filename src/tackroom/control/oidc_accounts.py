"""The account of a person whom an identity provider has signed in."""

import re
from collections.abc import Sequence

from tackroom.control import oidc_expiry, tokens
from tackroom.control.enforcement import enforce
from tackroom.control.errors import Unauthenticated
from tackroom.control.people import principal_named
from tackroom.control.plane import Plane

# Why an account cannot take its address as its name: it is disabled or in use, or the address is not free.
_RESTS_ON_A_NAME = """
SELECT id FROM principals WHERE id = ? AND disabled = 1
UNION SELECT principal FROM grants WHERE principal = ?
UNION SELECT member FROM members WHERE member = ? AND from_oidc = 0
UNION SELECT starter FROM served WHERE starter = ?
UNION SELECT id FROM principals WHERE id = ? AND (subject IS NOT NULL OR disabled = 1)
"""


async def sign_in_with_oidc(plane: Plane, subject: str, email: str | None, groups: Sequence[str]) -> tokens.Token:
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
        oidc_expiry.record_sign_in(transaction, person)
    teams = sorted({_as_name("group", group) for group in groups if group.strip()})
    before = plane.query("SELECT team FROM members WHERE member = ? AND from_oidc = 1", (person,))
    if not known or teams != sorted(team for (team,) in before):
        async with plane.deed(person, "principal.saved", principal=person, oidc_groups=teams) as transaction:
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


async def _gives_up_its_name(plane: Plane, nameless: str, address: str) -> bool:
    """Close an account that was made before the provider vouched for its address, if nothing rests on its name.

    One that has roles or sessions keeps its name. Under two names, a person could approve their own work.
    """
    if not nameless.startswith("person:oidc-") or "@" in nameless or "@" not in address:
        return False
    if plane.query(_RESTS_ON_A_NAME, (nameless, nameless, nameless, nameless, address)):
        return False
    async with plane.deed(nameless, "principal.saved", principal=nameless, disabled=True, now=address) as transaction:
        transaction.execute("UPDATE principals SET subject = NULL, disabled = 1 WHERE id = ?", (nameless,))
        transaction.execute("DELETE FROM members WHERE member = ?", (nameless,))
        transaction.execute("DELETE FROM tokens WHERE principal = ?", (nameless,))
    return True


def _as_name(kind: str, text: str) -> str:
    return principal_named(f"{kind}:{re.sub(r'[ ]+', '-', text.strip())}")
