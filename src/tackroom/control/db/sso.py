"""SSO accounts: which principal an OIDC provider's subject is, its groups, and when it last signed in."""

import time
from collections.abc import Sequence

from tackroom.control.db.base import Repository, exists
from tackroom.control.db.principals import LAST_OIDC_SIGN_IN, add_principals
from tackroom.control.db.settings import set_switch
from tackroom.control.db.tokens import Origin, Token, TokenSpec, issue
from tackroom.control.errors import Unauthenticated
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

# In place of the time of a person's last sign-in.
_EXPIRED = "expired"
# Why an account cannot take its address as its name: it is disabled or in use, or the address is not free.
_KEEPS_ITS_NAME = """
SELECT id FROM principals WHERE id = ? AND disabled = 1
UNION SELECT principal FROM grants WHERE principal = ?
UNION SELECT member FROM members WHERE member = ? AND from_oidc = 0
UNION SELECT starter FROM served WHERE starter = ?
UNION SELECT id FROM principals WHERE id = ? AND (subject IS NOT NULL OR disabled = 1)
"""


class SsoRepository(Repository):
    async def sign_in(
        self, subject: str, name: str, groups: Sequence[str], *, is_address: bool, device: str
    ) -> tuple[Token, bool]:
        """Sign a subject in. Gives a browser's token, and whether their account or its groups have changed.

        `name` is for a subject that has no account yet. Only one that `is_address`, which the provider has verified,
        takes over an account that an admin made. Otherwise whoever could choose their user name could be anybody.
        """

        def save(transaction: Transaction) -> tuple[Token, bool]:
            found = transaction.execute("SELECT id FROM principals WHERE subject = ?", (subject,)).fetchall()
            known = found[0][0] if found else None
            if known and is_address and _close_unnamed_account(transaction, known, name):
                known = None
            person = known or name
            _require_own_account(transaction, person, subject, is_address)
            set_switch(transaction, LAST_OIDC_SIGN_IN + person, str(time.time()))
            before = transaction.execute("SELECT team FROM members WHERE member = ? AND from_oidc = 1", (person,))
            has_changed = {group for (group,) in before} != set(groups) or not known
            if has_changed:
                _save_account(transaction, person, subject, groups)
            spec = TokenSpec(kind="browser", principal=person, name="by OIDC", device=device)
            return issue(transaction, person, spec, Origin(began=time.time(), from_oidc=True)), has_changed

        return await self._transact(save)

    async def expire(self, max_age: float) -> bool:
        """Take the tokens and the provider's groups of all who last signed in longer ago. False: there was nobody."""

        def expire(transaction: Transaction) -> bool:
            now = time.time()
            sql = "SELECT id, value FROM principals LEFT JOIN switches ON name = ? || id WHERE subject IS NOT NULL"
            expired = []
            for person, signed_in in transaction.execute(sql, (LAST_OIDC_SIGN_IN,)).fetchall():
                if signed_in is None:
                    # With no sign-in on record, the time counts from now.
                    set_switch(transaction, LAST_OIDC_SIGN_IN + person, str(now))
                elif signed_in != _EXPIRED and float(signed_in) + max_age <= now:
                    expired.append(person)
            for person in expired:
                set_switch(transaction, LAST_OIDC_SIGN_IN + person, _EXPIRED)
                transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 1", (person,))
                transaction.execute("DELETE FROM tokens WHERE principal = ?", (person,))
                audit.write(transaction, "tackroom", "principal.expired", principal=person)
            return bool(expired)

        return await self._transact(expire)


def _require_own_account(transaction: Transaction, person: str, subject: str, is_address: bool) -> None:
    sql = "SELECT subject, disabled FROM principals WHERE id = ?"
    for owner, disabled in transaction.execute(sql, (person,)).fetchall():
        if owner != subject and (owner or not is_address):
            raise Unauthenticated(f"{person} is somebody else's account here. Ask an admin.")
        if disabled:
            raise Unauthenticated(f"{person} is disabled. Ask an admin.")


def _save_account(transaction: Transaction, person: str, subject: str, groups: Sequence[str]) -> None:
    add_principals(transaction, [person, *groups])
    transaction.execute("UPDATE principals SET subject = ? WHERE id = ?", (subject, person))
    transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 1", (person,))
    sql = "INSERT INTO members VALUES (?, ?, 1) ON CONFLICT DO NOTHING"
    transaction.executemany(sql, [(person, group) for group in groups])
    audit.write(transaction, person, "principal.saved", principal=person, oidc_groups=groups)


def _close_unnamed_account(transaction: Transaction, account: str, address: str) -> bool:
    """Close an account that was made before the provider verified its address, if nothing depends on its name.

    One that has roles or sessions keeps its name. Under two names, a person could approve their own work.
    """
    if not account.startswith("person:oidc-") or "@" in account:
        return False
    if exists(transaction, _KEEPS_ITS_NAME, account, account, account, account, address):
        return False
    transaction.execute("UPDATE principals SET subject = NULL, disabled = 1 WHERE id = ?", (account,))
    transaction.execute("DELETE FROM members WHERE member = ?", (account,))
    transaction.execute("DELETE FROM tokens WHERE principal = ?", (account,))
    audit.write(transaction, account, "principal.saved", principal=account, disabled=True, now=address)
    return True
