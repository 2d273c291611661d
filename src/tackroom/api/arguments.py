"""Checking and converting the arguments of `Agent`, so that every mistake is found when the agent is made."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tackroom.api.contracts import adapter_and_schema, named_checks
from tackroom.api.functions import FunctionTool
from tackroom.api.permissions import as_sequence
from tackroom.api.runnable import Runnable
from tackroom.config.lint import lint_contract, lint_rules, lint_runtime, lint_test_paths
from tackroom.config.model_names import model_name
from tackroom.contract.answer import AnswerContract
from tackroom.core.checks import Evidence
from tackroom.core.config.agent import BUILT_IN_TOOLS, DEFAULT_TOOLS, AgentConfig, with_implied_tools
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.model import Model, ModelBackend
from tackroom.core.tool import Tool
from tackroom.sessions.assembly.spec import AgentSpec

if TYPE_CHECKING:
    from tackroom.runtime.git.project import Project

Settings = Mapping[str, Any]
AnyModel = str | Model | ModelBackend
AnyTool = Callable[..., Any] | Tool | str | Runnable[Any]
AnyCheck = str | Callable[[Any], Any] | Callable[[Any, Evidence], Any]


def project_at(directory: str | os.PathLike[str]) -> "Project":
    from tackroom.runtime.git.project import find_project

    return find_project(Path(directory).expanduser())


def with_runtime(config: AgentConfig, runtime: Settings | None, secrets: Mapping[str, Settings] | None) -> AgentConfig:
    """Add `runtime` and `secrets`, which have the keys of a manifest. Every secret that is given is granted."""
    if not runtime and not secrets:
        return config
    from tackroom.manifest.runtime import runtime_from_program

    keys, sources = runtime_from_program(runtime or {}, secrets or {})
    sandbox = config.sandbox or (keys.kind if runtime else None)
    return replace(config, sandbox=sandbox, grants=keys.grants(Path.cwd()), secrets=sources)


def with_models(spec: AgentSpec, given: Sequence[AnyModel]) -> AgentSpec:
    """Set the models. The first is the agent's own, and the rest are its fallbacks."""
    names: list[str] = []
    for model in given:
        names.append(distinct(model_name(model, spec.config), names))
    # A second model of one name, such as another replica, needs its settings to be found again.
    pairs = (
        (name, Model(model) if isinstance(model, str) and "#" in name else model)
        for name, model in zip(names, given, strict=True)
    )
    objects = {name: model for name, model in pairs if not isinstance(model, str)}
    config = replace(spec.config, model=names[0], fallback=tuple(names[1:]))
    # A model's key and address stay out of the journal, so no other process could reach it.
    return replace(spec, config=replace(config, needs_program=config.needs_program or bool(objects)), models=objects)


def distinct(name: str, taken: Collection[str]) -> str:
    """The name, with a number after it if it is taken."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name}#{number}"
    return candidate


def with_program(
    spec: AgentSpec,
    tools: Sequence[AnyTool],
    output: Any,
    checks: Sequence[AnyCheck],
    memory: bool = False,
) -> AgentSpec:
    """Add what only a program can supply. A tool given by name is built in; a check given as text is a command."""
    config = spec.config
    tools = as_sequence(tools)
    checks = as_sequence(checks)
    named = [tool for tool in tools if isinstance(tool, str)]
    own = own_tools(tools)
    built_in = with_implied_tools(replace(config, tools=(*config.tools, *named)), memory=memory).tools
    commands = (*config.contract.checks, *(check for check in checks if isinstance(check, str)))
    _check_tools(built_in, own, config)
    if config.sandbox is None and (commands or config.contract.protect):
        raise UsageError("Check commands and protected paths judge files. Give the agent a repo=, or a sandbox=.")
    test_paths = config.contract.tests + config.contract.may_change
    if config.sandbox is None and test_paths:
        raise UsageError("tests= and may_change= name files. Give the agent a repo=, or a sandbox=.")
    lint_contract(commands, config.contract.protect, spec.owner[0])
    lint_test_paths(test_paths, spec.owner[0])
    lint_rules(config.policy.rules, spec.harness.tools if spec.harness else own, spec.owner[0], config)
    if config.policy.default not in (None, "allow") and config.sandbox is None:
        raise UsageError(
            "permissions.default is for the sandbox's tools, and this agent has none. To restrict its functions, name "
            "them under `deny` or `ask`; '*' stands for them all."
        )

    adapter, schema = adapter_and_schema(output, "output")
    schema = config.contract.output if output is None else schema
    functions = named_checks([check for check in checks if not isinstance(check, str)])
    config = replace(
        config,
        tools=built_in,
        functions=tuple(tool.spec.name for tool in own),
        contract=replace(config.contract, checks=commands, output=schema, functions=tuple(functions)),
        needs_program=config.needs_program or bool(own or functions or adapter),
    )
    lint_runtime(config)
    workflows = {tool.name: tool._binding.spec for tool in tools if isinstance(tool, Runnable)}
    config = replace(config, team={**config.team, **{name: each.config for name, each in workflows.items()}})
    return replace(
        spec,
        config=config,
        team={**spec.team, **workflows},
        tools=own,
        answer_contract=AnswerContract(adapter, functions),
    )


def own_tools(tools: Sequence[AnyTool]) -> list[Tool]:
    """A program's functions and workflows as tools. An object that already is a `Tool` is taken as it is."""
    given = [
        _as_tool(tool) if isinstance(tool, Runnable) else tool
        for tool in as_sequence(tools)
        if not isinstance(tool, str)
    ]
    return [tool if hasattr(tool, "spec") and hasattr(tool, "effect") else FunctionTool(tool) for tool in given]


def _as_tool(given: Any) -> Any:
    if not hasattr(given, "as_tool"):
        raise UsageError(f"The agent '{given.name}' cannot be a tool. Pass it in subagents=.")
    return given.as_tool


def _check_tools(built_in: Sequence[str], own: Sequence[Tool], config: AgentConfig) -> None:
    for name in built_in:
        if name not in BUILT_IN_TOOLS:
            raise UsageError(f"There is no built-in tool called '{name}'. {did_you_mean(name, BUILT_IN_TOOLS)}")
        if name in DEFAULT_TOOLS and config.sandbox is None:
            raise UsageError(f"The tool '{name}' works in a sandbox. Give the agent a repo=, or a sandbox=.")
    for name, times in Counter([*built_in, *(tool.spec.name for tool in own)]).items():
        if name == "net":
            raise UsageError(
                "In rules, `net` stands for the network, so no tool can be called that. Use tool(name=...)."
            )
        if times > 1:
            raise UsageError(f"Two tools are called '{name}'. Rename one, or use tool(name=...).")
