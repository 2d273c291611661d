"""Setting up a session of the built-in harness whose tools work in Harbor's container."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig, Limits
from tackroom.core.harness import Use
from tackroom.core.model import Prompt
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.tool import CallContext, Effect, Tool, ToolResult, ToolSpec
from tackroom.harness.base import Harness
from tackroom.models.presets import PRESETS
from tackroom.sessions.assembly.models import harness_for
from tackroom.sessions.assembly.spec import AgentSpec


def model_of(name: str) -> str:
    """Convert Harbor's PROVIDER/NAME to a model's name. A name in tackroom's own form stays as it is."""
    provider, slash, rest = name.partition("/")
    if not slash or ":" in provider:
        return name
    return f"{provider}:{rest}" if provider in PRESETS else f"litellm:{name}"


def spec_in(container: SandboxHandle, model: str, limits: Limits) -> AgentSpec:
    config = AgentConfig(model, "tackroom", tools=DEFAULT_TOOLS, limits=limits, needs_program=True)
    return AgentSpec(config, live=True, harness=_ContainerHarness(config, container))


class _ContainerHarness(Harness):
    """The model's built-in harness, with its prompt and its tools aimed at the container."""

    def __init__(self, config: AgentConfig, container: SandboxHandle) -> None:
        self._container = container
        self._built_in = harness_for(config.model)(config)
        self._built_in.place = f"Commands run in {container.root}, in a container that is yours to change."
        self.tools = [_ContainerTool(tool, container) for tool in self._built_in.tools]

    async def prompt(self, sandbox: SandboxHandle | None) -> Prompt:
        return await self._built_in.prompt(self._container)

    def openers(self, task: str) -> Sequence[Use]:
        return self._built_in.openers(task)


@dataclass(frozen=True)
class _ContainerTool(Tool):
    """A tool whose calls run in the container."""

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
