"""How long a browser's sign-in lasts. The limits are in the store, so that every replica has the same."""

import json
import time
from dataclasses import asdict

from tackroom.control.db.base import Repository
from tackroom.control.db.settings import set_switch
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction

DAY = 86_400
_SELECT = "SELECT value FROM switches WHERE name = 'sign-in limits'"


@frozen
class SignInLimits:
    """In seconds. A sign-in ends once it was not used for `idle`, and at `max_age` however much it is used.

    One through an SSO provider has `sso_idle` in place of `idle`. It is short, since signing in again takes one click
    and brings the person's groups up to date.
    """

    idle: float = 14.0 * DAY
    sso_idle: float = DAY / 2
    max_age: float = 90.0 * DAY

    def expiry(self, *, used: float, began: float, from_oidc: bool, ends: float | None) -> float:
        idle = self.sso_idle if from_oidc else self.idle
        renewed = min(used + idle, began + self.max_age)
        return renewed if ends is None else min(renewed, ends)


class SignInLimitRepository(Repository):
    async def get(self) -> SignInLimits:
        return _limits_in(await self._database.fetch(_SELECT))

    async def save(self, actor: str, limits: SignInLimits) -> None:
        """The limits hold at once for the sign-ins that there are. One that has ended does not come back."""

        def save(transaction: Transaction) -> None:
            set_switch(transaction, "sign-in limits", json.dumps(asdict(limits)))
            sql = "SELECT id, used, began, from_oidc, ends FROM tokens WHERE kind = 'browser' AND expires > ?"
            expiries = [
                (limits.expiry(used=used, began=began, from_oidc=from_oidc, ends=ends), token)
                for token, used, began, from_oidc, ends in transaction.execute(sql, (time.time(),)).fetchall()
            ]
            transaction.executemany("UPDATE tokens SET expires = ? WHERE id = ?", expiries)
            audit.write(transaction, actor, "server.sign_in_limits", **asdict(limits))

        await self._transact(save)


def read_limits(transaction: Transaction) -> SignInLimits:
    return _limits_in(transaction.execute(_SELECT).fetchall())


def _limits_in(rows: list[tuple[str]]) -> SignInLimits:
    return SignInLimits(**json.loads(rows[0][0])) if rows else SignInLimits()
