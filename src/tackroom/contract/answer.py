"""The parts of a contract that judge the answer: its type, and a program's own checks of it."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tackroom.core.checks import CheckResult
from tackroom.core.validation import describe_errors

_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class AnswerContract:
    output: TypeAdapter[Any] | None = None
    functions: Mapping[str, Callable[[Any], Awaitable[Any]]] = field(default_factory=dict)

    async def judge(self, answer: str) -> tuple[list[CheckResult], str | None]:
        """The results, and the typed answer as JSON. Functions see only an answer that has the right type."""
        value: Any = answer
        results, as_json = [], None
        if self.output:
            fenced = _FENCED.findall(answer)
            as_json = fenced[0] if len(fenced) == 1 else answer
            try:
                value = self.output.validate_json(as_json)
            except ValidationError as error:
                return [CheckResult("output", "output", "failed", describe_errors(error.errors()))], None
            results.append(CheckResult("output", "output", "passed"))
        for name, function in self.functions.items():
            results.append(await _check_function(name, function, value))
        return results, as_json


async def _check_function(name: str, function: Callable[[Any], Awaitable[Any]], value: Any) -> CheckResult:
    """None or a true value passes. A false value fails; so does a text, or a failed assertion, which says why."""
    try:
        said = await function(value)
    except (AssertionError, ValueError) as error:
        return CheckResult(name, "function", "failed", str(error))
    except Exception as error:
        return CheckResult(name, "function", "could_not_start", f"{type(error).__name__}: {error}")
    if isinstance(said, str):
        return CheckResult(name, "function", "failed", said)
    if said and isinstance(said, Collection):
        problem = "It returned a collection, which could be evidence or problems. Return True, False or a reason."
        return CheckResult(name, "function", "could_not_start", problem)
    return CheckResult(name, "function", "passed" if said is None or said else "failed")
