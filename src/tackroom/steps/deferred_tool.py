"""Deferred tools, whose calls are carried out by a person, a timer or a child session, and by no function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tackroom.core.tool import CallContext, Effect, Intent, Tool, ToolResult, ToolSpec


@dataclass(frozen=True)
class DeferredTool(Tool):
    """A tool that only declares its intent. The call pipeline acts on that, and `run` does nothing."""

    about: ToolSpec
    intends: Callable[[Mapping[str, Any]], Intent]
    kind: Effect = "none"
    validates: Callable[[Mapping[str, Any]], Mapping[str, Any]] = dict

    @property
    def spec(self) -> ToolSpec:
        return self.about

    @property
    def effect(self) -> Effect:
        return self.kind

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.validates(arguments)

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        return self.intends(arguments)

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        return ToolResult("")
