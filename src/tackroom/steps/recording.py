"""Recording the end of a call that ran."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json

from tackroom.core.tool import ToolResult
from tackroom.journal.events import CallEnded, Event, PutBack, Saved
from tackroom.journal.state import Call
from tackroom.steps.hooks import run_hooks
from tackroom.steps.results import ended
from tackroom.steps.run import Run

_TROUBLES_TOLD, _PUT_BACK_RECORDED = 10, 100


async def record(run: Run, call: Call, result: ToolResult, files: Sequence[Event] = ()) -> None:
    word = run.harness.word
    if run.hooks:
        shown = run.journal.redact(result.text) if run.journal.redact else result.text
        arguments = from_json(call.arguments)
        if veto := await run_hooks(run, "after_call", call, arguments, result=shown, failed=result.failed):
            result = replace(result, text=word("withheld", reason=veto.text), failed=True, images=())
    if call.for_code:
        await run.journal.append(CallEnded(call.id, "failed" if result.failed else "succeeded", result.text))
        return
    text = word("edited", arguments=call.arguments, result=result.text) if call.edited else result.text
    for added in filter(None, call.added.values()):
        text = word("hook_adds", result=text, text=added)
    if call.tool in run.tools and run.tools[call.tool].effect == "workspace":
        files = await save_files(run, call.id)
    for event in files:
        if isinstance(event, PutBack):
            text = word("put_back", result=text, paths=", ".join(event.paths[:_TROUBLES_TOLD]))
    # A program may swallow the proxy's answer, so the model is told beside its output.
    for trouble in [trouble for trouble in run.state.network.untold if trouble not in text][:_TROUBLES_TOLD]:
        text = word("net_trouble", result=text, trouble=trouble)
    end = ended(run, call, "failed" if result.failed else "succeeded", replace(result, text=text))
    # The snapshot and the end are one append, so that no crash can keep a call's changes and lose its result.
    await run.journal.append(*files, end)


async def save_files(run: Run, call: str | None) -> list[Saved | PutBack]:
    """Take a snapshot, and give the events that it calls for."""
    assert run.workspace
    saved = await run.workspace.snapshot(call or "answer")
    put_back = run.workspace.take_put_back()[:_PUT_BACK_RECORDED]
    return [*([Saved(*saved, call)] if saved else []), *([PutBack(put_back, call)] if put_back else [])]
