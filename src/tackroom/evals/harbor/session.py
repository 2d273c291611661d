"""One session of the built-in harness, whose tools work in a container that is someone else's."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig, Limits
from tackroom.core.model import Prompt
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import CallContext, Effect, Tool, ToolResult, ToolSpec
from tackroom.harness.standard import StandardHarness
from tackroom.models.presets import PRESETS
from tackroom.sessions.assembly.spec import AgentSpec


def model_of(name: str) -> str:
    """Harbor writes PROVIDER/NAME. A name in tackroom's own form stays as it is."""
    provider, slash, rest = name.partition("/")
    if not slash or ":" in provider:
        return name
    return f"{provider}:{rest}" if provider in PRESETS else f"litellm:{name}"


def spec_in(container: SandboxHandle, model: str, limits: Limits) -> AgentSpec:
    config = AgentConfig(model, "tackroom", tools=DEFAULT_TOOLS, limits=limits, needs_program=True)
    return AgentSpec(config, live=True, harness=_Harness(config, container))


class _Harness(StandardHarness):
    def __init__(self, config: AgentConfig, container: SandboxHandle) -> None:
        super().__init__(config)
        self._container = container
        self.place = f"Commands run in {container.root}, in a container that is yours to change."
        self.tools = [_There(tool, container) for tool in self.tools]

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt:
        return await super().prompt(self._container)


@dataclass(frozen=True)
class _There(Tool):
    tool: Tool
    container: SandboxHandle

    @property
    def spec(self) -> ToolSpec:
        return self.tool.spec

    @property
    def effect(self) -> Effect:
        # Calls must keep the model's order. There is no workspace to snapshot, and the session is never resumed.
        return "session"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.tool.validate(arguments)

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        return await self.tool.run(arguments, replace(context, sandbox=self.container))
