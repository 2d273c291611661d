"""What tackroom needs from a tool."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from tackroom.core.egress import Fetched
from tackroom.core.sandbox import SandboxHandle

# What a call may change decides what runs beside it, and what happens when it is cut off:
#   none        changes nothing
#   idempotent  changes the outside world, but only once for one operation key
#   workspace   changes the sandbox alone; it runs by itself and is followed by a snapshot
#   outside     may change anything
Effect = Literal["none", "idempotent", "workspace", "outside"]


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class ToolResult:
    """`background` says that the call left a job running, which ends with the sandbox."""

    text: str
    failed: bool = False
    background: bool = False


@dataclass(frozen=True, slots=True)
class Intent:
    """What a call would do, in the terms that rules are written in.

    `asks` is the tool's own demand for approval. A call with a `question` never runs: a person's answer is its result.
    """

    command: str | None = None
    reads: str | None = None
    writes: str | None = None
    asks: bool = False
    question: str | None = None


@dataclass(frozen=True, slots=True)
class Preview:
    """What an approver is shown beside the arguments. An approval holds only while `target`, a digest, is the same."""

    text: str = ""
    target: str = ""


@dataclass(frozen=True, slots=True)
class CallContext:
    """`key` names this one operation, and is the same when the call runs again after a crash.

    A tool that reads files which its arguments do not name must leave out those that are `hidden`.
    """

    session: str
    key: str
    sandbox: SandboxHandle | None
    hidden: Callable[[str], bool]
    fetch: Callable[[str], Awaitable[Fetched]] | None = None


class InvalidArguments(ValueError):
    """The arguments do not fit the tool's parameters. The message is for the model."""


class OutcomeUnknown(Exception):
    """A call was given up on, and may or may not have had its effect."""


class Tool(Protocol):
    """Inherit from it to get the defaults for `intent` and `preview`."""

    @property
    def spec(self) -> ToolSpec: ...

    @property
    def effect(self) -> Effect: ...

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments as `run` takes them, or `InvalidArguments`. It changes nothing."""

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        return Intent()

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        return Preview()

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult: ...
