"""A conversation's messages as its user has seen them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from pydantic import TypeAdapter, ValidationError

from tackroom.api.streaming.translator import rejects_answer
from tackroom.core.frozen import frozen
from tackroom.core.messages import AssistantMessage, Image, Text, ToolMessage, UserMessage
from tackroom.core.messages import Message as ModelMessage
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.formatting import arguments_of
from tackroom.sessions.result import timestamp

OutputT = TypeVar("OutputT", covariant=True)


@frozen
class MessageCall:
    """A tool call in an assistant's message."""

    id: str
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Message(Generic[OutputT]):
    """One message of a conversation. Its `id` never changes.

    An assistant's has its `calls`, and an answer that has passed the checks has its typed `output`. A tool's has the
    `call_id` that it answers, and its `outcome`. A user's is `queued` until the model has been given it.
    """

    id: str
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    _: KW_ONLY
    created: str
    images: tuple[Image, ...] = ()
    calls: tuple[MessageCall, ...] = ()
    output: OutputT | None = None
    call_id: str | None = None
    outcome: e.Outcome | None = None
    queued: bool = False


def message_id(place: int) -> str:
    """The id of the message that comes of the event at this place. A reply has that of its request."""
    return f"message-{place}"


class Transcript:
    """The messages that a journal's entries add up to.

    Unlike what the model is sent, they are never compacted, and have none of the harness's notes or rejected answers.
    """

    def __init__(self, output: TypeAdapter[Any] | None) -> None:
        self._output = output
        self._messages: list[Message[Any]] = []
        # As for the model, a message waits while a request or a call is open, so that it parts none from its end.
        self._queued: list[Message[Any]] = []
        self._open_calls: set[str] = set()
        # Where in `_messages` the answer is that no check has judged.
        self._answer: int | None = None

    @property
    def messages(self) -> list[Message[Any]]:
        return [*self._messages, *(replace(each, queued=True) for each in self._queued)]

    @property
    def has_queue(self) -> bool:
        return bool(self._queued)

    def begin_with(self, history: Sequence[ModelMessage], at: float) -> None:
        self._messages += (_imported(each, place, timestamp(at)) for place, each in enumerate(history))

    def on_entry(self, entry: e.Entry, state: State) -> Message[Any] | None:
        """Take in an entry, and give the message that it adds, if any. `state` is the one before it."""
        added = self._message_of(entry, state)
        is_replying = state.requests.in_flight is not None and not state.config.guest
        if added and added.role == "user":
            self._queued.append(added)
        elif added:
            self._messages.append(added)
        ends_request = isinstance(entry.event, e.Replied | e.RequestFailed | e.Summarised | e.Resumed | e.Stopped)
        if self._queued and not self._open_calls and (ends_request or not is_replying):
            self._messages += self._queued
            self._queued = []
            self._answer = None
        return added

    def _message_of(self, entry: e.Entry, state: State) -> Message[Any] | None:
        created = timestamp(entry.at)
        id = message_id(entry.seq)
        match event := entry.event:
            case e.Started():
                self.begin_with(event.history, entry.at)
            case e.UserSaid():
                return Message(event.id or id, "user", event.text, created=created, images=event.images)
            case e.Replied() if not state.config.guest:
                reply = AssistantMessage(event.parts)
                self._open_calls = {call.id for call in reply.calls}
                return self._reply(message_id(state.requests.place), reply, created)
            case e.Returned():
                return self._reply(id, AssistantMessage((Text(event.text),)), created)
            case e.CallEnded() if event.call in self._open_calls:
                self._open_calls.remove(event.call)
                return Message(
                    id,
                    "tool",
                    event.text,
                    created=created,
                    images=event.images,
                    call_id=event.call,
                    outcome=event.outcome,
                )
            case e.Checked() if self._answer is not None:
                self._judge(self._answer, event)
        return None

    def _reply(self, id: str, reply: AssistantMessage, created: str) -> Message[Any] | None:
        self._answer = None
        if not (reply.text or reply.calls):
            return None
        if not reply.calls:
            self._answer = len(self._messages)
        return Message(id, "assistant", reply.text, created=created, calls=_calls_of(reply))

    def _judge(self, place: int, checked: e.Checked) -> None:
        answer = self._messages[place]
        if rejects_answer(checked):
            del self._messages[place]
            self._answer = None
        elif checked.output is not None:
            # The type may have changed since.
            with suppress(ValidationError):
                value = self._output.validate_json(checked.output) if self._output else json.loads(checked.output)
                self._messages[place] = replace(answer, output=value)


def _calls_of(reply: AssistantMessage) -> tuple[MessageCall, ...]:
    return tuple(MessageCall(call.id, call.name, arguments_of(call.arguments)) for call in reply.calls)


def _imported(message: ModelMessage, place: int, created: str) -> Message[Any]:
    id = f"history-{place}"
    match message:
        case UserMessage(source="user"):
            return Message(id, "user", message.text, created=created, images=message.images)
        case UserMessage():
            return Message(id, "system", message.text, created=created)
        case AssistantMessage():
            return Message(id, "assistant", message.text, created=created, calls=_calls_of(message))
        case ToolMessage():
            outcome: e.Outcome = "failed" if message.failed else "succeeded"
            return Message(
                id,
                "tool",
                message.text,
                created=created,
                images=message.images,
                call_id=message.call_id,
                outcome=outcome,
            )
