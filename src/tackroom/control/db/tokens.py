"""Tokens. Only their digests are stored.

No token gives more than the one that it was made with. It inherits when that person last signed in, from which the
limit on a sign-in's age counts. And all that descends from an API token ends with it, or a stolen one could outlive its
revocation. What a browser makes does not end with that browser's sign-in: a lost laptop must not take the phone along.
"""

import os
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import KW_ONLY, replace
from typing import Literal

from tackroom.control.auth.rights import Caller
from tackroom.control.db.base import Repository, exists
from tackroom.control.db.principals import ENABLED, read_caller
from tackroom.control.db.settings import set_switch
from tackroom.control.db.sign_in_limits import read_limits
from tackroom.control.errors import Conflict, Forbidden, Unauthenticated
from tackroom.core.errors import StoreError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.core.util.units import format_duration
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction, placeholders
from tackroom.sessions.result import timestamp

Kind = Literal["api", "browser", "link", "device", "agent"]

PREFIX = "tkr_"
TOKENS_EACH = 200
# A sign-in is renewed at most this often, so that a request seldom costs a write.
RENEW_SECONDS = 60
_MOST_ANCESTORS = 10
_INVALID = "The token is wrong, has expired or was revoked. Sign in, or make a new one."
_VALID = f"expires > ? AND principal {ENABLED}"


@frozen
class Token:
    """A token for the API, a browser or an agent, or a link from an admin or for one's own `device`.

    `secret` is there once, when it is made. A browser's has its `device` and when it was last `used`, and its `expires`
    moves on with use. `current` marks the one that the request came with.
    """

    id: str
    kind: Kind
    principal: str
    name: str
    created: str
    expires: str
    secret: str | None = None
    device: str | None = None
    used: str | None = None
    current: bool = False


@frozen
class TokenSpec:
    """A token to issue."""

    _: KW_ONLY
    kind: Kind
    principal: str
    name: str
    # None for a browser's, which lasts as the limits on sign-ins say.
    seconds: float | None = None
    device: str | None = None
    # For an agent's: the session that holds it, and who started that.
    session: str | None = None
    behind: str | None = None


@frozen
class Origin:
    """What a token inherits."""

    _: KW_ONLY
    # When the person came in by an admin's link or through the provider.
    began: float
    from_oidc: bool = False
    # The ids of the tokens that it is revoked with, each after a space, and when the last API token of those expires.
    ancestors: str = ""
    ends: float | None = None


