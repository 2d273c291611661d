"""Projects: where their code is, which agents they have, and what an admin has trusted of their manifests."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Any

from tackroom.config import connector_pins
from tackroom.config.trust import connector_of, reads_knowledge
from tackroom.control.auth.rights import EVERYTHING, PROJECT_NAME, Caller, scope_of, scopes_used, secrets_of
from tackroom.control.db.projects import ProjectRow, no_such_project
from tackroom.control.errors import Conflict, Forbidden, Hidden
from tackroom.control.forge.overview import ProjectForge, forge_overview
from tackroom.control.paging import Paged, by_name, cooperatively
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.control.projects.clones import ProjectClone, branch_at, checked_source, on_source_thread
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.control.scheduling.health import Trigger, triggers_of
from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen


@frozen
class Project:
    """A project. `untrusted` is what its manifest asks for beyond `trusted`. `problem` is why no session can start.

    `obsolete` is the part of `trusted` that the manifest no longer asks for.
    """

    name: str
    source: str
    branch: str
    commit: str | None
    problem: str | None
    trusted: list[str]
    untrusted: list[str]
    triggers: list[Trigger]
    forge: ProjectForge | None = None
    obsolete: list[str] = field(default_factory=list)


@frozen
class Agent:
    """An agent of a project. `may_start` is about the caller's roles. `problem` is why nobody can start it."""

    name: str
    default: bool
    problem: str | None
    may_start: bool = False
    description: str = ""
    model: str = ""
    sandbox: str | None = None
    checks: tuple[str, ...] = ()
    connectors: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    input: dict[str, Any] | None = None


async def find_project(plane: ControlPlane, caller: Caller, name: str) -> ProjectRow:
    """A project that the caller may see. Any other is answered as if it did not exist."""
    project = await plane.db.projects.get(name)
    if project is None:
        raise no_such_project(name)
    if not caller.sees(name):
        raise Hidden(str(no_such_project(name)), name)
    return project


async def listed(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Project]:
    visible = [each for each in await plane.db.projects.all() if caller.sees(each.name)]
    page = by_name(visible, limit, before, lambda each: each.name)
    return Paged([await _shown(plane, caller, each) async for each in cooperatively(page.items)], page.next)


async def get(plane: ControlPlane, caller: Caller, name: str, *, fetch: bool = False, wait: bool = False) -> Project:
    """A project. With `fetch`, as its source is now: that is otherwise done each minute, and at a start or merge.

    With `wait`, it waits for this server's first fetch however long that takes, as a program would and a page cannot.
    """
    project = await find_project(plane, caller, name)
    clone = plane.clones.of(project)
    with suppress(GitError):
        await (clone.fresh() if fetch else _last_fetched(clone, wait))
    return await _shown(plane, caller, project)


async def _last_fetched(clone: ProjectClone, wait: bool) -> ProjectManifest:
    return await (clone.known() if wait else clone.at_hand())


async def _shown(plane: ControlPlane, caller: Caller, project: ProjectRow) -> Project:
    clone = plane.clones.of(project)
    manifest = clone.manifest or ProjectManifest("")
    shown = Project(
        name=project.name,
        source=project.source,
        branch=project.branch,
        commit=manifest.commit or None,
        problem=plane.without_own_paths(clone.source_problem or manifest.problem or "") or None,
        trusted=[],
        untrusted=[],
        triggers=[],
    )
    if not caller.may("viewer", project.name):
        # Grants and triggers tell of every agent, and the caller's role is on one part of the project.
        return shown
    is_whole = clone.manifest is not None and not manifest.problem and not manifest.problems
    return replace(
        shown,
        trusted=list(project.trusted),
        untrusted=[grant for grant in manifest.grants if grant not in project.trusted],
        # A manifest with a fault in it does not say all that it asks for.
        obsolete=[grant for grant in project.trusted if is_whole and grant not in manifest.grants],
        triggers=await triggers_of(plane, caller, project, manifest),
        forge=await forge_overview(plane, project, manifest),
    )


