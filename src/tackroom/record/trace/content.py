"""Messages, in the conventions' JSON."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall, ToolMessage
from tackroom.core.model import Prompt
from tackroom.record.showing import arguments_of, shortened

_CHARACTERS = 16_000


def cut(text: str) -> str:
    return shortened(text, _CHARACTERS)


def instructions(prompt: Prompt) -> str:
    return json.dumps([_text(text) for text in (prompt.system, prompt.instructions) if text])


def new_input(messages: Sequence[Message]) -> str:
    """Only what follows the last reply. The whole history on each span would grow as the square of the steps."""
    fresh = takewhile(lambda message: not isinstance(message, AssistantMessage), reversed(messages))
    return json.dumps([_input(message) for message in reversed([*fresh])])


def output(parts: Sequence[Part], reason: str) -> str:
    said = [
        _text(part.text)
        if isinstance(part, Text)
        else {"type": "tool_call", "id": part.id, "name": part.name, "arguments": arguments_of(cut(part.arguments))}
        for part in parts
        if isinstance(part, Text | ToolCall)
    ]
    return json.dumps([{"role": "assistant", "parts": said, "finish_reason": reason}])


def _input(message: Message) -> dict[str, Any]:
    if isinstance(message, ToolMessage):
        response = {"type": "tool_call_response", "id": message.call_id, "response": cut(message.text)}
        return {"role": "tool", "parts": [response]}
    return {"role": "user", "parts": [_text(message.text)]}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "content": cut(text)}
