"""Building an agent's spec from the arguments of `Agent`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from tackroom.api.arguments import (
    AnyCheck,
    AnyModel,
    AnyTool,
    Settings,
    project_at,
    with_models,
    with_program,
    with_runtime,
)
from tackroom.api.contracts import Rubric, with_input_and_rubric
from tackroom.api.deps import DepsFactory, Instructions, with_deps, with_instructions
from tackroom.api.harness_options import with_capabilities, with_harness, with_subagents
from tackroom.api.hooks import Hooks, with_hooks
from tackroom.api.permissions import Permissions, as_sequence, policy_config
from tackroom.config.lint import lint_guest
from tackroom.config.model_names import default_model
from tackroom.config.model_settings import as_journalled
from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig, ContractConfig, Limits, RecordMode, with_settings
from tackroom.core.config.model_settings import GivenSettings
from tackroom.core.errors import UsageError, require_types
from tackroom.core.harness import Harness
from tackroom.sessions.assembly.spec import AgentSpec


def build_agent_spec(
    model: AnyModel | None,
    *,
    output: Any = None,
    input: Any = None,
    rubric: str | Rubric | None = None,
    name: str = "agent",
    description: str = "",
    instructions: Instructions = "",
    tools: Sequence[AnyTool] = (),
    deps: object = None,
    deps_from: DepsFactory | None = None,
    shared_deps: bool = False,
    checks: Sequence[AnyCheck] = (),
    protect: Sequence[str] = (),
    may_change: Sequence[str] = (),
    tests: Sequence[str] = (),
    revisions: int = 2,
    limits: Limits | None = None,
    permissions: Permissions | Mapping[str, Any] | None = None,
    fallback: Sequence[AnyModel] = (),
    repo: str | os.PathLike[str] | None = None,
    sandbox: str | None = None,
    runtime: Settings | None = None,
    secrets: Mapping[str, Settings] | None = None,
    connectors: Mapping[str, Settings] | None = None,
    subagents: Sequence[AgentSpec] = (),
    skills: Sequence[str] | bool = True,
    memory: bool = False,
    knowledge: Sequence[str] = (),
    hooks: Hooks | None = None,
    notify: Any = None,
    harness: Harness | None = None,
    guest: str | Settings | None = None,
    record: RecordMode = "digests",
    settings: GivenSettings = None,
) -> AgentSpec:
    """The spec for these arguments, which `Agent` documents."""
    if record not in get_args(RecordMode):
        raise UsageError(f"record cannot be {record!r}. Use 'full', 'digests' or 'local'.")
    fixed_instructions = "" if callable(instructions) else instructions
    require_types(
        name=(name, str),
        description=(description, str),
        instructions=(fixed_instructions, str),
        limits=(limits or Limits(), Limits),
        revisions=(revisions, int),
        memory=(memory, bool),
    )
    config = AgentConfig(
        model="",
        name=name,
        description=description,
        instructions=fixed_instructions,
        sandbox=sandbox,
        record=record,
        policy=policy_config(permissions),
        limits=limits or Limits(),
        contract=ContractConfig(
            protect=tuple(as_sequence(protect)),
            revisions=revisions,
            tests=tuple(as_sequence(tests)),
            may_change=tuple(as_sequence(may_change)),
        ),
    )
    config = with_runtime(config, runtime, secrets)
    if guest is not None:
        from tackroom.manifest.guests import guest_given

        config = replace(config, guest=guest_given(guest if isinstance(guest, str) else dict(guest), "guest="))
    if config.sandbox or config.guest or repo is not None:
        config = replace(config, sandbox=config.sandbox or "bwrap", tools=DEFAULT_TOOLS)
    config = with_capabilities(config, connectors, secrets=secrets, skills=skills, knowledge=knowledge, notify=notify)
    spec = AgentSpec(config, None if repo is None else project_at(repo), live=True)
    if model is None:
        model = default_model(lambda _: None, config.guest)
    spec = with_models(spec, [model, *as_sequence(fallback)])
    spec = replace(spec, config=with_settings(spec.config, as_journalled(settings)))
    spec = with_subagents(spec, subagents)
    if harness is not None:
        replaced = {"instructions": instructions, "tools": tools, "connectors": connectors, "subagents": subagents}
        spec = with_harness(spec, harness, replaced | {"memory": memory, "knowledge": knowledge})
    spec = with_hooks(with_program(spec, tools, output=output, checks=checks, memory=memory), hooks)
    spec = with_deps(spec, tools, deps=deps, deps_from=deps_from, shared_deps=shared_deps)
    if callable(instructions):
        spec = with_instructions(spec, instructions)
    if guest is not None:
        lint_guest(spec.config, spec.config.model)
    return with_input_and_rubric(spec, input, rubric)
