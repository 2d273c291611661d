"""OpenAI's Responses format, with nothing stored at the provider.

A sealed part is either a reasoning item, or `{"next": FIELDS}`: the provider's id and phase for the text or call that
follows it. A reasoning item is accepted back only together with the item that it led to, known by that id.
"""

from collections.abc import Sequence
from typing import Any, assert_never

from tackroom.core.frozen import frozen
from tackroom.core.messages import (
    AssistantMessage,
    Image,
    Message,
    Part,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
    legal_arguments,
)
from tackroom.core.model import Prompt, Stop, Usage
from tackroom.core.util.text import well_formed
from tackroom.models.wire.formats.base import (
    EMPTY,
    ErrorInBody,
    Json,
    arguments_text,
    closing,
    data_url,
    dump,
    legal_name,
    make_call,
    open_list,
    or_placeholder,
    readable_parts,
    seal,
    system_text,
    token_count,
)

# OpenAI refuses a lower cap.
_MIN_OUTPUT = 16
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


@frozen
class ResponsesFormat:
    """The encoder for the Responses API."""

    model: str
    origin: str

    def head(self, prompt: Prompt) -> bytes:
        fields: Json = {"model": self.model, "stream": True}
        if prompt.tools:
            # Strict mode would make every optional parameter required.
            fields["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,
                }
                for tool in prompt.tools
            ]
        head = open_list(fields, "input")
        if system := system_text(prompt):
            # Not in `instructions`, which GPT-6.2 and later put after the input, where no cache reaches it.
            head += dump({"role": "developer", "content": system}) + b","
        return head

    def piece(self, message: Message, earlier: Sequence[Message]) -> bytes:
        match message:
            case UserMessage(text, images=images):
                items: list[Json] = [{"role": "user", "content": _content(text, images)}]
            case ToolMessage(call_id, text, images=images):
                items = [{"type": "function_call_output", "call_id": call_id, "output": _content(text, images)}]
            case AssistantMessage():
                items = self._assistant(message)
            case _:
                assert_never(message)
        separator = b"," if earlier else b""
        return separator + dump(items)[1:-1]

    def with_cache_mark(self, piece: bytes) -> bytes:
        return piece

    def tail(self, max_output: int, fields: Json) -> bytes:
        return b"]" + closing({"store": False} | fields | {"max_output_tokens": max(max_output, _MIN_OUTPUT)})

    def assembler(self) -> "ResponsesAssembler":
        return ResponsesAssembler(self.origin)

    def _assistant(self, message: AssistantMessage) -> list[Json]:
        items: list[Json] = []
        fields: Json = {}
        for part in readable_parts(message, self.origin):
            if isinstance(part, dict) and "next" in part:
                fields = part["next"]
                continue
            items.append(part if isinstance(part, dict) else _item(part, fields))
            fields = {}
        while items and items[-1].get("type") == "reasoning":
            items.pop()
        return items or [{"role": "assistant", "content": EMPTY}]


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    image_parts = [{"type": "input_image", "image_url": data_url(image), "detail": "auto"} for image in images]
    return [{"type": "input_text", "text": or_placeholder(text)}, *image_parts] if image_parts else or_placeholder(text)


def _item(part: Text | ToolCall, fields: Json) -> Json:
    if isinstance(part, ToolCall):
        arguments = dump(legal_arguments(part.arguments)).decode()
        return {
            "type": "function_call",
            "call_id": part.id,
            "name": legal_name(part.name),
            "arguments": arguments,
        } | fields
    if "id" not in fields:
        return {"role": "assistant", "content": part.text} | fields
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "role": "assistant", "status": "completed", "content": content} | fields


