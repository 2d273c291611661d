"""The parts of a contract that judge the answer: its type, and a program's own checks of it."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import field
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from tackroom.contract.schemas import problems_with
from tackroom.core.checks import CheckResult, Evidence
from tackroom.core.frozen import frozen
from tackroom.core.util.text import describe_errors

_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE | re.IGNORECASE)

Check = Callable[[Any, Evidence], Awaitable[Any]]


@frozen
class AnswerContract:
    """A program's types. Each judges in place of the schema that was made from it."""

    output: TypeAdapter[Any] | None = None
    functions: Mapping[str, Check] = field(default_factory=dict)
    input: TypeAdapter[Any] | None = None

    async def judge(
        self, answer: str, schema: dict[str, Any] | None, evidence: Callable[[], Awaitable[Evidence]]
    ) -> tuple[list[CheckResult], str | None]:
        """The results, and the typed answer as JSON. Functions see only an answer that has the right type."""
        value: Any = answer
        results = []
        as_json = None
        if self.output or schema is not None:
            try:
                value = typed(as_json := unfenced(answer), self.output, schema)
            except ValueError as error:
                return [CheckResult("output", "output", "failed", str(error))], None
            results.append(CheckResult("output", "output", "passed"))
        for name, function in self.functions.items():
            results.append(await _check_function(name, function, value, await evidence()))
        return results, as_json


def unfenced(answer: str) -> str:
    try:
        from_json(answer)
    except ValueError:
        fenced = _FENCED.findall(answer)
        return fenced[0] if len(fenced) == 1 else answer
    return answer


def typed(text: str, adapter: TypeAdapter[Any] | None, schema: dict[str, Any] | None) -> Any:
    """The value that this JSON holds, or a `ValueError` that says what is wrong with it."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"Invalid JSON: {error}") from None
    try:
        if adapter:
            return adapter.validate_json(text)
    except ValidationError as error:
        raise ValueError(describe_errors(error.errors())) from None
    if schema is not None and (problems := problems_with(value, schema)):
        raise ValueError(problems)
    return value


async def _check_function(name: str, function: Check, value: Any, evidence: Evidence) -> CheckResult:
    """None or a true value passes. A false value fails; so does a text, or a failed assertion, which says why."""
    try:
        said = await function(value, evidence)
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
