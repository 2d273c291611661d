"""The server's side of OpenAI's Responses format. Reasoning is signed for one model and the item after it."""

from tackroom.core.model import Usage
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.formats import chat
from tackroom.testing.formats.rules import (
    AssistantTurn,
    CallPairing,
    Json,
    Rejected,
    ServedReply,
    check_arguments,
    check_filled,
    check_names,
    fragments,
    named_frame,
    sign,
)
from tackroom.testing.formats.settings import check_openai, hides_reasoning
from tackroom.testing.sdk_types import mismatch

HISTORY = "input"
CAP_FIELDS: tuple[str, ...] = ("max_output_tokens",)
REPLY_TYPE = "openai.types.responses:Response"
EVENT_TYPE = "openai.types.responses:ResponseStreamEvent"

_REQUEST_TYPE = "openai.types.responses.response_create_params:ResponseCreateParams"

frame = named_frame
error = chat.error


def read(body: Json) -> list[AssistantTurn]:
    name = _REQUEST_TYPE + ("Streaming" if body.get("stream") else "NonStreaming")
    if problem := mismatch(name, _documented(body)):
        raise Rejected(problem)
    check_filled(body.get("model"), "model")
    check_filled(body.get("input"), "input")
    check_openai(body, (body.get("reasoning") or {}).get("effort"), (body.get("text") or {}).get("format", {}))
    check_names(tool["name"] for tool in body.get("tools", ()) if tool["type"] == "function")
    if body.get("max_output_tokens") is not None and body["max_output_tokens"] < 16:
        raise Rejected("max_output_tokens must be 16 or more.")
    items: list[Json] = [] if isinstance(body["input"], str) else body["input"]
    pairing = CallPairing(longest_id=64)
    turns = []
    in_turn = False
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        from_model = kind in ("reasoning", "function_call") or item.get("role") == "assistant"
        if kind == "function_call_output":
            pairing.result(item.get("call_id") or "")
        elif not (from_model and in_turn):
            pairing.settled()
            if from_model:
                turns.append(AssistantTurn())
        in_turn = from_model
        if kind == "message":
            check_filled(item.get("content"), "A message")
        elif kind == "function_call":
            pairing.call(item["call_id"], item["name"])
            check_arguments(item["arguments"])
            turns[-1].calls.append(item["name"])
        elif kind == "reasoning":
            turns[-1].reasoning = _verified(body["model"], item, following)
    pairing.settled()
    return turns


def _documented(body: Json) -> Json:
    """Drop what OpenAI's own Codex sends and its SDK's types lack: `client_metadata`, and an id on each message."""
    plain = {key: value for key, value in body.items() if key != "client_metadata"}
    if "client_metadata" in body and isinstance(body.get("input"), list):
        plain["input"] = [_plain_message(item) if item.get("type") == "message" else item for item in body["input"]]
    return plain


def _plain_message(item: Json) -> Json:
    message = {key: value for key, value in item.items() if key not in ("id", "status")}
    # Nor does it give its own earlier messages the annotations that they came with.
    return message | {"content": item["content"][0]["text"]} if item.get("role") == "assistant" else message