async def refresh(plane: ControlPlane, caller: Caller, name: str) -> bool:
    """Fetch a project, and say whether that has worked. It waits for no slow source, whose fetch goes on."""
    clone = plane.clones.of(await find_project(plane, caller, name))
    await clone.refresh(0)
    return not clone.is_stale


async def agents(
    plane: ControlPlane, caller: Caller, name: str, limit: int, before: str | None, *, wait: bool = False
) -> Paged[Agent]:
    project = await find_project(plane, caller, name)
    manifest = await _last_fetched(plane.clones.of(project), wait)
    found = [
        Agent(name=agent, default=agent == manifest.default, problem=plane.without_own_paths(problem))
        for agent, problem in manifest.problems.items()
    ]
    for agent, config in manifest.agents.items():
        trusted = set(manifest.grants_for(config)) <= set(project.trusted)
        found.append(
            Agent(
                name=agent,
                default=agent == manifest.default,
                problem=None if trusted else f"An admin of {name} must first trust what its manifest grants.",
                may_start=all(caller.may("operator", scope) for scope in scopes_used(name, config)),
                description=config.description,
                model=config.model,
                sandbox=config.sandbox,
                checks=config.contract.checks,
                connectors=tuple(connector.name for connector in config.connectors),
                secrets=tuple(secrets_of(config).values()),
                input=config.contract.input,
            )
        )
    visible = [agent for agent in found if caller.may("viewer", scope_of(name, "agent", agent.name))]
    return by_name(visible, limit, before, lambda agent: agent.name)


async def put(plane: ControlPlane, caller: Caller, name: str, source: str, branch: str | None) -> Project:
    """Add a project or change its source. It is for admins of the server, with whose own rights a source is read."""
    caller.require("admin", EVERYTHING)
    if not re.fullmatch(PROJECT_NAME, name):
        raise UsageError("A project's name is up to 63 lower-case letters, digits, - and _, such as web-shop.")
    source = checked_source(source.strip())
    found, _ = await on_source_thread(lambda abort: branch_at(plane.store.home, source, branch, abort))
    await plane.db.projects.save(caller.id, name, source, found)
    await enforce(plane)
    return await get(plane, caller, name, fetch=True)


async def remove(plane: ControlPlane, caller: Caller, name: str) -> None:
    """Remove a project. Its sessions stop, and stay readable to viewers of the whole server."""
    await find_project(plane, caller, name)
    caller.require("admin", EVERYTHING)
    await plane.db.projects.remove(caller.id, name)
    await enforce(plane)


async def trust(plane: ControlPlane, caller: Caller, name: str, grants: Sequence[str]) -> Project:
    """Replace what is trusted. `grants` are the very sentences, so that nothing unseen is trusted with them."""
    project = await find_project(plane, caller, name)
    caller.require("admin", name)
    requested = (await plane.clones.of(project).known()).grants
    if unknown := [grant for grant in grants if grant not in (*requested, *project.trusted)]:
        raise Conflict(f"The manifest does not ask for this, so it may have changed. Look at it again: {unknown[0]}")
    added = sorted({*grants} - {*project.trusted})
    removed = sorted({*project.trusted} - {*grants})
    _require_may_add(caller, name, added)
    await plane.db.projects.trust(caller.id, project, grants)
    # The next session pins its tools anew, which is how an admin accepts that they have changed.
    for connector in filter(None, map(connector_of, removed)):
        connector_pins.forget(plane.store.home, str(plane.clones.of(project).root), connector)
    await enforce(plane)
    return await get(plane, caller, name)


def _require_may_add(caller: Caller, project: str, grants: Sequence[str]) -> None:
    """Knowledge collections belong to the server, so a project's admin cannot give their own project one."""
    for grant in grants:
        if reads_knowledge(grant) and not caller.may("admin", EVERYTHING):
            raise Forbidden(
                "Only an admin of the whole server can trust a project with a knowledge collection. "
                f"Leave this out, and ask one of them: {grant}",
                project,
            )
