"""Translating a turn's events to those of AG-UI."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ag_ui import core as ag
from pydantic_core import to_jsonable_python

from tackroom.agui.requests import response_schema
from tackroom.api.streaming.events import PartialOutput, ReasoningDelta, TextDelta, TextRetracted
from tackroom.api.streaming.messages import Message
from tackroom.api.streaming.reader import MessageAdded, ReaderEvent, ReplyBegan, Snapshot
from tackroom.core.messages import without_attachments
from tackroom.sessions.attachments import names_attached
from tackroom.sessions.result import Pending, Result

Events = Iterator[ag.BaseEvent]
# A provider's error may name hosts and accounts, so the browser gets these and the session keeps the rest.
_ERRORS = {
    "failed": "The agent could not finish its reply. Try again.",
    "paused": "The agent has reached one of its limits.",
    "rejected": "The agent's answer did not pass its checks. Try again.",
    "stalled": "The agent cannot go on for now.",
}


class EventTranslator:
    """The AG-UI events of one run. The protocol has no retraction, so a snapshot of the messages stands for one."""

    def __init__(self, given: ag.RunAgentInput, *, with_reasoning: bool, with_edits: bool) -> None:
        self._given = given
        self._with_reasoning = with_reasoning
        self._with_edits = with_edits
        self._reply_id = ""
        # The text of the reply that is being written.
        self._parts: list[str] = []
        self._open_reasoning: str | None = None
        self._reasoning_spans = 0

    def started(self) -> ag.BaseEvent:
        given = self._given
        return ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id, protocol_version=ag.PROTOCOL_VERSION)

    def translate(self, event: ReaderEvent) -> Events:
        match event:
            case Snapshot(messages):
                unfinished = "".join(self._parts)
                yield from self.close_messages()
                yield ag.MessagesSnapshotEvent(messages=[_message(each) for each in messages if each.role != "system"])
                yield from self._text(unfinished)
            case ReplyBegan(id):
                yield from self.close_messages()
                self._reply_id = id
            case TextDelta(text):
                yield from self._text(text)
            case TextRetracted():
                yield from self.close_messages()
            case ReasoningDelta(text) if self._with_reasoning:
                yield from self._reasoning(text)
            case PartialOutput(data):
                yield ag.CustomEvent(name="tackroom.partial_output", value=data)
            case MessageAdded(message):
                yield from self.close_messages()
                yield from _rest_of(message)

    def close_messages(self) -> Events:
        yield from self._close_reasoning()
        if self._parts:
            self._parts = []
            yield ag.TextMessageEndEvent(message_id=self._reply_id)

    def waiting(self, items: Sequence[Pending]) -> ag.BaseEvent:
        """Says that the run goes on once somebody else has answered these."""
        value = [{"id": item.id, "kind": item.kind, "tool": item.tool} for item in items]
        return ag.CustomEvent(name="tackroom.waiting", value=value)

    def interrupted(self, items: Sequence[Pending], session: str) -> ag.BaseEvent:
        interrupts = [_interrupt(item, session, with_edits=self._with_edits) for item in items]
        return self._finished(ag.RunFinishedInterruptOutcome(interrupts=interrupts))

    def ended(self, result: Result[Any] | None) -> ag.BaseEvent:
        if result is None:
            return self._finished(ag.RunFinishedSuccessOutcome())
        if result.status == "cancelled":
            return self._finished(ag.RunFinishedCancelledOutcome())
        if result.status != "finished":
            return error_event(result.status if result.status in _ERRORS else "stalled")
        if result.verdict == "rejected":
            return error_event("rejected")
        return self._finished(ag.RunFinishedSuccessOutcome(), to_jsonable_python(result.output))

    def _finished(self, outcome: Any, result: Any = None) -> ag.BaseEvent:
        given = self._given
        return ag.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id, outcome=outcome, result=result)

    def _text(self, text: str) -> Events:
        if not text:
            return
        yield from self._close_reasoning()
        if not self._parts:
            yield ag.TextMessageStartEvent(message_id=self._reply_id, role="assistant")
        self._parts.append(text)
        yield ag.TextMessageContentEvent(message_id=self._reply_id, delta=text)

    def _reasoning(self, text: str) -> Events:
        if self._open_reasoning is None:
            self._reasoning_spans += 1
            self._open_reasoning = f"{self._reply_id}-reasoning-{self._reasoning_spans}"
            yield ag.ReasoningStartEvent(message_id=self._open_reasoning)
            yield ag.ReasoningMessageStartEvent(message_id=self._open_reasoning, role="reasoning")
        yield ag.ReasoningMessageContentEvent(message_id=self._open_reasoning, delta=text)

    def _close_reasoning(self) -> Events:
        if span := self._open_reasoning:
            self._open_reasoning = None
            yield ag.ReasoningMessageEndEvent(message_id=span)
            yield ag.ReasoningEndEvent(message_id=span)


def error_event(code: str) -> ag.BaseEvent:
    return ag.RunErrorEvent(message=_ERRORS[code], code=code)


def _rest_of(message: Message[Any]) -> Events:
    """All of a message but a reply's text, which has streamed."""
    if message.call_id:
        yield ag.ToolCallResultEvent(
            message_id=message.id, tool_call_id=message.call_id, content=_tool_text(message), role="tool"
        )
    for call in message.calls:
        yield ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.tool, parent_message_id=message.id)
        yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=json.dumps(call.arguments))
        yield ag.ToolCallEndEvent(tool_call_id=call.id)


def _tool_text(message: Message[Any]) -> str:
    """A call's result. One that failed quotes an exception or a rule, which is for the model and the operator."""
    return message.text if message.outcome == "succeeded" else f"The call did not succeed: {message.outcome}."


def _message(message: Message[Any]) -> Any:
    if message.call_id:
        error = None if message.outcome == "succeeded" else message.outcome
        return ag.ToolMessage(id=message.id, content=_tool_text(message), tool_call_id=message.call_id, error=error)
    if message.role == "assistant":
        calls = [
            ag.ToolCall(id=call.id, function=ag.FunctionCall(name=call.tool, arguments=json.dumps(call.arguments)))
            for call in message.calls
        ]
        return ag.AssistantMessage(id=message.id, content=message.text or None, tool_calls=calls or None)
    # A client sends all of its messages with each request, so these name their files and do not carry them.
    facts = {"attachments": names_attached(message.text), "queued": message.queued}
    metadata = {"tackroom": facts} if any(facts.values()) else None
    return ag.UserMessage(id=message.id, content=without_attachments(message.text), metadata=metadata)


def _interrupt(item: Pending, session: str, *, with_edits: bool) -> ag.Interrupt:
    is_question = item.kind == "question"
    return ag.Interrupt(
        id=item.id,
        reason="input_required" if is_question else "tool_call",
        message=item.detail if is_question else f"Allow {item.tool}({json.dumps(item.arguments, ensure_ascii=False)})?",
        # A subagent's calls are not among the conversation's messages.
        tool_call_id=item.key.removeprefix(f"{session}-") if item.session == session else None,
        response_schema=response_schema(item, with_edits=with_edits),
        expires_at=item.expires,
        metadata={"tackroom": {"tool": item.tool, "arguments": item.arguments}},
    )
