"""Decoding nested tool arguments that a model wrote as JSON strings, as many do for an object or a list.

The schema's own validator says where: a string is decoded only at a path that it refuses for not being the container
which the text holds. So a string that is allowed stays one, and references and unions need no second reading here.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

if TYPE_CHECKING:
    from jsonschema import ValidationError

# Text within text takes a round for each level.
_MAX_ROUNDS = 8
_Path = tuple[str | int, ...]


def with_containers_decoded(arguments: str, schema: Mapping[str, Any]) -> str:
    """Return the arguments with such strings decoded, or the same text if there are none.

    What is wrong in any other way is for the tool to refuse.
    """
    try:
        given = from_json(arguments, allow_inf_nan=False)
        decoded = _decoded(given, schema)
        if decoded is given:
            return arguments
        return json.dumps(decoded, ensure_ascii=False, allow_nan=False)
    except Exception:
        # A program's own tool may have a schema that no validator can read.
        return arguments


def _decoded(value: Any, schema: Mapping[str, Any]) -> Any:
    for _ in range(_MAX_ROUNDS):
        if not _holds_json_text(value):
            break
        # The validator is slow to load, and most sessions never get here.
        from tackroom.harness.connectors.schemas import errors_in

        containers = dict(_containers_expected(errors_in(schema, value)))
        if not containers:
            break
        value = _replaced(value, (), containers)
    return value


def _holds_json_text(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_json_text, value.values()))
    if isinstance(value, list):
        return any(map(_holds_json_text, value))
    return _container_in(value) is not None


def _container_in(value: Any) -> Any:
    if not isinstance(value, str) or not value.lstrip().startswith(("{", "[")):
        return None
    try:
        return from_json(value, allow_inf_nan=False)
    except ValueError:
        return None


def _containers_expected(errors: Iterable["ValidationError"]) -> Iterator[tuple[_Path, Any]]:
    for error in errors:
        # A union has failed in each of its branches, whose errors lie within its own.
        yield from _containers_expected(error.context or ())
        if error.validator != "type":
            continue
        container = _container_in(error.instance)
        if container is None:
            continue
        kind = "object" if isinstance(container, dict) else "array"
        if error.validator_value == kind or (isinstance(error.validator_value, list) and kind in error.validator_value):
            yield tuple(error.absolute_path), container


def _replaced(value: Any, path: _Path, containers: Mapping[_Path, Any]) -> Any:
    if path in containers:
        return containers[path]
    if isinstance(value, dict):
        return {key: _replaced(item, (*path, key), containers) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, (*path, index), containers) for index, item in enumerate(value)]
    return value
