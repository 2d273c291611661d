"""The ways in which a call ends without a result of its own: refused, answered by a person, cut off, or cancelled."""

from collections.abc import Sequence

from tackroom.core.harness import CallTopic
from tackroom.core.ids import new_pending_id
from tackroom.journal.events import Asked, CallEnded, ChildStopped, Outcome
from tackroom.journal.state import Call
from tackroom.steps.run import Run

_CUT_OFF = "It was cut off before its result was recorded."


class Ends(Exception):
    """The call goes no further. The harness words its result."""

    def __init__(self, outcome: Outcome, topic: CallTopic, **facts: str) -> None:
        self.outcome: Outcome = outcome
        self.topic: CallTopic = topic
        self.facts = facts


async def end(run: Run, call: Call, ending: Ends) -> None:
    if call.child and run.children and (report := await run.children.cancel(call.child)):
        await run.journal.append(ChildStopped(call.id, report))
    if call.started and call.started.recovery in ("repeat", "unknown"):
        # An earlier try may have had its effect, so "nothing ran" would be a lie.
        await leave_unknown(run, call, _CUT_OFF)
    else:
        await _record(run, call, ending)


async def leave_unknown(run: Run, call: Call, why: str) -> None:
    if run.state.config.policy.on_unknown == "continue":
        await _record(run, call, Ends("unknown", "outcome_unknown"))
    else:
        # `retry` runs it again, so it is for those to settle who had to approve it.
        approvers = call.approved[0].approvers if call.approved else ()
        await run.journal.append(Asked(new_pending_id(), call.id, "unknown", why, approvers=approvers))


async def _record(run: Run, call: Call, ending: Ends) -> None:
    text = run.harness.word(ending.topic, **ending.facts)
    if call.binding:
        text = run.harness.word("net_answer", request=call.arguments, result=text)
    elif (
        ending.topic in ("outcome_unknown", "settled_done", "settled_failed") and call.tool in run.state.started.writers
    ):
        text = run.harness.word("files_undone", result=text)
    await run.journal.append(CallEnded(call.id, ending.outcome, text))


async def concluded(run: Run, call: Call) -> bool:
    """End the call if its past has decided it: a crash, a person's answer, or an expiry."""
    if call.phase == "started" and call.started:
        if call.started.recovery == "rollback":
            # A driver always opens the workspace at the last snapshot in the journal, which is from before this call.
            raise Ends("undone", "undone")
        if call.started.recovery == "unknown":
            await leave_unknown(run, call, _CUT_OFF)
            return True
    if call.phase == "waiting" and call.asked and call.asked.kind == "timer":
        await run.journal.append(CallEnded(call.id, "succeeded", ""))
        return True
    if call.phase == "waiting":
        raise Ends("denied", "expired")
    if call.phase == "answered" and (answered := call.answered):
        match answered.answer:
            case "denied":
                raise Ends("denied", "denied_by_person", reason=answered.text or "none given")
            case "approved" if call.binding:
                raise Ends("succeeded", "net_approved")
            case "done":
                raise Ends("succeeded", "settled_done", note=answered.text)
            case "failed":
                raise Ends("failed", "settled_failed", note=answered.text)
            case "answered":
                await run.journal.append(CallEnded(call.id, "succeeded", answered.text))
                return True
    return False


async def abandon(run: Run, calls: Sequence[Call]) -> None:
    """After a cancel, give every call a result, so that the history stays one that a provider accepts."""
    for call in calls:
        try:
            if call.phase == "waiting" or not await concluded(run, call):
                raise Ends("cancelled", "interrupted" if call.started else "not_run")
        except Ends as ending:
            await end(run, call, ending)
