"""The attempts of a session, as its own journal knows them. So a record that has no content still has the table."""

from dataclasses import replace

from tackroom.core.attempts import Attempt, AttemptResult, attempt_session
from tackroom.core.util.cost import Cost
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State


def attempts_of(state: State, *, driven: bool = True) -> list[AttemptResult]:
    """The results of a session's attempts, if it makes several. `driven` says whether a process drives it."""
    numbered = enumerate(state.config.attempts, start=1)
    return [_result(state, number, attempt, driven) for number, attempt in numbered]


def open_call(state: State, session: str) -> Call | None:
    """The call that this attempt is carrying out."""
    return next((call for call in state.open_calls if call.child == session), None)


def _result(state: State, number: int, attempt: Attempt, driven: bool) -> AttemptResult:
    session = attempt_session(state.id, number)
    guest = attempt.guest.name if attempt.guest else None
    result = AttemptResult(
        number=number,
        session=session,
        model=attempt.model,
        guest=guest,
        status="interrupted",
        chosen=number == state.tree.winner,
    )
    if driven and state.status == "running":
        result = replace(result, status="running")
    report = state.tree.children.get(session)
    if report is None:
        return result
    cost = report.totals.cost if report.totals else Cost()
    result = replace(result, diff=report.diff, steps=report.steps)
    result = replace(result, cost_usd=cost.total, known_cost_usd=cost.known, estimated=cost.is_estimate)
    if number in state.tree.stopped_attempts:
        return replace(result, status="stopped", reason=state.tree.stopped_attempts[number])
    call = open_call(state, session)
    if call and call.report is None:
        # The report is from before it went on.
        return result
    result = replace(result, status=report.status, reason=report.reason)
    if report.status == "finished":
        return replace(result, verdict=report.verdict, proof=report.proof)
    return replace(result, error=report.text or None)
