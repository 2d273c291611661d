"""A guest's calls, through the same pipeline as any other.

One that tackroom serves is run by it. One that the guest runs itself is authorised if the guest asks, and is otherwise
only recorded. Nothing makes a guest ask, so only the sandbox and the proxy bind it.
"""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from tackroom.core.config.agent import AgentConfig
from tackroom.core.harness import Use
from tackroom.core.tool import CallContext, Effect, Intent, Preview, Tool, ToolResult, ToolSpec
from tackroom.core.util.tasks import cancel_and_wait
from tackroom.guests.state_saver import GuestStateSaver
from tackroom.journal.events import CallMade, CallStarted, GuestCall, Outcome, Routed
from tackroom.journal.state.calls import Call
from tackroom.policy.decide import STRICTEST_FIRST
from tackroom.steps.authorise import decide_call
from tackroom.steps.calls import use_tool, with_decoded_arguments
from tackroom.steps.driver import POLL_SECONDS
from tackroom.steps.endings import EndCall, concluded, end_call
from tackroom.steps.results import call_ended_event
from tackroom.steps.run import Run


class _GuestTool(Tool):
    """A stand-in for one of the guest's own tools in the pipeline, so that rules on commands and files apply to it."""

    def __init__(self, name: str, config: AgentConfig, root: str) -> None:
        self._name = name
        self._config = config
        self._root = root

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(self._name, "A tool of the guest's.", {})

    @property
    def effect(self) -> Effect:
        return "workspace"

    def validate(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        return arguments

    async def intent(self, arguments: Mapping[str, Any]) -> Intent:
        name = self._name
        if name not in ("read", "edit"):
            return Intent(command=arguments.get("command") if name == "shell" else None)

        def leniency(intent: Intent) -> int:
            return STRICTEST_FIRST.index(decide_call(self._config, name, arguments, intent, self._root, {}).decision)

        paths = (arguments["path"], *arguments.get("also", ()))
        intents = [Intent(writes=path) if name == "edit" else Intent(reads=path) for path in paths]
        return min(intents, key=leniency)

    async def preview(self, arguments: Mapping[str, Any], context: CallContext) -> Preview:
        return Preview(arguments.get("diff", ""))

    async def run(self, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
        raise AssertionError("the guest runs it")


class GuestCalls:
    """Journals, authorises and serves a guest's calls.

    `held` are the calls for whose decision or result the guest is waiting.
    """

    def __init__(self, run: Run, state_saver: GuestStateSaver, root: str) -> None:
        self._run = run
        self._state_saver = state_saver
        self._root = root
        self._numbering = asyncio.Lock()
        self.held: dict[str, asyncio.Task[None]] = {}

    async def make(self, use: Use, kind: GuestCall) -> Call:
        """Journal a call. One that was approved while the guest was stopped is the same call when it is made again."""
        state = self._run.state
        async with self._numbering:
            for call in self.approved():
                if (call.tool, call.arguments) == (use.tool, use.arguments) and call.id not in self.held:
                    return call
            name = f"guest{state.guest.calls + 1:05d}"
            await self._run.journal.append(CallMade(name, use.tool, use.arguments, guest=kind))
            return state.calls[name]

    async def correct(self, call: Call, use: Use) -> None:
        """Journal a call's new arguments. Some guests report a call before they know them."""
        if call.phase == "requested" and (call.tool, call.arguments) != (use.tool, use.arguments):
            await self._run.journal.append(Routed(call.id, use.tool, use.arguments))

    def approved(self) -> list[Call]:
        """The guest's own calls that a person has approved, and that it has yet to make again."""
        return [c for c in self._run.state.open_calls if c.runs_in_guest and c.approved and c.phase == "answered"]

    async def permit(self, call: Call) -> bool:
        """Authorise a call that the guest is to run itself, and return whether it may."""
        await self._hold(call, _GuestTool(call.tool, self._run.state.config, self._root))
        return call.phase == "started"

    async def serve(self, use: Use) -> ToolResult:
        """Run a call of one of tackroom's tools for the guest."""
        call = await self.make(with_decoded_arguments(self._run, use), "served")
        await self._hold(call, None)
        assert call.result
        return ToolResult(
            self._run.state.call_history.past[call.id].result, call.result.failed, images=call.result.images
        )

    async def _hold(self, call: Call, own: Tool | None) -> None:
        # A guest that stops waiting must not cut off a call in the middle of its effect.
        task = asyncio.create_task(self._run_to_end(call, own))
        self.held[call.id] = task
        task.add_done_callback(lambda _: self.held.pop(call.id))
        await asyncio.shield(task)

    async def _run_to_end(self, call: Call, own: Tool | None) -> None:
        run = self._run
        while call.phase != "ended":
            await use_tool(run, call, own, hold=own is not None)
            if own and call.phase == "decided":
                writable = any(mount.writable for mount in run.state.config.grants.mounts)
                await run.journal.append(CallStarted(call.id, "unknown" if writable else "rollback"), sync=True)
                return
            while any(call is waiting for waiting, _ in run.state.waiting(run.state.now)):
                await asyncio.sleep(POLL_SECONDS / 4)

    async def cancel_held(self) -> None:
        await cancel_and_wait(*self.held.values())

    async def finish(self, call: Call, outcome: Outcome, text: str) -> None:
        """End a call that the guest ran. The snapshot and the end are one append, as for a call of our own."""
        if call.phase in ("requested", "started"):
            await self._state_saver.checkpoint(call.id, call_ended_event(self._run, call, outcome, ToolResult(text)))

    async def finish_unreported(self) -> None:
        """End the calls whose end the guest left out. A guest that has given its answer was not cut off."""
        for call in self.left_over():
            if call.phase == "started" and call.started and call.started.recovery == "rollback":
                await self.finish(call, "succeeded", "The guest went on without reporting this call's result.")

    def left_over(self) -> list[Call]:
        """The guest's own open calls that, between turns, wait neither for a person nor to be made again."""
        state = self._run.state
        spared = {call.id for call, _ in state.waiting(state.now)}
        spared |= {call.id for call in self.approved() if state.conversation.answer is None}
        return [call for call in state.open_calls if call.runs_in_guest and call.id not in spared]

    async def close_left_over(self) -> None:
        for call in self.left_over():
            try:
                if call.started:
                    raise EndCall("cancelled", "guest_cut_off")
                if not await concluded(self._run, call):
                    raise EndCall("cancelled", "guest_not_run")
            except EndCall as ending:
                await end_call(self._run, call, ending)


def use_of(tool: str, arguments: Mapping[str, Any]) -> Use:
    return Use(tool, json.dumps(arguments, ensure_ascii=False))
