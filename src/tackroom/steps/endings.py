"""The ways in which a call ends: with its result, or refused, answered by a person, cut off or cancelled."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import from_json

from tackroom.core.harness import CallTopic
from tackroom.core.tool import ToolResult
from tackroom.core.util.ids import new_pending_id
from tackroom.journal.events import Asked, CallEnded, ChildStopped, Event, Outcome
from tackroom.journal.state.calls import Call
from tackroom.steps.hooks import run_hooks
from tackroom.steps.results import call_ended_event
from tackroom.steps.run import Run
from tackroom.steps.saving import save_files, with_snapshot_notes

_CUT_OFF = "It was cut off before its result was recorded."
_MAX_NETWORK_ERRORS_REPORTED = 10


class EndCall(Exception):
    """Raised to end a call without a result from its tool. The harness words the result from `topic` and `facts`."""

    def __init__(self, outcome: Outcome, topic: CallTopic, **facts: str) -> None:
        self.outcome: Outcome = outcome
        self.topic: CallTopic = topic
        self.facts = facts


async def end_call(run: Run, call: Call, ending: EndCall) -> None:
    if call.child and run.children and (report := await run.children.cancel(call.child)):
        await run.journal.append(ChildStopped(call.id, report))
    if call.started and call.started.recovery in ("repeat", "unknown"):
        # An earlier try may have had its effect, so "nothing ran" would be a lie.
        await leave_unknown(run, call, _CUT_OFF)
    else:
        await _record_ending(run, call, ending)


async def leave_unknown(run: Run, call: Call, why: str) -> None:
    """Record that a call's outcome is unknown. By the policy, the session goes on or waits for a person."""
    if run.state.config.policy.on_unknown == "continue":
        await _record_ending(run, call, EndCall("unknown", "outcome_unknown"))
    else:
        # `retry` runs it again, so it is for those to settle who had to approve it.
        approvers = call.approved[0].approvers if call.approved else ()
        await run.journal.append(Asked(new_pending_id(), call.id, "unknown", why, approvers=approvers))


async def _record_ending(run: Run, call: Call, ending: EndCall) -> None:
    text = run.harness.word(ending.topic, **ending.facts)
    if call.binding:
        text = run.harness.word("net_answer", request=call.arguments, result=text)
    elif (
        ending.topic in ("outcome_unknown", "settled_done", "settled_failed") and call.tool in run.state.started.writers
    ):
        text = run.harness.word("files_undone", result=text)
    await run.journal.append(CallEnded(call.id, ending.outcome, with_notes(run, call, text)))


def with_notes(run: Run, call: Call, text: str) -> str:
    """A call's result, after what people wrote when they let it run. A long result loses its middle, not its start."""
    for note in reversed(call.notes):
        text = run.harness.word("person_notes", note=note, result=text)
    return text


async def concluded(run: Run, call: Call) -> bool:
    """End the call if its past has decided it: a crash, a person's answer, or an expiry."""
    if call.phase == "started" and call.started:
        if call.started.recovery == "rollback":
            # A driver always opens the workspace at the last snapshot in the journal, which is from before this call.
            raise EndCall("undone", "undone")
        if call.started.recovery == "unknown":
            await leave_unknown(run, call, _CUT_OFF)
            return True
    if call.phase == "waiting" and call.asked and call.asked.kind == "timer":
        await run.journal.append(CallEnded(call.id, "succeeded", ""))
        return True
    if call.phase == "waiting":
        raise EndCall("denied", "expired")
    if call.phase == "answered" and (answered := call.answered):
        match answered.answer:
            case "denied":
                raise EndCall("denied", "denied_by_person", reason=answered.text or "none given")
            case "approved" if call.binding:
                raise EndCall("succeeded", "net_approved_standing" if answered.standing else "net_approved")
            case "done":
                raise EndCall("succeeded", "settled_done", note=answered.text)
            case "failed":
                raise EndCall("failed", "settled_failed", note=answered.text)
            case "answered":
                await run.journal.append(CallEnded(call.id, "succeeded", answered.text))
                return True
    return False


async def abandon(run: Run, calls: Sequence[Call]) -> None:
    """After a cancel, give every call a result, so that the history stays one that a provider accepts."""
    for call in calls:
        try:
            if call.phase == "waiting" or not await concluded(run, call):
                raise EndCall("cancelled", "interrupted" if call.started else "not_run")
        except EndCall as ending:
            await end_call(run, call, ending)


async def record_result(
    run: Run, call: Call, result: ToolResult, files: Sequence[Event] = (), written: str | None = None
) -> None:
    """End a call with its tool's result, after the hooks and with a snapshot.

    `written` is the path that a file tool was aimed at, from the project's root.
    """
    word = run.harness.word
    if run.hooks:
        shown = run.journal.redact(result.text) if run.journal.redact else result.text
        arguments = from_json(call.arguments)
        if veto := await run_hooks(run, "after_call", call, arguments, result=shown, failed=result.failed):
            result = replace(result, text=word("withheld", reason=veto.text), failed=True, images=(), shown=())
    if call.for_code:
        await run.journal.append(CallEnded(call.id, "failed" if result.failed else "succeeded", result.text))
        return
    text = word("edited", arguments=call.arguments, result=result.text) if call.edited else result.text
    text = with_notes(run, call, text)
    for added in filter(None, call.added.values()):
        text = word("hook_adds", result=text, text=added)
    if call.tool in run.tools and run.tools[call.tool].effect == "workspace":
        files = await save_files(run, call.id, written)
        text = with_snapshot_notes(run, text, files, written)
    # A program may swallow the proxy's answer, so the model is told beside its output.
    for trouble in [trouble for trouble in run.state.network.unreported if trouble not in text][
        :_MAX_NETWORK_ERRORS_REPORTED
    ]:
        text = word("net_trouble", result=text, trouble=trouble)
    end_call = call_ended_event(run, call, "failed" if result.failed else "succeeded", replace(result, text=text))
    # The snapshot and the end are one append, so that no crash can keep a call's changes and lose its result.
    await run.journal.append(*files, end_call)
