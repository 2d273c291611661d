"""Turning a manifest's validation errors into messages, each with its line and its fix."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

from tackroom.core.errors import did_you_mean
from tackroom.manifest.keys import AgentKeys, ManifestKeys
from tackroom.manifest.values import Section

KeyPath = Sequence[str | int]

_EXPECTED = {
    "string_type": "must be text. If it is, put it in quotes",
    "list_type": "must be a list, such as [a, b]",
    "model_type": "must hold `key: value` lines, indented under it",
    "dict_type": "must hold `name:` entries, indented under it",
    "float_parsing": "must be a number, with a point for decimals, such as 2.50",
    "int_parsing": "must be a whole number, in digits alone",
    "invalid_key": "has a number where a key should be. Write numbers with no commas, such as 1000",
    "int_from_float": "must be a whole number",
}
_PATTERNS = {
    "base_url": "must be an address such as https://models.example.com/v1",
    "key_env": "must be the name of an environment variable, never the key itself",
    "env": "must be the name of an environment variable, never the secret itself",
    "service": "must be a service account's name alone, with letters, digits, _, . and -",
    "[key]": "must be named with letters, digits, _, . and - alone",
}


def line_of(document: Any, key_path: KeyPath) -> int:
    """Return the line of the deepest part of this path of keys that the document has."""
    line = 0
    for step in key_path:
        positions = getattr(getattr(document, "lc", None), "data", None) or {}
        if step not in positions:
            break
        line = positions[step][0]
        document = document[step]
    return line + 1


def describe(error: Mapping[str, Any], top: type[Section]) -> str:
    key_path = error["loc"]
    kind = error["type"]
    name = ".".join(str(step) for step in key_path if not isinstance(step, int) and step != "[key]") or "the file"
    if kind == "extra_forbidden":
        return _unknown_key(key_path, top)
    if kind == "missing":
        return "`version: 1` is missing. Add it as the first line." if name == "version" else f"{name} is missing."
    if kind == "value_error":
        ending = "" if error["msg"].endswith("?") else "."
        return f"{name}: {str(error['ctx']['error']).rstrip('.')}{ending}"
    if kind == "string_pattern_mismatch":
        return f"{name} {_PATTERNS.get(key_path[-1], 'cannot be empty')}."
    if kind == "literal_error":
        return f"{name} must be {error['ctx']['expected']}."
    return f"{name} {_EXPECTED.get(kind) or error['msg'].replace('Input should', 'must')}."


def _unknown_key(key_path: KeyPath, top: type[Section]) -> str:
    key = str(key_path[-1])
    section = _section_at(key_path[:-1], top)
    proper_paths = {name: f"agents.NAME.{name}" for name in AgentKeys.model_fields}
    for name, field in AgentKeys.model_fields.items():
        if inner := _section_in(field.annotation):
            proper_paths |= {each: f"agents.NAME.{name}.{each}" for each in inner.model_fields}
    if key in proper_paths and top is ManifestKeys:
        return f"'{key}' does not belong here. Its place is {proper_paths[key]}."
    return f"unknown key '{key}'. {did_you_mean(key.lower(), section.model_fields)}"


def _section_at(key_path: KeyPath, section: type[Section]) -> type[Section]:
    steps = iter(key_path)
    for step in steps:
        annotation = section.model_fields[str(step)].annotation
        section = _section_in(annotation) or section
        if get_origin(annotation) in (dict, list):
            next(steps, None)
    return section


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
