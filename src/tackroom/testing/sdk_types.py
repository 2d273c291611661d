"""Validating JSON against the types of the vendors' own SDKs, which are imported on first use."""

import json
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator


def mismatch(type_name: str, value: object) -> str | None:
    """Return how a value differs from the type called `MODULE:NAME`, if it does. Unknown keys count."""
    try:
        _validator(type_name).validate_json(json.dumps(value), strict=True, extra="forbid")
    except ValidationError as error:
        return _likeliest(error)
    return None


@cache
def _validator(type_name: str) -> SchemaValidator:
    module, _, name = type_name.partition(":")
    adapter: TypeAdapter[Any] = TypeAdapter(getattr(import_module(module), name))
    adapter.rebuild()
    return SchemaValidator(_eager(adapter.core_schema))


def _eager(schema: Any) -> Any:
    """Turn each `Iterable` of a schema into a list. pydantic checks one only as it is consumed, which here is never."""
    if isinstance(schema, list | tuple):
        return type(schema)(map(_eager, schema))
    if not isinstance(schema, dict):
        return schema
    eager = {key: _eager(value) for key, value in schema.items()}
    return eager | {"type": "list"} if eager.get("type") == "generator" else eager


def _likeliest(error: ValidationError) -> str:
    """Pick the likeliest of a union's problems, one for each member: that of the member whose tags all match."""
    problems = error.errors(include_url=False, include_input=False)
    others = {problem["loc"][:-1] for problem in problems if problem["loc"][-1:] in (("type",), ("role",))}
    meant = [
        problem for problem in problems if not any(problem["loc"][:end] in others for end in range(len(problem["loc"])))
    ]
    deepest = max(meant or problems, key=lambda problem: len(problem["loc"]))
    path = (str(step) for step in deepest["loc"] if isinstance(step, int) or (step.islower() and "[" not in step))
    return f"{'.'.join(path)}: {deepest['msg']}"
