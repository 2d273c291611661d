"""The only call pipeline: validate, authorise, start, run, end.

A call enters it from the top in whatever phase the journal left it: new, answered by a person, or cut off by a crash.
So recovery is no path of its own, and a call is always authorised afresh just before it runs.
"""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from tackroom.core.errors import SandboxError, did_you_mean
from tackroom.core.tool import CallContext, Effect, InvalidArguments, OutcomeUnknown, Tool, ToolResult
from tackroom.journal.events import CallDecided, CallEnded, CallStarted, Outcome, Recovery, Saved
from tackroom.journal.state import Call
from tackroom.steps.authorise import authorise, call_context
from tackroom.steps.endings import Ends, concluded, end, leave_unknown
from tackroom.steps.run import Run

PARALLEL_CALLS = 16
# What a result may hold at most. The built-in tools stay far below it.
RESULT_CHARACTERS = 1_000_000

_RECOVERY: dict[Effect, Recovery] = {
    "none": "rerun",
    "idempotent": "repeat",
    "workspace": "rollback",
    "outside": "unknown",
}


async def use_tools(run: Run, calls: Sequence[Call], *, hold: bool = False) -> None:
    """Take the calls through the pipeline side by side. With `hold`, go as far as authorising them."""
    if hold or len(calls) == 1:
        for call in calls:
            await _use_tool(run, call, hold)
        return
    slots = asyncio.Semaphore(PARALLEL_CALLS)

    async def in_turn(call: Call) -> None:
        async with slots:
            await _use_tool(run, call, hold)

    # One call's trouble must not cut off its neighbours in the middle of their effects.
    for error in await asyncio.gather(*map(in_turn, calls), return_exceptions=True):
        if error:
            raise error


async def _use_tool(run: Run, call: Call, hold: bool) -> None:
    try:
        if await concluded(run, call):
            return
        tool, arguments = _validate(run, call)
        context = call_context(run, call)
        if allowed := await authorise(run, call, tool, arguments, context):
            if hold:
                await run.journal.append(allowed)
            else:
                await _act(run, call, allowed, tool, arguments, context)
    except Ends as ending:
        await end(run, call, ending)


def _validate(run: Run, call: Call) -> tuple[Tool, Mapping[str, Any]]:
    if not call.complete:
        raise Ends("invalid", "call_cut_off")
    if (tool := run.tools.get(call.tool)) is None:
        raise Ends("invalid", "unknown_tool", tool=call.tool[:100], hint=did_you_mean(call.tool, run.tools))
    try:
        arguments = from_json(call.arguments, allow_inf_nan=False)
    except ValueError as error:
        raise Ends("invalid", "not_json", problem=str(error)) from None
    if not isinstance(arguments, dict):
        raise Ends("invalid", "not_json", problem="it has no braces around it")
    try:
        return tool, tool.validate(arguments)
    except InvalidArguments as error:
        raise Ends("invalid", "invalid_arguments", problem=str(error)) from None


async def _act(
    run: Run, call: Call, allowed: CallDecided, tool: Tool, arguments: Mapping[str, Any], context: CallContext
) -> None:
    # With no sandbox, nothing keeps a command's effects within the files that a snapshot can put back.
    recovery = "unknown" if tool.effect == "workspace" and not run.sandboxed else _RECOVERY[tool.effect]
    # On disk before the tool starts: after a power cut, "never ran" must differ from "may have run".
    await run.journal.append(allowed, CallStarted(call.id, recovery), sync=recovery != "rerun")
    try:
        result = await tool.run(arguments, context)
    except OutcomeUnknown as error:
        await leave_unknown(run, call, str(error))
        return
    except SandboxError as error:
        assert run.workspace and run.state.snapshot
        if tool.effect == "workspace":
            await run.workspace.restore(run.state.snapshot)
        if recovery == "unknown":
            await leave_unknown(run, call, str(error))
            return
        raise Ends("failed", "sandbox_died", problem=str(error)) from None
    except Exception as error:
        result = ToolResult(run.harness.word("tool_raised", problem=f"{type(error).__name__}: {error}"), failed=True)
    await _uninterrupted(_record(run, call, tool, result))


async def _record(run: Run, call: Call, tool: Tool, result: ToolResult) -> None:
    text = result.text
    if (extra := len(text) - RESULT_CHARACTERS) > 0:
        text = run.harness.word("too_long", result=text[:RESULT_CHARACTERS], extra=str(extra))
    if call.edited:
        text = run.harness.word("edited", arguments=call.arguments, result=text)
    outcome: Outcome = "failed" if result.failed else "succeeded"
    ended = CallEnded(call.id, outcome, text, result.background)
    # The snapshot and the end are one append, so that no crash can keep a call's changes and lose its result.
    if tool.effect == "workspace" and run.workspace and (saved := await run.workspace.snapshot(call.id)):
        await run.journal.append(Saved(*saved, call.id), ended)
    else:
        await run.journal.append(ended)


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """A result that is in hand is recorded, even if a cancel comes meanwhile."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
