"""What OpenRouter, Gemini and DeepSeek add to chat completions. A model's name says which of them serves it."""

from dataclasses import replace

from tackroom.core.messages import ToolCall
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.formats.rules import Json, Rejected, sign
from tackroom.testing.formats.settings import gemini_thinking, hides_reasoning

_REASONING_FIELDS = ("reasoning_content", "reasoning_details")


def standard(body: Json) -> Json:
    """Return a request without its server's extensions, so that the rest can be validated by OpenAI's types."""
    model = str(body.get("model"))
    own: tuple[str, ...] = ()
    if "/" in model:
        own = ("reasoning", "provider")
    elif model.startswith("gemini-"):
        own = ("extra_body",)
    elif model.startswith("deepseek-"):
        own = ("thinking",)
    plain = {key: value for key, value in body.items() if key not in own}
    if isinstance(body.get("messages"), list):
        plain["messages"] = [_standard_message(model, message) for message in body["messages"]]
    return plain


def check(body: Json) -> None:
    if gemini_thinking(body) and "reasoning_effort" in body:
        raise Rejected("Expected one of either `reasoning_effort` or custom `thinking_config`; found both.")
    if {"effort", "max_tokens"} <= body.get("reasoning", {}).keys():
        raise Rejected("Only one of reasoning.effort and reasoning.max_tokens can be specified.")
    if body["model"].startswith("deepseek-") and body.get("response_format", {}).get("type") == "json_schema":
        raise Rejected("This response_format type is unavailable now.")
    marks = 0
    for message in body["messages"]:
        parts = message["content"] if isinstance(message.get("content"), list) else ()
        marks += sum("cache_control" in part for part in (message, *parts))
        ids = [call["id"] for call in message.get("tool_calls", ())]
        for detail in message.get("reasoning_details", ()):
            if detail["id"] not in ids or detail["data"] != sign(body["model"], detail["id"]):
                raise Rejected("Corrupted thought signature: it is not that of a call in its message.")
    if marks > 4:
        raise Rejected("There are more than 4 cache breakpoints.")


def as_written(body: Json, reply: ScriptedReply) -> ScriptedReply:
    """Return a reply as this model writes it.

    Gemini has no field for its thoughts. It puts them before its text, and does not want them back.
    """
    if not reply.reasoning or not body["model"].startswith("gemini-"):
        return reply
    thoughts = "" if hides_reasoning(body) else f"<thought>{reply.reasoning}</thought>"
    return replace(reply, text=thoughts + reply.text, reasoning=None)


def reasoning_details(model: str, calls: tuple[ToolCall, ...]) -> list[Json]:
    """Return a reply's `reasoning_details`. OpenRouter passes Gemini's signature on under the id of the first call."""
    if not calls or not model.startswith("google/gemini-"):
        return []
    return [{"type": "reasoning.encrypted", "id": calls[0].id, "data": sign(model, calls[0].id), "index": 0}]


def without_reasoning(message: object) -> object:
    if not isinstance(message, dict):
        return message
    return {key: value for key, value in message.items() if key not in _REASONING_FIELDS}


def _standard_message(model: str, message: object) -> object:
    plain = without_reasoning(message)
    if not isinstance(plain, dict):
        return plain
    # OpenRouter takes a result's cache mark on its text, and other gateways on its message.
    if "claude" in model and "/" not in model and plain.get("role") == "tool":
        plain.pop("cache_control", None)
    elif "claude" in model and isinstance(plain.get("content"), list):
        plain["content"] = [_without("cache_control", part) for part in plain["content"]]
    if model.startswith("gemini-") and isinstance(plain.get("tool_calls"), list):
        plain["tool_calls"] = [_without("extra_content", call) for call in plain["tool_calls"]]
    return plain


def _without(name: str, fields: object) -> object:
    return {key: value for key, value in fields.items() if key != name} if isinstance(fields, dict) else fields
