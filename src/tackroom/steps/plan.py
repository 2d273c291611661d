"""The steps that a driver can take, and the choices that are the same whoever else picks them: a model, or code."""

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
class AskModel: ...


@frozen
class UseTools:
    """With `hold`, the calls must wait their turn, and are only authorised, so that a person is asked all at once."""

    calls: list[Call]
    hold: bool = False


@frozen
class Gather:
    """Take in the answer and the changes of a child that has ended."""

    call: Call


@frozen
class Abandon:
    calls: list[Call]


@frozen
class Tell:
    topic: NoteTopic
    limit: str = ""


@frozen
class Evaluate: ...


@frozen
class Grade: ...


@frozen
class Seal: ...


@frozen
class Publish: ...


@frozen
class PutRecord: ...


@frozen
class Stop:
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


def halting(state: State) -> Work | Stop | None:
    if state.halt is None:
        return None
    free = _free(state)
    if state.halt.cause == "cancel":
        return Abandon(free) if free else Stop("cancelled")
    # An effect that the time limit cut off must be put to a person now, and not when the session next resumes.
    if cut := [call for call in free if call.started and call.started.recovery == "unknown"]:
        return UseTools(cut)
    return Stop("paused", state.halt.cause, state.halt.detail or None)


def using(state: State) -> Work | Stop:
    """While calls are open."""
    if any(call.binding for call, _ in state.waiting(state.now)):
        return held_up(state)
    free = _free(state)
    may_go = {call.id for call in free if not call.report}
    if ready := [call for call in _next_group(state) if call.id in may_go]:
        return Stop("paused", "time") if out_of_time(state) else UseTools(ready)
    if ended := [call for call in free if call.report and not call.report.holds]:
        return Gather(ended[0])
    if unseen := [call for call in free if call.phase == "requested"]:
        return UseTools(unseen, hold=True)
    return held_up(state)


def held_up(state: State) -> Stop:
    if waiting := state.waiting(state.now):
        return Stop("waiting", waiting[0][1].kind)
    report = min((call.report for call in state.open_calls if call.report), key=lambda each: each.status != "waiting")
    return Stop(report.status, report.reason)


def concluding(state: State) -> Work | Stop:
    """Once there is an answer."""
    checked = state.verdict.checked
    if checked is None:
        return Evaluate()
    for result in checked.results:
        if result.outcome == "could_not_start":
            return Stop("failed", "check", f"The check `{result.name}` could not start: {result.output.strip()}")
    if not checked.carried_over and (step := _after_checks(state, checked)):
        return step
    return delivering(state)


def delivering(state: State) -> Work | Stop:
    """Once the verdict stands."""
    base = state.started.base
    if not state.delivers:
        return Stop("finished")
    if state.delivery.seal is None:
        return Seal()
    if state.workspace.snapshot and base:
        if state.workspace.snapshot.tree != (
            state.delivery.published.tree if state.delivery.published else base.snapshot.tree
        ):
            return Publish()
        if base.kind != "folder" and not state.delivery.recorded:
            return PutRecord()
    return Stop("finished")


def _after_checks(state: State, checked: Checked) -> Work | None:
    contract = state.config.contract
    if checked.verdict == "rejected" and state.turn.revisions < contract.revisions:
        return Tell("rejected")
    # The tests may be wrong, so the model is told once and may then stand by its edits.
    if checked.verdict == "needs_review" and contract.revisions and "weakened" not in state.turn.told:
        return Tell("weakened")
    # A judge costs money, so it sees only what has passed all else.
    if contract.rubric and checked.verdict != "rejected" and all(each.kind != "rubric" for each in checked.results):
        return Grade()
    return None


def out_of_time(state: State) -> bool:
    return state.turn.seconds >= state.limits.seconds


def _free(state: State) -> list[Call]:
    blocked = {call.id for call, _ in state.waiting(state.now)}
    return [call for call in state.open_calls if call.id not in blocked]


def _next_group(state: State) -> list[Call]:
    """A call that writes to the workspace runs alone, in the model's order. All others between two such overlap."""
    calls = state.open_calls
    return list(takewhile(lambda call: call.tool not in state.started.writers, calls)) or calls[:1]
