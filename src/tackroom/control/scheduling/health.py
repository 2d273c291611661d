"""Triggers' health: what each has done, when it is next due, and what it lacks. Nothing here asks a source."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, field, replace
from typing import Literal

from tackroom.control.auth.rights import Caller, scope_of, scopes_used
from tackroom.control.db.firings import Cause, FiringRow
from tackroom.control.db.projects import ProjectRow
from tackroom.control.errors import Conflict
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import missing_keys, missing_secret, require_allowed
from tackroom.control.projects.manifests import ProjectManifest, trigger_grant, trusted_triggers
from tackroom.control.scheduling.cron import next_due
from tackroom.control.sessions.results import latest_result
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.manifest.events import TriggerKeys
from tackroom.models import model_from_environment
from tackroom.sessions.result import timestamp

# A session with one of these, or with none, does not show yet whether its trigger works.
_UNDECIDED = (None, "running", "ready")


@frozen
class Firing:
    """One time that a trigger was due. It has `started` a session, or else `reason` says what went wrong.

    It has `failed` if that session has. It is `unverified` if a delivery's signature was wrong.
    """

    at: str
    cause: Cause
    outcome: Literal["started", "failed", "refused", "missed", "unverified"]
    session: str | None
    reason: str | None


@frozen
class Missing:
    """Something without which a trigger cannot start its session. `message` says who can mend it."""

    kind: Literal["source", "manifest", "trust", "account", "role", "secret", "policy"]
    message: str


@frozen
class Trigger:
    """A cron or webhook trigger. `url` is where a webhook is sent, and `firings` are its latest, newest first.

    `problem` is set while it is failing: something is `missing`, or the last firing that has a result went wrong.
    `may_run` is about the caller's roles.
    """

    name: str
    agent: str | None
    service: str
    cron: str | None
    timezone: str
    url: str | None
    _: KW_ONLY
    task: str = ""
    problem: str | None = None
    missing: list[Missing] = field(default_factory=list)
    last_firing: Firing | None = None
    last_failure: Firing | None = None
    next_firing: str | None = None
    firings: list[Firing] = field(default_factory=list)
    may_run: bool = False


@frozen
class FailingTrigger:
    """A trigger that needs a person."""

    project: str
    name: str
    problem: str


def service_of(trigger: TriggerKeys) -> str:
    return f"service:{trigger.service.lower()}"


async def failing_triggers(plane: ControlPlane, caller: Caller) -> list[FailingTrigger]:
    """The failing triggers of the projects that the caller operates or administers.

    It costs a few reads of the store for each trigger, and none for a project that has no trigger.
    """
    found = []
    for project in await plane.db.projects.all():
        if not caller.may("operator", project.name):
            continue
        clone = plane.clones.of(project)
        if clone.manifest and not clone.manifest.problem:
            triggers = await triggers_of(plane, caller, project, clone.manifest)
            found += [FailingTrigger(project.name, each.name, each.problem) for each in triggers if each.problem]
        elif problem := clone.manifest.problem if clone.manifest else clone.source_problem:
            # With no manifest to read, the store still has the triggers that an admin has trusted.
            why = plane.without_own_paths(problem)
            found += [FailingTrigger(project.name, name, why) for name in trusted_triggers(project.trusted)]
    return found


async def triggers_of(
    plane: ControlPlane, caller: Caller, project: ProjectRow, manifest: ProjectManifest
) -> list[Trigger]:
    """A project's triggers, for a caller who may view all of it."""
    rows = await plane.db.firings.of_project(project.name) if manifest.triggers else []
    return [
        await _trigger(plane, caller, project, manifest, name, [row for row in rows if row.trigger == name])
        for name in manifest.triggers
    ]


