"""What tackroom needs from a tool."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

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
    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class CallContext:
    """`key` names this one operation, and is the same when the call runs again after a crash."""

    session: str
    key: str
    sandbox: SandboxHandle | None


class InvalidArguments(ValueError):
    """The arguments do not fit the tool's parameters. The message is for the model."""


class Tool(Protocol):
    @property
    def spec(self) -> ToolSpec: ...

    @property
    def effect(self) -> Effect: ...

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments as `run` takes them, or `InvalidArguments`. It changes nothing."""

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult: ...