class ResponsesAssembler:
    """Builds a reply from the events of the Responses API.

    Deltas are shown as they come, but the reply is made of finished items: an earlier copy may be partial.
    """

    def __init__(self, origin: str) -> None:
        self.started = False
        self.complete = False
        self.stop_detail = ""
        self._origin = origin
        self._finished: dict[int, Json] = {}
        self._open: dict[int, Json] = {}
        self._deltas: dict[int, list[str]] = {}
        self._stop: Stop = "end"
        self._usage: Usage | None = None

    def event(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self.started = True
                self._deltas.setdefault(event.get("output_index", 0), []).append(event["delta"])
                return str(event["delta"])
            case "response.function_call_arguments.delta":
                self._deltas.setdefault(event.get("output_index", 0), []).append(event["delta"])
            case "response.output_item.added":
                self.started = True
                self._open[event.get("output_index", len(self._open))] = event["item"]
            case "response.output_item.done":
                self.started = True
                self._finished[event.get("output_index", len(self._finished))] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end({"status": kind.removeprefix("response.")} | event["response"])
            case kind if kind == "error" or event.get("error"):
                raise ErrorInBody(event)
        return ""

    def whole(self, body: Json) -> str:
        self._end(body)
        return "".join(_text(item) for item in body["output"] if item["type"] == "message")

    def finish(self) -> tuple[list[Part], Stop, Usage | None]:
        unfinished = {index: self._partial_item(index) for index in (self._open | self._deltas).keys() - self._finished}
        items = [item for _, item in sorted((unfinished | self._finished).items())]
        parts: list[Part] = []
        stop = self._stop
        reasoned = False
        for item in items:
            if item["type"] == "reasoning":
                # With nothing stored, the provider could not find an item that is only an id.
                if item.get("encrypted_content") or item.get("content"):
                    kept = {name: item[name] for name in _REASONING_FIELDS if item.get(name)}
                    parts.append(seal(self._origin, {"summary": []} | kept))
                    reasoned = True
                continue
            part: Part
            if item["type"] == "function_call":
                cut = stop != "end" and item is items[-1]
                arguments = arguments_text(item.get("arguments"))
                part = make_call(item.get("name") or "", arguments, item.get("call_id"), cut=cut)
            elif item["type"] == "custom_tool_call":
                # Only a guest offers such a tool, which takes plain text.
                part = make_call(item.get("name") or "", arguments_text({"input": item.get("input")}), cut=False)
            elif item["type"] == "message" and _text(item).strip():
                part = Text(well_formed(_text(item)))
                if any(block["type"] == "refusal" for block in item["content"]):
                    stop = "refusal"
            else:
                continue
            names = ("id", "phase") if reasoned else ("phase",)
            fields = {name: item[name] for name in names if item.get(name)}
            if fields:
                parts.append(seal(self._origin, {"next": fields}))
            parts.append(part)
        return parts, stop, self._usage

    def _end(self, response: Json) -> None:
        # Reasoning that was never shown is output too.
        self.started |= token_count(response.get("usage"), "output_tokens") > 0
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise ErrorInBody(response.get("error") or f"the response ended as '{response['status']}'")
        if response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self._stop = "refusal" if reason == "content_filter" else "length"
        output = response.get("output") or ()
        if len(output) > len(self._finished):
            self._finished = dict(enumerate(output))
            self._open = {}
            self._deltas = {}
        # Azure sends encrypted reasoning only here, at the end.
        encrypted = {item.get("id"): item.get("encrypted_content") for item in output if item["type"] == "reasoning"}
        for item in self._finished.values():
            if item["type"] == "reasoning" and not item.get("encrypted_content"):
                item["encrypted_content"] = encrypted.get(item.get("id"))
        self._usage = _usage(response.get("usage"))
        self.complete = True

    def _partial_item(self, index: int) -> Json:
        item = self._open.get(index, {"type": "message"})
        streamed = "".join(self._deltas.get(index, ()))
        if item["type"] == "function_call":
            return item | {"arguments": streamed or item.get("arguments")}
        if item["type"] == "message":
            return item | {"content": [{"type": "output_text", "text": streamed}]}
        return {"type": "unfinished"}


def _text(item: Json) -> str:
    return "".join(block.get("text") or block.get("refusal") or "" for block in item.get("content") or ())


def _usage(reported: Any) -> Usage | None:
    prompt = token_count(reported, "input_tokens")
    if not prompt:
        return None
    details = reported.get("input_tokens_details")
    return Usage(
        prompt,
        token_count(reported, "output_tokens"),
        token_count(details, "cached_tokens"),
        token_count(details, "cache_write_tokens"),
    )
