"""JSON Schemas that a user wrote."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

_PROBLEMS_SHOWN = 5


def schema_problem(schema: dict[str, Any]) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for

    try:
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        return f"it is no JSON Schema: at {error.json_path}, {error.message}"
    return None


@lru_cache(256)
def _in_linear_time(pattern: str) -> Callable[[str], bool] | None:
    """None for a pattern that looks around or refers back, which takes an engine that can run for minutes."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")).isinstance_python
    except SchemaError:
        return None


def _matches(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(value, str) and not (_in_linear_time(pattern) or re.compile(pattern).search)(value):
        yield ValidationError(f"{value[:100]!r}{'...' * bool(value[100:])} does not match {pattern!r}")


def slow_part_of(schema: Any, *, is_top: bool = True) -> str | None:
    """What in it a short value could keep matching without end."""
    if isinstance(schema, dict):
        if "patternProperties" in schema or ("$schema" in schema and not is_top):
            return "patternProperties" if "patternProperties" in schema else "a `$schema` inside it"
        if isinstance(pattern := schema.get("pattern"), str) and _in_linear_time(pattern) is None:
            return f"the pattern {pattern}"
    parts = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return next(filter(None, (slow_part_of(part, is_top=False) for part in parts)), None)


def problems_with(value: Any, schema: dict[str, Any]) -> str:
    """Empty where the value fits."""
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
