"""Asking for a session. It is checked and written down at once, and begins when the scheduler has room."""

import json
import time
from dataclasses import replace
from typing import Any

from tackroom.config import overrides
from tackroom.config.attempts import paired, with_attempts
from tackroom.config.lint import lint_contract, lint_guest, lint_rules, lint_runtime
from tackroom.config.read_only import as_read_only, require_no_file_checks
from tackroom.control.auth.directory import checkout_of, project_for
from tackroom.control.auth.rights import Caller, scope_of, scopes_used
from tackroom.control.errors import Blocked, Conflict
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit
from tackroom.control.policy.confinement import with_chosen_model
from tackroom.control.projects.encryption import variables_of
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import SessionRow, Todo
from tackroom.control.sessions.results import result_for
from tackroom.core.attempts import Attempt
from tackroom.core.config.agent import AgentConfig, Served
from tackroom.core.config.model_settings import ChosenEffort, with_effort
from tackroom.core.config.rules import Rule
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.tool import Intent
from tackroom.core.util.ids import digest, new_session_id
from tackroom.journal.storage.index import KeyTaken
from tackroom.models import check_model_name, model_from_environment
from tackroom.policy.decide import hidden_from_search
from tackroom.runtime.git.project import Project
from tackroom.sessions import runner
from tackroom.sessions.assembly.spec import AgentSpec
from tackroom.sessions.inputs import require_valid_input, with_input
from tackroom.sessions.result import Result
from tackroom.steps.authorise import decide_call

