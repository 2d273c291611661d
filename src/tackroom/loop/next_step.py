"""What to do next, decided from the state alone. Resuming a session is folding its journal and asking this again."""

from dataclasses import dataclass
from itertools import takewhile

from tackroom.core.harness import NoteTopic
from tackroom.journal.events import Checked, Ending
from tackroom.journal.state import Call, State

STUCK_AT_REPEATS = 6


@dataclass(frozen=True, slots=True)
class AskModel: ...


@dataclass(frozen=True, slots=True)
class UseTools:
    """With `hold`, the calls must wait their turn, and are only authorised, so that a person is asked all at once."""

    calls: list[Call]
    hold: bool = False


@dataclass(frozen=True, slots=True)
class Gather:
    """Take in the answer and the changes of a child that has ended."""

    call: Call


@dataclass(frozen=True, slots=True)
class Abandon:
    calls: list[Call]


@dataclass(frozen=True, slots=True)
class Tell:
    topic: NoteTopic
    limit: str = ""


@dataclass(frozen=True, slots=True)
class Evaluate: ...


@dataclass(frozen=True, slots=True)
class Seal: ...


@dataclass(frozen=True, slots=True)
class Publish: ...


@dataclass(frozen=True, slots=True)
class PutRecord: ...


@dataclass(frozen=True, slots=True)
class Stop:
    status: Ending
    reason: str | None = None
    error: str | None = None


Work = AskModel | UseTools | Gather | Abandon | Tell | Evaluate | Seal | Publish | PutRecord


def next_step(state: State) -> Work | Stop:
    waiting = state.waiting(state.now)
    blocked = {call.id for call, _ in waiting}
    free = [call for call in state.open_calls if call.id not in blocked]

    if state.halt and state.halt.cause == "cancel":
        return Abandon(free) if free else Stop("cancelled")
    # An effect that the time limit cut off must be put to a person now, and not when the session next resumes.
    if state.halt and (cut := [call for call in free if call.started and call.started.recovery == "unknown"]):
        return UseTools(cut)
    if state.halt:
        return Stop("paused", state.halt.cause, state.halt.detail or None)
    if any(call.binding for call, _ in waiting):
        return Stop("waiting", waiting[0][1].kind)
    if state.calls:
        if ready := [call for call in _next_group(state) if call.id not in blocked and not call.report]:
            return Stop("paused", "time") if _out_of_time(state) else UseTools(ready)
        if ended := [call for call in free if call.report and not call.report.holds]:
            return Gather(ended[0])
        if unseen := [call for call in free if call.phase == "requested"]:
            return UseTools(unseen, hold=True)
        reports = sorted((call.report for call in free if call.report), key=lambda report: report.status != "waiting")
        return Stop("waiting", waiting[0][1].kind) if waiting else Stop(reports[0].status, reports[0].reason)
    if state.answer is not None:
        return _conclude(state, state.checked) if state.checked else Evaluate()
    if state.refusal is not None:
        return Stop("failed", "refusal", f"The model refused. {state.refusal}".strip())
    if state.repeats >= STUCK_AT_REPEATS:
        return Stop("paused", "stuck")
    if state.turn.steps >= state.limits.steps:
        return Stop("paused", "steps")
    if _out_of_time(state):
        return Stop("paused", "time")
    if state.owed:
        return Tell(state.owed[0])
    if "wrap_up" not in state.turn.told and (limit := _running_low(state)):
        return Tell("wrap_up", limit)
    return AskModel()


def _next_group(state: State) -> list[Call]:
    """A call that writes to the workspace runs alone, in the model's order. All others between two such overlap."""
    calls = state.open_calls
    return list(takewhile(lambda call: call.tool not in state.started.writers, calls)) or calls[:1]


def _conclude(state: State, checked: Checked) -> Work | Stop:
    for result in checked.results:
        if result.outcome == "could_not_start":
            return Stop("failed", "check", f"The check `{result.name}` could not start: {result.output.strip()}")
    if checked.verdict == "rejected" and state.turn.revisions < state.config.contract.revisions:
        return Tell("rejected")
    if state.ancestors:
        return Stop("finished")
    if state.seal is None:
        return Seal()
    if state.snapshot and state.started.base:
        delivered = state.published.tree if state.published else state.started.base.snapshot.tree
        if state.snapshot.tree != delivered:
            return Publish()
        if state.started.base.kind != "folder" and not state.recorded:
            return PutRecord()
    return Stop("finished")


def _out_of_time(state: State) -> bool:
    return state.turn.seconds >= state.limits.seconds


def _running_low(state: State) -> str | None:
    limits, turn, spent = state.limits, state.turn, state.tree_totals.usd
    if not turn.steps:
        return None
    if limits.budget and spent and limits.budget - spent < max(limits.budget / 5, 3 * state.last_cost):
        return "budget"
    if limits.steps - turn.steps <= max(limits.steps // 20, 1):
        return "steps"
    return "time" if turn.seconds > 0.9 * limits.seconds else None
