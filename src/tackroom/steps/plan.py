"""The steps that a driver can take, and the choices among them that all step pickers share."""

from collections.abc import Callable, Coroutine
from itertools import takewhile
from typing import Any

from tackroom.core.frozen import frozen
from tackroom.core.harness import NoteTopic
from tackroom.journal.events import Checked, Ending
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.steps.run import Run


@frozen
class AskModel:
    """Send the conversation to the model."""


@frozen
class UseTools:
    """Take calls through the call pipeline."""

    calls: list[Call]
    # The calls must wait their turn, and are only authorised, so that a person is asked about all at once.
    hold: bool = False


@frozen
class Gather:
    """Take in the answer and the changes of a child that has ended."""

    call: Call


@frozen
class Abandon:
    """End calls without running them."""

    calls: list[Call]


@frozen
class Tell:
    """Send the model a note from the harness."""

    topic: NoteTopic
    limit: str = ""


@frozen
class Evaluate:
    """Run the contract's checks."""


@frozen
class Grade:
    """Have a judge grade the work against the rubric."""


@frozen
class Seal:
    """Record the seal that the branch's commit will name."""


@frozen
class Publish:
    """Commit the change to the session's branch."""


@frozen
class PutRecord:
    """Write the session's record into the repository."""


@frozen
class Stop:
    """Stop driving, because the session has ended or waits."""

    status: Ending
    reason: str | None = None
    error: str | None = None


@frozen
class Perform:
    """Work of the picker's own. A cancel interrupts it and, if it is `timed`, so does the time limit."""

    work: Callable[[Run], Coroutine[Any, Any, None]]
    timed: bool = True


Work = AskModel | UseTools | Gather | Abandon | Tell | Evaluate | Grade | Seal | Publish | PutRecord | Perform
Picker = Callable[[State], Work | Stop]


def step_if_halted(state: State) -> Work | Stop | None:
    """The next step of a session that was told to stop, or None if it was not."""
    if state.halt is None:
        return None
    unblocked = _unblocked_calls(state)
    if state.halt.cause == "cancel":
        return Abandon(unblocked) if unblocked else Stop("cancelled")
    # An effect that the time limit cut off must be put to a person now, and not when the session next resumes.
    if cut := [call for call in unblocked if call.started and call.started.recovery == "unknown"]:
        return UseTools(cut)
    return Stop("paused", state.halt.cause, state.halt.detail or None)


def step_for_open_calls(state: State) -> Work | Stop:
    """The next step while calls are open."""
    if any(call.binding for call, _ in state.waiting(state.now)):
        return stop_while_blocked(state)
    unblocked = _unblocked_calls(state)
    may_go = {call.id for call in unblocked if not call.report}
    if ready := [call for call in _next_group(state) if call.id in may_go]:
        return Stop("paused", "time") if out_of_time(state) else UseTools(ready)
    if ended := [call for call in unblocked if call.report and not call.report.holds]:
        return Gather(ended[0])
    if unseen := [call for call in unblocked if call.phase == "requested"]:
        return UseTools(unseen, hold=True)
    return stop_while_blocked(state)


def stop_while_blocked(state: State) -> Stop:
    """The stop of a session whose open calls all wait."""
    if waiting := state.waiting(state.now):
        return Stop("waiting", waiting[0][1].kind)
    report = min((call.report for call in state.open_calls if call.report), key=lambda each: each.status != "waiting")
    if report.reason == "budget":
        return Stop(report.status, report.reason, report.text or None)
    return Stop(report.status, report.reason)


def step_after_answer(state: State) -> Work | Stop:
    """The next step once there is an answer."""
    checked = state.verdict.checked
    if any(update.conflicts for update in state.updates.untold):
        return Tell("updated")
    if checked is None:
        return Evaluate()
    for result in checked.results:
        if result.outcome == "could_not_start":
            return Stop("failed", "check", f"The check `{result.name}` could not start: {result.output.strip()}")
    if not checked.carried_over and (step := _after_checks(state, checked)):
        return step
    return step_after_verdict(state)


def step_after_verdict(state: State) -> Work | Stop:
    """The next step once the verdict stands."""
    base = state.base
    if not state.delivers:
        return Stop("finished")
    if state.delivery.seal is None:
        return Seal()
    if state.workspace.snapshot and base:
        published = state.delivery.published or base.snapshot
        if state.workspace.snapshot.tree != published.tree or state.delivery.lacks_update:
            return Publish()
        if base.kind != "folder" and not state.delivery.recorded:
            return PutRecord()
    return Stop("finished")


def _after_checks(state: State, checked: Checked) -> Work | None:
    contract = state.config.contract
    if state.config.planning:
        # The model could mend nothing.
        return None
    # What an update has broken is news to the model, so it costs none of its revisions.
    if checked.verdict == "rejected" and state.updates.untold:
        return Tell("updated")
    if checked.verdict == "rejected" and state.turn.revisions < contract.revisions:
        return Tell("rejected")
    # The tests may be wrong, so the model is told once and may then stand by its edits.
    if checked.verdict == "needs_review" and contract.revisions and "weakened" not in state.turn.notes_sent:
        return Tell("weakened")
    # A judge costs money, so it sees only what has passed all else.
    if contract.rubric and checked.verdict != "rejected" and all(each.kind != "rubric" for each in checked.results):
        return Grade()
    return None


def out_of_time(state: State) -> bool:
    return state.turn.seconds >= state.limits.seconds


def _unblocked_calls(state: State) -> list[Call]:
    blocked = {call.id for call, _ in state.waiting(state.now)}
    return [call for call in state.open_calls if call.id not in blocked]


def _next_group(state: State) -> list[Call]:
    """The calls to run next. One that writes to the workspace runs alone, in order. Those between two such overlap."""
    calls = state.open_calls
    return list(takewhile(lambda call: call.tool not in state.started.writers, calls)) or calls[:1]
