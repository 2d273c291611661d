"""The only call pipeline: validate, authorise, start, run, end.

A call enters it from the top in whatever phase the journal left it: new, answered by a person, or cut off by a crash.
So recovery is no path of its own, and a call is always authorised afresh just before it runs.
"""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from pydantic_core import from_json

from tackroom.core.errors import SandboxError, did_you_mean
from tackroom.core.harness import Harness, Use
from tackroom.core.tool import CallContext, Effect, InvalidArguments, OutcomeUnknown, Tool, ToolResult
from tackroom.harness.arguments import with_containers_decoded
from tackroom.journal.events import CallDecided, CallStarted, Recovery
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.steps.authorise import authorise, call_context, from_root
from tackroom.steps.children import delegate
from tackroom.steps.endings import EndCall, concluded, end_call, leave_unknown, record_result
from tackroom.steps.installing import INSTALL
from tackroom.steps.judging import JUDGE
from tackroom.steps.results import write_results
from tackroom.steps.run import Run

PARALLEL_CALLS = 16
_INTERNAL_TOOLS = {tool.spec.name: tool for tool in (JUDGE, INSTALL)}

_RECOVERY: dict[Effect, Recovery] = {
    "none": "rerun",
    "session": "rerun",
    "child": "rerun",
    "idempotent": "repeat",
    "workspace": "rollback",
    "outside": "unknown",
}


async def use_tools(run: Run, calls: Sequence[Call], *, hold: bool = False) -> None:
    """Take the calls through the pipeline concurrently. With `hold`, go as far as authorising them."""
    if hold or len(calls) == 1:
        for call in calls:
            await use_tool(run, call, hold=hold)
        return
    slots = asyncio.Semaphore(PARALLEL_CALLS)
    in_order = asyncio.Lock()

    async def in_turn(call: Call) -> None:
        tool = run.tools.get(call.tool)
        async with in_order if tool and tool.effect == "session" else slots:
            await use_tool(run, call)

    # One call's trouble must not cut off its neighbours in the middle of their effects.
    for error in await asyncio.gather(*map(in_turn, calls), return_exceptions=True):
        if error:
            raise error


async def use_tool(run: Run, call: Call, own: Tool | None = None, *, hold: bool = False) -> None:
    """Take one call through the pipeline. Code that makes a call brings its `own` tool, and so does a guest."""
    tools: Mapping[str, Tool]
    if own:
        tools = {call.tool: own}
    elif call.for_code:
        tools = _INTERNAL_TOOLS
    else:
        tools = run.tools
    try:
        if await concluded(run, call):
            return
        tool, arguments = validated(call, tools, run.harness, run.state)
        context = call_context(run, call)
        if allowed := await authorise(run, call, tool=tool, arguments=arguments, context=context):
            if hold:
                await run.journal.append(allowed)
            else:
                await _execute(run, call, allowed=allowed, tool=tool, arguments=arguments, context=context)
    except EndCall as ending:
        await end_call(run, call, ending)


def with_decoded_arguments(run: Run, use: Use) -> Use:
    """The call with any lists and objects that the model wrote as JSON text decoded.

    Journal this before the call is judged, so that rules, approvers and the record see what the tool will get.
    """
    tool = run.tools.get(use.tool)
    if tool is None:
        return use
    return Use(use.tool, with_containers_decoded(use.arguments, tool.spec.parameters))


def validated(call: Call, tools: Mapping[str, Tool], harness: Harness, state: State) -> tuple[Tool, Mapping[str, Any]]:
    """The call's tool and its validated arguments. Raises `EndCall` if either is wrong."""
    if not call.complete:
        raise EndCall("invalid", "call_cut_off")
    tool = tools.get(call.tool)
    if tool is None and any(spec.name == call.tool for spec in state.offered):
        tool = harness.result_reader
    if tool is None:
        hint = did_you_mean(call.tool, [spec.name for spec in state.prompt.tools])
        raise EndCall("invalid", "unknown_tool", tool=call.tool[:100], hint=hint)
    try:
        arguments = from_json(call.arguments, allow_inf_nan=False)
    except ValueError as error:
        raise EndCall("invalid", "not_json", problem=str(error)) from None
    if not isinstance(arguments, dict):
        raise EndCall("invalid", "not_json", problem="it has no braces around it")
    try:
        return tool, tool.validate(arguments)
    except InvalidArguments as error:
        raise EndCall("invalid", "invalid_arguments", problem=str(error)) from None
    except Exception as error:
        # A program's own validator may raise anything.
        raise EndCall("invalid", "invalid_arguments", problem=f"{type(error).__name__}: {error}") from None


async def _execute(
    run: Run, call: Call, allowed: CallDecided, tool: Tool, arguments: Mapping[str, Any], context: CallContext
) -> None:
    # A snapshot puts back the workspace, and neither a writable mount nor, with no sandbox, the rest of the machine.
    contained = run.sandboxed and not any(mount.writable for mount in run.state.config.grants.mounts)
    recovery = "unknown" if tool.effect == "workspace" and not contained else _RECOVERY[tool.effect]
    # On disk before the tool starts: after a power cut, "never ran" must differ from "may have run".
    await run.journal.append(allowed, CallStarted(call.id, recovery), sync=recovery != "rerun")
    if tool.effect == "child" and (handoff := (await tool.intent(arguments)).handoff):
        await delegate(run, call, handoff)
        return
    try:
        await write_results(run, call)
        result = await _run_tool(run, tool, arguments, context)
        written = None if result.failed else await _written_path(tool, arguments, context)
        await _shielded(record_result(run, call, result, written=written))
    except OutcomeUnknown as error:
        await leave_unknown(run, call, str(error))
    except SandboxError as error:
        assert run.workspace and run.state.workspace.snapshot
        if tool.effect == "workspace":
            await run.workspace.restore(run.state.workspace.snapshot)
        if call.started and call.started.recovery == "unknown":
            await leave_unknown(run, call, str(error))
            return
        raise EndCall("failed", "sandbox_died", problem=str(error)) from None


async def _written_path(tool: Tool, arguments: Mapping[str, Any], context: CallContext) -> str | None:
    if tool.effect != "workspace" or context.sandbox is None:
        return None
    path = (await tool.intent(arguments)).writes
    return from_root(context.sandbox.root, path) if path else None


async def _run_tool(run: Run, tool: Tool, arguments: Mapping[str, Any], context: CallContext) -> ToolResult:
    try:
        return await tool.run(arguments, context)
    except Exception as error:
        # A program's tool may use a sandbox of its own, whose death is that tool's failure like any other.
        in_ours = tool.spec.name not in run.state.config.functions and run.workspace
        if isinstance(error, OutcomeUnknown) or (isinstance(error, SandboxError) and in_ours):
            raise
        problem = f"{type(error).__name__}: {error}".removesuffix(": ")
        return ToolResult(run.harness.word("tool_raised", problem=problem), failed=True)


async def _shielded(work: Coroutine[Any, Any, None]) -> None:
    """Finish the work even if a cancel comes meanwhile, so that a result which is in hand is recorded."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
