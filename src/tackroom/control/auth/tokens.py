"""Tokens: for the API, for a browser, for one sign-in, and for an agent. Only their digests are kept."""

import math
import os
import secrets
import time
from dataclasses import replace
from typing import Literal

from tackroom.control.auth.directory import caller_named
from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.errors import Forbidden, Hidden, NotFound, Unauthenticated
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.sessions.result import timestamp

Kind = Literal["api", "browser", "link", "agent"]

PREFIX = "tkr_"
DAY = 86_400
BROWSER_SECONDS = DAY // 2
LINK_SECONDS = DAY
API_SECONDS = 30 * DAY
LONGEST_SECONDS = 366 * DAY
TOKENS_EACH = 200
_LONGEST_LINE = 10
FIRST_ADMIN = "person:admin"


@frozen
class Token:
    """`secret` is there once, when it is made."""

    id: str
    kind: Kind
    principal: str
    name: str
    created: str
    expires: str
    secret: str | None = None


async def authenticate(plane: ControlPlane, secret: str, *kinds: Kind) -> Caller:
    found = plane.query(
        "SELECT kind, principal, session, behind, id FROM tokens WHERE digest = ? AND expires > ? "
        "AND principal NOT IN (SELECT id FROM principals WHERE disabled = 1)",
        (digest(secret), time.time()),
    )
    if not found or found[0][0] not in kinds:
        raise Unauthenticated("The token is wrong, has expired or was revoked. Sign in, or make a new one.")
    kind, principal, session, behind, token = found[0]
    return replace(
        await caller_named(plane, principal, behind), session=session, token=token if kind == "api" else None
    )


async def issue(
    plane: ControlPlane,
    by: str,
    kind: Kind,
    principal: str,
    name: str,
    seconds: float,
    *,
    session: str | None = None,
    behind: str | None = None,
    line: str | None = None,
) -> Token:
    """`line` holds the ids of the tokens that this one descends from. Revoking any of them revokes it too."""
    now = time.time()
    token = f"t{os.urandom(6).hex()}"
    secret = PREFIX + secrets.token_urlsafe(32)
    made = Token(token, kind, principal, name, timestamp(now), timestamp(now + seconds), secret)
    line = f"{line or ''} {token}"
    action = "signed_in" if kind == "browser" else "token.issued"
    shown = {"token": token, "kind": kind, "principal": principal, "name": name, "expires": made.expires}
    async with plane.audited_transaction(by, action, "", session or "", **shown) as transaction:
        transaction.execute("DELETE FROM tokens WHERE expires <= ?", (now,))
        row = (token, digest(secret), kind, principal, name, now, now + seconds, session, behind, line)
        transaction.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
    return made


async def create(plane: ControlPlane, caller: Caller, principal: str | None, name: str, seconds: float) -> Token:
    """Anybody's own, or an admin's for a service account. Nobody makes one in another person's name."""
    caller.require_no_agent("make tokens")
    if (principal := principal or caller.id) != caller.id:
        caller.require("admin", EVERYTHING)
        _require_account(plane, principal, "service")
    if seconds > LONGEST_SECONDS:
        raise UsageError(f"A token lasts {LONGEST_SECONDS // DAY} days at most. Give a shorter time.")
    sql = "SELECT COUNT(*) FROM tokens WHERE principal = ? AND kind = 'api' AND expires > ?"
    if plane.query(sql, (principal, time.time()))[0][0] >= TOKENS_EACH:
        raise Forbidden(f"{principal} has {TOKENS_EACH} tokens, which is the limit. Revoke some.")
    # A token that is made with another ends with it. Otherwise a stolen one could outlive its revocation and expiry.
    sql = "SELECT line, expires FROM tokens WHERE id = ? AND principal = ?"
    line, expires = next(iter(plane.query(sql, (caller.token, principal))), (None, math.inf))
    if line and line.count(" ") >= _LONGEST_LINE:
        raise Forbidden(
            "This token was itself made with a token, too many times over. Make the new one in the console."
        )
    return await issue(plane, caller.id, "api", principal, name, min(seconds, expires - time.time()), line=line)


