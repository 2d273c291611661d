"""The events that a program gets while a session runs."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from tackroom.core.frozen import frozen
from tackroom.journal.events import Outcome
from tackroom.sessions.result import Pending, Result

OutputT = TypeVar("OutputT")


@frozen
class TextDelta:
    """Text as the model writes it.

    Each event of a `Turn` has a `cursor`, from which a reader can go on with nothing missed or doubled.
    """

    text: str
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@frozen
class ReasoningDelta:
    """The model's reasoning or its summary, where the provider streams that. It is no part of the answer."""

    text: str
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@frozen
class TextRetracted:
    """Take back `text`, the end of what was streamed: its request `failed`, or the checks `rejected` that answer."""

    text: str
    reason: Literal["failed", "rejected"] = "failed"
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@dataclass(frozen=True)
class PartialOutput(Generic[OutputT]):
    """A typed answer so far, which no check has seen. Each replaces the one before.

    `data` is the JSON that has come. `output` is that as the agent's output type, or None while it does not yet fit.
    """

    data: Any
    output: OutputT | None
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@frozen
class CallStarted:
    """A call was allowed, and now runs. Its `CallEnded` has the same `id`."""

    id: str
    tool: str
    arguments: dict[str, Any]
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@frozen
class CallEnded:
    """A call has ended. This also comes for a call that never started, such as one that was denied."""

    id: str
    tool: str
    outcome: Outcome
    result: str
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@frozen
class Waiting:
    """The session has stopped until these are answered. `Ended` follows."""

    pending: list[Pending]
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


@dataclass(frozen=True)
class Ended(Generic[OutputT]):
    """The session's result. It is always the last event, however the session stopped."""

    result: Result[OutputT]
    cursor: str = field(default="", kw_only=True, compare=False, repr=False)


StreamEvent = (
    TextDelta
    | ReasoningDelta
    | TextRetracted
    | PartialOutput[OutputT]
    | CallStarted
    | CallEnded
    | Waiting
    | Ended[OutputT]
)
