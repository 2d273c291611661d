"""The transcript: a session's journal grouped by step and by call, for people to read."""

from dataclasses import dataclass, field

from tackroom.core.config.model_settings import Effort
from tackroom.core.egress import Refusal, Traffic
from tackroom.core.messages import AssistantMessage
from tackroom.core.workspace import Snapshot
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.record import Record


@dataclass(slots=True)
class TranscriptCall:
    """One tool call, with all the events that belong to it."""

    id: str
    tool: str
    arguments: str
    step: int
    at: float
    decided: e.CallDecided | None = None
    asks: list[tuple[e.Asked, e.Answered | None]] = field(default_factory=list)
    hooks: list[e.Hooked] = field(default_factory=list)
    started_at: float | None = None
    # A background job was running, so not all that changed need be this call's doing.
    had_background_job: bool = False
    network: list[e.Connected] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    put_back: tuple[str, ...] = ()
    # The snapshot before the call, and the event that saved the one after.
    files: tuple[Snapshot, e.Saved] | None = None
    child: str | None = None
    ended: e.CallEnded | None = None
    ended_at: float | None = None
    guest: e.GuestCall | None = None
    # The arguments that were asked for, where an approver has changed them.
    unedited: str | None = None

    @property
    def approver(self) -> str | None:
        """Who let it run, by an answer to this call or by a standing approval."""
        return approver_in(self.decided.source) if self.decided else None


def approver_in(source: str) -> str | None:
    """Return who approved. A decision's source ends with their name, and in brackets the item that they answered."""
    for way in (", approved by ", ", standing approval by "):
        if way in source:
            return source.partition(way)[2].rpartition(" (")[0]
    return None


@dataclass(slots=True)
class TranscriptStep:
    """One reply of the model, with its calls."""

    number: int
    model: str
    at: float
    reply: e.Replied
    calls: list[TranscriptCall] = field(default_factory=list)
    effort: Effort | None = None

    @property
    def text(self) -> str:
        return AssistantMessage(self.reply.parts).text


@dataclass(slots=True)
class Transcript:
    """A session's steps and calls, and its final state."""

    state: State
    steps: list[TranscriptStep] = field(default_factory=list)
    calls: dict[str, TranscriptCall] = field(default_factory=dict)
    traffic: dict[int, Traffic] = field(default_factory=dict)
    # Each step, each call outside a step, and each entry outside both, in the order in which the model met them.
    timeline: list[TranscriptStep | TranscriptCall | e.Entry] = field(default_factory=list)


def transcript_of(record: Record, session: str = "") -> Transcript:
    """Build the transcript of a session in a record, by default the root."""
    steps: list[TranscriptStep] = []
    calls: dict[str, TranscriptCall] = {}
    traffic: dict[int, Traffic] = {}
    timeline: list[TranscriptStep | TranscriptCall | e.Entry] = []
    asked_for: dict[str, TranscriptCall] = {}
    # Messages that came while a request was in flight. Its reply knows nothing of them, so they stand after it.
    unread: list[e.Entry] = []

    def on_entry(entry: e.Entry, state: State) -> None:
        event = entry.event
        owner = calls.get(getattr(event, "call", None) or "")
        match event:
            case e.Replied():
                made = [
                    TranscriptCall(id=c.id, tool=c.name, arguments=c.arguments, step=state.steps + 1, at=entry.at)
                    for c in AssistantMessage(event.parts).calls
                ]
                effort = state.requests.last_settings.effort
                steps.append(
                    TranscriptStep(
                        number=state.steps + 1,
                        model=state.requests.last_model or "",
                        at=entry.at,
                        reply=event,
                        calls=made,
                        effort=effort,
                    )
                )
                calls.update({call.id: call for call in made})
                timeline.append(steps[-1])
            case e.CallMade() | e.NetRequested():
                tool = event.tool if isinstance(event, e.CallMade) else "net"
                guest = event.guest if isinstance(event, e.CallMade) else None
                calls[event.id] = TranscriptCall(
                    id=event.id, tool=tool, arguments=event.arguments, step=state.steps, at=entry.at, guest=guest
                )
                timeline.append(calls[event.id])
            case e.Answered():
                call = asked_for[event.id]
                call.asks[-1] = (call.asks[-1][0], event)
                if event.arguments:
                    call.unedited = call.unedited or call.arguments
                    call.arguments = event.arguments
            case e.UserSaid() if state.requests.in_flight:
                unread.append(entry)
            case e.Disconnected():
                traffic[event.number] = event.traffic
            case e.RequestStarted():
                pass
            case _ if owner:
                _add(owner, entry, state)
                if isinstance(event, e.Asked):
                    asked_for[event.id] = owner
            case _:
                timeline.append(entry)
        if isinstance(event, e.Replied | e.RequestFailed | e.Summarised | e.Stopped | e.Resumed):
            timeline.extend(unread)
            unread.clear()

    state = record.fold(on_entry, session=session)
    return Transcript(state=state, steps=steps, calls=calls, traffic=traffic, timeline=[*timeline, *unread])


def _add(call: TranscriptCall, entry: e.Entry, state: State) -> None:
    event = entry.event
    match event:
        case e.Routed():
            call.tool = event.tool
            call.arguments = event.arguments
        case e.CallDecided():
            call.decided = event
        case e.Asked():
            call.asks.append((event, None))
        case e.Hooked():
            call.hooks.append(event)
        case e.CallStarted():
            call.started_at = entry.at
            call.had_background_job = state.workspace.has_jobs
        case e.Connected():
            call.network.append(event)
        case e.NetRefused():
            call.refused.append(event.refusal)
        case e.PutBack():
            call.put_back += event.paths
        case e.Saved() if state.workspace.snapshot:
            call.files = (state.workspace.snapshot, event)
        case e.Delegated():
            call.child = event.child
        case e.CallEnded():
            call.ended = event
            call.ended_at = entry.at
