"""Principals, their groups and their grants."""

import os
from collections.abc import Sequence

from tackroom.control.auth.directory import project_for
from tackroom.control.auth.rights import AGENT_ROLES, EVERYTHING, PRINCIPAL, SCOPE, Caller, Role, project_of
from tackroom.control.errors import Conflict, Forbidden, Hidden, NotFound
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen


@frozen
class Principal:
    """`groups` are set by an admin, and `oidc_groups` by the provider, at each sign-in."""

    id: str
    disabled: bool
    groups: list[str]
    oidc_groups: list[str]


@frozen
class Grant:
    id: str
    principal: str
    role: Role
    scope: str


def principal_named(name: str) -> str:
    """An agent's name is its manifest's. All others are in lower case."""
    name = name.strip() if name.strip().startswith("agent:") else name.strip().lower()
    if not PRINCIPAL.fullmatch(name) or not name.isprintable():
        raise UsageError(
            f"'{name}' names no principal. Write it with no spaces, as person:NAME, group:NAME, service:NAME or "
            "agent:PROJECT/NAME."
        )
    return name


async def principals(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Principal]:
    """For auditors, and for admins of any scope, who must know whom they can grant a role."""
    if not any(caller.may("admin", scope) for _, scope in caller.grants):
        caller.require("viewer", EVERYTHING)
    return by_name(await _principals(plane, None), limit, before, lambda each: each.id)


async def _principals(plane: ControlPlane, only: str | None) -> list[Principal]:
    rows = plane.query("SELECT id, disabled FROM principals WHERE id = COALESCE(?, id)", (only,))
    found = {name: Principal(name, bool(disabled), [], []) for name, disabled in rows}
    for member, team, from_oidc in plane.query(
        "SELECT * FROM members WHERE member = COALESCE(?, member) ORDER BY team", (only,)
    ):
        (found[member].oidc_groups if from_oidc else found[member].groups).append(team)
    return list(found.values())


async def put_principal(
    plane: ControlPlane, caller: Caller, name: str, disabled: bool | None, groups: Sequence[str] | None
) -> Principal:
    """Add one, or change it. What is None stays as it is."""
    caller.require("admin", EVERYTHING)
    name = principal_named(name)
    teams = [principal_named(f"group:{group.strip().lower().removeprefix('group:')}") for group in groups or ()]
    if teams and not name.startswith(("person:", "service:")):
        raise UsageError("Only people and service accounts can be in groups.")
    if disabled and name == caller.id:
        raise Conflict("You cannot disable yourself. Ask another admin.")
    shown = {"principal": name, "disabled": disabled, "groups": None if groups is None else teams}
    async with plane.audited_transaction(caller.id, "principal.saved", "", "", **shown) as transaction:
        transaction.executemany("INSERT INTO principals (id) VALUES (?) ON CONFLICT DO NOTHING", zip([name, *teams]))
        transaction.execute("UPDATE principals SET disabled = COALESCE(?, disabled) WHERE id = ?", (disabled, name))
        if disabled:
            transaction.execute("DELETE FROM tokens WHERE principal = ?", (name,))
        if groups is not None:
            transaction.execute("DELETE FROM members WHERE member = ? AND from_oidc = 0", (name,))
            sql = "INSERT INTO members VALUES (?, ?, 0) ON CONFLICT (member, team) DO UPDATE SET from_oidc = 0"
            transaction.executemany(sql, [(name, team) for team in teams])
    await enforce(plane)
    return (await _principals(plane, name))[0]


async def grants(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Grant]:
    """One's own, and those in the scopes that one may view."""
    every = (Grant(*row) for row in plane.query("SELECT id, principal, role, scope FROM grants"))
    found = [
        each for each in every if each.principal in (caller.id, *caller.groups) or caller.may("viewer", each.scope)
    ]
    return by_name(found, limit, before, lambda each: each.id)


async def grant(plane: ControlPlane, caller: Caller, principal: str, role: Role, scope: str) -> Grant:
    if not SCOPE.fullmatch(scope := scope.strip()):
        raise UsageError(
            f"'{scope}' is no scope. Write *, PROJECT, or PROJECT/KIND/NAME with agent, connector or secret as KIND."
        )
    if project := project_of(scope):
        await project_for(plane, caller, project)
    caller.require("admin", scope)
    principal = principal_named(principal)
    if principal.startswith("agent:") and role not in AGENT_ROLES:
        raise Forbidden(f"An agent cannot be {role}. Its roles are {', '.join(AGENT_ROLES)}.", project)
    if principal.startswith(("person:", "service:")) and not await _principals(plane, principal):
        raise UsageError(f"This server does not know {principal}. An admin of the server can add them.")
    given = (principal, role, scope)
    sql = "SELECT id FROM grants WHERE principal = ? AND role = ? AND scope = ?"
    if not plane.query(sql, given):
        async with plane.audited_transaction(
            caller.id, "role.granted", project, principal=principal, role=role, scope=scope
        ) as transaction:
            transaction.execute("INSERT INTO principals (id) VALUES (?) ON CONFLICT DO NOTHING", (principal,))
            transaction.execute("INSERT INTO grants VALUES (?, ?, ?, ?)", (made := f"g{os.urandom(6).hex()}", *given))
        await enforce(plane)
        return Grant(made, principal, role, scope)
    return Grant(plane.query(sql, given)[0][0], principal, role, scope)


async def revoke(plane: ControlPlane, caller: Caller, name: str) -> None:
    message = f"There is no grant '{name}'."
    if not (rows := plane.query("SELECT principal, role, scope FROM grants WHERE id = ?", (name,))):
        raise NotFound(message)
    principal, role, scope = rows[0]
    if not caller.may("viewer", scope):
        raise Hidden(message, project_of(scope))
    caller.require("admin", scope)
    if rows[0] == (caller.id, "admin", EVERYTHING):
        raise Conflict("You cannot take away your own role as admin of the server. Ask another admin.")
    async with plane.audited_transaction(
        caller.id, "role.revoked", project_of(scope), principal=principal, role=role, scope=scope
    ) as transaction:
        transaction.execute("DELETE FROM grants WHERE id = ?", (name,))
    await enforce(plane)