def answer(body: Json, reply: ScriptedReply, usage: Usage) -> ServedReply:
    items = _items(body, reply)
    events: list[Json] = []
    for index, item in enumerate(items):
        events += [{"output_index": index} | event for event in _item_events(item)]
    started: Json = {
        "id": "resp_scripted",
        "object": "response",
        "created_at": 0,
        "model": body["model"],
        "status": "in_progress",
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    whole = started | {"status": "completed", "output": items, "usage": _counts(usage)}
    if reply.stop == "length" or (reply.stop == "refusal" and not reply.text):
        reason = "max_output_tokens" if reply.stop == "length" else "content_filter"
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events = [{"type": "response.created", "response": started}, *events]
    events.append({"type": f"response.{whole['status']}", "response": whole})
    events = [event | {"sequence_number": number} for number, event in enumerate(events)]
    return ServedReply(whole, events[:1], events[1:-1], events[-1:])


def official(value: Json) -> Json:
    return value


def error_event(message: str, code: str | None) -> Json:
    failed = {"status": "failed", "output": [], "error": {"code": code or "server_error", "message": message}}
    return {"type": "response.failed", "response": failed, "sequence_number": 0}


def as_azure(body: Json, answer: ServedReply) -> ServedReply:
    """Return an answer as Azure sends it: encrypted reasoning only on request, and only with the completed response."""

    def plain(item: Json) -> Json:
        return {key: value for key, value in item.items() if key != "encrypted_content"}

    content = [event | {"item": plain(event["item"])} if "item" in event else event for event in answer.content]
    whole = answer.whole
    if "reasoning.encrypted_content" not in (body.get("include") or ()):
        whole = whole | {"output": [*map(plain, whole["output"])]}
    return ServedReply(whole, answer.opening, content, [event | {"response": whole} for event in answer.ending])


def overflow(tokens: int, window: int) -> Rejected:
    return Rejected("Your input exceeds the context window of this model.", "context_length_exceeded")


def _verified(model: str, item: Json, following: Json) -> str:
    text = "".join(entry["text"] for entry in item["summary"])
    if item.get("encrypted_content") != sign(model, item["id"], text):
        raise Rejected(f"The reasoning item {item['id']!r} was altered, or comes from another model.")
    if not following.get("id", "").endswith(item["id"].removeprefix("rs")):
        raise Rejected(f"The reasoning item {item['id']!r} was sent without the item that followed it.")
    return text


def _items(body: Json, reply: ScriptedReply) -> list[Json]:
    suffix = sign(len(body["input"]), reply.text, reply.reasoning)[:16]
    items: list[Json] = []
    if reply.reasoning:
        shown = "" if hides_reasoning(body) else reply.reasoning
        items.append(
            {
                "type": "reasoning",
                "id": f"rs_{suffix}",
                "summary": [{"type": "summary_text", "text": shown}] if shown else [],
                "encrypted_content": sign(body["model"], f"rs_{suffix}", shown),
            }
        )
    if reply.text:
        block: Json = {"type": "output_text", "text": reply.text, "annotations": []}
        if reply.stop == "refusal":
            block = {"type": "refusal", "refusal": reply.text}
        items.append(
            {"type": "message", "id": f"msg_{suffix}", "role": "assistant", "status": "completed", "content": [block]}
        )
    for index, call in enumerate(reply.calls):
        ids = {"id": f"fc_{index}_{suffix}", "call_id": call.id}
        groups = (tool for tool in body.get("tools") or () if tool["type"] == "namespace")
        for group in groups:
            if any(tool["name"] == call.name for tool in group["tools"]):
                ids["namespace"] = group["name"]
        items.append({"type": "function_call", **ids, "name": call.name, "arguments": call.arguments})
    return items


def _item_events(item: Json) -> list[Json]:
    position = {"item_id": item["id"]}
    events: list[Json] = []
    if item["type"] == "reasoning":
        opened: Json = item | {"summary": [], "encrypted_content": item["encrypted_content"][:8]}
        kind = "response.reasoning_summary_text.delta"
        position = position | {"summary_index": 0}
        summary = "".join(entry["text"] for entry in item["summary"])
        events += [{"type": kind, **position, "delta": piece} for piece in fragments(summary)]
    elif item["type"] == "function_call":
        opened = item | {"arguments": ""}
        kind = "response.function_call_arguments"
        events += [{"type": f"{kind}.delta", **position, "delta": piece} for piece in fragments(item["arguments"])]
    else:
        opened = item | {"status": "in_progress", "content": []}
        block = item["content"][0]
        position["content_index"] = 0
        field = "refusal" if block["type"] == "refusal" else "text"
        extra: Json = {"logprobs": []} if field == "text" else {}
        events.append({"type": "response.content_part.added", **position, "part": block | {field: ""}})
        kind = f"response.{block['type']}"
        events += [{"type": f"{kind}.delta", **position, **extra, "delta": piece} for piece in fragments(block[field])]
        events.append({"type": "response.content_part.done", **position, "part": block})
    return [
        {"type": "response.output_item.added", "item": opened},
        *events,
        {"type": "response.output_item.done", "item": item},
    ]


def _counts(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