async def _trigger(
    plane: ControlPlane,
    caller: Caller,
    project: ProjectRow,
    manifest: ProjectManifest,
    name: str,
    rows: Sequence[FiringRow],
) -> Trigger:
    keys = manifest.triggers[name]
    agent = keys.agent or manifest.default
    config = manifest.agents.get(agent or "")
    missing = await _missing(plane, project, manifest, name)
    firings = [await _firing(plane, row) for row in rows]
    verified = [(row, firing) for row, firing in zip(rows, firings, strict=True) if row.outcome != "unverified"]
    decided = (firing for row, firing in verified if row.session is None or row.status not in _UNDECIDED)
    last_result = next(decided, None)
    problem = last_result.reason if last_result else None
    due = next_due(keys, time.time()) if keys.cron else None
    return Trigger(
        name=name,
        agent=agent,
        service=keys.service,
        cron=keys.cron,
        timezone=keys.timezone,
        url=keys.webhook and f"{plane.url}/hooks/{project.name}/{name}",
        task=keys.task,
        problem=missing[0].message if missing else problem,
        missing=missing,
        last_firing=next((firing for _, firing in verified), None),
        last_failure=next((firing for _, firing in verified if firing.reason), None),
        next_firing=None if due is None else timestamp(due),
        firings=firings,
        may_run=config is not None and _may_run(caller, project.name, config),
    )


def _may_run(caller: Caller, project: str, config: AgentConfig) -> bool:
    return not caller.is_agent and all(caller.may("operator", scope) for scope in scopes_used(project, config))


async def _firing(plane: ControlPlane, row: FiringRow) -> Firing:
    firing = Firing(timestamp(row.fired), row.cause, row.outcome, row.session, row.reason)
    if row.session and row.status == "failed":
        # It may have just been pruned.
        with suppress(Conflict):
            result = await latest_result(plane, row.session)
            why = plane.without_own_paths(result.error or result.reason or "")
            return replace(firing, outcome="failed", reason=f"Its session failed. {why}".strip())
    return firing


async def account_problem(plane: ControlPlane, service: str) -> str | None:
    """Why a trigger's service account can have no role at all, if so."""
    found = await plane.db.principals.get(service)
    if found is None:
        return f"There is no account {service}. An admin of the server can add it."
    if found.disabled:
        return f"{service} is disabled. An admin of the server can make it active."
    return None


async def _missing(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, name: str) -> list[Missing]:
    """All that would refuse a firing now. A firing itself names only the first."""
    keys = manifest.triggers[name]
    agent = keys.agent or manifest.default or ""
    config = manifest.agents.get(agent)
    found = []
    if problem := plane.clones.of(project).source_problem:
        found.append(Missing("source", problem))
    if problem := manifest.problems.get(agent):
        found.append(Missing("manifest", problem))
    if trigger_grant(name, keys, manifest.default) not in project.trusted:
        found.append(Missing("trust", f"An admin of {project.name} must trust the trigger as the manifest has it now."))
    if config and not {*manifest.grants_for(config)} <= {*project.trusted}:
        found.append(Missing("trust", f"An admin of {project.name} must trust what the agent {agent} needs."))
    if problem := await account_problem(plane, service_of(keys)):
        found.append(Missing("account", problem))
    service = await plane.db.principals.caller(service_of(keys))
    scopes = scopes_used(project.name, config) if config else [scope_of(project.name, "agent", agent)]
    if lacking := ", ".join(dict.fromkeys(scope for scope in scopes if not service.may("operator", scope))):
        found.append(Missing("role", f"{service.id} lacks the role operator on {lacking}. An admin can grant it."))
    if config:
        served = replace(config, served=Served(project.name, service.id))
        found += await _missing_for_agent(plane, project.name, served, keys.webhook)
    return [replace(each, message=plane.without_own_paths(each.message)) for each in dict.fromkeys(found)]


async def _missing_for_agent(
    plane: ControlPlane, project: str, config: AgentConfig, webhook: str | None
) -> list[Missing]:
    try:
        secrets = await plane.db.secrets.values(project)
    except UsageError as error:
        return [Missing("secret", str(error))]
    found = []
    if webhook and webhook not in secrets:
        found.append(Missing("secret", missing_secret(project, webhook)))
    if not config.model:
        if implied := model_from_environment(secrets, config.guest.speaks if config.guest else ()):
            config = replace(config, model=implied[0])
        else:
            why = f"The agent {config.name} has no model. Set `model`, or store a provider's key as a secret."
            found.append(Missing("secret", why))
    found += [Missing("secret", problem) for problem in missing_keys(config, secrets)]
    try:
        require_allowed(plane.organisation, config)
    except UsageError as error:
        found.append(Missing("policy", str(error)))
    return found
