"""A conversation that began elsewhere, in chat-completions form."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tackroom.core.errors import UsageError
from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall, ToolMessage, UserMessage


def import_history(history: Iterable[Mapping[str, Any]]) -> tuple[Message, ...]:
    """Its calls get ids of ours, and none of them runs. A system message is kept as a note in its place."""
    messages: list[Message] = []
    unanswered: list[tuple[object, str]] = []
    results: list[ToolMessage] = []
    count = 0
    for index, item in enumerate(history):
        where = f"history[{index}]"
        role = item.get("role") if isinstance(item, Mapping) else None
        if role not in ("system", "developer", "user", "assistant", "tool"):
            raise UsageError(f"{where} must be a dict with a `role`: system, user, assistant or tool.")
        text = _text(item.get("content"), where)
        if role == "tool":
            pair = next((pair for pair in unanswered if pair[0] == item.get("tool_call_id")), None)
            if pair is None:
                raise UsageError(f"{where} answers no call of the message before it. Check its tool_call_id.")
            unanswered.remove(pair)
            results.append(ToolMessage(pair[1], text))
            if not unanswered:
                messages += sorted(results, key=lambda result: result.call_id)
                results = []
            continue
        _require_answered(unanswered, where)
        if role != "assistant":
            messages.append(UserMessage(text, "user" if role == "user" else "harness"))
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


def _text(content: Any, where: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        return "\n".join(part["text"] for part in content)
    raise UsageError(f"{where} holds something other than text, which cannot be imported. Leave that part out.")


def _call(made: Any, id: str, where: str) -> ToolCall:
    try:
        name, arguments = made["function"]["name"], made["function"].get("arguments") or "{}"
        return ToolCall(str(name), arguments if isinstance(arguments, str) else json.dumps(arguments), id)
    except (AttributeError, KeyError, TypeError):
        raise UsageError(f"A call in {where} must be a dict with function.name and function.arguments.") from None
