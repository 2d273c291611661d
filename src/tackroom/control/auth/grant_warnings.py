"""Why a grant has no effect. It is made all the same, since the group, agent or secret that it names may yet come."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tackroom.control.auth.rights import Caller, project_of
from tackroom.control.db.principals import Grant, Principal
from tackroom.control.plane import ControlPlane


async def with_warnings(plane: ControlPlane, caller: Caller, grants: Sequence[Grant]) -> list[Grant]:
    """The grants, of which those that the caller administers have their `warning`."""
    own = [grant for grant in grants if caller.may("admin", grant.scope)]
    if not own:
        return list(grants)
    principals = {each.id: each for each in await plane.db.principals.all()}
    groups = {group for each in principals.values() for group in (*each.groups, *each.oidc_groups)}
    scopes = {grant.id: _scopes_named(grant) for grant in own}
    projects = {project_of(scope) for named in scopes.values() for scope in named}
    # What a project holds is told only to those who may view all of it.
    parts = {name: await _parts_of(plane, name) for name in projects if caller.may("viewer", name)}
    warnings = {}
    for grant in own:
        found = [_of_principal(principals.get(grant.principal), groups)]
        found += [_of_scope(scope, parts.get(project_of(scope))) for scope in scopes[grant.id]]
        warnings[grant.id] = " ".join(filter(None, found)) or None
    return [replace(grant, warning=warnings.get(grant.id)) for grant in grants]


def _scopes_named(grant: Grant) -> list[str]:
    """The parts of projects that a grant names, as its scope or as an agent that holds it."""
    named = [grant.scope] if "/" in grant.scope else []
    if grant.principal.startswith("agent:"):
        named.append(grant.principal.removeprefix("agent:").replace("/", "/agent/"))
    return named


async def _parts_of(plane: ControlPlane, name: str) -> set[str] | None:
    """The scopes in a project. None: its manifest cannot be read now."""
    project = await plane.db.projects.get(name)
    if project is None:
        return set()
    manifest = plane.clones.of(project).manifest
    if manifest is None or manifest.problem:
        return None
    parts = {f"agent/{agent}" for agent in (*manifest.agents, *manifest.problems)}
    parts |= {f"connector/{each.name}" for config in manifest.agents.values() for each in config.connectors}
    parts |= {f"secret/{secret}" for secret in await plane.db.secrets.names(name)}
    return {f"{name}/{part}" for part in parts}


def _of_principal(principal: Principal | None, groups: set[str]) -> str | None:
    if principal is None:
        return None
    if principal.disabled:
        return f"{principal.id} is disabled, so the role has no effect."
    if principal.id.startswith("group:") and principal.id not in groups:
        return f"{principal.id} has no members, so nobody has this role.{_nearest(principal.id, groups, 'group:')}"
    return None


def _of_scope(scope: str, parts: set[str] | None) -> str | None:
    if parts is None or scope in parts:
        return None
    project, kind, name = scope.split("/")
    return f"{project} has no {kind} called {name}.{_nearest(scope, parts, f'{project}/{kind}/')}"


def _nearest(word: str, known: Iterable[str], prefix: str) -> str:
    """The prefix is left out of the comparison, since it would make all short names alike."""
    names = {each.removeprefix(prefix).lower(): each for each in known if each.startswith(prefix)}
    found = difflib.get_close_matches(word.removeprefix(prefix).lower(), names, n=1)
    return f" Did you mean {names[found[0]]}?" if found else ""
