"""A manifest's validation errors, each with its line and its fix."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args, get_origin

from tackroom.core.errors import did_you_mean
from tackroom.manifest.keys import AgentKeys, ManifestKeys
from tackroom.manifest.values import Section

Place = Sequence[str | int]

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


def line_of(document: Any, place: Place) -> int:
    """The line of the deepest part of this place that the document has."""
    line = 0
    for step in place:
        positions = getattr(getattr(document, "lc", None), "data", None) or {}
        if step not in positions:
            break
        line = positions[step][0]
        document = document[step]
    return line + 1


def describe(error: Mapping[str, Any], top: type[Section]) -> str:
    place = error["loc"]
    kind = error["type"]
    name = ".".join(str(step) for step in place if not isinstance(step, int) and step != "[key]") or "the file"
    if kind == "extra_forbidden":
        return _unknown_key(place, top)
    if kind == "missing":
        return "`version: 1` is missing. Add it as the first line." if name == "version" else f"{name} is missing."
    if kind == "value_error":
        return f"{name}: {str(error['ctx']['error']).rstrip('.')}{'' if error['msg'].endswith('?') else '.'}"
    if kind == "string_pattern_mismatch":
        return f"{name} {_PATTERNS.get(place[-1], 'cannot be empty')}."
    if kind == "literal_error":
        return f"{name} must be {error['ctx']['expected']}."
    return f"{name} {_EXPECTED.get(kind) or error['msg'].replace('Input should', 'must')}."


def _unknown_key(place: Place, top: type[Section]) -> str:
    key = str(place[-1])
    section = _section_at(place[:-1], top)
    homes = {name: f"agents.NAME.{name}" for name in AgentKeys.model_fields}
    for name, field in AgentKeys.model_fields.items():
        if inner := _section_in(field.annotation):
            homes |= {each: f"agents.NAME.{name}.{each}" for each in inner.model_fields}
    if key in homes and top is ManifestKeys:
        return f"'{key}' does not belong here. Its place is {homes[key]}."
    return f"unknown key '{key}'. {did_you_mean(key.lower(), section.model_fields)}"


def _section_at(place: Place, section: type[Section]) -> type[Section]:
    steps = iter(place)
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
