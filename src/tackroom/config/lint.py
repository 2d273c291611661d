"""Linting an agent's settings: mistakes in rules, hooks, contracts and guests, found before any session starts."""

from collections.abc import Iterable, Sequence

from tackroom.config.model_settings import require_no_guest
from tackroom.config.narrowing import lost_rights_warnings
from tackroom.contract.schemas import schema_problem
from tackroom.core.config.agent import CAPABILITY_TOOLS, NO_SANDBOX, AgentConfig, ContractConfig, PolicyConfig
from tackroom.core.config.guest import GUEST_TOOL, GuestConfig
from tackroom.core.config.rules import Rule
from tackroom.core.errors import UsageError
from tackroom.core.grants import Resources
from tackroom.core.tool import Tool
from tackroom.core.util.globs import glob_problem
from tackroom.core.util.network import HostPattern
from tackroom.models.presets import GUESTS_ONLY, PRESETS


def lint_rules(rules: Sequence[Rule], functions: Sequence[Tool], root: str, config: AgentConfig | None = None) -> None:
    """Refuse rules that can never match.

    With `config`, rules may also name its connectors' tools, and tools that some other program supplies.
    """
    if rules:
        from tackroom.policy.lint import check_rules

        check_rules(rules, _known_tools(functions, config), root)


def _known_tools(functions: Sequence[Tool], config: AgentConfig | None) -> dict[str, Iterable[str] | None]:
    from tackroom.harness.tools import BUILT_IN

    agents = (config, *config.team.values()) if config else ()
    declared = [name for agent in agents for name in (*agent.functions, *(f"{c.name}.*" for c in agent.connectors))]
    specs = [tool.spec for tool in (*BUILT_IN.values(), *functions)]
    known = {spec.name: spec.parameters.get("properties", {}) for spec in specs}
    declared += [GUEST_TOOL for agent in agents if agent.guest]
    return dict.fromkeys([*declared, "read_result"]) | CAPABILITY_TOOLS | known


def lint_hooks(config: AgentConfig, functions: Sequence[Tool]) -> None:
    for hook in config.hooks:
        if hook.is_command and config.sandbox is None:
            raise UsageError(f"The hook `{hook.name}` runs in a sandbox. Give the agent a repo=, or a sandbox=.")
        patterns = [Rule("ask", pattern, f"the hook `{hook.name}`") for pattern in hook.tools if pattern != "*"]
        for rule in patterns:
            if rule.pattern or rule.tool == "net":
                raise rule.error("a hook's `tools` are names of tools, such as shell or tickets.*")
        lint_rules(patterns, functions, "", config)


def lint_contract(checks: Sequence[str], protect: Sequence[str], root: str) -> None:
    if not all(check.strip() for check in checks):
        raise UsageError("A check is empty, and would always pass. Give a command, such as 'pytest -q'.")
    for pattern in protect:
        if problem := glob_problem(pattern, root):
            raise UsageError(f"The protected path '{pattern}' can never match: {problem}.")


def lint_test_paths(patterns: Sequence[str], root: str) -> None:
    """Refuse patterns in a contract's `tests` and `may_change` that can never match."""
    for pattern in patterns:
        if problem := glob_problem(pattern, root):
            raise UsageError(f"The test path '{pattern}' can never match: {problem}.")


def lint_schemas(contract: ContractConfig) -> None:
    for name, schema in (("input", contract.input), ("output", contract.output)):
        if schema is not None and (problem := schema_problem(schema)):
            raise UsageError(f"The contract's {name} cannot be used: {problem}.")


def lint_runtime(config: AgentConfig) -> None:
    """Refuse settings that only a sandbox can enforce if there is none. They are never dropped in silence."""
    grants = config.grants
    if config.sandbox is not None:
        from tackroom.runtime.backends import require_known

        require_known(config.sandbox)
    sets_a_limit = grants.resources != Resources(lifted=grants.resources.lifted)
    confined = {"mounts": grants.mounts, "memory, processes, cpus or disk": sets_a_limit}
    confined |= {"secrets": config.secrets and "fetch" not in config.tools}
    if config.sandbox is None:
        confined |= {"setup, env or image": grants.setup or grants.env or grants.image}
    for what, used in confined.items():
        if used and config.sandbox in (None, NO_SANDBOX):
            raise UsageError(f"With no sandbox, nothing can enforce {what}. Use a sandbox, or leave that setting out.")
    if "PATH" in {secret.name for secret in config.secrets} or "$" in grants.env.get("PATH", ""):
        raise UsageError(
            "PATH would then find no program. Variables in `env` are not expanded, so write it out in full."
        )
    for name in {secret.name for secret in config.secrets} & grants.env.keys():
        raise UsageError(f"{name} is both a secret and in `env`. Take it out of `env`: the secret sets it.")


