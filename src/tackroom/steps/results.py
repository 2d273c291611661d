"""Large tool results, of which the model is shown only a preview. The journal has them whole.

An agent with a sandbox finds them as files. Those are written when a call names their directory, so they are there
after any restart. Any other agent is offered a tool, once there is a need for it.
"""

import re
from contextlib import suppress

from tackroom.core.harness import RESULTS_DIRECTORY
from tackroom.core.model import head_of, tail_of, text_bytes
from tackroom.core.sandbox import SandboxRefusal
from tackroom.core.tool import ToolResult
from tackroom.journal.events import CallEnded, Offered, Outcome
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.steps.run import Run

# What the journal keeps of one result, and what a model is shown whole in the largest context window.
MAX_CHARACTERS = 16_000_000
MAX_ROOM = 100_000
# A tool that fills its room may add a line or two about the rest.
_SLACK = 1500
_PREVIEW = 4000
_INDEX = "index"


def max_result_bytes(run: Run) -> int:
    """How many bytes of one result the model is shown whole: about a quarter of the context window."""
    return min(MAX_ROOM, max(run.window * 3 // 4, 1000)) if run.window else MAX_ROOM


def call_ended_event(run: Run, call: Call, outcome: Outcome, result: ToolResult) -> CallEnded:
    """The event that ends a call, with a preview in place of a result that is too large."""
    text = result.text
    whole = None
    room = max_result_bytes(run)
    files = result.shown
    if text_bytes(text) > room + _SLACK:
        # Before any cut, which could leave half a secret that would no longer be known for one.
        whole = run.journal.redact(text) if run.journal.redact else text
        if (extra := len(whole) - MAX_CHARACTERS) > 0:
            whole = run.harness.word("too_long", result=whole[:MAX_CHARACTERS], extra=str(extra))
        size = text_bytes(whole)
        shown = min(_PREVIEW, room // 2)
        head = head_of(whole, shown * 3 // 4)
        tail = tail_of(whole, shown // 4)
        sizes = {"size": str(size), "left_out": str(size - text_bytes(head + tail))}
        text = run.harness.word("preview", head=head, tail=tail, where=result_location(run, call.id), **sizes)
        # A file that the preview cuts off is not shown whole.
        files = tuple(file for file in files if (file.text or "") in head and file.path in head)
    return CallEnded(
        call=call.id,
        outcome=outcome,
        text=text,
        background=result.background,
        images=result.images,
        keeps=dict(result.keeps),
        whole=whole,
        shown=files,
    )


def results_are_files(run: Run) -> bool:
    """Whether the agent finds whole results as files. With no sandbox, other users could reach their directory."""
    config = run.state.config
    return config.sandbox is not None and run.sandboxed and not {"read", "shell"}.isdisjoint(config.tools)


def result_location(run: Run, call: str) -> str:
    return run.harness.word(
        "in_file" if results_are_files(run) else "in_tool", path=f"{RESULTS_DIRECTORY}/{call}.txt", call=call
    )


def result_of(state: State, name: str) -> str | None:
    if name == _INDEX:
        return "".join(f"{id} {call.tool} {call.arguments[:200]}\n" for id, call in state.call_history.past.items())
    return state.call_history.past[name].result if name in state.call_history.past else None


async def offer_reader(run: Run) -> None:
    state = run.state
    reader = run.harness.result_reader if state.conversation.shortened and not results_are_files(run) else None
    if reader and all(tool.name != reader.spec.name for tool in state.prompt.tools):
        await run.journal.append(Offered(reader.spec))


async def write_results(run: Run, call: Call) -> None:
    if RESULTS_DIRECTORY not in call.arguments or not run.workspace or not results_are_files(run):
        return
    state = run.state
    sandbox = run.workspace.sandbox
    there = set[str]()
    named = re.findall(rf"{RESULTS_DIRECTORY}(?:/(\w+)\.txt)?", call.arguments)
    with suppress(SandboxRefusal):
        there = {*await sandbox.list(RESULTS_DIRECTORY)} - {f"{_INDEX}.txt"}
    if not all(named):
        named = [*state.call_history.past, _INDEX]
    for name in named:
        if f"{name}.txt" not in there and (text := result_of(state, name)) is not None:
            with suppress(SandboxRefusal):
                await sandbox.write(f"{RESULTS_DIRECTORY}/{name}.txt", text.encode(errors="replace"))
