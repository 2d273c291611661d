"""The server's side of Anthropic's Messages format.

Thinking is signed for one model, and for everything that stood before it.
"""

from tackroom.core.model import Usage
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.formats.rules import (
    AssistantTurn,
    CallPairing,
    Json,
    Rejected,
    ServedReply,
    check_filled,
    check_names,
    fragments,
    named_frame,
    parse,
    sign,
)
from tackroom.testing.formats.settings import check_claude, hides_reasoning, without_sampling
from tackroom.testing.sdk_types import mismatch

HISTORY = "messages"
CAP_FIELDS: tuple[str, ...] = ("max_tokens",)
REPLY_TYPE = "anthropic.types:Message"
EVENT_TYPE = "anthropic.types:RawMessageStreamEvent"

_REQUEST_TYPE = "anthropic.types.message_create_params:MessageCreateParams"
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}

frame = named_frame


def read(body: Json, *, beta: bool = False, version: str = "2023-06-01") -> list[AssistantTurn]:
    name = _REQUEST_TYPE.replace(".types.", ".types.beta.") if beta else _REQUEST_TYPE
    name += "Streaming" if body.get("stream") else "NonStreaming"
    if problem := mismatch(name, without_sampling(body, version)):
        raise Rejected(problem)
    check_claude(body)
    check_filled(body["messages"], "messages")
    check_names(tool["name"] for tool in body.get("tools", ()) if "name" in tool)
    if body["messages"][-1]["role"] == "assistant":
        raise Rejected("The conversation must end with a user message.")
    marked = [body, *body.get("tools", ()), *_blocks(body.get("system", []))]
    pairing = CallPairing(longest_id=64)
    turns = []
    for message, before in zip(body["messages"], _prefixes(body), strict=False):
        blocks = _blocks(message["content"])
        check_filled(blocks, f"A message of the {message['role']}")
        marked += blocks
        if message["role"] == "assistant":
            pairing.settled()
            turns.append(_assistant(blocks, before, pairing))
        else:
            _user(blocks, pairing)
    for block in marked:
        if block.get("type") == "text":
            check_filled(block["text"], "A text block")
    if sum(bool(block.get("cache_control")) for block in marked) > 4:
        raise Rejected("There are more than 4 cache breakpoints.")
    return turns


def answer(body: Json, reply: ScriptedReply, usage: Usage) -> ServedReply:
    # Each block: how it starts, its deltas, and what it comes to.
    blocks: list[tuple[Json, list[Json], Json]] = []
    if reply.reasoning:
        shown = "" if hides_reasoning(body) else reply.reasoning
        signature = sign(_prefixes(body)[-1], shown)
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in fragments(shown)]
        deltas.append({"type": "signature_delta", "signature": signature})
        start: Json = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, deltas, start | {"thinking": shown, "signature": signature}))
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in fragments(reply.text)]
        blocks.append(({"type": "text", "text": ""}, deltas, {"type": "text", "text": reply.text}))
    for call in reply.calls:
        start = {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in fragments(call.arguments)]
        arguments = parse(call.arguments)
        blocks.append((start, deltas, start | {"input": arguments if isinstance(arguments, dict) else {}}))
    events: list[Json] = []
    for index, (start, deltas, _) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"end": "tool_use" if reply.calls else "end_turn", "length": "max_tokens", "refusal": "refusal"}
    stop: Json = {"stop_reason": reasons[reply.stop]}
    if reply.stop == "refusal":
        stop["stop_details"] = {"type": "refusal", "category": "general_harms", "explanation": "The script refuses."}
    counts = {
        "input_tokens": max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0),
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }
    message: Json = {"id": "msg_scripted", "type": "message", "role": "assistant", "model": body["model"]}
    return ServedReply(
        message | {"content": [block for _, _, block in blocks], **stop, "usage": counts},
        [{"type": "message_start", "message": message | {"content": [], "usage": counts | {"output_tokens": 1}}}],
        events,
        [
            {
                "type": "message_delta",
                "delta": stop,
                "usage": {"output_tokens": usage.output_tokens},
            },
            {"type": "message_stop"},
        ],
    )


def official(value: Json) -> Json:
    return value


def error(status: int, message: str, code: str | None) -> Json:
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message, **details}}


def error_event(message: str, code: str | None) -> Json:
    return error(429 if code == "rate_limit_exceeded" else 529, message, None)


def overflow(tokens: int, window: int) -> Rejected:
    return Rejected(f"prompt is too long: {tokens} tokens > {window} maximum")


def _assistant(blocks: list[Json], before: str, pairing: CallPairing) -> AssistantTurn:
    turn = AssistantTurn()
    for block in blocks:
        if block["type"] == "tool_use":
            pairing.call(block["id"], block["name"])
            turn.calls.append(block["name"])
        elif block["type"] == "thinking":
            if block["signature"] != sign(before, block["thinking"]):
                raise Rejected("A thinking block was altered, or is bound to a different conversation.")
            if block is not blocks[0] or block is blocks[-1]:
                raise Rejected("A thinking block must come first in its turn, and cannot be the last.")
            turn.reasoning = block["thinking"]
    return turn


def _user(blocks: list[Json], pairing: CallPairing) -> None:
    for block in blocks:
        if block["type"] != "tool_result":
            pairing.settled()
            continue
        pairing.result(block["tool_use_id"])
        if any("cache_control" in part for part in _blocks(block.get("content", []))):
            raise Rejected("cache_control may not be specified within `tool_result.content`.")
        if block.get("is_error"):
            check_filled(block.get("content"), "The result of a failed call")
            if any(part["type"] != "text" for part in _blocks(block["content"])):
                raise Rejected("The result of a failed call may hold only text.")
    pairing.settled()


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _prefixes(body: Json) -> list[str]:
    """Return a digest of all that stands before each message, and one more for the reply, without cache marks."""
    digests = [sign(body["model"], _unmarked(_blocks(body.get("system", []))), _unmarked(body.get("tools", [])))]
    for message in body["messages"]:
        digests.append(sign(digests[-1], message["role"], _unmarked(_blocks(message["content"]))))
    return digests


def _unmarked(blocks: list[Json]) -> list[Json]:
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
