"""Whether a process may go on with a session, and with which settings."""

from dataclasses import replace

from tackroom.config.attempts import attempts_on_resume
from tackroom.config.lint import lint_contract, lint_rules, lint_test_paths
from tackroom.config.overrides import Changes
from tackroom.config.read_only import as_read_only, require_no_file_checks
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import UsageError
from tackroom.core.util.text import plural
from tackroom.journal.state.session import State
from tackroom.sessions.assembly.spec import AgentSpec


def spec_for_resume(state: State, spec: AgentSpec | None, changes: Changes) -> AgentSpec:
    if problem := cannot_drive(state, spec):
        raise UsageError(problem)
    config: AgentConfig = spec.config if spec and spec.live else state.config
    lint_contract(changes.checks, changes.protect, state.started.project)
    lint_test_paths(changes.may_change, state.started.project)
    lint_rules(changes.rules, (), state.started.project, config)
    rules = tuple(dict.fromkeys(config.policy.rules + changes.rules))
    config = replace(
        config,
        providers={**config.providers, **changes.providers},
        contract=changes.contract(config.contract),
        policy=replace(config.policy, rules=rules, above=changes.organisation or config.policy.above),
    )
    # These belong to the session, so a program's agent, which knows nothing of them, does not replace them.
    config = replace(config, attempts=attempts_on_resume(state, config, changes.model))
    if state.config.read_only:
        require_no_file_checks(changes.checks, changes.protect, changes.may_change)
        config = as_read_only(config)
    return replace(spec, config=config) if spec else AgentSpec(config)


def require_same_kind(begun: AgentConfig, asked: AgentConfig, naming: str) -> None:
    """For a key that is used again. Above all, a question must not resume a session that writes."""
    if begun.read_only != asked.read_only:
        raise UsageError(f"{naming}, which is {'' if begun.read_only else 'not '}read-only. Use a new key.")
    if len(begun.attempts) != len(asked.attempts):
        made = plural(len(begun.attempts) or 1, "attempt")
        raise UsageError(f"{naming}, which makes {made}. Ask for as many, or use a new key.")


def cannot_drive(state: State, spec: AgentSpec | None) -> str | None:
    """Why a process with this recipe may not drive the session, if so."""
    session, config = state.id, state.config
    kind = "workflow" if config.workflow else "agent"
    if config.trial and not (spec and spec.config.trial):
        return f"Session {session} tried an acceptance case, and cannot go on without its stand-ins. Run `eval` again."
    if config.served and not (spec and spec.config.served):
        return f"Session {session} belongs to a server, which goes on with it by itself. Reach it with --server URL."
    if spec and spec.owner != (state.started.project, config.name):
        return f"Session {session} belongs to the agent '{config.name}' of {state.started.project or 'no repository'}."
    if config.needs_program and not (spec and spec.config.needs_program):
        return (
            f"Session {session} needs the Python program that has its {kind} '{config.name}'. There, call "
            f"{kind}.resume('{session}'), or run: tackroom worker --app MODULE:ATTR"
        )
    if spec and (missing := sorted({*config.functions} - {*spec.config.functions})):
        return f"Session {session} uses tools that this agent lacks: {', '.join(missing)}. Give them to the agent."
    if spec and not spec.live and (lost := {hook.name for hook in config.hooks if not hook.is_command} - {*spec.hooks}):
        return f"Session {session} uses hooks that this agent lacks: {', '.join(sorted(lost))}. Give them to the agent."
    if spec and not spec.live and spec.config.sandbox != config.sandbox:
        return f"Session {session} has the sandbox {config.sandbox}, and cannot change it. Start a new one."
    if spec and spec.live and (spec.config.guest is None) != (config.guest is None):
        return f"Session {session} was started {'with' if config.guest else 'without'} a guest, unlike this agent."
    if spec and spec.live and (spec.config.sandbox is None) != (config.sandbox is None):
        return f"Session {session} was started {'with' if config.sandbox else 'without'} a sandbox, unlike this agent."
    return None
