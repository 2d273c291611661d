"""The parts of a session's state that are about calls: each call's phase, past results, approvals and the network."""

import json
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from tackroom.core.children import ChildReport
from tackroom.core.frozen import frozen
from tackroom.core.messages import ToolMessage
from tackroom.core.tool import SHOWN
from tackroom.journal import events as e

Phase = Literal["requested", "decided", "waiting", "answered", "started", "ended"]

# The legal moves of a call. Only a call that policy has just allowed may start; `fold.check` holds that too.
MOVES: dict[Phase, frozenset[Phase]] = {
    # A guest's call may run undecided, and then waits for a person if it is cut off.
    "requested": frozenset({"decided", "waiting", "ended"}),
    "decided": frozenset({"decided", "waiting", "started", "ended"}),
    "waiting": frozenset({"answered", "waiting", "ended"}),
    "answered": frozenset({"decided", "waiting", "ended"}),
    "started": frozenset({"decided", "waiting", "ended"}),
    "ended": frozenset(),
}

CallEvent = e.Routed | e.Hooked | e.CallDecided | e.Asked | e.CallStarted


@dataclass(slots=True)
class Call:
    """One call of the latest reply."""

    id: str
    tool: str
    arguments: str
    # False: the reply was cut off, so the arguments may parse and yet be incomplete.
    complete: bool
    _: KW_ONLY
    phase: Phase = "requested"
    decided: e.CallDecided | None = None
    asked: e.Asked | None = None
    answered: e.Answered | None = None
    # The request that a person said yes to, with their answer.
    approved: tuple[e.Asked, e.Answered] | None = None
    # Set from the moment that the call may have had an effect, until a person is asked whether it had.
    started: e.CallStarted | None = None
    edited: bool = False
    # What people wrote when they let it run, or run again.
    notes: tuple[str, ...] = ()
    result: ToolMessage | None = None
    # Marks a network request, which waits for a person as the model's calls do.
    binding: str | None = None
    # It is part of no reply.
    unasked: bool = False
    for_code: bool = False
    # The text that hooks have added, by their names.
    added: dict[str, str] = field(default_factory=dict)
    child: str | None = None
    agent: str = ""
    # Set while its child has stopped.
    report: ChildReport | None = None
    guest: e.GuestCall | None = None

    @property
    def runs_in_guest(self) -> bool:
        return self.guest in ("observed", "reported")

    def apply(self, event: CallEvent) -> None:
        match event:
            case e.Routed():
                self.tool = event.tool
                self.arguments = event.arguments
            case e.Hooked():
                self.added[f"{event.point} {event.name}"] = event.text
            case e.CallDecided():
                self.phase = "decided"
                self.decided = event
                if self.runs_in_guest:
                    # A guest that asks has not begun.
                    self.started = None
            case e.Asked():
                self.phase = "waiting"
                self.asked = event
                self.answered = None
                if event.kind == "approval":
                    self.approved = None
                elif event.kind == "unknown":
                    self.started = None
            case e.CallStarted():
                self.phase = "started"
                self.started = event

    def answer(self, asked: e.Asked, event: e.Answered) -> None:
        self.phase = "answered"
        self.answered = event
        if event.answer == "approved":
            self.approved = (asked, event)
        if event.answer in ("approved", "retry") and event.text.strip() and not event.text.startswith(e.COVERED_BY):
            self.notes += (event.text,)
        if event.arguments is not None:
            self.arguments = event.arguments
            self.edited = True


@frozen
class PastCall:
    """A call that has ended, with its whole result, whatever the model has been left of it."""

    tool: str
    arguments: str
    result: str
    outcome: e.Outcome
    answered: e.Answered | None
    child: str | None


