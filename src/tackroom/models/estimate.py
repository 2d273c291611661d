"""Token estimates, for when no tokenizer or provider gives a count."""

from collections.abc import Iterable

from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall
from tackroom.core.model import IMAGE_TOKENS, Usage


def tokens_in(size: int) -> int:
    """Estimate the tokens in `size` bytes. Prose and code run to about four bytes a token."""
    return -(-size // 4)


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(_content(part)) for part in parts)


def prompt_size(body: bytes, messages: Iterable[Message]) -> int:
    """Return a prompt's size for estimating tokens. An image counts by what it shows, and not by its bytes."""
    images = [image for message in messages if not isinstance(message, AssistantMessage) for image in message.images]
    return len(body) + sum(4 * IMAGE_TOKENS - len(image.data) for image in images)


def estimate_usage(prompt_size: int, parts: Iterable[Part], max_output: int) -> Usage:
    return Usage(tokens_in(prompt_size), min(tokens_in(size_of(parts)), max_output), estimated=True)


def _content(part: Part) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolCall):
        return part.name + part.arguments
    return part.payload
