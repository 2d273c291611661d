"""Hooks as a program writes them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from tackroom.core.errors import UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.hooks import HookConfig, HookEvent, HookPoint
from tackroom.core.units import parse_duration
from tackroom.sessions.api.permissions import as_sequence
from tackroom.sessions.api.threads import invoke
from tackroom.sessions.assembly import Recipe
from tackroom.sessions.lint import lint_hooks


@frozen
class Hook:
    """A function of a `HookEvent`, or a command, with the tools that it is for and the time that it may take."""

    run: Callable[[HookEvent], Any] | str
    tools: Sequence[str] = ("*",)
    timeout: float | str = 60.0


AnyHook = Hook | Callable[[HookEvent], Any] | str
Hooks = Mapping[HookPoint, AnyHook | Sequence[AnyHook]]


def with_hooks(recipe: Recipe, given: Hooks | None) -> Recipe:
    if not given:
        return recipe
    if not isinstance(given, Mapping):
        raise UsageError("Give hooks by their point, as in hooks={'before_call': [guard]}.")
    config, configs, functions = recipe.config, list(recipe.config.hooks), dict(recipe.hooks)
    for point, hooks in given.items():
        if point not in get_args(HookPoint):
            raise UsageError(f"hooks has no key '{point}'. {did_you_mean(point, get_args(HookPoint))}")
        for hook in (each if isinstance(each, Hook) else Hook(each) for each in as_sequence(hooks)):
            if callable(hook.run):
                # With the agent's name, so that a child's hook never stands in for its parent's.
                name = f"{config.name}.{getattr(hook.run, '__name__', 'hook')}"
                name += f"#{len(functions) + 1}" if name in functions else ""
                functions[name] = partial(invoke, hook.run)
            elif not isinstance(name := hook.run, str) or not name.strip():
                raise UsageError(f"{hook.run!r} cannot be a hook. Give a function of the event, or a command.")
            tools, timeout = tuple(as_sequence(hook.tools)), parse_duration(hook.timeout)
            configs.append(HookConfig(point, name, not callable(hook.run), tools, timeout))
    config = replace(config, hooks=tuple(configs), needs_program=config.needs_program or bool(functions))
    lint_hooks(config, recipe.tools)
    return replace(recipe, config=config, hooks=functions)