# Of one project's sessions that have not begun.
MOST_QUEUED = 20_000
_ADD = """INSERT INTO served (id, project, agent, starter, key, request, created, pool, todo)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""


@frozen
class Options:
    """What a person may set beside the manifest. Checks, protected paths and rules add to its own."""

    model: str | None = None
    budget: float | None = None
    steps: int | None = None
    time: float | None = None
    checks: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    attempts: int | None = None
    models: tuple[str, ...] = ()
    read_only: bool = False
    effort: ChosenEffort | None = None


_NO_OPTIONS = Options()


async def start(
    plane: ControlPlane,
    caller: Caller,
    project: str,
    agent: str | None,
    task: str | None,
    *,
    input: Any = None,
    key: str | None = None,
    options: Options = _NO_OPTIONS,
    by_trigger: bool = False,
) -> tuple[Result[Any], bool]:
    """The session, and whether it is new. A key that was used before gives its session, and starts nothing.

    That must have been for this task too, except for a trigger, whose keys nobody else can use.
    """
    checkout = checkout_of(plane, await project_for(plane, caller, project))
    known = await checkout.known()
    caller.require("operator", scope_of(project, "agent", agent or known.default or "*"))
    if options != _NO_OPTIONS:
        caller.require_no_agent("change another's model, limits, checks or rules", project)
    offer = await checkout.fresh()
    config, said = offer.agent(agent), replace(with_input(task, input), by=caller.id)
    for scope in scopes_used(project, config):
        caller.require("operator", scope)
    config = await _configured(plane, config, offer, checkout.project, options, Served(project, caller.answerable))
    spec, request = AgentSpec(config, checkout.project), _request_digest(said.text, config)
    require_valid_input(spec, said.input)
    runner.require_valid_key(key)
    if key and key.startswith(("cron ", "webhook ")) and not by_trigger:
        raise UsageError("A key that starts with `cron ` or `webhook ` is a trigger's. Choose another.")
    if plane.query(
        "SELECT 1 FROM served WHERE project = ? AND agent = ? AND key = ? AND pruned = 1", (project, config.name, key)
    ):
        raise Conflict(f"The key '{key}' names a session that was pruned. To run it again, use a new key.")
    keyed = "project = ? AND agent = ? AND key = ?", (project, config.name, key)
    if earlier := await queue.session_rows(plane, *keyed):
        return await _repeated(plane, earlier[0], earlier[0].request if by_trigger else request), False
    await admit(plane, config)
    # `|| ''` keeps the database off the project's index, through which it would read all of its past sessions.
    queued = "SELECT COUNT(*) FROM served WHERE todo IS NOT NULL AND held IS NULL AND project || '' = ?"
    if plane.query(queued, (project,))[0][0] >= MOST_QUEUED:
        raise Blocked(f"{MOST_QUEUED:,} sessions of {project} wait to begin, which is the limit. Try later.", project)
    session, behind = new_session_id(), caller.behind_id
    shown = {"agent": config.name, "model": config.model, "task": said.text, "key": key, "behind": behind}
    row = (session, project, config.name, caller.answerable, key, request, time.time(), config.pool)
    try:
        async with plane.audited_transaction(caller.id, "session.started", project, session, **shown) as transaction:
            if not transaction.execute(_ADD, (*row, queue.as_json(Todo(config, said)))).rowcount:
                raise KeyTaken
    except KeyTaken:
        (first,) = await queue.session_rows(plane, *keyed)
        return await _repeated(plane, first, first.request if by_trigger else request), False
    plane.wake.set()
    return await result_for(plane, await queue.row_of(plane, session)), True


def _request_digest(task: str, config: AgentConfig) -> str:
    """A question, or another number of attempts, is another request under a key."""
    if config.read_only or config.attempts:
        return digest(json.dumps([digest(task.strip()), config.read_only, len(config.attempts)]))
    return digest(task.strip())


async def _repeated(plane: ControlPlane, row: SessionRow, request: str) -> Result[Any]:
    if row.request != request:
        raise Conflict(f"The key '{row.key}' names session {row.id}, which has another task. Use a new key.")
    # The first request may not have reached the disk yet, and this answer is as good as its own.
    await plane.store.sync()
    return await result_for(plane, await queue.row_of(plane, row.id))


async def _configured(
    plane: ControlPlane, config: AgentConfig, offer: ProjectManifest, project: Project, options: Options, served: Served
) -> AgentConfig:
    if options.read_only:
        require_no_file_checks(options.checks, options.protect)
        config = as_read_only(config)
    config = replace(config, settings=with_effort(config.settings, options.effort))
    config = await _with_models(plane, config, project, options, served.project)
    source = f"asked for by {served.starter}"
    rules = (
        *(Rule("deny", text, source) for text in options.deny),
        *(Rule("ask", text, source) for text in options.ask),
    )
    lint_rules(rules, (), str(project.root), config)
    lint_contract(options.checks, options.protect, str(project.root))
    lint_runtime(config)
    _require_no_side_door(plane, config, offer, options, served.project)
    lint_guest(config, config.model)
    checks = (*config.contract.checks, *options.checks)
    changes = overrides.Changes(None, options.budget, options.steps, options.time, checks, protect=options.protect)
    return replace(
        config,
        limits=changes.limits(config.limits),
        contract=changes.contract(config.contract),
        policy=replace(config.policy, rules=config.policy.rules + rules),
        served=replace(served, trusted=offer.grants_for(config)),
    )


async def _with_models(
    plane: ControlPlane, config: AgentConfig, project: Project, options: Options, name: str
) -> AgentConfig:
    """With the model of each attempt. Most sessions make one."""
    if options.model and options.models:
        raise UsageError("`models` takes the place of `model`. Give one of them.")
    models = [options.model] if options.model else options.models
    if not models and not config.model:
        models = [await _implied_model(plane, config, name)]
    attempts = []
    for model, _ in paired(options.attempts, models, ()):
        alone = config
        if model:
            check_model_name(model.strip(), config.providers)
            alone = with_chosen_model(config, model.strip(), project.root)
        attempts.append(Attempt(alone.model, alone.guest))
    return with_attempts(replace(config, model=attempts[0].model), attempts)


def _require_no_side_door(
    plane: ControlPlane, config: AgentConfig, offer: ProjectManifest, options: Options, project: str
) -> None:
    """A check runs unasked, and instructions are read by no tool. Neither may do what a rule keeps the agent from."""
    governed = plane.organisation.governing(config)
    for check in options.checks:
        decided = decide_call(governed, "shell", {"command": check}, Intent(command=check), "/", {})
        if decided.decision != "allow" or not ("shell" in config.tools or config.guest):
            raise Blocked(
                f"The agent may not run `{check}` unasked, so it cannot be added as a check. Put it in the manifest.",
                project,
            )
    instructions = offer.instructions.get(config.name, ())
    if path := next((path for path in instructions if hidden_from_search(plane.organisation.policy, path)), None):
        raise Blocked(
            f"{plane.organisation.label} keeps agents from reading {path}, so it cannot be their instructions.", project
        )


async def _implied_model(plane: ControlPlane, config: AgentConfig, project: str) -> str:
    found = model_from_environment(await variables_of(plane, project), config.guest.speaks if config.guest else ())
    if found is None:
        raise UsageError(
            f"The agent {config.name} has no model. Set `model` in the manifest, or store a provider's key as a "
            f"secret of {project}, such as ANTHROPIC_API_KEY."
        )
    return found[0]
