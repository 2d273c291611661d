"""What a case puts in the place of the world: stand-ins for tools, and the answers of a person."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.core.errors import did_you_mean
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Preview, Tool, ToolResult, ToolSpec
from tackroom.evals.cases.expectations import misfit, shown
from tackroom.evals.cases.keys import CaseKeys, PreparedAnswer, StandIn
from tackroom.journal.events import Answer, Entry
from tackroom.journal.state.session import State
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Pending

# No trial may teach the next one, or the agent that people use.
_ALWAYS = {"remember": [StandIn(returns="Remembered.")]}


class MockEnvironment:
    """For one trial. `interrupted` is set when a stand-in wants the driver cut off."""

    def __init__(self, case: CaseKeys) -> None:
        self._case = case
        self._uses = Counter[int]()
        self._workflows = set[str]()
        self.interrupted = asyncio.Event()
        self.session: str | None = None
        self._parameters: dict[str, set[str]] = {}

    def see(self, entry: Entry, state: State) -> None:
        self.session = self.session or state.id
        if state.config.workflow:
            self._workflows.add(state.id)

    def wrap(self, tool: Tool) -> Tool:
        name = tool.spec.name
        self._parameters.setdefault(name, set()).update(tool.spec.parameters.get("properties", ()))
        named = [
            each for pattern, listed in self._case.tools.items() if wildcard_match(name, pattern) for each in listed
        ]
        stand_ins = named or _ALWAYS.get(name)
        return _Replaced(tool, stand_ins, self) if stand_ins else tool

    async def play(
        self, tool: Tool, stand_ins: list[StandIn], arguments: Mapping[str, Any], context: CallContext
    ) -> ToolResult:
        plain = to_jsonable_python(arguments, fallback=str)
        chosen = next((each for each in stand_ins if not misfit(plain, each.when) and self._takes(each)), None)
        if chosen is None:
            # Whoever wrote a stand-in does not want the real tool to run by a slip of the model's.
            return ToolResult(f"The case has no stand-in for {tool.spec.name} with {shown(plain)}.", failed=True)
        if chosen.real:
            return await tool.run(arguments, context)
        if chosen.interrupts:
            self.interrupted.set()
            await asyncio.Event().wait()
        if chosen.unknown:
            raise OutcomeUnknown(chosen.unknown)
        if chosen.fails:
            return ToolResult(chosen.fails, failed=True)
        # A workflow's step gives its value as JSON, even if that is text.
        as_it_is = isinstance(chosen.returns, str) and context.session not in self._workflows
        return ToolResult(chosen.returns if as_it_is else json.dumps(chosen.returns, ensure_ascii=False))

    def mistakes(self) -> Iterator[str]:
        """A `not_called` that names an argument which its tool lacks could never fail."""
        for pattern in self._case.expect.not_called:
            fitting = [names for tool, names in self._parameters.items() if wildcard_match(tool, pattern.tool)]
            known = set[str]().union(*fitting)
            for name in sorted(pattern.arguments.keys() - known) if fitting and all(fitting) else ():
                yield f"not_called: {pattern.tool} has no argument '{name}'. {did_you_mean(name, known)}".strip()

    def reply_to(self, item: Pending) -> UserResponse | None:
        for each in self._case.answers:
            fits = item.kind in _kinds(each) and wildcard_match(item.tool, each.tool)
            if fits and not misfit(item.arguments, each.when) and self._takes(each):
                answer: Answer = each.settle or ("approved" if each.approve else "denied" if each.deny else "answered")
                return UserResponse(answer, each.deny or each.answer or "", each.edit, by="the case")
        return None

    def _takes(self, prepared: StandIn | PreparedAnswer) -> bool:
        most = prepared.times or (1 if isinstance(prepared, StandIn) and prepared.interrupts else None)
        self._uses[id(prepared)] += 1
        return most is None or self._uses[id(prepared)] <= most


def _kinds(prepared: PreparedAnswer) -> tuple[str, ...]:
    if prepared.deny:
        return "approval", "question"
    return ("approval" if prepared.approve else "question" if prepared.answer else "unknown",)


@dataclass(frozen=True)
class _Replaced(Tool):
    """Only the running is replaced, so validation, rules and approvals are the real ones."""

    real: Tool
    stand_ins: list[StandIn]
    world: MockEnvironment

    @property
    def spec(self) -> ToolSpec:
        return self.real.spec

    @property
    def effect(self) -> Effect:
        # The pipeline would start a child session without asking the tool to run.
        return "none" if self.real.effect == "child" and not self.stand_ins[0].real else self.real.effect

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return self.real.validate(arguments)

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        return await self.real.intent(arguments)

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        return await self.real.preview(arguments, context)

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        return await self.world.play(self.real, self.stand_ins, arguments, context)
