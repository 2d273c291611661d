"""Judging an agent's final answer: its structured output, and a program's own check functions."""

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

CheckFunction = Callable[[Any, Evidence], Awaitable[Any]]


@frozen
class AnswerContract:
    """The Python side of a contract: its types and check functions.

    A type validates in place of the JSON Schema that was made from it.
    """

    output: TypeAdapter[Any] | None = None
    functions: Mapping[str, CheckFunction] = field(default_factory=dict)
    input: TypeAdapter[Any] | None = None

    async def judge(
        self, answer: str, schema: dict[str, Any] | None, evidence: Callable[[], Awaitable[Evidence]]
    ) -> tuple[list[CheckResult], str | None]:
        """Return the checks' results, and the typed answer as JSON. Functions see only an answer of the right type."""
        value: Any = answer
        results = []
        as_json = None
        if self.output or schema is not None:
            as_json = unfenced(answer)
            try:
                value = typed(as_json, self.output, schema)
            except ValueError as error:
                return [CheckResult("output", "output", "failed", str(error))], None
            results.append(CheckResult("output", "output", "passed"))
        for name, function in self.functions.items():
            results.append(await _check_function(name, function, value, await evidence()))
        return results, as_json


def unfenced(answer: str) -> str:
    """Return the JSON in an answer, without the one Markdown code fence that may be around it."""
    try:
        from_json(answer)
    except ValueError:
        fenced = _FENCED.findall(answer)
        return fenced[0] if len(fenced) == 1 else answer
    return answer


def typed(text: str, adapter: TypeAdapter[Any] | None, schema: dict[str, Any] | None) -> Any:
    """Parse and validate JSON, or raise a `ValueError` that says what is wrong with it."""
    try:
        value = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"Invalid JSON: {error}") from None
    try:
        if adapter:
            return adapter.validate_json(text)
    except ValidationError as error:
        raise ValueError(describe_errors(error.errors())) from None
    if schema is not None:
        problems = problems_with(value, schema)
        if problems:
            raise ValueError(problems)
    return value


async def _check_function(name: str, function: CheckFunction, value: Any, evidence: Evidence) -> CheckResult:
    """Run a check function.

    None or a true value passes. A false value fails; so does a string, or a failed assertion, which says why.
    """
    try:
        verdict = await function(value, evidence)
    except (AssertionError, ValueError) as error:
        return CheckResult(name, "function", "failed", str(error))
    except Exception as error:
        return CheckResult(name, "function", "could_not_start", f"{type(error).__name__}: {error}")
    if isinstance(verdict, str):
        return CheckResult(name, "function", "failed", verdict)
    if verdict and isinstance(verdict, Collection):
        problem = "It returned a collection, which could be evidence or problems. Return True, False or a reason."
        return CheckResult(name, "function", "could_not_start", problem)
    return CheckResult(name, "function", "passed" if verdict is None or verdict else "failed")
