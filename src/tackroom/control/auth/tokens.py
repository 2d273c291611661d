"""Making, listing and revoking API tokens and sign-in links."""

from dataclasses import replace

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.db.sign_in_limits import DAY
from tackroom.control.db.tokens import Token, TokenSpec
from tackroom.control.errors import Hidden, NotFound, Unauthenticated
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.core.errors import UsageError

LINK_SECONDS = DAY
API_SECONDS = 30 * DAY
LONGEST_SECONDS = 366 * DAY
FIRST_ADMIN = "person:admin"


async def create(plane: ControlPlane, caller: Caller, principal: str | None, name: str, seconds: float) -> Token:
    """Make an API token: one's own, or as an admin a service account's. Nobody makes one in another person's name."""
    caller.require_no_agent("make tokens")
    principal = principal or caller.id
    if principal != caller.id:
        caller.require("admin", EVERYTHING)
        await _require_account(plane, principal, "service")
    if seconds > LONGEST_SECONDS:
        raise UsageError(f"A token lasts {LONGEST_SECONDS // DAY} days at most. Give a shorter time.")
    return await plane.db.tokens.issue_for_api(caller, principal, name, seconds)


async def invite(plane: ControlPlane, caller: Caller, person: str) -> Token:
    """Make a sign-in link. The token's `secret` is the whole link."""
    caller.require("admin", EVERYTHING)
    await _require_account(plane, person, "person")
    return await _issue_link(plane, caller.id, person)


async def _issue_link(plane: ControlPlane, actor: str, person: str) -> Token:
    spec = TokenSpec(kind="link", principal=person, name="sign-in link", seconds=LINK_SECONDS)
    return as_link(plane, await plane.db.tokens.issue(actor, spec))


def as_link(plane: ControlPlane, token: Token) -> Token:
    return replace(token, secret=f"{plane.url}/sign-in/link?token={token.secret}")


def secret_in(link: str) -> str:
    return link.strip().rpartition("token=")[2]


async def _require_account(plane: ControlPlane, principal: str, kind: str) -> None:
    found = await plane.db.principals.get(principal)
    if not principal.startswith(f"{kind}:") or found is None:
        raise UsageError(f"'{principal}' is no {kind}:NAME that this server knows. Add it first.")
    if found.disabled:
        raise UsageError(f"{principal} is disabled. Make the account active first.")


async def redeem(plane: ControlPlane, link: str) -> Token:
    """Exchange an admin's sign-in link for an API token. A link works once."""
    token = await plane.db.tokens.redeem_for_api(secret_in(link), API_SECONDS)
    if token is None:
        raise Unauthenticated("This link was used, has expired, or is only for a browser. Ask an admin for a new one.")
    return token


async def admin_link(plane: ControlPlane, actor: str, *, again: bool) -> str | None:
    """A link for whoever runs the server: until somebody has signed in, and `again` when they are locked out."""
    if not again and await plane.db.settings.is_claimed():
        return None
    await plane.db.principals.restore_admin(actor, FIRST_ADMIN)
    return (await _issue_link(plane, actor, FIRST_ADMIN)).secret


async def listed(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Token]:
    """A page of the caller's tokens. An admin of the server sees everybody's."""
    found = await plane.db.tokens.unexpired(None if caller.may("admin", EVERYTHING) else caller.id)
    marked = [replace(token, current=token.id == caller.token) for token in found]
    return by_name(marked, limit, before, lambda token: token.id)


async def revoke(plane: ControlPlane, caller: Caller, token_id: str) -> None:
    message = f"There is no token '{token_id}'."
    owner = await plane.db.tokens.owner_of(token_id)
    if owner is None:
        raise NotFound(message)
    if owner != caller.id and not caller.may("admin", EVERYTHING):
        raise Hidden(message)
    await plane.db.tokens.revoke(caller.id, token_id, owner)
