"""With a slip in a tool's name the real tool would run, or `not_called` could never fail. So each must be known."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tackroom.core.config import AgentConfig
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.evals.cases.contenders import Contender
from tackroom.evals.cases.load import Case
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.api.desk import Desk
from tackroom.sessions.api.functions import Declared
from tackroom.sessions.api.workflow import Workflow

_STEPS_OF_A_FLOW = ("approval", "ask_user", "delegate", "sleep")


def require_known_tools(cases: Sequence[Case], contenders: Sequence[Contender]) -> None:
    configs = [each for contender in contenders for each in _with_team(contender.recipe.config)]
    known, advice = set[str](), " For a Python agent, give --app." * (not contenders[0].names)
    if any(config.workflow for config in configs):
        # A workflow's code names its tools only as it runs, so all that its module can see may be one.
        seen = [each for contender in contenders for each in _in_sight(contender.names)]
        configs += [each for desk in seen if isinstance(desk, Desk) for each in _with_team(desk._binding.recipe.config)]
        known = {*_STEPS_OF_A_FLOW, *(name for each in seen for name in _names_of(each))}
        advice = " If a workflow does call it, list it in that workflow's tools=."
    if any(config.harness for config in configs):
        return
    servers = {connector.name for config in configs for connector in config.connectors}
    for config in configs:
        known.update(config.tools, config.functions, ["skill"] * bool(config.skills))
    for case in cases:
        for name in (*case.keys.tools, *(each.tool for each in case.keys.expect.not_called)):
            is_remote = name.partition(".")[0] in servers
            if not is_remote and not any(wildcard_match(each, name) for each in known | servers):
                raise UsageError(
                    f"{case.where}: no agent has a tool called '{name}'. {did_you_mean(name, known)}{advice}"
                )


def _with_team(config: AgentConfig) -> list[AgentConfig]:
    return [config, *config.team.values()]


def _in_sight(names: Mapping[str, Any]) -> Iterator[object]:
    """A module's values, and those of the modules and workflows among them."""
    for value in list(names.values()):
        yield value
        if inspect.ismodule(value):
            yield from (each for each in list(vars(value).values()) if _is_declared_in(each, value.__name__))
        elif isinstance(value, Workflow):
            yield from getattr(value._function, "__globals__", {}).values()


def _is_declared_in(value: object, module: str) -> bool:
    return isinstance(value, Declared | Desk) or (inspect.isfunction(value) and value.__module__ == module)


def _names_of(value: object) -> list[str]:
    if isinstance(value, Workflow):
        return value.listed_tools
    if isinstance(value, Declared):
        return [value.options.name or getattr(value, "__name__", "")]
    return [value.__name__] if inspect.isfunction(value) else []
