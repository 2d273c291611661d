"""Separating inline reasoning from a reply's text: `<think>` tags, or Gemini's `<thought>` tags, at its start."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

from tackroom.core.messages import AssistantMessage, Part, Sealed, Text, ToolCall
from tackroom.core.model import Reply
from tackroom.models.traits import ThinkTag


class ThinkTagSplitter:
    """Routes streamed text to `on_thought` or `on_text`. What may be the start of a tag is held back."""

    def __init__(self, tag: ThinkTag, on_text: Callable[[str], None], on_thought: Callable[[str], None] | None) -> None:
        self._on_text = on_text
        self._on_thought = on_thought or (lambda _: None)
        self._held = ""
        self._opening = f"<{tag}>"
        self._closing = f"</{tag}>"
        self._feed: Callable[[str], None] = self._before

    def __call__(self, text: str) -> None:
        self._feed(text)

    def flush(self) -> None:
        if not self._held.strip():
            return
        if self._feed == self._inside:
            self._on_thought(self._held)
        else:
            self._on_text(self._held)

    def _before(self, text: str) -> None:
        self._held += text
        start = self._held.lstrip()
        if start.startswith(self._opening):
            self._held = ""
            self._switch_to(self._inside, start.removeprefix(self._opening))
        elif not self._opening.startswith(start):
            held = self._held
            self._held = ""
            self._switch_to(self._on_text, held)

    def _inside(self, text: str) -> None:
        thought, closed, answer = (self._held + text).partition(self._closing)
        self._held = ""
        at = thought.rfind("<")
        if not closed and at >= 0 and self._closing.startswith(thought[at:]):
            self._held = thought[at:]
            thought = thought[:at]
        if thought:
            self._on_thought(thought)
        if closed:
            self._switch_to(self._after, answer)

    def _after(self, text: str) -> None:
        if text.strip():
            self._switch_to(self._on_text, text.lstrip())

    def _switch_to(self, feed: Callable[[str], None], text: str) -> None:
        self._feed = feed
        feed(text)


def seal_think_tags(reply: Reply, tag: ThinkTag, model: str) -> Reply:
    """Return the reply with the reasoning at the start of its text moved into a sealed part."""
    index = next((at for at, part in enumerate(reply.parts) if isinstance(part, Text)), None)
    if index is None:
        return reply
    first = reply.parts[index]
    assert isinstance(first, Text)
    found = re.match(rf"\s*<{tag}>.*?(?:(</{tag}>)\s*|\Z)", first.text, re.DOTALL)
    has_calls = any(isinstance(part, ToolCall) for part in reply.parts)
    # A whole reply that never closes the tag has nothing else to be its answer.
    if not found or not (found[1] or has_calls or reply.stop != "end"):
        return reply
    parts: list[Part] = []
    # Gemini's thoughts are only a summary, and its signature stands for them.
    if tag == "think":
        parts.append(Sealed(_origin(model), json.dumps(found[0])))
    if answer := first.text[found.end() :]:
        parts.append(Text(answer))
    return replace(reply, parts=(*reply.parts[:index], *parts, *reply.parts[index + 1 :]))


def with_think_tags(message: AssistantMessage, model: str) -> AssistantMessage:
    """Return the message with its text as this model wrote it, tags included."""
    parts = list(message.parts)
    for index, part in enumerate(parts):
        if isinstance(part, Sealed) and part.origin == _origin(model):
            answer = [each.text for each in parts[index + 1 : index + 2] if isinstance(each, Text)]
            parts[index : index + 1 + len(answer)] = [Text("".join([json.loads(part.payload), *answer]))]
            return AssistantMessage(tuple(parts))
    return message


def _origin(model: str) -> str:
    return f"{model}#think"