def lint_guest(config: AgentConfig, model: str) -> None:
    """Refuse settings that a guest cannot work with.

    The gateway does not translate, so the guest and the provider must have a wire format in common.
    """
    from tackroom.models.endpoint import formats_of

    guest = config.guest
    formats = formats_of(model, config.providers)
    if guest is None:
        if formats[:1] == ("gemini",):
            raise UsageError(f"{model}: {GUESTS_ONLY}")
        return
    if config.sandbox in (None, NO_SANDBOX):
        raise UsageError("Only a sandbox binds a guest, so it cannot run without one. Use bwrap or docker.")
    for key in ("subagents", "fallback", "harness"):
        if getattr(config, key):
            raise UsageError(f"A guest runs its own loop on one model, so it cannot have `{key}`. Leave that out.")
    require_no_guest(config, config.settings)
    _require_enforceable_rules(guest, config.policy)
    if model and not (set(formats) & set(guest.speaks or formats)):
        fitting = [f"{name}:" for name in PRESETS if set(formats_of(name, {})) & set(guest.speaks or ["chat"])]
        problem = f"speaks {' and '.join(formats)}" if formats else "has no server that a guest could reach"
        raise UsageError(
            f"The guest {guest.name} speaks {' or '.join(guest.speaks) or 'HTTP'}, and {model} {problem}. The gateway "
            f"does not translate. Use a model of {', '.join(fitting)} or a provider whose `api` fits."
        )


def warnings(config: AgentConfig) -> list[str]:
    """Warnings about settings that are valid, and probably not what was meant."""
    from tackroom.policy.net import NetPolicy

    network = NetPolicy(config.policy)
    for_setup = {HostPattern.parse(host) for step in config.grants.setup for host in step.net}
    unreachable = [
        f"The secret {secret.name} is for {host}, which no rule opens. Allow net({host}), or correct its port."
        for secret in config.secrets
        for host in secret.hosts
        if not network.opens(HostPattern.parse(host)) and HostPattern.parse(host) not in for_setup
    ]
    return [*unreachable, *lost_rights_warnings(config), *_login_warnings(config), *_default_warnings(config)]


def unenforceable_rules(guest: GuestConfig, rules: Iterable[Rule]) -> list[Rule]:
    """The rules that would protect nothing. Most rules on a guest's own tools apply only when it asks."""
    if guest.acp and guest.asks_before_edits:
        return []
    if guest.acp:
        unasked = {"ask": ["edit", "write"]}
    else:
        # A denied path is missing here because it binds every program.
        unasked = {"ask": ["edit", "write", "read", "shell", GUEST_TOOL], "deny": ["shell", GUEST_TOOL]}
    return [rule for rule in rules if rule.tool in unasked.get(rule.decision, ())]


def _require_enforceable_rules(guest: GuestConfig, policy: PolicyConfig) -> None:
    how = "does not ask before its own edits" if guest.acp else "is a plain command and never asks"
    unenforced = [f"{rule.decision} {rule.text}" for rule in unenforceable_rules(guest, policy.rules)]
    if not guest.acp and policy.default in ("ask", "deny"):
        unenforced.append(f"default: {policy.default}")
    if unenforced:
        raise UsageError(
            f"The guest {guest.name} {how}, so nothing can enforce {', '.join(unenforced)}. Leave that out, or use a "
            "guest that asks. Denials of read(...) and edit(...), and net rules, bind every guest."
        )


def _default_warnings(config: AgentConfig) -> list[str]:
    guest = config.guest
    if guest is None or guest.asks_before_edits or config.policy.default not in ("ask", "deny"):
        return []
    return [
        f"{guest.name} does not ask before its own edits, so default: {config.policy.default} covers only commands."
    ]


def _login_warnings(config: AgentConfig) -> list[str]:
    if not config.guest or not (login := config.guest.granted_login):
        return []
    return [
        f"{config.guest.name} signs in with {login.source}. No budget or limit on steps applies, and no cost is known. "
        "The guest and its commands can read the access token, but not the refresh token."
    ]
