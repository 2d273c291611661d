"""The fields of a request that bear on its cap, its price or where its data goes, in every wire format.

They are looked for wherever someone else writes part of a request: in a guest's, and in `extra_body`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from tackroom.models.wire.formats.base import Json

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
# With these the provider reaches other hosts, and bills for it.
NETWORK_FIELDS = ("mcp_servers", "container", "web_search_options", "search_parameters", "plugins", "enable_search")
# With these a router or Anthropic may have another model answer.
OTHER_MODELS = ("models", "fallbacks")

# These hold a call's own arguments or result, which may be anything.
_OPAQUE = {"input", "args", "response", "arguments", "parameters", "input_schema", "action"}
_UNSEEN_INPUT = ("previous_response_id", "conversation", "prompt", "cachedContent", "cached_content", "background")
_SURCHARGED = ("audio", "prediction", "inference_geo", "speed")
_UNPRICED_PAIRS = (("ttl", "1h"), ("ttl", "12h"), ("type", "item_reference"), ("type", "input_audio"))
# The provider's own summary of a history is billed beside the usage that it reports.
_SUMMARISING = "compact"
_CHOICES = ("n", "n_cmpl", "best_of", "candidateCount", "candidate_count")
_PRICED_VALUES = {
    **dict.fromkeys(("service_tier", "serviceTier"), ("auto", "default", "flex", "standard", "standard_only")),
    **dict.fromkeys(_CHOICES, (1,)),
}

_OTHER_CAPS = ("n_predict", "num_predict", "max_new_tokens", "max_gen_len", "max_tokens_to_sample")
_RESERVED = (
    "model",
    "anthropic_version",
    "messages",
    "system",
    "instructions",
    "tools",
    "functions",
    "stream",
    "stream_options",
    "input",
)


def unpriced_fields(fields: Json, inner: Iterable[tuple[str, Any]]) -> list[str]:
    """Return the fields that the listed price does not cover, among a request's own and those `inner` to them."""
    unpriced = [key for key in (*_UNSEEN_INPUT, *_SURCHARGED) if fields.get(key)]
    unpriced += [key for key, usual in _PRICED_VALUES.items() if fields.get(key) not in (None, *usual)]
    unpriced += [key for key, value in inner if key == "file_id" or (key, value) in _UNPRICED_PAIRS]
    managing = fields_in(fields.get("context_management"))
    return unpriced + [str(value) for key, value in managing if key == "type" and str(value).startswith(_SUMMARISING)]


def unpriced_extra(extra_body: Json) -> str | None:
    """Return a field of `extra_body` with which a request costs more than the listed price, if any."""
    surcharged = [key for key in (*NETWORK_FIELDS, *OTHER_MODELS) if extra_body.get(key)]
    return next(iter(unpriced_fields(extra_body, fields_in(extra_body)) + surcharged), None)


def other_models(extra_body: Json) -> Iterator[str]:
    """Yield the models that a provider is told to try beside the agent's."""
    for key in OTHER_MODELS:
        named = extra_body.get(key) or []
        for each in named if isinstance(named, list) else [named]:
            yield str(each.get("model") if isinstance(each, dict) else each)


def reserved_field(extra_body: Json) -> str | None:
    """Return a message that names a field which `extra_body` may not have, with the reason and the fix."""
    for key, _ in fields_in(extra_body, opaque=("schema", "metadata")):
        if _is_among(key, (*CAPS, *_OTHER_CAPS)):
            return f"`{key}`: a budget rests on the output cap. Set `max_output`, or for reasoning `thinking`."
        if _is_among(key, _CHOICES):
            return f"`{key}`: each further reply would be billed past the output cap, and only one is read."
    # Google's own fields lie further down.
    stored = (key for key, _ in fields_in(extra_body) if _is_among(key, ("cached_content",)))
    for key in (*extra_body, *stored):
        if _is_among(key, (*_RESERVED, *_UNSEEN_INPUT, "truncation")):
            return f"`{key}`: tackroom writes the conversation, and journals all that the model sees. Leave it out."
    return None


def fields_in(value: object, opaque: Iterable[str] = _OPAQUE) -> Iterator[tuple[str, Any]]:
    """Yield each key and value at any depth, except for the `opaque` keys and what lies under them."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from fields_in(item, opaque)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in opaque:
                yield key, item
                yield from fields_in(item, opaque)


def _is_among(key: object, names: Iterable[str]) -> bool:
    """Return whether a key is one of these names, in any case and with or without underscores.

    Servers written in Go read a key in any case, and Google's read it with or without its underscores.
    """
    return str(key).casefold().replace("_", "") in {name.casefold().replace("_", "") for name in names}
