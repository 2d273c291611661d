"""How many bytes a prompt and its messages take. A token is at least one, and seldom fewer than three."""

import json
from collections.abc import Iterable

from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall
from tackroom.core.model import Prompt
from tackroom.core.tool import ToolSpec

BYTES_PER_TOKEN = 3
# Providers wrap each message. They scale a picture down, to about 1,600 tokens and at most three times that.
_PER_MESSAGE, IMAGE_TOKENS = 32, 1600
PER_IMAGE = IMAGE_TOKENS * BYTES_PER_TOKEN


def text_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def tool_bytes(tool: ToolSpec) -> int:
    return text_bytes(tool.name + tool.description + json.dumps(tool.parameters)) + _PER_MESSAGE


def prompt_bytes(prompt: Prompt) -> int:
    return text_bytes(prompt.system + prompt.instructions) + sum(map(tool_bytes, prompt.tools))


def message_bytes(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        return sum(map(part_bytes, message.parts)) + _PER_MESSAGE
    return text_bytes(message.text) + PER_IMAGE * len(message.images) + _PER_MESSAGE


def messages_bytes(messages: Iterable[Message]) -> int:
    return sum(map(message_bytes, messages))


def part_bytes(part: Part) -> int:
    if isinstance(part, ToolCall):
        return text_bytes(part.name + part.arguments) + _PER_MESSAGE
    return text_bytes(part.text if isinstance(part, Text) else part.payload)


def head_of(text: str, size: int) -> str:
    return text[:size].encode(errors="replace")[:size].decode(errors="ignore")


def tail_of(text: str, size: int) -> str:
    return text[-size:].encode(errors="replace")[-size:].decode(errors="ignore")
