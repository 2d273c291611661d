"""The server's side of Gemini's own format.

It has no SDK among our dependencies, so its rules are those of Google's API reference.
"""

import json

from tackroom.core.model import Usage
from tackroom.core.util.sse import event_bytes
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.formats.rules import AssistantTurn, Json, Rejected, ServedReply, check_filled, fragments, parse

HISTORY = "contents"
CAP_FIELDS: tuple[str, ...] = ("maxOutputTokens",)
REPLY_TYPE = ""
EVENT_TYPE = ""

_KEYS = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent"}
_CONTENT = {"text", "inlineData", "fileData", "functionCall", "functionResponse"}
_REASONS = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def lifted(path: str, body: Json) -> Json:
    """Return a body with the model, `stream` and the output cap at its top, where the server looks for them.

    Gemini has the first two in the path, and the cap one level down.
    """
    for key in body.keys() - _KEYS:
        raise Rejected(f"Unknown name {key!r}: Cannot find field.")
    model, _, method = path.partition("?")[0].rpartition("/")[2].partition(":")
    if method == "streamGenerateContent" and "alt=sse" not in path:
        raise Rejected("This server streams only with alt=sse.")
    cap = (body.get("generationConfig") or {}).get("maxOutputTokens")
    return body | {"model": model, "stream": method == "streamGenerateContent", "maxOutputTokens": cap}


def read(body: Json) -> list[AssistantTurn]:
    check_filled(body.get("contents"), "contents")
    turns = []
    open_calls = list[str]()
    for content in body["contents"]:
        parts = content.get("parts")
        check_filled(parts, "contents.parts")
        if content.get("role") not in ("user", "model"):
            raise Rejected("Please use a valid role: user, model.")
        if any(len(part.keys() & _CONTENT) != 1 for part in parts):
            raise Rejected("Each part must have exactly one kind of content.")
        answered = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        if sorted(answered) != sorted(open_calls):
            raise Rejected("The function responses of a turn must match the function calls of the turn before it.")
        open_calls = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
        if content["role"] == "model":
            turns.append(AssistantTurn(None, open_calls))
    if open_calls:
        raise Rejected(f"No response follows the call of {open_calls[0]!r}.")
    return turns


def answer(body: Json, reply: ScriptedReply, usage: Usage) -> ServedReply:
    def candidate(parts: list[Json], **ending: object) -> Json:
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0, **ending}]}

    calls = [{"functionCall": {"name": call.name, "args": parse(call.arguments) or {}}} for call in reply.calls]
    thoughts = usage.output_tokens // 2 if reply.reasoning else 0
    counts = {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "candidatesTokenCount": usage.output_tokens - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
    }
    last = {"usageMetadata": counts, "modelVersion": body["model"]}
    reason = _REASONS[reply.stop]
    text_parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else list[Json]()
    text_parts += [{"text": text} for text in fragments(reply.text)]
    ending = candidate([*calls] or [{"text": ""}], finishReason=reason) | last
    return ServedReply(
        candidate([*text_parts, *calls], finishReason=reason) | last,
        [],
        [candidate([part]) for part in text_parts],
        [ending],
    )


def official(value: Json) -> Json:
    return value


def frame(event: Json | None) -> bytes:
    return b"" if event is None else event_bytes(json.dumps(event), newline=b"\r\n")


def error(status: int, message: str, code: str | None) -> Json:
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}


def error_event(message: str, code: str | None) -> Json:
    return error(500, message, None)


def overflow(tokens: int, window: int) -> Rejected:
    return Rejected(f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).")
