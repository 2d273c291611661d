"""Managing principals, their groups and their grants."""

from collections.abc import Sequence

from tackroom.control.auth.grant_warnings import with_warnings
from tackroom.control.auth.rights import AGENT_ROLES, EVERYTHING, PRINCIPAL, SCOPE, Caller, Role, project_of
from tackroom.control.db.principals import Grant, Principal
from tackroom.control.errors import Conflict, Forbidden, Hidden, NotFound
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce, revoke_lapsed_approvals
from tackroom.control.projects.registry import find_project
from tackroom.core.errors import UsageError


def principal_named(name: str) -> str:
    """A principal's id in its one spelling. An agent's name is its manifest's, and all others are in lower case."""
    name = name.strip()
    if not name.startswith("agent:"):
        name = name.lower()
    if not PRINCIPAL.fullmatch(name) or not name.isprintable():
        raise UsageError(
            f"'{name}' names no principal. Write it with no spaces, as person:NAME, group:NAME, service:NAME or "
            "agent:PROJECT/NAME."
        )
    return name


async def principals(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Principal]:
    """A page of principals: for auditors, and for admins of any scope, who must know whom they can grant a role."""
    if not any(caller.may("admin", scope) for _, scope in caller.grants):
        caller.require("viewer", EVERYTHING)
    return by_name(await plane.db.principals.all(), limit, before, lambda each: each.id)


async def put_principal(
    plane: ControlPlane, caller: Caller, name: str, disabled: bool | None, groups: Sequence[str] | None
) -> Principal:
    """Add a principal, or change it. What is None stays as it is."""
    caller.require("admin", EVERYTHING)
    name = principal_named(name)
    if groups is not None:
        groups = [principal_named(f"group:{group.strip().lower().removeprefix('group:')}") for group in groups]
    if groups and not name.startswith(("person:", "service:")):
        raise UsageError("Only people and service accounts can be in groups.")
    if disabled and name == caller.id:
        raise Conflict("You cannot disable yourself. Ask another admin.")
    await plane.db.principals.save(caller.id, name, disabled=disabled, groups=groups)
    await enforce(plane)
    saved = await plane.db.principals.get(name)
    if saved is None:
        raise Conflict(f"Somebody has just removed {name}.")
    return saved


async def remove(plane: ControlPlane, caller: Caller, name: str) -> None:
    """Remove a principal. The sessions that it started stop for good, and its standing approvals end."""
    caller.require("admin", EVERYTHING)
    name = principal_named(name)
    if name == caller.id:
        raise Conflict("You cannot remove yourself. Ask another admin.")
    await plane.db.principals.remove(caller.id, name)
    await enforce(plane)
    # Those of a session at rest otherwise lapse only when it next runs, by when a namesake may have the role.
    for session in await plane.db.audit.sessions_with_standing_approvals(name):
        if row := await plane.db.sessions.get(session):
            await revoke_lapsed_approvals(plane, row.id)


async def grants(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Grant]:
    """A page of the caller's own grants, and of those in the scopes that they may view."""
    own = (caller.id, *caller.groups)
    every = await plane.db.principals.grants()
    found = [each for each in every if each.principal in own or caller.may("viewer", each.scope)]
    page = by_name(found, limit, before, lambda each: each.id)
    return Paged(await with_warnings(plane, caller, page.items), page.next)


async def grant(plane: ControlPlane, caller: Caller, principal: str, role: Role, scope: str) -> Grant:
    scope = scope.strip()
    if not SCOPE.fullmatch(scope):
        raise UsageError(
            f"'{scope}' is no scope. Write *, PROJECT, or PROJECT/KIND/NAME with agent, connector or secret as KIND."
        )
    project = project_of(scope)
    if project:
        await find_project(plane, caller, project)
    caller.require("admin", scope)
    principal = principal_named(principal)
    if principal.startswith("agent:") and role not in AGENT_ROLES:
        raise Forbidden(f"An agent cannot be {role}. Its roles are {', '.join(AGENT_ROLES)}.", project)
    if principal.startswith(("person:", "service:")) and not await plane.db.principals.get(principal):
        raise UsageError(f"This server does not know {principal}. An admin of the server can add them.")
    granted, is_new = await plane.db.principals.grant(caller.id, principal, role, scope)
    if is_new:
        await enforce(plane)
    (granted,) = await with_warnings(plane, caller, [granted])
    return granted


async def revoke(plane: ControlPlane, caller: Caller, grant_id: str) -> None:
    message = f"There is no grant '{grant_id}'."
    found = await plane.db.principals.get_grant(grant_id)
    if found is None:
        raise NotFound(message)
    if not caller.may("viewer", found.scope):
        raise Hidden(message, project_of(found.scope))
    caller.require("admin", found.scope)
    if (found.principal, found.role, found.scope) == (caller.id, "admin", EVERYTHING):
        raise Conflict("You cannot take away your own role as admin of the server. Ask another admin.")
    await plane.db.principals.revoke(caller.id, found)
    await enforce(plane)
