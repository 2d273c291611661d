"""The messages of a conversation, in a form that is independent of any provider."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from tackroom.core.frozen import frozen

# The endings of the origins of sealed parts that hold a backend's own notes.
CALL_IDS = "#call-ids"
OMISSIONS = "#omissions"
# Marks an attachment. Attachments follow what the person typed, in the same text.
ATTACHMENT = "\n\n<attached name="


@frozen
class Text:
    """A text part of a model's reply."""

    text: str
    type: Literal["text"] = "text"


@frozen
class ToolCall:
    """A tool call in a model's reply. `arguments` is the text that the model wrote, which need not be valid JSON.

    Providers reuse their ids, so a backend leaves `id` empty and the call is numbered when its reply is journalled. A
    backend that wants the provider's id back keeps it in a sealed part.
    """

    name: str
    arguments: str
    id: str = ""
    type: Literal["call"] = "call"


@frozen
class Sealed:
    """A provider's private data, such as signed reasoning. Only a backend of the same `origin` reads or resends it."""

    origin: str
    payload: str
    type: Literal["sealed"] = "sealed"

    @property
    def is_reasoning(self) -> bool:
        return not self.origin.endswith((CALL_IDS, OMISSIONS))


Part = Text | ToolCall | Sealed


@frozen
class Image:
    """An image in a message. `data` is in base64, and is known to be a valid image of a type that providers accept."""

    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str


@frozen
class ShownFile:
    """A file that the model is shown whole. `text` is None where it is told that there is no such file."""

    path: str
    text: str | None


@frozen
class UserMessage:
    """A message in the user's role: from a person, from the harness between replies, or a summary of older ones.

    `shown` lists the files that `text` holds whole. No provider is sent it.
    """

    text: str
    source: Literal["user", "harness", "summary"] = "user"
    images: tuple[Image, ...] = ()
    shown: tuple[ShownFile, ...] = ()


@frozen
class AssistantMessage:
    """A model's reply."""

    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))

    def unsealed(self) -> "AssistantMessage":
        """The message without its sealed parts. It is the same object if it has none."""
        kept = tuple(part for part in self.parts if not isinstance(part, Sealed))
        return self if len(kept) == len(self.parts) else AssistantMessage(kept)


@frozen
class ToolMessage:
    """The result of one call. A reply's results follow it directly, in the order of its calls."""

    call_id: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


def common_prefix_length(known: list[Message], messages: Sequence[Message]) -> int:
    """How many of the first messages are the known ones."""
    # A request nearly always extends the last, and two lists of the same objects compare at almost no cost.
    if known == list(messages[: len(known)]):
        return len(known)
    pairs = enumerate(zip(known, messages, strict=False))
    return next((at for at, (old, new) in pairs if old is not new), len(messages))


def without_attachments(text: str) -> str:
    return text.partition(ATTACHMENT)[0]


def legal_arguments(text: str) -> dict[str, Any]:
    """A call's arguments as a JSON object. Servers parse those in a history, so any other text is wrapped in one."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)  # Python reads NaN and 1e999, which JSON cannot hold.
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"invalid_arguments": text}
