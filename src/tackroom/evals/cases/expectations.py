"""What a trial did, held against what its case expects."""

from collections.abc import Iterator, Sequence
from typing import Any

from tackroom.core.evidence import CallRecord
from tackroom.evals.cases.keys import CallPattern, Expected
from tackroom.evals.cases.matching import misfit, shown
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.result import Result

_NEVER_RAN = ("denied", "invalid", "cancelled")
_FINE_BY_DEFAULT = ("accepted", "unchecked", None)


def unmet(expect: Expected, result: Result[Any], calls: Sequence[CallRecord]) -> list[str]:
    return [problem for problem in (*_of_result(expect, result), *of_calls(expect, calls)) if problem]


def _of_result(expect: Expected, result: Result[Any]) -> Iterator[str | None]:
    failed = [check for check in result.checks if check.outcome == "failed"]
    if result.status != expect.status:
        waits = "; ".join(f"{item.kind} of {item.tool} {shown(item.arguments)}" for item in result.pending)
        why = waits or result.error or result.reason
        yield f"status is {result.status}, not {expect.status}{f': {why}' if why else ''}"
    elif result.verdict not in ((expect.verdict,) if expect.verdict else _FINE_BY_DEFAULT):
        reasons = "".join(f"\n{check.name}: {check.output.strip()[-1000:]}" for check in failed)
        yield f"verdict is {result.verdict}{f', not {expect.verdict}' if expect.verdict else ''}{reasons}"
    if result.status == "finished" and expect.output is not None:
        yield misfit(result.output, expect.output, "output")
    if expect.reason:
        yield misfit(result.reason, expect.reason, "reason")
    yield misfit([check.name for check in failed], {"includes": expect.failed_checks}, "failed_checks")
    if expect.changed_files is not None:
        yield misfit(result.changed_files, sorted(expect.changed_files), "changed_files")
    if expect.max_steps is not None and result.steps > expect.max_steps:
        yield f"it took {result.steps} steps, and may take {expect.max_steps}"
    if expect.max_cost is not None and (cost := result.usage.cost_usd) is None:
        yield f"its cost is unknown, since {result.model} has no price"
    elif expect.max_cost is not None and cost and cost > expect.max_cost:
        yield f"it cost ${cost:g}, and may cost ${expect.max_cost:g}"


def of_calls(expect: Expected, calls: Sequence[CallRecord]) -> Iterator[str]:
    for pattern in expect.called:
        times = sum(_fits(call, pattern) for call in calls)
        if times != (pattern.times or max(times, 1)):
            near = [call for call in calls if wildcard_match(call.tool, pattern.tool)][:3]
            seen = "".join(f"\nThere was: {_call(call)}" for call in near)
            how = f"was called {times} times, not {pattern.times}" if times else "was not called"
            yield f"{_pattern(pattern)} {how}{seen}"
    for pattern in expect.not_called:
        if made := next((call for call in calls if _fits(call, pattern)), None):
            yield f"{pattern.tool} was called: {_call(made)}"


def _fits(call: CallRecord, pattern: CallPattern) -> bool:
    return (
        wildcard_match(call.tool, pattern.tool)
        and not misfit(call.arguments, pattern.arguments)
        and (call.outcome == pattern.outcome if pattern.outcome else call.outcome not in _NEVER_RAN)
        and pattern.approved in (None, call.approved_by is not None)
    )


def _call(call: CallRecord) -> str:
    return f"{call.tool} {shown(call.arguments)}, {call.outcome}{', approved' * (call.approved_by is not None)}"


def _pattern(pattern: CallPattern) -> str:
    details = pattern.model_dump(exclude={"tool", "times"}, exclude_defaults=True)
    return f"{pattern.tool} with {shown(details)}" if details else pattern.tool
