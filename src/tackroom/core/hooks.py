"""A user's own code at three points of a session."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import field
from typing import Any, Literal

from tackroom.core.frozen import frozen

HookPoint = Literal["before_call", "after_call", "before_stop"]


@frozen
class HookConfig:
    """`name` is a command, or names a program's function. `tools` are patterns of the tools that it is for."""

    point: HookPoint
    name: str
    is_command: bool = True
    tools: tuple[str, ...] = ("*",)
    timeout: float = 60.0


@frozen
class HookEvent:
    """What a hook is given. `result` and `failed` are set after a call, and `answer` before a stop."""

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
    """Return it from a hook to stop a call, withhold its result, or send the agent back to work."""

    reason: str


# Text is added to what the model reads.
Hook = Callable[[HookEvent], Awaitable[Veto | str | None]]
