"""Validating against JSON Schemas that a user wrote, with patterns matched in linear time where possible."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

_PROBLEMS_SHOWN = 5


def schema_problem(schema: dict[str, Any]) -> str | None:
    """Return why a schema is invalid, or None if it is valid."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"it is no JSON Schema: at {error.json_path}, {error.message}"
    return None


@lru_cache(256)
def _in_linear_time(pattern: str) -> Callable[[str], bool] | None:
    """Compile a pattern to a matcher that runs in linear time.

    Return None for one that looks around or refers back, which takes an engine that can run for minutes.
    """
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError:
        return None


def _matches(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if not isinstance(value, str):
        return
    matches = _in_linear_time(pattern) or re.compile(pattern).search
    if not matches(value):
        ellipsis = "..." if len(value) > 100 else ""
        yield ValidationError(f"{value[:100]!r}{ellipsis} does not match {pattern!r}")


def slow_part_of(schema: Any, *, is_top: bool = True) -> str | None:
    """Name the part of a schema that a short value could keep matching without end, if it has one."""
    parts: Iterable[Any] = ()
    if isinstance(schema, dict):
        if "patternProperties" in schema:
            return "patternProperties"
        if "$schema" in schema and not is_top:
            return "a `$schema` inside it"
        pattern = schema.get("pattern")
        if isinstance(pattern, str) and _in_linear_time(pattern) is None:
            return f"the pattern {pattern}"
        parts = schema.values()
    elif isinstance(schema, list):
        parts = schema
    return next(filter(None, (slow_part_of(part, is_top=False) for part in parts)), None)


def problems_with(value: Any, schema: dict[str, Any]) -> str:
    """Return what is wrong with a value, or "" if it fits the schema."""
    from jsonschema import Draft202012Validator, FormatChecker
    from jsonschema.validators import extend, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    kind = extend(validator_for(schema, Draft202012Validator), {"pattern": _matches})  # type: ignore[no-untyped-call]
    # With its `$schema`, a reference to the top would go back to the plain kind. With an empty registry, a `$ref` to an
    # address is never fetched.
    own = {key: part for key, part in schema.items() if key != "$schema"}
    validator = kind(own, format_checker=FormatChecker(), registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), _PROBLEMS_SHOWN))
    except Unresolvable as error:
        return f"the schema refers to {json.dumps(error.ref)}, which is not in it"
    except RecursionError:
        return "the schema refers to itself without end"
    return "; ".join(f"{'.'.join(map(str, e.absolute_path))}: {e.message[:300]}".removeprefix(": ") for e in errors)