async def invite(plane: ControlPlane, caller: Caller, person: str) -> Token:
    """Its `secret` is the whole link."""
    caller.require("admin", EVERYTHING)
    _require_account(plane, person, "person")
    return await _link(plane, caller.id, person)


async def _link(plane: ControlPlane, by: str, person: str) -> Token:
    token = await issue(plane, by, "link", person, "sign-in link", LINK_SECONDS)
    return replace(token, secret=f"{plane.url}/sign-in/link?token={token.secret}")


def _require_account(plane: ControlPlane, principal: str, kind: str) -> None:
    if not principal.startswith(f"{kind}:") or not plane.query("SELECT 1 FROM principals WHERE id = ?", (principal,)):
        raise UsageError(f"'{principal}' is no {kind}:NAME that this server knows. Add it first.")


async def redeem(plane: ControlPlane, link: str, kind: Literal["api", "browser"]) -> Token:
    """A link works once."""
    sql = "DELETE FROM tokens WHERE digest = ? AND kind = 'link'"
    try:
        caller = await authenticate(plane, secret := link.strip().rpartition("token=")[2], "link")
    except Unauthenticated:
        caller = None
    if caller is None or not plane.execute(sql, (digest(secret),)):
        raise Unauthenticated("This link was used, or has expired. Ask an admin for a new one.")
    plane.execute("INSERT INTO switches VALUES ('claimed', '') ON CONFLICT DO NOTHING")
    return await issue(
        plane, caller.id, kind, caller.id, "by a link", API_SECONDS if kind == "api" else BROWSER_SECONDS
    )


async def admin_link(plane: ControlPlane, by: str, *, again: bool) -> str | None:
    """For whoever runs the server: until somebody has signed in, and `again` when they are locked out."""
    if not again and plane.query("SELECT 1 FROM switches WHERE name = 'claimed'"):
        return None
    async with plane.audited_transaction(
        by, "role.granted", principal=FIRST_ADMIN, role="admin", scope=EVERYTHING
    ) as transaction:
        transaction.execute(
            "INSERT INTO principals (id) VALUES (?) ON CONFLICT (id) DO UPDATE SET disabled = 0", (FIRST_ADMIN,)
        )
        grant = (f"g{os.urandom(6).hex()}", FIRST_ADMIN, EVERYTHING)
        transaction.execute("INSERT INTO grants VALUES (?, ?, 'admin', ?) ON CONFLICT DO NOTHING", grant)
        transaction.execute("DELETE FROM tokens WHERE principal = ? AND kind = 'link'", (FIRST_ADMIN,))
    return (await _link(plane, by, FIRST_ADMIN)).secret


async def listed(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Token]:
    """One's own. An admin of the server sees everybody's."""
    rows = plane.query(
        "SELECT id, kind, principal, name, created, expires FROM tokens "
        "WHERE expires > ? AND kind <> 'agent' AND principal = COALESCE(?, principal)",
        (time.time(), None if caller.may("admin", EVERYTHING) else caller.id),
    )
    found = [Token(row[0], row[1], row[2], row[3], timestamp(row[4]), timestamp(row[5])) for row in rows]
    return by_name(found, limit, before, lambda token: token.id)


async def revoke(plane: ControlPlane, caller: Caller, token: str) -> None:
    message = f"There is no token '{token}'."
    if not (found := plane.query("SELECT principal FROM tokens WHERE id = ? AND kind <> 'agent'", (token,))):
        raise NotFound(message)
    if found[0][0] != caller.id and not caller.may("admin", EVERYTHING):
        raise Hidden(message)
    async with plane.audited_transaction(caller.id, "token.revoked", token=token, principal=found[0][0]) as transaction:
        transaction.execute("DELETE FROM tokens WHERE line LIKE ?", (f"% {token}%",))


async def sign_out(plane: ControlPlane, caller: Caller, secret: str) -> None:
    async with plane.audited_transaction(caller.id, "signed_out") as transaction:
        transaction.execute("DELETE FROM tokens WHERE digest = ?", (digest(secret),))
