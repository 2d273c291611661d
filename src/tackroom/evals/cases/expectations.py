"""What a trial did, held against what its case expects."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tackroom.core.checks import CallRecord
from tackroom.evals.cases.keys import CallPattern, Expected
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.result import Result

_SHOWN = 200


def misfit(value: Any, pattern: Any, name: str = "it") -> str | None:
    """The first difference. Only the keys that a pattern names count, and in its text `*` stands for any."""
    if isinstance(pattern, dict) and isinstance(value, dict):
        found = (
            misfit(value[key], each, f"{name}.{key}") if key in value else f"{name} has no {key}"
            for key, each in pattern.items()
        )
        return next(filter(None, found), None)
    if isinstance(value, list) and isinstance(pattern, dict) and pattern.keys() == {"includes"}:
        wanted = pattern["includes"] if isinstance(pattern["includes"], list) else [pattern["includes"]]
        lacking = [each for each in wanted if all(misfit(item, each) for item in value)]
        return f"{name} is {shown(value)}, without {shown(lacking[0])}" if lacking else None
    if isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
        pairs = enumerate(zip(value, pattern, strict=True))
        return next(filter(None, (misfit(item, each, f"{name}[{index}]") for index, (item, each) in pairs)), None)
    if isinstance(pattern, str) and isinstance(value, str):
        fits = wildcard_match(value.strip(), pattern.strip())
    else:
        fits = value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
    return None if fits else f"{name} is {shown(value)}, not {shown(pattern)}"


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..."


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
