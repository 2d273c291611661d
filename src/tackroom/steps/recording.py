"""Recording the end of a call that ran."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json

from tackroom.core.tool import ToolResult
from tackroom.journal.events import CallEnded, Event
from tackroom.journal.state import Call
from tackroom.steps.hooks import run_hooks
from tackroom.steps.results import ended
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files, with_news

_TROUBLES_TOLD = 10


async def record(
    run: Run, call: Call, result: ToolResult, files: Sequence[Event] = (), written: str | None = None
) -> None:
    """`written` is the path that a file tool was aimed at, from the project's root."""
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
        files = await save_files(run, call.id, written)
        text = with_news(run, text, files, written)
    # A program may swallow the proxy's answer, so the model is told beside its output.
    for trouble in [trouble for trouble in run.state.network.untold if trouble not in text][:_TROUBLES_TOLD]:
        text = word("net_trouble", result=text, trouble=trouble)
    end = ended(run, call, "failed" if result.failed else "succeeded", replace(result, text=text))
    # The snapshot and the end are one append, so that no crash can keep a call's changes and lose its result.
    await run.journal.append(*files, end)
