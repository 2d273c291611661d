"""The server's side of chat completions, with `reasoning_content` as DeepSeek, vLLM and llama.cpp send it."""

import json

from tackroom.core.model import Usage
from tackroom.core.util.sse import event_bytes
from tackroom.models.scripted import ScriptedReply
from tackroom.testing.formats import chat_dialects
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
)
from tackroom.testing.formats.settings import check_openai
from tackroom.testing.sdk_types import mismatch

HISTORY = "messages"
CAP_FIELDS: tuple[str, ...] = ("max_completion_tokens", "max_tokens")
REPLY_TYPE = "openai.types.chat:ChatCompletion"
EVENT_TYPE = "openai.types.chat:ChatCompletionChunk"

_REQUEST_TYPE = "openai.types.chat.completion_create_params:CompletionCreateParams"


def read(body: Json) -> list[AssistantTurn]:
    plain = chat_dialects.standard(body)
    name = _REQUEST_TYPE + ("Streaming" if body.get("stream") else "NonStreaming")
    if problem := mismatch(name, plain):
        raise Rejected(problem)
    chat_dialects.check(body)
    check_openai(body, body.get("reasoning_effort"), body.get("response_format", {}).get("json_schema", {}))
    if body.get("tools") and body["model"].startswith("gpt-6") and body.get("reasoning_effort") != "none":
        raise Rejected("Function tools are not supported with reasoning in /v1/chat/completions. Use /v1/responses.")
    check_filled(body["messages"], "messages")
    check_filled(body.get("tools", True), "tools")
    check_names(tool[tool["type"]]["name"] for tool in body.get("tools", ()))
    pairing = CallPairing(longest_id=40)
    turns = []
    for message in body["messages"]:
        if message["role"] == "tool":
            pairing.result(message["tool_call_id"])
            continue
        pairing.settled()
        check_filled(message.get("tool_calls", message.get("content")), f"A message of the {message['role']}")
        if message["role"] == "assistant":
            turns.append(AssistantTurn(message.get("reasoning_content") or None))
            for call in message.get("tool_calls", ()):
                pairing.call(call["id"], call[call["type"]]["name"])
                check_arguments(call.get("function", {}).get("arguments", "{}"))
                turns[-1].calls.append(call[call["type"]]["name"])
    pairing.settled()
    return turns


def answer(body: Json, reply: ScriptedReply, usage: Usage) -> ServedReply:
    # A refusal with text has a field of its own. One without is the content filter's.
    field = "refusal" if reply.stop == "refusal" and reply.text else "content"
    reason = {
        "end": "tool_calls" if reply.calls else "stop",
        "length": "length",
        "refusal": "stop" if reply.text else "content_filter",
    }[reply.stop]
    message: Json = {"role": "assistant", "content": None, field: reply.text or None}
    deltas: list[Json] = [{"reasoning_content": piece} for piece in fragments(reply.reasoning or "")]
    deltas += [{field: piece} for piece in fragments(reply.text)]
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if details := chat_dialects.reasoning_details(body["model"], reply.calls):
        message["reasoning_details"] = details
        deltas.append({"reasoning_details": details})
    for index, call in enumerate(reply.calls):
        entry = {"id": call.id, "type": "function"}
        message.setdefault("tool_calls", []).append(
            entry | {"function": {"name": call.name, "arguments": call.arguments}}
        )
        deltas.append({"tool_calls": [{"index": index, **entry, "function": {"name": call.name, "arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in fragments(call.arguments)
        ]
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens},
    }
    common = {"id": "chatcmpl-scripted", "created": 0, "model": body["model"], "object": "chat.completion.chunk"}

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    ending = [chunk({}, reason)]
    if (body.get("stream_options") or {}).get("include_usage"):
        ending.append(common | {"choices": [], "usage": counts})
    choices = [{"index": 0, "message": message, "finish_reason": reason}]
    whole = common | {"object": "chat.completion", "choices": choices, "usage": counts}
    return ServedReply(whole, [chunk({"role": "assistant"})], [chunk(delta) for delta in deltas], ending)


def official(value: Json) -> Json:
    plain = chat_dialects.without_reasoning
    return value | {"choices": [{key: plain(item) for key, item in choice.items()} for choice in value["choices"]]}


def frame(event: Json | None) -> bytes:
    return event_bytes("[DONE]" if event is None else json.dumps(event))


def error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def error_event(message: str, code: str | None) -> Json:
    return error(500, message, code)


def overflow(tokens: int, window: int) -> Rejected:
    return Rejected(
        f"This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} tokens.",
        "context_length_exceeded",
    )
