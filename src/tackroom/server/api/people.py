"""Principals, grants and tokens."""

from fastapi import APIRouter
from pydantic import Field

from tackroom.control.auth import principals, sign_ins, tokens
from tackroom.control.auth.rights import Role
from tackroom.control.db.principals import Grant, Principal
from tackroom.control.db.sign_in_limits import SignInLimits
from tackroom.control.db.tokens import Token
from tackroom.control.paging import Paged
from tackroom.core.frozen import frozen
from tackroom.manifest.values import Duration
from tackroom.server.api.bodies import Before, Body, Limit, Word, Words
from tackroom.server.context import CurrentCaller, Plane

router = APIRouter()


@frozen
class Me:
    """The caller. An agent has only those of its `roles` that the principal `behind` it has too."""

    id: str
    groups: tuple[str, ...]
    roles: list[dict[str, str]]
    behind: str | None


class SavedPrincipal(Body):
    id: Word = Field(description="person:NAME, group:NAME, service:NAME or agent:PROJECT/NAME.")
    disabled: bool | None = None
    groups: Words | None = None


class NewGrant(Body):
    principal: Word
    role: Role
    scope: Word = Field(description="*, PROJECT, or PROJECT/KIND/NAME with agent, connector or secret as KIND.")


class NewToken(Body):
    name: Word
    principal: Word | None = Field(default=None, description="A service account. By default, the caller.")
    lasts: Duration = Field(default=tokens.API_SECONDS, description="Such as 90d.")


class Invitation(Body):
    principal: Word


class NewSignInLimits(Body):
    idle: Duration | None = Field(default=None, description="How long a sign-in lasts unused, such as 14d.")
    sso_idle: Duration | None = Field(default=None, description="The same, for one through the SSO provider.")
    max_age: Duration | None = Field(default=None, description="How long it lasts however much it is used.")


@router.get("/me")
async def me(caller: CurrentCaller) -> Me:
    roles = [{"role": role, "scope": scope} for role, scope in sorted(caller.grants)]
    return Me(caller.id, caller.groups, roles, caller.behind_id)


@router.post("/me/links", status_code=201)
async def create_device_link(plane: Plane, caller: CurrentCaller) -> Token:
    """Make a link that signs you in, once, within ten minutes. That sign-in never outlasts this token."""
    return await sign_ins.link_for_device(plane, caller)


@router.delete("/me/sign-ins", status_code=204)
async def end_sign_ins(plane: Plane, caller: CurrentCaller) -> None:
    """Sign out of every browser, and revoke your unused links. API tokens stay."""
    await sign_ins.end_others(plane, caller)


@router.get("/sign-in-limits")
async def get_sign_in_limits(plane: Plane, caller: CurrentCaller) -> SignInLimits:
    return await sign_ins.limits(plane)


@router.put("/sign-in-limits")
async def put_sign_in_limits(plane: Plane, caller: CurrentCaller, body: NewSignInLimits) -> SignInLimits:
    """Those that are left out stay as they are. They hold at once, also for people who are signed in."""
    return await sign_ins.set_limits(plane, caller, **body.model_dump(exclude_none=True))


@router.get("/principals")
async def list_principals(
    plane: Plane, caller: CurrentCaller, limit: Limit = 50, before: Before = None
) -> Paged[Principal]:
    return await principals.principals(plane, caller, limit, before)


@router.put("/principals")
async def put_principal(plane: Plane, caller: CurrentCaller, body: SavedPrincipal) -> Principal:
    """Add one, or change it. Disabling one also revokes its tokens."""
    return await principals.put_principal(plane, caller, body.id, body.disabled, body.groups)


@router.delete("/principals/{principal:path}", status_code=204)
async def remove_principal(plane: Plane, caller: CurrentCaller, principal: str) -> None:
    """Remove one, with its roles, memberships and tokens. The sessions that it started stop for good."""
    await principals.remove(plane, caller, principal)


@router.get("/grants")
async def list_grants(plane: Plane, caller: CurrentCaller, limit: Limit = 50, before: Before = None) -> Paged[Grant]:
    return await principals.grants(plane, caller, limit, before)


@router.post("/grants", status_code=201)
async def grant_role(plane: Plane, caller: CurrentCaller, body: NewGrant) -> Grant:
    return await principals.grant(plane, caller, body.principal, body.role, body.scope)


@router.delete("/grants/{grant}", status_code=204)
async def revoke_role(plane: Plane, caller: CurrentCaller, grant: str) -> None:
    """Revoke a role. It answers once the sessions that needed the role have stopped."""
    await principals.revoke(plane, caller, grant)


@router.get("/tokens")
async def list_tokens(plane: Plane, caller: CurrentCaller, limit: Limit = 50, before: Before = None) -> Paged[Token]:
    return await tokens.listed(plane, caller, limit, before)


@router.post("/tokens", status_code=201)
async def create_token(plane: Plane, caller: CurrentCaller, body: NewToken) -> Token:
    """Make an API token. Its `secret` is shown this once."""
    return await tokens.create(
        plane, caller, body.principal and principals.principal_named(body.principal), body.name, body.lasts
    )


@router.delete("/tokens/{token}", status_code=204)
async def revoke_token(plane: Plane, caller: CurrentCaller, token: str) -> None:
    await tokens.revoke(plane, caller, token)


@router.post("/links", status_code=201)
async def create_link(plane: Plane, caller: CurrentCaller, body: Invitation) -> Token:
    """Make a sign-in link. Its `secret` is an address that signs the person in, once."""
    return await tokens.invite(plane, caller, principals.principal_named(body.principal))
