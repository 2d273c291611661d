"""Projects: where their code is, which agents they have, and what an admin has trusted of their manifests."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tackroom.config import connector_pins
from tackroom.config.trust import READ_KNOWLEDGE
from tackroom.control.auth.directory import ServedProject, all_projects, checkout_of, project_for
from tackroom.control.auth.rights import EVERYTHING, PROJECT_NAME, Caller, scope_of, scopes_used, secrets_of
from tackroom.control.errors import Conflict, Forbidden
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.enforcement import enforce
from tackroom.control.projects.checkouts import branch_at, checked_source
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.core.errors import GitError, UsageError
from tackroom.core.frozen import frozen
from tackroom.runtime.blocking import off_loop

_CONNECTOR_GRANT = re.compile(r"agent \S+: use the connector (\S+) ")


@frozen
class Trigger:
    name: str
    agent: str | None
    service: str
    cron: str | None
    timezone: str
    url: str | None


@frozen
class Project:
    """`untrusted` is what its manifest asks for beyond `trusted`. `problem` is why no session can start."""

    name: str
    source: str
    branch: str
    commit: str | None
    problem: str | None
    trusted: list[str]
    untrusted: list[str]
    triggers: list[Trigger]


@frozen
class Agent:
    """`may_start` is about the caller's roles. `problem` is why nobody can start it."""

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


async def listed(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Project]:
    page = by_name(
        [each for each in await all_projects(plane) if caller.sees(each.name)], limit, before, lambda each: each.name
    )
    return Paged([_shown(plane, caller, each) for each in page.items], page.next)


async def get(plane: ControlPlane, caller: Caller, name: str, *, fetch: bool = False) -> Project:
    """With `fetch`, as its source is now. That is otherwise done each minute, and before each start and merge."""
    checkout = checkout_of(plane, project := await project_for(plane, caller, name))
    with suppress(GitError):
        await (checkout.fresh() if fetch else checkout.known())
    return _shown(plane, caller, project)


def _shown(plane: ControlPlane, caller: Caller, project: ServedProject) -> Project:
    checkout = checkout_of(plane, project)
    name = project.name
    offer = checkout.offer or ProjectManifest("")
    problem = plane.without_own_paths(checkout.problem or offer.problem or "")
    facts = name, project.source, project.branch, offer.commit or None, problem or None
    if not caller.may("viewer", name):
        # Grants and triggers tell of every agent, and the caller's role is on one part of the project.
        return Project(*facts, [], [], [])
    triggers = [
        Trigger(
            key,
            each.agent or offer.default,
            each.service,
            each.cron,
            each.timezone,
            each.webhook and f"{plane.url}/hooks/{name}/{key}",
        )
        for key, each in offer.triggers.items()
    ]
    untrusted = [grant for grant in offer.grants if grant not in project.trusted]
    return Project(*facts, list(project.trusted), untrusted, triggers)


async def agents(plane: ControlPlane, caller: Caller, name: str, limit: int, before: str | None) -> Paged[Agent]:
    project = await project_for(plane, caller, name)
    offer = await checkout_of(plane, project).known()
    found = [
        Agent(agent, agent == offer.default, plane.without_own_paths(problem))
        for agent, problem in offer.problems.items()
    ]
    for agent, config in offer.agents.items():
        trusted = set(offer.grants_for(config)) <= set(project.trusted)
        found.append(
            Agent(
                agent,
                agent == offer.default,
                None if trusted else f"An admin of {name} must first trust what its manifest grants.",
                all(caller.may("operator", scope) for scope in scopes_used(name, config)),
                config.description,
                config.model,
                config.sandbox,
                config.contract.checks,
                tuple(connector.name for connector in config.connectors),
                tuple(secrets_of(config).values()),
                config.contract.input,
            )
        )
    visible = [agent for agent in found if caller.may("viewer", scope_of(name, "agent", agent.name))]
    return by_name(visible, limit, before, lambda agent: agent.name)


async def put(plane: ControlPlane, caller: Caller, name: str, source: str, branch: str | None) -> Project:
    """For admins of the server, since a source is read with the server's own rights. A new source is untrusted."""
    caller.require("admin", EVERYTHING)
    if not re.fullmatch(PROJECT_NAME, name):
        raise UsageError("A project's name is up to 63 lower-case letters, digits, - and _, such as web-shop.")
    if plane.query("SELECT 1 FROM projects WHERE name = ? AND removed = 1", (name,)):
        raise Conflict(
            f"A removed project was called {name}, and its sessions and audit still are. Choose another name."
        )
    source = checked_source(source.strip())
    found, _ = await off_loop(lambda: branch_at(plane.store.home, source, branch))
    async with plane.audited_transaction(caller.id, "project.saved", name, source=source, branch=found) as transaction:
        transaction.execute(
            "INSERT INTO projects (name, source, branch) VALUES (?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET source = excluded.source, branch = excluded.branch, "
            "trusted = CASE WHEN projects.source = excluded.source THEN projects.trusted ELSE '[]' END",
            (name, source, found),
        )
    await enforce(plane)
    return await get(plane, caller, name, fetch=True)


async def remove(plane: ControlPlane, caller: Caller, name: str) -> None:
    """Its secrets and grants go. Its sessions stop, and stay readable to viewers of the whole server."""
    await project_for(plane, caller, name)
    caller.require("admin", EVERYTHING)
    async with plane.audited_transaction(caller.id, "project.removed", name) as transaction:
        transaction.execute("UPDATE projects SET removed = 1 WHERE name = ?", (name,))
        transaction.execute("DELETE FROM secrets WHERE project = ?", (name,))
        # `0` is the character after `/`, so the range holds every part of the project.
        transaction.execute(
            "DELETE FROM grants WHERE scope = ? OR (scope > ? AND scope < ?)", (name, f"{name}/", f"{name}0")
        )
    await enforce(plane)


async def trust(plane: ControlPlane, caller: Caller, name: str, grants: Sequence[str]) -> Project:
    """`grants` replace what was trusted. They are the very sentences, so that nothing unseen is trusted with them."""
    project = await project_for(plane, caller, name)
    caller.require("admin", name)
    offered = (await checkout_of(plane, project).known()).grants
    if unknown := [grant for grant in grants if grant not in (*offered, *project.trusted)]:
        raise Conflict(f"The manifest does not ask for this, so it may have changed. Look at it again: {unknown[0]}")
    added = sorted({*grants} - {*project.trusted})
    removed = sorted({*project.trusted} - {*grants})
    _require_may_add(caller, name, added)
    async with plane.audited_transaction(
        caller.id, "project.trusted", name, added=added, removed=removed
    ) as transaction:
        transaction.execute(
            "UPDATE projects SET trusted = ? WHERE name = ?", (json.dumps([*dict.fromkeys(grants)]), name)
        )
    # The next session pins its tools anew, which is how an admin accepts that they have changed.
    for connector in {found[1] for found in map(_CONNECTOR_GRANT.match, removed) if found}:
        connector_pins.forget(plane.store.home, str(checkout_of(plane, project).root), connector)
    await enforce(plane)
    return await get(plane, caller, name)


def _require_may_add(caller: Caller, project: str, grants: Sequence[str]) -> None:
    """Knowledge collections belong to the server, so a project's admin cannot give their own project one."""
    for grant in grants:
        if f": {READ_KNOWLEDGE} " in grant and not caller.may("admin", EVERYTHING):
            raise Forbidden(
                "Only an admin of the whole server can trust a project with a knowledge collection. "
                f"Leave this out, and ask one of them: {grant}",
                project,
            )
