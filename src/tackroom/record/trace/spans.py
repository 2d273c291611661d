"""Spans from events, with no I/O.

A span can be sent only once it has ended, and a session may wait for days or be killed. So each stretch of driving is a
span, and the first is the parent of the later ones. Every id is a digest of a place in the journal, so any process
names the same trace and the same parents, and whoever resumes a session can end the spans that a dead driver left open.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from tackroom.core.messages import AssistantMessage, Message, Part, Text, ToolCall, ToolMessage
from tackroom.core.model import Prompt, Usage
from tackroom.core.util.ids import digest
from tackroom.journal import events as e
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.record.formatting import arguments_of, shortened
from tackroom.record.trace import names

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


Value = str | int | float | tuple[str, ...]
_INTERRUPTED = "interrupted"


@dataclass(slots=True)
class Span:
    """Times are in seconds since the epoch. A `remote` span is the wait for a server."""

    name: str
    trace: int
    id: int
    parent: int | None
    start: float
    end: float
    attributes: dict[str, Value]
    remote: bool = False

    def set(self, values: dict[str, Value | None]) -> "Span":
        self.attributes |= {name: value for name, value in values.items() if value is not None}
        return self


def _id(*place: object, bits: int = 64) -> int:
    return int(digest("\n".join(map(str, place)))[: bits // 4], 16)


@dataclass
class Spans:
    """Of one session. It must be given every entry in order, each with the state from before it."""

    with_content: bool = False
    _first: int | None = None
    _latest: int | None = None
    _stretch: Span | None = None
    _request: Span | None = None
    _calls: dict[str, Span] = field(default_factory=dict)
    _attempts: Counter[str] = field(default_factory=Counter)

    def ended_by(self, entry: e.Entry, state: State) -> list[Span]:
        ended: list[Span | None] = []
        match event := entry.event:
            case e.Started() | e.Resumed():
                # What is still open was cut off, and was last known to be alive at the event before.
                ended = [self._end_request(state.now, _INTERRUPTED), self._end_stretch(state, state.now, None)]
                self._begin_stretch(entry, state)
            case e.Stopped():
                ended = [self._end_request(entry.at, event.status), self._end_stretch(state, entry.at, event)]
            case e.Forked():
                self._first = self._latest = self._stretch = self._request = None
            case e.RequestStarted():
                ended = [self._end_request(entry.at, _INTERRUPTED)]
                self._begin_request(entry, event, state)
            case e.RequestFailed():
                self._charge(event.usage, event.cost)
                ended = [self._end_request(entry.at, event.fault or "_OTHER")]
            case e.Replied() | e.Summarised():
                self._charge(event.usage, event.cost)
                self._answer(event)
                ended = [self._end_request(entry.at, None)]
            case e.CallStarted() if event.call not in self._calls:
                self._calls[event.call] = self._begin_call(entry, state.calls[event.call], state)
            case e.CallEnded() if not state.calls[event.call].binding:
                ended = [self._end_call(entry, event, state)]
        return [span for span in ended if span]

    def _span(self, operation: str, subject: str, place: tuple[object, ...], at: float, state: State) -> Span:
        trace = _id(state.started.project, (*state.ancestors, state.id)[0], bits=128)
        attributes: dict[str, Value] = {names.OPERATION: operation, names.CONVERSATION: state.id}
        return Span(f"{operation} {subject}", trace, _id(state.id, *place), self._latest, at, at, attributes)

    def _begin_stretch(self, entry: e.Entry, state: State) -> None:
        config = state.config
        lineage = state.started.lineage
        operation = names.INVOKE_WORKFLOW if config.workflow else names.INVOKE_AGENT
        span = self._stretch = self._span(operation, config.name, (entry.seq,), entry.at, state)
        span.parent = _id(lineage.ancestors[-1], lineage.call, 1) if lineage else self._first
        span.set({names.AGENT: config.name, names.SANDBOX: config.sandbox})
        self._first = self._first or span.id
        self._latest = span.id

    def _end_stretch(self, state: State, at: float, stopped: e.Stopped | None) -> Span | None:
        span = self._stretch
        self._stretch = None
        if span is None:
            return None
        status = stopped.status if stopped else _INTERRUPTED
        span.end = max(at, span.start)
        return span.set(_model(state.model) if state.model else {}).set(
            {
                names.STATUS: status,
                names.REASON: stopped.reason if stopped else None,
                names.VERDICT: state.verdict.checked.verdict
                if state.verdict.checked and status == "finished"
                else None,
                names.ERROR: status if status in ("failed", _INTERRUPTED) else None,
            }
        )

    def _begin_request(self, entry: e.Entry, event: e.RequestStarted, state: State) -> None:
        model = _model(event.model)
        span = self._request = self._span(names.CHAT, str(model[names.MODEL]), (entry.seq,), entry.at, state)
        span.remote = True
        span.set(model | {names.MAX_TOKENS: event.max_output, names.PURPOSE: event.purpose})
        settings = state.settings_of(event)
        span.set({names.EFFORT: settings.effort, names.TEMPERATURE: settings.temperature, names.TOP_P: settings.top_p})
        if self.with_content and event.purpose == "reply":
            span.set({names.INPUT_MESSAGES: new_input(state.conversation.messages)})
            span.set({names.INSTRUCTIONS: None if state.steps else instructions(state.prompt)})

    def _charge(self, usage: Usage | None, cost: float | None) -> None:
        if self._request and usage:
            counts: dict[str, Value | None] = {
                names.INPUT_TOKENS: usage.input_tokens,
                names.OUTPUT_TOKENS: usage.output_tokens,
                names.CACHE_READ_TOKENS: usage.cached_tokens,
                names.CACHE_WRITE_TOKENS: usage.cache_write_tokens,
            }
            self._request.set(counts)
        if self._request:
            self._request.set({names.COST: cost})

    def _answer(self, event: e.Replied | e.Summarised) -> None:
        parts, stop = (event.parts, event.stop) if isinstance(event, e.Replied) else ((Text(event.text),), "end")
        reason = "tool_call" if stop == "end" and AssistantMessage(parts).calls else names.STOPS[stop]
        if self._request:
            self._request.set({names.FINISH_REASONS: (reason,)})
            self._request.set({names.OUTPUT_MESSAGES: output(parts, reason) if self.with_content else None})

    def _end_request(self, at: float, error: str | None) -> Span | None:
        span = self._request
        self._request = None
        if span:
            span.set({names.ERROR: error}).end = max(at, span.start)
        return span

    def _begin_call(self, entry: e.Entry, call: Call, state: State) -> Span:
        # A workflow tries a step that failed again under the same id.
        self._attempts[call.id] += 1
        # A name that the model made up is content, and would give a collector names without end.
        tool = call.tool if call.decided else "unknown"
        span = self._span(names.EXECUTE_TOOL, tool, (call.id, self._attempts[call.id]), entry.at, state)
        return span.set({names.TOOL: tool, names.CALL: call.id})

    def _end_call(self, entry: e.Entry, event: e.CallEnded, state: State) -> Span:
        call = state.calls[event.call]
        span = self._calls.pop(call.id, None) or self._begin_call(entry, call, state)
        span.end = max(entry.at, span.start)
        if self.with_content:
            span.set({names.ARGUMENTS: cut(call.arguments), names.RESULT: cut(event.text)})
        return span.set(
            {
                names.OUTCOME: event.outcome,
                names.RULE: call.decided.rule if call.decided else None,
                names.APPROVER: call.approved[1].by if call.approved else None,
                names.ERROR: None if event.outcome == "succeeded" else event.outcome,
            }
        )


def _model(name: str) -> dict[str, Value | None]:
    provider, _, model = name.partition(":")
    return {names.PROVIDER: names.PROVIDERS.get(provider, provider), names.MODEL: model or provider}
