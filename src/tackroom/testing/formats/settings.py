"""The settings that the vendors' own models refuse, beyond the types of their SDKs.

A model of any other name takes everything.
"""

import re
from collections.abc import Iterator

from tackroom.testing.formats.rules import Json, Rejected

_SAMPLING = ("temperature", "top_p", "top_k")
_NO_SAMPLING_SINCE = "2026-10-21"
_ADAPTIVE_CLAUDE = r"claude-(\w+-5|opus-4-[78])"
_BOUNDS = (
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "oneOf",
)


def hides_reasoning(body: Json) -> bool:
    """Return whether the model shows no text of its reasoning, as the newer ones do unless they are asked."""
    if re.match(_ADAPTIVE_CLAUDE, body["model"]):
        return str((body.get("thinking") or {}).get("display")) != "summarized"
    if re.match(r"gemini-", body["model"]):
        return not gemini_thinking(body).get("include_thoughts")
    return bool(re.match(r"gpt-\d", body["model"])) and not body.get("reasoning", {}).get("summary")


def without_sampling(body: Json, version: str) -> Json:
    """Return Anthropic's request without the fields that only earlier versions of its API have."""
    return body if version >= _NO_SAMPLING_SINCE else {key: body[key] for key in body if key not in _SAMPLING}


def check_claude(body: Json) -> None:
    thinking = body.get("thinking") or {}
    kind = thinking.get("type")
    samples = any(name in body for name in _SAMPLING)
    if kind == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        raise Rejected("thinking.budget_tokens must be 1024 or more, and less than max_tokens.")
    if samples and (kind in ("enabled", "adaptive") or re.match(_ADAPTIVE_CLAUDE, body["model"])):
        raise Rejected("temperature and top_p are not supported with this model, or while it thinks.")
    if kind == "enabled" and re.match(_ADAPTIVE_CLAUDE, body["model"]):
        raise Rejected("thinking.type.enabled is not supported for this model.")
    if kind == "adaptive" and re.match(r"claude-\w+-4-[015]", body["model"]):
        raise Rejected("thinking.type.adaptive is not supported for this model.")
    if kind == "disabled" and re.match(r"claude-(fable|(sonnet|opus)-5-[56])", body["model"]):
        raise Rejected("thinking.type.disabled is not supported for this model.")
    for schema in _schemas_in(((body.get("output_config") or {}).get("format") or {}).get("schema")):
        unsupported = [key for key in _BOUNDS if key in schema]
        if unsupported:
            raise Rejected(f"output_config.format.schema: {unsupported[0]} is not supported.")
        if "properties" in schema and schema.get("additionalProperties") is not False:
            raise Rejected("output_config.format.schema: additionalProperties must be false.")


def check_openai(body: Json, effort: str | None, output: Json) -> None:
    """Raise `Rejected` for a setting that OpenAI's model refuses. `output` holds the answer's schema, if any."""
    always_reasons = re.match(r"gpt-6\.[23]|o\d", body["model"])
    if always_reasons and effort in ("none", "minimal"):
        raise Rejected(f"Unsupported value: '{effort}' is not supported with this model.", "unsupported_value")
    reasons = always_reasons or (body["model"].startswith("gpt-") and effort not in (None, "none"))
    if reasons and any(name in body for name in _SAMPLING):
        raise Rejected("Unsupported parameter: 'temperature' and 'top_p' need no reasoning.", "unsupported_parameter")
    if body["model"].startswith("gpt-4") and (effort or body.get("reasoning")):
        raise Rejected("Unsupported parameter: 'reasoning.effort' is not supported with this model.")
    if body["model"].startswith("gpt-4") and "reasoning.encrypted_content" in (body.get("include") or ()):
        raise Rejected("Encrypted content is not supported with this model.")
    for schema in _schemas_in(output.get("schema") if output.get("strict") else None):
        is_whole = set(schema.get("required", ())) == set(schema.get("properties", ()))
        if "properties" in schema and not (is_whole and schema.get("additionalProperties") is False):
            raise Rejected("Invalid schema: every property must be required, and additionalProperties false.")


def gemini_thinking(body: Json) -> Json:
    return dict(body.get("extra_body", {}).get("google", {}).get("thinking_config", {}))


def _schemas_in(schema: Json | None) -> Iterator[Json]:
    if not schema:
        return
    yield schema
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for inner in (*named, *schema.get("anyOf", ()), schema.get("items")):
        yield from _schemas_in(inner)
