"""Token counts where no tokenizer or provider gives them."""

from collections.abc import Iterable

from tackroom.core.messages import Part, Text, ToolCall
from tackroom.core.model import Usage


def tokens_in(size: int) -> int:
    """Prose and code run to about four bytes a token."""
    return -(-size // 4)


def size_of(parts: Iterable[Part]) -> int:
    return sum(len(_content(part)) for part in parts)


def estimate_usage(prompt_size: int, parts: Iterable[Part], max_output: int) -> Usage:
    return Usage(tokens_in(prompt_size), min(tokens_in(size_of(parts)), max_output), estimated=True)


def _content(part: Part) -> str:
    if isinstance(part, Text):
        return part.text
    return part.name + part.arguments if isinstance(part, ToolCall) else part.payload
