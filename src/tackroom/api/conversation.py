"""`Conversation`: one session over many turns, and importing a history in chat-completions form."""

import base64
import json
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from tackroom.api.binding import Binding
from tackroom.api.stream import StreamEvent, streamed
from tackroom.api.threads import blocking, blocking_iterator
from tackroom.core.errors import UsageError
from tackroom.core.messages import AssistantMessage, Image, Message, Part, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.util.ids import new_session_id
from tackroom.harness.images import image_of
from tackroom.journal.events import UserSaid
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.attachments import Attachments, attached
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest

OutputT = TypeVar("OutputT")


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


class Conversation(Generic[OutputT]):
    """A session of many turns, made by `Agent.session`. Any process that gives the same `key` talks to the same one."""

    def __init__(self, binding: Binding[OutputT], key: str | None, history: Iterable[Mapping[str, Any]]) -> None:
        self.key = f"conversation-{new_session_id()}" if key is None else key
        self._binding = binding
        self._history = import_history(history or ())

    async def arun(self, message: str, *, attach: Attachments = ()) -> Result[OutputT]:
        """Send a message and wait for the reply. Raises `SessionBusy` if the last turn is still running."""
        return await self._turn(attached(message, attach), RunCallbacks())

    def run(self, message: str, *, attach: Attachments = ()) -> Result[OutputT]:
        return blocking(self.arun(message, attach=attach))

    def astream(self, message: str, *, attach: Attachments = ()) -> AsyncGenerator[StreamEvent[OutputT], None]:
        return streamed(partial(self._turn, attached(message, attach)))

    def stream(self, message: str, *, attach: Attachments = ()) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(message, attach=attach))

    async def _turn(self, message: UserSaid, callbacks: RunCallbacks) -> Result[OutputT]:
        request = StartRequest(message, key=self.key, history=self._history)
        return self._binding.typed(await self._binding.service.converse(request, callbacks))
