"""Comparing what a trial did with what its case expects."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tackroom.core.checks import CallRecord
from tackroom.evals.cases.keys import CallPattern, Expected
from tackroom.policy.wildcards import wildcard_match
from tackroom.sessions.result import Result

_SHOWN = 200
_NEVER_RAN = ("denied", "invalid", "cancelled")
_FINE_BY_DEFAULT = ("accepted", "unchecked", None)


def first_mismatch(value: Any, pattern: Any, name: str = "it") -> str | None:
    """Return the first difference between a value and a pattern, if any.

    Only the keys that a pattern names count, and in its text `*` stands for any.
    """
    if isinstance(pattern, dict) and isinstance(value, dict):
        found = (
            first_mismatch(value[key], each, f"{name}.{key}") if key in value else f"{name} has no {key}"
            for key, each in pattern.items()
        )
        return next(filter(None, found), None)
    if isinstance(value, list) and isinstance(pattern, dict) and pattern.keys() == {"includes"}:
        wanted = pattern["includes"] if isinstance(pattern["includes"], list) else [pattern["includes"]]
        lacking = [each for each in wanted if all(first_mismatch(item, each) for item in value)]
        return f"{name} is {shown(value)}, without {shown(lacking[0])}" if lacking else None
    if isinstance(pattern, list) and isinstance(value, list) and len(pattern) == len(value):
        pairs = enumerate(zip(value, pattern, strict=True))
        return next(
            filter(None, (first_mismatch(item, each, f"{name}[{index}]") for index, (item, each) in pairs)), None
        )
    if isinstance(pattern, str) and isinstance(value, str):
        fits = wildcard_match(value.strip(), pattern.strip())
    else:
        fits = value == pattern and isinstance(value, bool) == isinstance(pattern, bool)
    return None if fits else f"{name} is {shown(value)}, not {shown(pattern)}"


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN - 3]}..."


def unmet_expectations(expect: Expected, result: Result[Any], calls: Sequence[CallRecord]) -> list[str]:
    """Return a message for each expectation that a trial did not meet."""
    return [problem for problem in (*_of_result(expect, result), *unmet_call_expectations(expect, calls)) if problem]


def _of_result(expect: Expected, result: Result[Any]) -> Iterator[str | None]:
    failed = [check for check in result.checks if check.outcome == "failed"]
    verdicts = (expect.verdict,) if expect.verdict else _FINE_BY_DEFAULT
    if result.status != expect.status:
        waits = "; ".join(f"{item.kind} of {item.tool} {shown(item.arguments)}" for item in result.pending)
        why = waits or result.error or result.reason
        detail = f": {why}" if why else ""
        yield f"status is {result.status}, not {expect.status}{detail}"
    elif result.verdict not in verdicts:
        reasons = "".join(f"\n{check.name}: {check.output.strip()[-1000:]}" for check in failed)
        detail = f", not {expect.verdict}" if expect.verdict else ""
        yield f"verdict is {result.verdict}{detail}{reasons}"
    if result.status == "finished" and expect.output is not None:
        yield first_mismatch(result.output, expect.output, "output")
    if expect.reason:
        yield first_mismatch(result.reason, expect.reason, "reason")
    yield first_mismatch([check.name for check in failed], {"includes": expect.failed_checks}, "failed_checks")
    if expect.changed_files is not None:
        yield first_mismatch(result.changed_files, sorted(expect.changed_files), "changed_files")
    if expect.max_steps is not None and result.steps > expect.max_steps:
        yield f"it took {result.steps} steps, and may take {expect.max_steps}"
    cost = result.usage.cost_usd
    if expect.max_cost is not None and cost is None:
        yield f"its cost is unknown, since {result.model} has no price"
    elif expect.max_cost is not None and cost and cost > expect.max_cost:
        yield f"it cost ${cost:g}, and may cost ${expect.max_cost:g}"


def unmet_call_expectations(expect: Expected, calls: Sequence[CallRecord]) -> Iterator[str]:
    for pattern in expect.called:
        times = sum(_fits(call, pattern) for call in calls)
        if times != (pattern.times or max(times, 1)):
            near = [call for call in calls if wildcard_match(call.tool, pattern.tool)][:3]
            seen = "".join(f"\nThere was: {_call(call)}" for call in near)
            how = f"was called {times} times, not {pattern.times}" if times else "was not called"
            yield f"{_pattern(pattern)} {how}{seen}"
    for pattern in expect.not_called:
        made = next((call for call in calls if _fits(call, pattern)), None)
        if made:
            yield f"{pattern.tool} was called: {_call(made)}"


def _fits(call: CallRecord, pattern: CallPattern) -> bool:
    return (
        wildcard_match(call.tool, pattern.tool)
        and not first_mismatch(call.arguments, pattern.arguments)
        and (call.outcome == pattern.outcome if pattern.outcome else call.outcome not in _NEVER_RAN)
        and pattern.approved in (None, call.approved_by is not None)
    )


def _call(call: CallRecord) -> str:
    text = f"{call.tool} {shown(call.arguments)}, {call.outcome}"
    if call.approved_by is not None:
        text += ", approved"
    return text


def _pattern(pattern: CallPattern) -> str:
    details = pattern.model_dump(exclude={"tool", "times"}, exclude_defaults=True)
    return f"{pattern.tool} with {shown(details)}" if details else pattern.tool
