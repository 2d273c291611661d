"""Starting a served session. It is checked and queued at once, and begins when the scheduler has room."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tackroom.config.lint import lint_guest, lint_runtime
from tackroom.config.merge import merge_for_start, merge_models
from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.control.auth.rights import Caller, scope_of, scopes_used
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit
from tackroom.control.policy.confinement import with_chosen_model
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.results import latest_result
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.errors import UsageError
from tackroom.core.tool import Intent
from tackroom.core.util.ids import digest, new_session_id
from tackroom.journal.events import UserSaid
from tackroom.models import check_model_name, model_from_environment
from tackroom.policy.decide import hidden_from_search
from tackroom.runtime.git.project import Project
from tackroom.sessions import keys
from tackroom.sessions.assembly.spec import AgentSpec
from tackroom.sessions.inputs import require_valid_input, with_input
from tackroom.sessions.result import Result
from tackroom.sessions.storage.queue import Job, SessionStart
from tackroom.steps.authorise import decide_call

# In USD, for an agent that has no budget of its own. A forge sets a session going again with nobody watching it.
FORGE_BUDGET = 20.0


async def start(
    plane: ControlPlane,
    caller: Caller,
    project: str,
    agent: str | None,
    task: str | UserSaid | None,
    *,
    input: Any = None,
    key: str | None = None,
    overrides: Overrides = NO_OVERRIDES,
    forge_requests: Sequence[str] = (),
    by_trigger: bool = False,
    fetched: ProjectManifest | None = None,
) -> tuple[Result[Any], bool]:
    """Queue a session, and say whether it is new. A key that was used before gives its session, and starts nothing.

    That must have been for this task too, except for a trigger, whose keys nobody else can use. A caller that
    has just `fetched` the manifest gives it, so that the source is not waited for again.
    """
    clone = plane.clones.of(await find_project(plane, caller, project))
    known = fetched or await clone.known()
    caller.require("operator", scope_of(project, "agent", agent or known.default or "*"))
    if overrides != NO_OVERRIDES:
        caller.require_no_agent("change another's model, limits, checks or rules", project)
    manifest = fetched or await clone.fresh()
    config = manifest.agent(agent)
    message = replace(with_input(task, input), by=caller.id)
    for scope in scopes_used(project, config):
        caller.require("operator", scope)
    served = Served(project, caller.responsible, by_pull_request=manifest.has_pull_requests and not overrides.read_only)
    config = await _configured(plane, config, manifest, clone.project, overrides, served)
    if config.limits.budget is None and (served.by_pull_request or forge_requests):
        config = replace(config, limits=replace(config.limits, budget=FORGE_BUDGET))
    spec = AgentSpec(config, clone.project)
    request = _request_digest(message.issue.url if message.issue else message.text, config)
    require_valid_input(spec, message.input)
    keys.require_valid_key(key)
    if key and key.startswith(("cron ", "webhook ")) and not by_trigger:
        raise UsageError("A key that starts with `cron ` or `webhook ` is a trigger's. Choose another.")
    earlier = await plane.db.sessions.with_key(project, config.name, key)
    if earlier is None:
        await admit(plane, config)
        job = Job(session=new_session_id(), pool=config.pool, start=SessionStart(config, key=key), message=message)
        if await plane.db.sessions.add(caller, job, request, forge_requests):
            plane.events.scheduler_wake.set()
            return await latest_result(plane, job.session), True
        earlier = await plane.db.sessions.with_key(project, config.name, key)
        assert earlier, "A key is never freed."
    if not by_trigger:
        await _require_same_request(plane, earlier, request, config, overrides)
    # The first request may not have reached the disk yet, and this answer is as good as its own.
    await plane.store.sync()
    return await latest_result(plane, earlier.id), False


def _request_digest(task: str, config: AgentConfig) -> str:
    """A question, or another number of attempts, is another request under a key."""
    if config.read_only or config.attempts:
        return digest(json.dumps([digest(task.strip()), config.read_only, len(config.attempts)]))
    return digest(task.strip())


async def _require_same_request(
    plane: ControlPlane, row: SessionRow, request: str, config: AgentConfig, overrides: Overrides
) -> None:
    """A served session keeps what it began with, so a repeat that asks for more is refused, and not ignored."""
    job = row.queued.job
    first = job.start.config if job and job.start else (await plane.sessions.get_state(row.id)).started.config
    keys.require_same_kind(row.key, row.id, first, config)
    keys.require_same_task(row.key, row.id, row.request, request)
    keys.require_same_models(row.key, row.id, first, config, overrides)
    keys.require_already_in_force(row.key, row.id, first, overrides)


async def _configured(
    plane: ControlPlane,
    config: AgentConfig,
    manifest: ProjectManifest,
    project: Project,
    overrides: Overrides,
    served: Served,
) -> AgentConfig:
    source = f"asked for by {served.starter}"
    overrides = replace(overrides, rules=tuple(replace(rule, source=source) for rule in overrides.rules))
    if not (overrides.model or overrides.models or config.model):
        overrides = replace(overrides, model=await _implied_model(plane, config, served.project))

    def resolve_model(agent: AgentConfig, name: str | None) -> str:
        if name is None:
            return agent.model
        check_model_name(name.strip(), agent.providers)
        return with_chosen_model(agent, name.strip(), project.root).model

    merged = merge_models(merge_for_start(config, overrides, str(project.root)), overrides, resolve_model)
    lint_runtime(merged)
    _require_no_bypass(plane, config, manifest, overrides, served.project)
    lint_guest(merged, merged.model)
    return replace(merged, served=replace(served, trusted=manifest.grants_for(merged)))


def _require_no_bypass(
    plane: ControlPlane, config: AgentConfig, manifest: ProjectManifest, overrides: Overrides, project: str
) -> None:
    """A check runs unasked, and instructions are read by no tool. Neither may do what a rule keeps the agent from."""
    governed = plane.organisation.governing(config)
    for check in overrides.checks:
        decided = decide_call(governed, "shell", {"command": check}, Intent(command=check), "/", {})
        if decided.decision != "allow" or not ("shell" in config.tools or config.guest):
            raise Blocked(
                f"The agent may not run `{check}` unasked, so it cannot be added as a check. Put it in the manifest.",
                project,
            )
    instructions = manifest.instructions.get(config.name, ())
    if path := next((path for path in instructions if hidden_from_search(plane.organisation.policy, path)), None):
        raise Blocked(
            f"{plane.organisation.label} keeps agents from reading {path}, so it cannot be their instructions.", project
        )


async def _implied_model(plane: ControlPlane, config: AgentConfig, project: str) -> str:
    found = model_from_environment(await plane.db.secrets.values(project), config.guest.speaks if config.guest else ())
    if found is None:
        raise UsageError(
            f"The agent {config.name} has no model. Set `model` in the manifest, or store a provider's key as a "
            f"secret of {project}, such as ANTHROPIC_API_KEY."
        )
    return found[0]
