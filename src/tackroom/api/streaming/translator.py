"""Translating a session's entries and token deltas to stream events."""

import re
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from tackroom.api.streaming.events import CallEnded, CallStarted, PartialOutput, StreamEvent, TextDelta, TextRetracted
from tackroom.core.messages import AssistantMessage
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.formatting import arguments_of

_OPENING_FENCE = re.compile(r"\s*```(?:json)?[ \t]*\n", re.IGNORECASE)
# A long answer is parsed again once it has grown by this share, so that the work stays in proportion to its length.
_REPARSE_GROWTH = 1 / 64
_ALWAYS_PARSED_CHARACTERS = 2000
Events = list[StreamEvent[Any]]


def rejects_answer(event: e.Event) -> bool:
    return isinstance(event, e.Checked) and event.verdict == "rejected" and not event.carried_over


class Translator:
    """One reader's view of a session. Its deltas, less its retractions, always add up to the replies that stand."""

    def __init__(self, output: TypeAdapter[Any] | None) -> None:
        self._output = output
        self._is_typed = False
        # The text of the request in flight.
        self._parts: list[str] = []
        self.length = 0
        # How much of that text the reader had before it came back with a cursor.
        self.already_read = 0
        self._parsed_length = 0
        self._data: Any = None
        # The latest answer, until it is retracted or a message follows it.
        self._answer = ""
        self._has_streamed = False
        # A call may start again, as after a crash. To a reader it is still the one call.
        self._running_calls: set[str] = set()

    def on_text(self, text: str) -> Events:
        unread = text[max(self.already_read - self.length, 0) :]
        self._parts.append(text)
        self.length += len(text)
        self._has_streamed |= bool(text)
        return [TextDelta(unread), *self._partial_output()] if unread else []

    def on_entry(self, entry: e.Entry, state: State) -> Events:
        """The events of an entry. `state` is the one before it."""
        self._is_typed = state.config.contract.output is not None and not state.config.guest
        match event := entry.event:
            case e.UserSaid() if state.requests.in_flight is None:
                self._answer = ""
                self._has_streamed = False
            case e.RequestStarted():
                self._forget_request()
            case e.Replied() if not state.config.guest:
                return self._replied(AssistantMessage(event.parts))
            case e.Returned():
                # A guest's text may have streamed, and an attempt's has not.
                self._answer = event.text
                self._forget_request()
                return [] if self._has_streamed or not event.text else [TextDelta(event.text)]
            case e.RequestFailed() | e.Resumed() | e.Stopped() if state.requests.in_flight:
                return self._retract_request()
            case e.Checked() if rejects_answer(event) and self._answer:
                retraction = TextRetracted(self._answer, "rejected")
                self._answer = ""
                self._has_streamed = False
                return [retraction]
            case e.CallStarted() if event.call not in self._running_calls:
                self._running_calls.add(event.call)
                call = state.calls[event.call]
                return [CallStarted(call.id, call.tool, arguments_of(call.arguments))]
            case e.CallEnded():
                self._running_calls.discard(event.call)
                return [CallEnded(event.call, state.calls[event.call].tool, event.outcome, event.text)]
        return []

    def _replied(self, reply: AssistantMessage) -> Events:
        """Make what was streamed equal to the reply, which is what counts."""
        events = [] if reply.text.startswith("".join(self._parts)) else self._retract_request()
        events += self.on_text(reply.text[self.length :])
        if self._parsed_length < self.length:
            events += self._partial_output(is_whole=True)
        self._answer = "" if reply.calls else reply.text
        self._forget_request()
        return events

    def _retract_request(self) -> Events:
        text = "".join(self._parts)
        self._forget_request()
        return [TextRetracted(text)] if text else []

    def _forget_request(self) -> None:
        self._parts = []
        self.length = 0
        self.already_read = 0
        self._parsed_length = 0
        self._data = None

    def _partial_output(self, *, is_whole: bool = False) -> Events:
        has_grown = self.length - self._parsed_length >= self.length * _REPARSE_GROWTH
        if not self._is_typed or not (is_whole or has_grown or self.length <= _ALWAYS_PARSED_CHARACTERS):
            return []
        self._parsed_length = self.length
        text = "".join(self._parts)
        if fence := _OPENING_FENCE.match(text):
            text = text[fence.end() :].partition("\n```")[0]
        try:
            data = from_json(text, allow_inf_nan=False, allow_partial="trailing-strings")
        except ValueError:
            return []
        if data == self._data:
            return []
        self._data = data
        return [PartialOutput(data, self._typed(data))]

    def _typed(self, data: Any) -> Any:
        if self._output is None:
            return data
        # A program's own validators may raise anything at half an answer.
        with suppress(Exception):
            return self._output.validate_json(to_json(data), experimental_allow_partial="trailing-strings")
        return None
