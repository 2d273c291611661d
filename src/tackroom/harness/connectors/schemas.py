"""Third parties' JSON Schemas: vetting one, adapting it for a model, and validating arguments against it."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from tackroom.core.tool import InvalidArguments

MAX_BYTES = 100_000
MAX_DEPTH = 40
_CHOICES = ("allOf", "anyOf", "oneOf")
# Providers refuse a whole request for one of these at the top of one tool's schema.
_NOT_AT_THE_TOP = {*_CHOICES, "not", "enum", "const", "$schema"}
_MAX_PROBLEMS = 5


def schema_problem(schema: Any) -> str | None:
    """Return why a tool's input schema cannot be used, or None if it can."""
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        return "its input schema does not describe an object"
    if len(json.dumps(schema)) > MAX_BYTES:
        return f"its input schema has over {MAX_BYTES:,} bytes"
    parts = list(_parts(schema, 0))
    if any(depth > MAX_DEPTH for _, depth in parts):
        return f"its input schema is nested over {MAX_DEPTH} deep"
    try:
        _dialect(schema).check_schema(schema, format_checker=None)
        # With an empty registry, a reference to another document fails and is never fetched.
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        for part, _ in parts:
            if isinstance(part, dict) and isinstance(part.get("$ref"), str):
                resolver.lookup(part["$ref"])
    except SchemaError as error:
        return f"its input schema is not valid at {error.json_path[:100]}"
    except (Unresolvable, ValueError, TypeError, AttributeError):
        return "its input schema refers to something that it does not hold"
    return None


def for_model(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return the schema to show a model. It is looser at the top than the one that arguments are checked by."""
    branches = [branch for key in _CHOICES for branch in schema.get(key, ()) if isinstance(branch, dict)]
    properties = {name: each for part in (*branches, schema) for name, each in part.get("properties", {}).items()}
    kept = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_TOP}
    shown: dict[str, Any] = _with_items(kept | {"type": "object", "properties": properties})
    return shown


def errors_in(schema: Mapping[str, Any], arguments: Any) -> Iterator[ValidationError]:
    # With its `$schema`, a reference to the top would go back to the validator that matches patterns.
    own = {key: part for key, part in schema.items() if key != "$schema"}
    yield from _without_patterns(_dialect(schema))(own, registry=Registry()).iter_errors(arguments)


def check_arguments(schema: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
    """Raise `InvalidArguments` unless the arguments fit the schema."""
    found = errors_in(schema, arguments)
    try:
        errors = list(islice((error for error in found if not _may_rest_on_a_pattern(error, schema)), _MAX_PROBLEMS))
    except (re.error, RecursionError, Unresolvable):
        # The server has the last word on its own schema.
        return
    if errors:
        problems = [(".".join(map(str, error.absolute_path)), error.message[-300:]) for error in errors]
        raise InvalidArguments("; ".join(f"{where}: {what}" if where else what for where, what in problems))


def _dialect(schema: Mapping[str, Any]) -> Any:
    named = isinstance(schema.get("$schema"), str)
    return validators.validator_for(schema, default=Draft202012Validator) if named else Draft202012Validator


@cache
def _without_patterns(dialect: Any) -> Any:
    """Return a validator that ignores `pattern`, which the server checks.

    A pattern is written for JavaScript, and a bad one could hold this process for hours.
    """
    return validators.extend(dialect, {"pattern": lambda *_: ()})  # type: ignore[no-untyped-call]


def _may_rest_on_a_pattern(error: ValidationError, schema: Mapping[str, Any]) -> bool:
    """Return whether an error may be due to the ignored patterns.

    Without them a value fits more than it should, which `oneOf` and `not` count against it.
    """
    if error.context:
        return any(_may_rest_on_a_pattern(inner, schema) for inner in error.context)
    parts = (part for part, _ in _parts(schema, 0) if isinstance(part, dict))
    return error.validator in ("oneOf", "not") and any(isinstance(part.get("pattern"), str) for part in parts)


def _parts(value: Any, depth: int) -> Iterator[tuple[Any, int]]:
    yield value, depth
    if isinstance(value, dict | list) and depth <= MAX_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item, depth + 1)


def _with_items(value: Any) -> Any:
    """Give every array an `items`, since OpenAI refuses one without."""
    if isinstance(value, dict):
        filled = {key: _with_items(item) for key, item in value.items()}
        return filled | {"items": {}} if value.get("type") == "array" and "items" not in value else filled
    return [_with_items(item) for item in value] if isinstance(value, list) else value
