"""Converting a program's hooks to an agent's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from tackroom.api.permissions import as_sequence
from tackroom.api.threads import in_order
from tackroom.config.lint import lint_hooks
from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.hooks import HookConfig, HookEvent, HookPoint
from tackroom.core.util.units import parse_duration
from tackroom.harness.callables import name_of
from tackroom.sessions.assembly.spec import AgentSpec


@frozen
class Hook:
    """A function of a `HookEvent`, or a command, with the tools that it is for and the time that it may take."""

    run: Callable[[HookEvent], Any] | str
    tools: Sequence[str] = ("*",)
    timeout: float | str = 60.0


AnyHook = Hook | Callable[[HookEvent], Any] | str
Hooks = Mapping[HookPoint, AnyHook | Sequence[AnyHook]]


def with_hooks(spec: AgentSpec, given: Hooks | None) -> AgentSpec:
    if not given:
        return spec
    if not isinstance(given, Mapping):
        raise UsageError("Give hooks by their point, as in hooks={'before_call': [guard]}.")
    config = spec.config
    configs = list(spec.config.hooks)
    functions = dict(spec.hooks)
    for point, hooks in given.items():
        if point not in get_args(HookPoint):
            raise UsageError(f"hooks has no key '{point}'. {did_you_mean(point, get_args(HookPoint))}")
        for hook in (each if isinstance(each, Hook) else Hook(each) for each in as_sequence(hooks)):
            if callable(hook.run):
                # With the agent's name, so that a child's hook never stands in for its parent's.
                name = f"{config.name}.{name_of(hook.run) or 'hook'}"
                if name in functions:
                    name += f"#{len(functions) + 1}"
                functions[name] = in_order(hook.run)
            elif isinstance(hook.run, str) and hook.run.strip():
                name = hook.run
            else:
                raise UsageError(f"{hook.run!r} cannot be a hook. Give a function of the event, or a command.")
            tools = tuple(as_sequence(hook.tools))
            timeout = parse_duration(hook.timeout)
            configs.append(
                HookConfig(point=point, name=name, is_command=not callable(hook.run), tools=tools, timeout=timeout)
            )
    config = replace(config, hooks=tuple(configs), needs_program=config.needs_program or bool(functions))
    lint_hooks(config, spec.tools)
    return replace(spec, config=config, hooks=functions)
