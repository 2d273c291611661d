"""Structured output: the request fields that have a provider hold the final answer to a JSON Schema.

Providers take only a part of JSON Schema. The prompt states the whole schema and the contract judges by it, so bounds
and patterns are left out here. A schema whose shape cannot be kept is not sent at all.
"""

from collections.abc import Mapping
from typing import Any

from tackroom.core.model import WireFormat
from tackroom.models.wire.formats.base import Json

_SUPPORTED_KEYWORDS = ("type", "enum", "const", "$ref", "required", "title", "description")
_TYPE_KEYWORDS = ("type", "enum", "const", "$ref", "anyOf", "oneOf")
_UNSUPPORTED_KEYWORDS = (
    "allOf",
    "minProperties",
    "if",
    "prefixItems",
    "patternProperties",
    "dependentSchemas",
    "dependentRequired",
    "definitions",
)


class _NotExpressible(Exception):
    """A provider's subset of JSON Schema would rule out answers that are right."""


def schema_fields(api: WireFormat, schema: Mapping[str, Any]) -> Json:
    """Return the request fields for a schema. There are none where the prompt alone has to do."""
    try:
        closed = _closed(schema)
    except _NotExpressible:
        return {}
    if closed.get("type") != "object":
        return {}
    if api == "anthropic":
        return {"output_config": {"format": {"type": "json_schema", "schema": closed}}}
    # Strict mode has no optional properties, and a model that must fill one makes up its value.
    described = {"name": "answer", "schema": closed, "strict": _requires_all(closed)}
    if api == "responses":
        return {"text": {"format": {"type": "json_schema"} | described}}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def _closed(schema: object) -> Json:
    """Convert a schema to the providers' subset, where every object names all of its properties."""
    if not isinstance(schema, Mapping) or any(key in schema for key in _UNSUPPORTED_KEYWORDS):
        raise _NotExpressible
    if not any(key in schema for key in _TYPE_KEYWORDS):
        raise _NotExpressible
    # Nothing may stand beside a reference.
    kept = ("$ref",) if "$ref" in schema else _SUPPORTED_KEYWORDS
    closed = {key: schema[key] for key in kept if key in schema}
    if "$defs" in schema:
        closed["$defs"] = {name: _closed(each) for name, each in schema["$defs"].items()}
    if variants := schema.get("anyOf") or schema.get("oneOf"):
        closed["anyOf"] = [_closed(each) for each in variants]
    kinds = schema.get("type", ())
    if "array" in kinds:
        closed["items"] = _closed(schema.get("items"))
    if "object" in kinds:
        properties = schema.get("properties") or {}
        is_open = not properties or schema.get("additionalProperties", False) is not False
        if is_open or variants or not set(schema.get("required", ())) <= set(properties):
            raise _NotExpressible
        closed["properties"] = {name: _closed(each) for name, each in properties.items()}
        closed["additionalProperties"] = False
    return closed


def _requires_all(schema: Json) -> bool:
    properties = schema.get("properties", {})
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    if "items" in schema:
        inner.append(schema["items"])
    return set(properties) <= set(schema.get("required", ())) and all(map(_requires_all, inner))
