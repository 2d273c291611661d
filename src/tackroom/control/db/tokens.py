"""Tokens. Only their digests are stored."""

import os
import secrets
import time
from collections.abc import Collection
from dataclasses import KW_ONLY, replace
from typing import Literal

from tackroom.control.auth.rights import Caller
from tackroom.control.db.base import Repository, exists
from tackroom.control.db.principals import ENABLED, read_caller
from tackroom.control.db.settings import set_switch
from tackroom.control.errors import Forbidden, Unauthenticated
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction
from tackroom.sessions.result import timestamp

Kind = Literal["api", "browser", "link", "agent"]

PREFIX = "tkr_"
TOKENS_EACH = 200
_MOST_ANCESTORS = 10
_INVALID = "The token is wrong, has expired or was revoked. Sign in, or make a new one."


@frozen
class Token:
    """A token for the API, a browser, one sign-in or an agent. `secret` is there once, when it is made."""

    id: str
    kind: Kind
    principal: str
    name: str
    created: str
    expires: str
    secret: str | None = None


@frozen
class TokenSpec:
    """A token to issue."""

    _: KW_ONLY
    kind: Kind
    principal: str
    name: str
    seconds: float
    # For an agent's: the session that holds it, and who started that.
    session: str | None = None
    behind: str | None = None


class TokenRepository(Repository):
    async def authenticate(self, secret: str, kinds: Collection[Kind]) -> Caller:
        """Whose token this is. Raises `Unauthenticated` unless it is valid, and of one of these kinds."""

        def read() -> Caller:
            found = self._database.query(
                "SELECT kind, principal, session, behind, id FROM tokens "
                f"WHERE digest = ? AND expires > ? AND principal {ENABLED}",
                (digest(secret), time.time()),
            )
            if not found or found[0][0] not in kinds:
                raise Unauthenticated(_INVALID)
            kind, principal, session, behind, token_id = found[0]
            caller = read_caller(self._database, principal, behind)
            return replace(caller, session=session, token=token_id if kind == "api" else None)

        return await self._database.run(read)

    async def issue(self, actor: str, spec: TokenSpec) -> Token:
        return await self._transact(lambda transaction: issue(transaction, actor, spec))

    async def issue_for_api(self, caller: Caller, principal: str, name: str, seconds: float) -> Token:
        """Issue an API token, within the limits on how many there are and on tokens that are made with tokens."""

        def save(transaction: Transaction) -> Token:
            now = time.time()
            spec = TokenSpec(kind="api", principal=principal, name=name, seconds=seconds)
            if not exists(transaction, f"SELECT 1 WHERE ? {ENABLED}", caller.id):
                raise Unauthenticated(_INVALID)
            sql = "SELECT COUNT(*) FROM tokens WHERE principal = ? AND kind = 'api' AND expires > ?"
            ((count,),) = transaction.execute(sql, (principal, now)).fetchall()
            if count >= TOKENS_EACH:
                raise Forbidden(f"{principal} has {TOKENS_EACH} tokens, which is the limit. Revoke some.")
            if caller.token is None or principal != caller.id:
                return issue(transaction, caller.id, spec)
            # A token that is made with another ends with it. Otherwise a stolen one could outlive its revocation.
            sql = "SELECT line, expires FROM tokens WHERE id = ? AND expires > ?"
            parent = transaction.execute(sql, (caller.token, now)).fetchall()
            if not parent:
                raise Unauthenticated(_INVALID)
            ((ancestors, expires),) = parent
            if len(ancestors.split()) >= _MOST_ANCESTORS:
                raise Forbidden(
                    "This token was itself made with a token, too many times over. Make the new one in the console."
                )
            return issue(transaction, caller.id, replace(spec, seconds=min(seconds, expires - now)), ancestors)

        return await self._transact(save)

    async def redeem_link(self, secret: str, kind: Kind, seconds: float) -> Token | None:
        """Use up a sign-in link, for a token of its person. None: it is not valid."""

        def exchange(transaction: Transaction) -> Token | None:
            found = transaction.execute(
                f"DELETE FROM tokens WHERE digest = ? AND kind = 'link' AND expires > ? AND principal {ENABLED} "
                "RETURNING principal",
                (digest(secret), time.time()),
            ).fetchall()
            if not found:
                return None
            ((person,),) = found
            set_switch(transaction, "claimed", "")
            return issue(transaction, person, TokenSpec(kind=kind, principal=person, name="by a link", seconds=seconds))

        return await self._transact(exchange)

    async def unexpired(self, principal: str | None) -> list[Token]:
        """A principal's tokens, or with None everybody's. Agents' are left out."""
        rows = await self._database.fetch(
            "SELECT id, kind, principal, name, created, expires FROM tokens "
            "WHERE expires > ? AND kind <> 'agent' AND principal = COALESCE(?, principal)",
            (time.time(), principal),
        )
        return [
            Token(token_id, kind, owner, name, created=timestamp(created), expires=timestamp(expires))
            for token_id, kind, owner, name, created, expires in rows
        ]

    async def owner_of(self, token_id: str) -> str | None:
        found = await self._database.fetch("SELECT principal FROM tokens WHERE id = ? AND kind <> 'agent'", (token_id,))
        return found[0][0] if found else None

    async def revoke(self, actor: str, token_id: str, owner: str) -> None:
        """Revoke a token, and all that were made with it."""

        def delete(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM tokens WHERE line LIKE ?", (f"% {token_id}%",))
            audit.write(transaction, actor, "token.revoked", token=token_id, principal=owner)

        await self._transact(delete)

    async def sign_out(self, actor: str, secret: str) -> None:
        def delete(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM tokens WHERE digest = ?", (digest(secret),))
            audit.write(transaction, actor, "signed_out")

        await self._transact(delete)

    async def delete_agent_token(self, secret: str) -> None:
        await self._execute("DELETE FROM tokens WHERE digest = ?", (digest(secret),))

    async def delete_all_agent_tokens(self) -> None:
        await self._execute("DELETE FROM tokens WHERE kind = 'agent'")


def issue(transaction: Transaction, actor: str, spec: TokenSpec, ancestors: str = "") -> Token:
    """Store a new token. `ancestors` has the ids of those that it descends from, each after a space."""
    now = time.time()
    expires = now + spec.seconds
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token(
        id=f"t{os.urandom(6).hex()}",
        kind=spec.kind,
        principal=spec.principal,
        name=spec.name,
        created=timestamp(now),
        expires=timestamp(expires),
        secret=secret,
    )
    transaction.execute("DELETE FROM tokens WHERE expires <= ?", (now,))
    transaction.execute(
        "INSERT INTO tokens (id, digest, kind, principal, name, created, expires, session, behind, line) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            token.id,
            digest(secret),
            spec.kind,
            spec.principal,
            spec.name,
            now,
            expires,
            spec.session,
            spec.behind,
            f"{ancestors} {token.id}",
        ),
    )
    audit.write(
        transaction,
        actor,
        "signed_in" if spec.kind == "browser" else "token.issued",
        session=spec.session or "",
        token=token.id,
        kind=spec.kind,
        principal=spec.principal,
        name=spec.name,
        expires=token.expires,
    )
    return token