class TokenRepository(Repository):
    async def authenticate(self, secret: str, kinds: Collection[Kind], *, renew: bool = False) -> Caller:
        """Whose token this is. Raises `Unauthenticated` unless it is valid, and of one of these kinds."""
        now = time.time()

        def read() -> tuple[Caller, float | None]:
            sql = f"SELECT kind, principal, session, behind, id, used FROM tokens WHERE digest = ? AND {_VALID}"
            found = self._database.query(sql, (digest(secret), now))
            if not found or found[0][0] not in kinds:
                raise Unauthenticated(_INVALID)
            _, principal, session, behind, token_id, used = found[0]
            return replace(read_caller(self._database, principal, behind), session=session, token=token_id), used

        caller, used = await self._database.run(read)
        if renew and used is not None and used + RENEW_SECONDS <= now:
            # With a full disk, an admin must still be able to read the console.
            with suppress(StoreError):
                await self._transact(lambda transaction: _renew(transaction, digest(secret)))
        return caller

    async def issue(self, actor: str, spec: TokenSpec) -> Token:
        return await self._transact(lambda transaction: issue(transaction, actor, spec))

    async def issue_for_api(self, caller: Caller, principal: str, name: str, seconds: float) -> Token:
        """Issue an API token, within the limits on how many there are and on tokens that are made with tokens."""

        def save(transaction: Transaction) -> Token:
            spec = TokenSpec(kind="api", principal=principal, name=name, seconds=seconds)
            origin, _ = _made_with(transaction, caller.token)
            _require_room(transaction, principal, "api")
            if principal != caller.id:
                return issue(transaction, caller.id, spec)
            if len(origin.ancestors.split()) >= _MOST_ANCESTORS:
                raise Forbidden(
                    "This token was itself made with a token, too many times over. Make the new one in the console."
                )
            return issue(transaction, caller.id, spec, origin)

        return await self._transact(save)

    async def issue_for_device(self, caller: Caller, seconds: float) -> Token:
        """Issue a link for a device of the caller's own. It replaces the last that was made with the same token."""

        def save(transaction: Transaction) -> Token:
            origin, _ = _made_with(transaction, caller.token)
            _require_within_max_age(transaction, origin)
            _require_room(transaction, caller.id, "browser")
            parent = f" {caller.token}"
            transaction.execute("DELETE FROM tokens WHERE kind = 'device' AND line LIKE ?", (f"{parent} %",))
            spec = TokenSpec(kind="device", principal=caller.id, name="link for a device", seconds=seconds)
            return issue(transaction, caller.id, spec, replace(origin, ancestors=parent))

        return await self._transact(save)

    async def owner_of_link(self, secret: str) -> str | None:
        """Whom a link would sign in. None: it is not valid."""
        sql = f"SELECT principal FROM tokens WHERE digest = ? AND kind IN ('link', 'device') AND {_VALID}"
        found = await self._database.fetch(sql, (digest(secret), time.time()))
        return found[0][0] if found else None

    async def redeem_for_api(self, secret: str, seconds: float) -> Token | None:
        """Use up an admin's link, for an API token of its person. None: it is not valid."""

        def exchange(transaction: Transaction) -> Token | None:
            if (link := _use_up(transaction, secret, "link")) is None:
                return None
            person, _ = link
            set_switch(transaction, "claimed", "")
            spec = TokenSpec(kind="api", principal=person, name="by a link", seconds=seconds)
            return issue(transaction, person, spec)

        return await self._transact(exchange)

    async def redeem_for_browser(self, secret: str, device: str) -> Token | None:
        """Use up a link of either kind, for a browser's sign-in. None: it is not valid."""

        def exchange(transaction: Transaction) -> Token | None:
            if link := _use_up(transaction, secret, "link"):
                person, _ = link
                set_switch(transaction, "claimed", "")
                origin = None
                name = "by a link"
            elif link := _use_up(transaction, secret, "device"):
                person, line = link
                origin, parent = _made_with(transaction, line.split()[0])
                _require_within_max_age(transaction, origin)
                name = f"added with {parent}"
            else:
                return None
            spec = TokenSpec(kind="browser", principal=person, name=name, device=device)
            return issue(transaction, person, spec, origin)

        return await self._transact(exchange)

    async def unexpired(self, principal: str | None) -> list[Token]:
        """A principal's tokens, or with None everybody's. Agents' are left out."""
        rows = await self._database.fetch(
            "SELECT id, kind, principal, name, created, expires, device, used FROM tokens "
            "WHERE expires > ? AND kind <> 'agent' AND principal = COALESCE(?, principal)",
            (time.time(), principal),
        )
        return [
            Token(
                id=token_id,
                kind=kind,
                principal=owner,
                name=name,
                created=timestamp(created),
                expires=timestamp(expires),
                device=device,
                used=used and timestamp(used),
            )
            for token_id, kind, owner, name, created, expires, device, used in rows
        ]

    async def owner_of(self, token_id: str) -> str | None:
        found = await self._database.fetch("SELECT principal FROM tokens WHERE id = ? AND kind <> 'agent'", (token_id,))
        return found[0][0] if found else None

    async def revoke(self, actor: str, token_id: str, owner: str) -> None:
        """Revoke a token, and all that end with it."""
        await self._transact(lambda transaction: _revoke(transaction, actor, token_id, owner))

    async def end_other_sign_ins(self, caller: Caller) -> int:
        """End the caller's sign-ins but the one that they call with, and all their links. Gives how many sign-ins."""

        def end(transaction: Transaction) -> int:
            others = transaction.execute(
                "SELECT id, kind FROM tokens "
                "WHERE principal = ? AND kind IN ('browser', 'link', 'device') AND id <> ? AND expires > ?",
                (caller.id, caller.token, time.time()),
            ).fetchall()
            for token_id, _ in others:
                _revoke(transaction, caller.id, token_id, caller.id)
            return sum(kind == "browser" for _, kind in others)

        return await self._transact(end)

    async def sign_out(self, caller: Caller) -> None:
        def delete(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM tokens WHERE line LIKE ?", (f"% {caller.token}%",))
            audit.write(transaction, caller.id, "signed_out")

        await self._transact(delete)

    async def delete_agent_token(self, secret: str) -> None:
        await self._execute("DELETE FROM tokens WHERE digest = ?", (digest(secret),))

    async def delete_all_agent_tokens(self) -> None:
        await self._execute("DELETE FROM tokens WHERE kind = 'agent'")


def _renew(transaction: Transaction, secret_digest: str) -> None:
    now = time.time()
    sql = "SELECT id, began, from_oidc, ends FROM tokens WHERE digest = ? AND expires > ?"
    for token_id, began, from_oidc, ends in transaction.execute(sql, (secret_digest, now)).fetchall():
        expires = read_limits(transaction).expiry(used=now, began=began, from_oidc=from_oidc, ends=ends)
        transaction.execute("UPDATE tokens SET used = ?, expires = ? WHERE id = ?", (now, expires, token_id))


def _revoke(transaction: Transaction, actor: str, token_id: str, owner: str) -> None:
    transaction.execute("DELETE FROM tokens WHERE line LIKE ?", (f"% {token_id}%",))
    audit.write(transaction, actor, "token.revoked", token=token_id, principal=owner)


def _use_up(transaction: Transaction, secret: str, kind: Kind) -> tuple[str, str] | None:
    """Delete a valid link of this kind, and give its person and its line."""
    sql = f"DELETE FROM tokens WHERE digest = ? AND kind = ? AND {_VALID} RETURNING principal, line"
    return next(iter(transaction.execute(sql, (digest(secret), kind, time.time())).fetchall()), None)


def _made_with(transaction: Transaction, token_id: str | None) -> tuple[Origin, str]:
    """What a token that is made with this one inherits, and how a person would name this one."""
    sql = f"SELECT kind, name, device, line, expires, began, from_oidc, ends FROM tokens WHERE id = ? AND {_VALID}"
    found = transaction.execute(sql, (token_id, time.time())).fetchall()
    if not found:
        raise Unauthenticated(_INVALID)
    ((kind, name, device, line, expires, began, from_oidc, ends),) = found
    origin = Origin(began=began, from_oidc=bool(from_oidc))
    if kind == "api":
        return replace(origin, ancestors=line, ends=expires), f"the token {name}"
    return replace(origin, ancestors=line.rpartition(" ")[0], ends=ends), device or "another browser"


def _require_room(transaction: Transaction, principal: str, kind: Kind) -> None:
    sql = "SELECT COUNT(*) FROM tokens WHERE principal = ? AND kind = ? AND expires > ?"
    ((count,),) = transaction.execute(sql, (principal, kind, time.time())).fetchall()
    if count >= TOKENS_EACH:
        what = "tokens" if kind == "api" else "sign-ins"
        raise Forbidden(f"{principal} has {TOKENS_EACH} {what}, which is the limit. Revoke some.")


def _require_within_max_age(transaction: Transaction, origin: Origin) -> None:
    max_age = read_limits(transaction).max_age
    if origin.began + max_age <= time.time():
        raise Forbidden(
            f"This token comes from a sign-in over {format_duration(max_age)} ago, which is this server's limit. "
            "Sign in through your organisation, or ask an admin for a link."
        )


def issue(transaction: Transaction, actor: str, spec: TokenSpec, origin: Origin | None = None) -> Token:
    """Store a new token. With no `origin`, it inherits nothing."""
    is_active = exists(transaction, "SELECT 1 FROM principals WHERE id = ? AND disabled = 0", spec.principal)
    if not is_active and spec.kind != "agent":
        raise Conflict(f"Somebody has just disabled or removed {spec.principal}.")
    now = time.time()
    origin = origin or Origin(began=now)
    used = None
    if spec.seconds is None:
        used = now
        limits = read_limits(transaction)
        expires = limits.expiry(used=now, began=origin.began, from_oidc=origin.from_oidc, ends=origin.ends)
    else:
        expires = min(now + spec.seconds, origin.ends or now + spec.seconds)
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token(
        id=f"t{os.urandom(6).hex()}",
        kind=spec.kind,
        principal=spec.principal,
        name=spec.name,
        created=timestamp(now),
        expires=timestamp(expires),
        secret=secret,
        device=spec.device,
    )
    row = {
        "id": token.id,
        "digest": digest(secret),
        "kind": spec.kind,
        "principal": spec.principal,
        "name": spec.name,
        "created": now,
        "expires": expires,
        "session": spec.session,
        "behind": spec.behind,
        "line": f"{origin.ancestors} {token.id}",
        "began": origin.began,
        "from_oidc": int(origin.from_oidc),
        "used": used,
        "device": spec.device,
        "ends": origin.ends,
    }
    transaction.execute("DELETE FROM tokens WHERE expires <= ?", (now,))
    transaction.execute(f"INSERT INTO tokens ({', '.join(row)}) VALUES ({placeholders([*row])})", [*row.values()])
    audit.write(
        transaction,
        actor,
        "signed_in" if spec.kind == "browser" else "token.issued",
        session=spec.session or "",
        token=token.id,
        kind=spec.kind,
        principal=spec.principal,
        name=spec.name,
        device=spec.device,
        expires=token.expires,
    )
    return token
