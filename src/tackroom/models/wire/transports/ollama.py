"""Chat completions, carried over Ollama's native API.

Its compatible API cannot set the context window, and silently drops old messages when that is full. The native one
takes the context window with each request, and with `truncate` and `shift` off it refuses a prompt that does not fit.
"""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from tackroom.core.errors import ModelError
from tackroom.core.util.sse import event_bytes
from tackroom.models.wire.formats.base import Json, dump, token_count
from tackroom.models.wire.reader import MAX_EVENT
from tackroom.models.wire.transports.base import Decoder, OutgoingRequest, ProviderTransport

# Fields of a chat request that go under `options`, and native ones that may be given beside them.
_OPTIONS = ("temperature", "top_p", "seed", "stop", "frequency_penalty", "presence_penalty")
_PASSED = ("model", "tools", "think", "format", "keep_alive")
_EFFORTS = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}
_ROLES = {"developer": "system"}
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class OllamaTransport(ProviderTransport):
    """Converts chat completion requests to Ollama's native API, and its replies back."""

    async def prepare(self, request: OutgoingRequest) -> OutgoingRequest:
        try:
            native = _native(json.loads(request.body), self.endpoint.info.context_window)
        except _UNREADABLE:
            raise ModelError(f"{self.endpoint.info.name}: Ollama has no form for this request.", "request") from None
        return replace(request, body=dump(native))

    def decoder(self, content_type: str, request: OutgoingRequest) -> Decoder | None:
        if content_type not in ("application/x-ndjson", "application/json"):
            return None
        return _ReplyDecoder(self.endpoint.model, streams=request.streams).decode


def _native(chat: Json, window: int | None) -> Json:
    native = {name: chat[name] for name in _PASSED if chat.get(name) is not None}
    if effort := chat.get("reasoning_effort"):
        native.setdefault("think", _EFFORTS.get(effort, effort))
    match chat.get("response_format"):
        case {"json_schema": {"schema": schema}}:
            native["format"] = schema
        case {"type": "json_object"}:
            native["format"] = "json"
    options = {name: chat[name] for name in _OPTIONS if chat.get(name) is not None} | (chat.get("options") or {})
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    options |= {"num_ctx": window, "num_predict": chat.get("max_tokens") or chat["max_completion_tokens"]}
    messages = list(_messages(chat["messages"]))
    return native | {"messages": messages, "options": options, "stream": True, "truncate": False, "shift": False}


def _messages(messages: list[Json]) -> Iterator[Json]:
    tool_names: dict[str, str] = {}
    for message in messages:
        native = {"role": _ROLES.get(message["role"], message["role"]), **_content(message.get("content"))}
        if thinking := message.get("reasoning") or message.get("reasoning_content"):
            native["thinking"] = thinking
        for call in message.get("tool_calls") or ():
            name = call["function"]["name"]
            tool_names[call["id"]] = name
            function = {"name": name, "arguments": json.loads(call["function"]["arguments"] or "{}")}
            native.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if call_id := message.get("tool_call_id"):
            native |= {"tool_call_id": call_id, "tool_name": tool_names.get(call_id, "")}
        yield native


def _content(content: str | list[Json] | None) -> Json:
    if not isinstance(content, list):
        return {"content": content or ""}
    texts = [block["text"] for block in content if block["type"] != "image_url"]
    images = [re.sub(r"^data:[^,]*,", "", block["image_url"]["url"]) for block in content if "image_url" in block]
    return {"content": "\n\n".join(texts), "images": images}


class _ReplyDecoder:
    """Decodes Ollama's JSON lines into a stream of chunks, or into one completion for a guest that wants no stream."""

    def __init__(self, model: str, *, streams: bool) -> None:
        self._head: Json = {"id": f"chatcmpl-{time.time_ns()}", "created": int(time.time()), "model": model}
        self._streams = streams
        self._unfinished = b""
        self._whole: Json = {"role": "assistant", "content": ""}
        self._calls = 0

    def decode(self, chunk: bytes) -> bytes:
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        if len(self._unfinished) > MAX_EVENT:
            raise ValueError("A line is too long to be real.")
        try:
            return b"".join(self._decode_line(json.loads(line)) for line in lines if line.strip())
        except _UNREADABLE as error:
            raise ValueError("A line is not one of Ollama's.") from error

    def _decode_line(self, line: Json) -> bytes:
        if "error" in line:
            error = {"error": {"message": line["error"]}}
            return event_bytes(json.dumps(error)) if self._streams else dump(error)
        delta = self._delta(line.get("message") or {})
        reason = None
        ending: Json = {}
        if line.get("done"):
            reason = self._reason(line)
            ending = {"usage": _usage(line)}
        if self._streams:
            choice = {"index": 0, "delta": delta, "finish_reason": reason}
            chunk = self._head | {"object": "chat.completion.chunk", "choices": [choice]} | ending
            event = event_bytes(json.dumps(chunk))
            return event + event_bytes("[DONE]") if reason else event
        for name in ("content", "reasoning", "tool_calls"):
            if name not in delta:
                continue
            if name in self._whole:
                self._whole[name] = self._whole[name] + delta[name]
            else:
                self._whole[name] = delta[name]
        if reason is None:
            return b""
        choice = {"index": 0, "message": self._whole, "finish_reason": reason}
        return dump(self._head | {"object": "chat.completion", "choices": [choice]} | ending)

    def _delta(self, message: Json) -> Json:
        delta: Json = {"role": "assistant", "content": message.get("content") or ""}
        if message.get("thinking"):
            delta["reasoning"] = message["thinking"]
        for call in message.get("tool_calls") or ():
            function = {"name": call["function"]["name"], "arguments": json.dumps(call["function"]["arguments"] or {})}
            call_id = call.get("id") or f"call_{self._head['id'][-12:]}{self._calls}"
            entry = {"index": self._calls, "id": call_id, "type": "function", "function": function}
            delta.setdefault("tool_calls", []).append(entry)
            self._calls += 1
        return delta

    def _reason(self, line: Json) -> str:
        if line.get("done_reason") == "length":
            return "length"
        return "tool_calls" if self._calls else "stop"


def _usage(line: Json) -> Json:
    prompt = token_count(line, "prompt_eval_count")
    completion = token_count(line, "eval_count")
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
