"""Hooks: a user's own code, which runs before a call, after a call, or before the session stops."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import Any, Literal

from tackroom.core.frozen import frozen

HookPoint = Literal["before_call", "after_call", "before_stop"]


@frozen
class HookConfig:
    """The settings of one hook."""

    point: HookPoint
    # A command, or the name of a program's function.
    name: str
    is_command: bool = True
    # Patterns of the tools that it applies to.
    tools: tuple[str, ...] = ("*",)
    timeout: float = 60.0


@frozen
class HookEvent:
    """The argument of a hook. `result` and `failed` are set after a call, and `answer` before a stop."""

    point: HookPoint
    session: str
    agent: str
    tool: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    result: str | None = None
    failed: bool = False
    answer: str | None = None


@frozen
class Veto:
    """A hook's refusal. Return it to stop a call, withhold its result, or send the agent back to work."""

    reason: str


# Text is added to what the model reads.
Hook = Callable[[HookEvent], Awaitable[Veto | str | None]]
