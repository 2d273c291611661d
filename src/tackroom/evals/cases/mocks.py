"""A case's mocks: stand-ins for tools, and prepared answers in place of a user's."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from tackroom.core.errors import did_you_mean
from tackroom.core.tool import CallContext, Effect, Intent, OutcomeUnknown, Preview, Tool, ToolResult, ToolSpec
from tackroom.evals.cases.expectations import first_mismatch, shown
from tackroom.evals.cases.keys import CaseKeys, PreparedAnswer, StandIn
from tackroom.journal.events import Answer, Entry
from tackroom.journal.state.session import State
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Pending

# No trial may teach the next one, or the agent that people use.
_ALWAYS = {"remember": [StandIn(returns="Remembered.")]}


class MockEnvironment:
    """The mocks of one trial."""

    def __init__(self, case: CaseKeys) -> None:
        self._case = case
        self._uses = Counter[int]()
        self._workflows = set[str]()
        # Set when a stand-in wants the driver cut off.
        self.interrupted = asyncio.Event()
        self.session: str | None = None
        self._parameters: dict[str, set[str]] = {}

    def on_entry(self, entry: Entry, state: State) -> None:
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
        return _MockedTool(tool, stand_ins, self) if stand_ins else tool

    async def play(
        self, tool: Tool, stand_ins: list[StandIn], arguments: Mapping[str, Any], context: CallContext
    ) -> ToolResult:
        plain = to_jsonable_python(arguments, fallback=str)
        chosen = next((each for each in stand_ins if not first_mismatch(plain, each.when) and self._use(each)), None)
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
        """Yield each argument that a `not_called` names and its tool lacks. Such a pattern could never fail."""
        for pattern in self._case.expect.not_called:
            fitting = [names for tool, names in self._parameters.items() if wildcard_match(tool, pattern.tool)]
            if not fitting or not all(fitting):
                continue
            known = set[str]().union(*fitting)
            for name in sorted(pattern.arguments.keys() - known):
                yield f"not_called: {pattern.tool} has no argument '{name}'. {did_you_mean(name, known)}".strip()

    def reply_to(self, item: Pending) -> UserResponse | None:
        for each in self._case.answers:
            fits = item.kind in _kinds(each) and wildcard_match(item.tool, each.tool)
            if fits and not first_mismatch(item.arguments, each.when) and self._use(each):
                return UserResponse(_answer_of(each), each.deny or each.answer or "", each.edit, by="the case")
        return None

    def _use(self, prepared: StandIn | PreparedAnswer) -> bool:
        """Count a use of a stand-in or an answer, and return whether it was still available."""
        limit = prepared.times
        if limit is None and isinstance(prepared, StandIn) and prepared.interrupts:
            limit = 1
        self._uses[id(prepared)] += 1
        return limit is None or self._uses[id(prepared)] <= limit


def _answer_of(prepared: PreparedAnswer) -> Answer:
    if prepared.settle:
        return prepared.settle
    if prepared.approve:
        return "approved"
    return "denied" if prepared.deny else "answered"


def _kinds(prepared: PreparedAnswer) -> tuple[str, ...]:
    """Return the kinds of pending item that an answer fits."""
    if prepared.deny:
        return ("approval", "question")
    if prepared.approve:
        return ("approval",)
    return ("question",) if prepared.answer else ("unknown",)


@dataclass(frozen=True)
class _MockedTool(Tool):
    """A tool with stand-ins. Only the running is replaced, so validation, rules and approvals are the real ones."""

    real: Tool
    stand_ins: list[StandIn]
    mocks: MockEnvironment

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
        return await self.mocks.play(self.real, self.stand_ins, arguments, context)
