"""Importing and exporting a conversation in chat-completions form."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tackroom.api.streaming import messages as public
from tackroom.core.errors import UsageError
from tackroom.core.messages import AssistantMessage, Image, Message, Part, Text, ToolCall, ToolMessage, UserMessage
from tackroom.harness.images import image_of

_NO_RESULT = "This call has no result yet."


def import_history(history: Iterable[Mapping[str, Any]]) -> tuple[Message, ...]:
    """Convert a history in chat-completions form to messages.

    Its calls get ids of ours, and none of them runs. A system message is kept as a note in its place.
    """
    messages: list[Message] = []
    unanswered: list[tuple[object, str]] = []
    results: list[ToolMessage] = []
    count = 0
    for index, item in enumerate(history):
        where = f"history[{index}]"
        role = item.get("role") if isinstance(item, Mapping) else None
        if role not in ("system", "developer", "user", "assistant", "tool"):
            raise UsageError(f"{where} must be a dict with a `role`: system, user, assistant or tool.")
        text, images = _content(item.get("content"), where, images_allowed=role in ("user", "tool"))
        if role == "tool":
            pair = next((pair for pair in unanswered if pair[0] == item.get("tool_call_id")), None)
            if pair is None:
                raise UsageError(f"{where} answers no call of the message before it. Check its tool_call_id.")
            unanswered.remove(pair)
            results.append(ToolMessage(pair[1], text, images=images))
            if not unanswered:
                messages += sorted(results, key=lambda result: result.call_id)
                results = []
            continue
        _require_answered(unanswered, where)
        if role != "assistant":
            messages.append(UserMessage(text, "user" if role == "user" else "harness", images))
            continue
        parts: list[Part] = [Text(text)] if text else []
        for made in item.get("tool_calls") or ():
            count += 1
            parts.append(_call(made, f"past{count:05d}", where))
            unanswered.append((made.get("id"), f"past{count:05d}"))
        messages.append(AssistantMessage(tuple(parts)))
    _require_answered(unanswered, "its end")
    return tuple(messages)


def _require_answered(unanswered: list[tuple[object, str]], where: str) -> None:
    if unanswered:
        raise UsageError(
            f"In the history, call {unanswered[0][0]} has no result before {where}. Add it, or drop the call."
        )


def _content(content: Any, where: str, *, images_allowed: bool) -> tuple[str, tuple[Image, ...]]:
    if content is None or isinstance(content, str):
        return content or "", ()
    lines = []
    images = []
    for part in content if isinstance(content, list) else [None]:
        match part:
            case {"text": str(text)}:
                lines.append(text)
            case {"image_url": {"url": str(url)}} if images_allowed and url.startswith("data:"):
                try:
                    images.append(image_of(base64.b64decode(url.partition(",")[2])))
                except ValueError as error:
                    lines.append(f"[An image is left out: {error}.]")
            case _:
                raise UsageError(
                    f"{where} holds something other than text or an image in a data: URL, which cannot be imported. "
                    "Leave that part out."
                )
    return "\n".join(lines), tuple(images)


def _call(made: Any, id: str, where: str) -> ToolCall:
    try:
        name = made["function"]["name"]
        arguments = made["function"].get("arguments") or "{}"
        return ToolCall(str(name), arguments if isinstance(arguments, str) else json.dumps(arguments), id)
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"A call in {where} must be a dict with function.name and function.arguments.") from None


def export_history(messages: Sequence[public.Message[Any]]) -> list[dict[str, Any]]:
    """The messages in chat-completions form. Providers refuse a call with no result, so an open one gets a note."""
    answered = {message.call_id for message in messages}
    exported = []
    for message in messages:
        exported.append(_exported(message))
        for call in message.calls:
            if call.id not in answered:
                exported.append({"role": "tool", "tool_call_id": call.id, "content": _NO_RESULT})
    return exported


def _exported(message: public.Message[Any]) -> dict[str, Any]:
    item: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        # The format has no place for a tool's images.
        item["tool_call_id"] = message.call_id
    elif message.images:
        urls = (f"data:{image.media_type};base64,{image.data}" for image in message.images)
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        item["content"] = [{"type": "text", "text": message.text}, *images]
    elif message.calls:
        item["content"] = message.text or None
        item["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
            }
            for call in message.calls
        ]
    return item
