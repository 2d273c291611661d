"""Starting a trigger's session: for its schedule, for a webhook's delivery, or because a person asks for it now."""

import secrets
import time
from dataclasses import replace
from typing import Any

from tackroom.control.auth.rights import Caller, scope_of, scopes_used
from tackroom.control.db.firings import Cause, FiringRow
from tackroom.control.db.projects import ProjectRow
from tackroom.control.errors import Blocked, NotFound
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import open_budget_accounts
from tackroom.control.policy.steering import require_agent_roles
from tackroom.control.projects.manifests import ProjectManifest, trigger_grant
from tackroom.control.projects.registry import find_project
from tackroom.control.scheduling.health import account_problem, service_of
from tackroom.control.sessions import starting
from tackroom.core.config.agent import Served
from tackroom.core.errors import StoreError, TackroomError, UsageError, did_you_mean
from tackroom.sessions.assembly.spec import AgentSpec
from tackroom.sessions.inputs import require_valid_input, with_input
from tackroom.sessions.result import Result

BUG = "tackroom has a bug. The server's log says where."


async def start_trigger(
    plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, name: str, key: str, cause: Cause, input: Any
) -> tuple[Result[Any], bool]:
    """Start a session from a manifest that was just fetched, and record the firing. Says whether it is new."""
    firing = FiringRow(project=project.name, trigger=name, key=key, fired=time.time(), cause=cause, outcome="started")
    try:
        result, is_new = await _start(plane, project, manifest, name, key, input)
    except StoreError:
        raise
    except TackroomError as error:
        await plane.db.firings.record(replace(firing, outcome="refused", reason=plane.without_own_paths(str(error))))
        raise
    if is_new:
        await plane.db.firings.record(replace(firing, session=result.session))
    return result, is_new


async def _start(
    plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, name: str, key: str, input: Any
) -> tuple[Result[Any], bool]:
    trigger = manifest.triggers[name]
    if (grant := trigger_grant(name, trigger, manifest.default)) not in project.trusted:
        raise Blocked(f"An admin of {project.name} must first trust its manifest to:\n  {grant}", project.name)
    if problem := await account_problem(plane, service_of(trigger)):
        raise Blocked(problem, project.name)
    service = await plane.db.principals.caller(service_of(trigger))
    agent = trigger.agent or manifest.default
    service.require("operator", scope_of(project.name, "agent", agent or ""))
    return await starting.start(
        plane, service, project.name, agent, trigger.task, input=input, key=key, by_trigger=True, fetched=manifest
    )


async def run_now(plane: ControlPlane, caller: Caller, project_name: str, name: str, input: Any) -> Result[Any]:
    """Fire a trigger once, as its service account. Its schedule stays as it is.

    That account pays and lends its rights, so the caller needs all that they would need to steer the session.
    """
    project = await find_project(plane, caller, project_name)
    caller.require("viewer", project_name)
    caller.require_no_agent("run a trigger", project_name)
    clone = plane.clones.of(project)
    manifest = await clone.fresh_unless_hanging()
    if manifest.problem:
        raise UsageError(manifest.problem)
    if (trigger := manifest.triggers.get(name)) is None:
        raise NotFound(f"{project_name} has no trigger called '{name}'. {did_you_mean(name, manifest.triggers)}")
    config = manifest.agent(trigger.agent)
    for scope in scopes_used(project_name, config):
        caller.require("operator", scope)
    await require_agent_roles(plane, caller, replace(config, served=Served(project_name, service_of(trigger))))
    accounts = await open_budget_accounts(plane, Served(project_name, caller.id))
    if caller.id != service_of(trigger) and await plane.store.ledger.left_in(accounts) <= 0:
        raise Blocked(f"The budget of {caller.id} or of {project_name} is used up.", project_name)
    # A mistake in the input is the caller's, and must not make the trigger look broken.
    require_valid_input(AgentSpec(config, clone.project), with_input(trigger.task, input).input)
    key = f"{'cron' if trigger.cron else 'webhook'} {name} now {secrets.token_hex(8)}"
    await plane.db.audit.record(caller.id, "trigger.run", project_name, trigger=name, key=key)
    # The fetch may have taken long, and trust may have been withdrawn meanwhile.
    project = await find_project(plane, caller, project_name)
    result, _ = await start_trigger(plane, project, manifest, name, key, "person", input)
    return result
