"""The `delegate` tool, which gives a task to a subagent. The call pipeline runs it as a child session."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tackroom.core.errors import did_you_mean
from tackroom.core.tool import CallContext, Effect, Handoff, Intent, InvalidArguments, Tool, ToolResult, ToolSpec
from tackroom.harness.base import Capability
from tackroom.harness.signature import Signature


def delegate(agent: str, task: str) -> None:
    """Give a task to a subagent, and get its answer and its changes to the files. It sees none of this conversation, \
so say all that it needs. Several calls in one reply run in parallel."""


class Delegate(Tool):
    """The `delegate` tool, whose description lists the subagents."""

    def __init__(self, agents: Mapping[str, str]) -> None:
        self._agents = agents
        self._signature = Signature(delegate, supplied=CallContext)

    @property
    def spec(self) -> ToolSpec:
        spec = self._signature.spec
        listed = "".join(f"\n- {name}: {about}".removesuffix(": ") for name, about in self._agents.items())
        return replace(spec, description=f"{spec.description} The agents are:{listed}")

    @property
    def effect(self) -> Effect:
        return "child"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        valid = self._signature.validate(arguments)
        agent = valid["agent"]
        if agent not in self._agents:
            hint = did_you_mean(agent, self._agents).rstrip(".?")
            raise InvalidArguments(f"there is no agent called '{agent[:100]}'. {hint}")
        if not valid["task"].strip():
            raise InvalidArguments("the task is empty")
        return valid

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        return Intent(handoff=Handoff(arguments["agent"], arguments["task"]))

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        raise AssertionError("a child session does the work")


class Delegation(Capability):
    """The capability that offers `delegate`. `agents` maps each subagent's name to its description."""

    def __init__(self, agents: Mapping[str, str]) -> None:
        self.tools = [Delegate(agents)]
