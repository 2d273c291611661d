"""Checking that every tool which a case names is one that an agent has.

With a slip in a tool's name the real tool would run, or `not_called` could never fail.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tackroom.api.functions import DeclaredTool
from tackroom.api.runnable import Runnable
from tackroom.api.workflow import Workflow
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.evals.cases.candidates import Candidate
from tackroom.evals.cases.load import Case
from tackroom.policy.wildcards import wildcard_match

_WORKFLOW_STEPS = ("approval", "ask_user", "delegate", "sleep")


def require_known_tools(cases: Sequence[Case], candidates: Sequence[Candidate]) -> None:
    """Raise `UsageError` if a case has a stand-in or a `not_called` for a tool that no candidate has."""
    configs = [each for candidate in candidates for each in _with_team(candidate.spec.config)]
    known = set[str]()
    advice = "" if candidates[0].names else " For a Python agent, give --app."
    if any(config.workflow for config in configs):
        # A workflow's code names its tools only as it runs, so all that its module can see may be one.
        visible = [each for candidate in candidates for each in _visible_values(candidate.names)]
        for value in visible:
            if isinstance(value, Runnable):
                configs += _with_team(value._binding.spec.config)
        known = {*_WORKFLOW_STEPS, *(name for each in visible for name in _names_of(each))}
        advice = " If a workflow does call it, list it in that workflow's tools=."
    if any(config.harness for config in configs):
        return
    servers = {connector.name for config in configs for connector in config.connectors}
    for config in configs:
        known.update(config.tools, config.functions)
        if config.skills:
            known.add("skill")
    for case in cases:
        for name in (*case.keys.tools, *(each.tool for each in case.keys.expect.not_called)):
            is_remote = name.partition(".")[0] in servers
            if not is_remote and not any(wildcard_match(each, name) for each in known | servers):
                raise UsageError(
                    f"{case.where}: no agent has a tool called '{name}'. {did_you_mean(name, known)}{advice}"
                )


def _with_team(config: AgentConfig) -> list[AgentConfig]:
    return [config, *config.team.values()]


def _visible_values(names: Mapping[str, Any]) -> Iterator[object]:
    """Yield a module's values, and those of the modules and workflows among them."""
    for value in list(names.values()):
        yield value
        if inspect.ismodule(value):
            yield from (each for each in list(vars(value).values()) if _is_declared_in(each, value.__name__))
        elif isinstance(value, Workflow):
            yield from getattr(value._function, "__globals__", {}).values()


def _is_declared_in(value: object, module: str) -> bool:
    return isinstance(value, DeclaredTool | Runnable) or (inspect.isfunction(value) and value.__module__ == module)


def _names_of(value: object) -> list[str]:
    if isinstance(value, Workflow):
        return value.listed_tools
    if isinstance(value, DeclaredTool):
        return [value.options.name or getattr(value, "__name__", "")]
    return [value.__name__] if inspect.isfunction(value) else []