@dataclass(slots=True)
class CallHistory:
    """The session's past calls, and the tools' own state."""

    # How many calls the model has made.
    count: int = 0
    past: dict[str, PastCall] = field(default_factory=dict)
    # By id: the tool and the arguments with which code made a call, whatever an approver then changed.
    made: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The tools' own state, such as the plan.
    kept: dict[str, str] = field(default_factory=dict)

    def end(self, call: Call, event: e.CallEnded) -> None:
        whole = event.text if event.whole is None else event.whole
        self.past[call.id] = PastCall(
            tool=call.tool,
            arguments=call.arguments,
            result=whole,
            outcome=event.outcome,
            answered=call.answered,
            child=call.child,
        )
        for name, value in event.keeps.items():
            if value is None:
                self.kept.pop(name, None)
            else:
                self.kept[name] = value

    def withdraw(self, call_id: str) -> None:
        del self.made[call_id]
        del self.past[call_id]

    def forget_what_was_shown(self) -> None:
        """Forget what tools have shown only once, since after a compaction the model may no longer have it."""
        self.kept = {name: value for name, value in self.kept.items() if not name.startswith(SHOWN)}


@frozen
class Denial:
    """A call, an edit or a network request that was denied."""

    tool: str
    arguments: str
    rule: str
    source: str
    allow: tuple[str, ...] = ()


@dataclass(slots=True)
class Approvals:
    """The answers that people have given, and the denials."""

    answers: dict[str, e.Answered] = field(default_factory=dict)
    # Standing approvals, by scope and by the definition of the tool that they were given for.
    standing: dict[tuple[str, str], e.Answered] = field(default_factory=dict)
    # An ordered set.
    denied: dict[Denial, None] = field(default_factory=dict)

    def answer(self, asked: e.Asked, event: e.Answered) -> None:
        self.answers[event.id] = event
        if event.standing == "session":
            self.standing.update({(scope, asked.definition): event for scope in asked.scopes})

    def deny_call(self, call: Call, decided: e.CallDecided) -> None:
        source = decided.source
        if call.answered and call.answered.answer == "denied":
            source = f"denied by {call.answered.by}"
        self.denied[Denial(call.tool, call.arguments, decided.rule, source)] = None

    def apply(self, event: e.Revoked | e.PutBack | e.NetRefused) -> None:
        match event:
            case e.Revoked():
                self.standing = {key: given for key, given in self.standing.items() if given.id != event.id}
            case e.PutBack():
                for path in event.paths:
                    self.denied[Denial("edit", json.dumps({"path": path}), "put back", "the runtime")] = None
            case e.NetRefused(refusal) if refusal.rule != e.WAITING_FOR_APPROVAL:
                arguments = json.dumps({"method": refusal.request.method, "url": refusal.request.url})
                self.denied[
                    Denial(
                        tool="net", arguments=arguments, rule=refusal.rule, source=refusal.source, allow=refusal.allow
                    )
                ] = None


@dataclass(slots=True)
class NetworkState:
    """The sandbox's connections. The dicts of None are ordered sets."""

    connections: int = 0
    requests: int = 0
    open: set[int] = field(default_factory=set)
    # A connection has been open since the last snapshot.
    exposed: bool = False
    # Approvals of single requests that have not been used yet.
    unused_approvals: dict[str, tuple[e.Asked, e.Answered]] = field(default_factory=dict)
    # Refusals and errors that have not been reported to the model.
    unreported: dict[str, None] = field(default_factory=dict)
    reached: dict[str, None] = field(default_factory=dict)

    def apply(self, event: e.Connected | e.Disconnected | e.NetRefused | e.NetRequested) -> None:
        match event:
            case e.Connected(connector=str()):
                self.reached[event.url] = None
            case e.Connected():
                self.connections = max(self.connections, event.number)
                self.exposed = True
                self.open.add(event.number)
                self.reached[event.url] = None
                self.unused_approvals = {
                    key: given for key, given in self.unused_approvals.items() if given[0].id != event.approval
                }
            case e.Disconnected():
                self.open.discard(event.number)
                if event.traffic.error:
                    self.unreported[event.traffic.error] = None
            case e.NetRefused(refusal):
                self.unreported[str(refusal)] = None
            case e.NetRequested():
                self.requests += 1
