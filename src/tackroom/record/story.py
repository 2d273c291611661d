"""A journal by step and by call, which is how people read it."""

from dataclasses import dataclass, field

from tackroom.core.config.model_settings import Effort
from tackroom.core.egress import Refusal, Traffic
from tackroom.core.messages import AssistantMessage
from tackroom.core.workspace import Snapshot
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.record.record import Record


@dataclass(slots=True)
class CallStory:
    """`files` is the snapshot before the call and the event that saved the one after. `beside_a_job`: a background job
    was running, so not all that changed need be this call's doing.
    """

    id: str
    tool: str
    arguments: str
    step: int
    at: float
    decided: e.CallDecided | None = None
    asks: list[tuple[e.Asked, e.Answered | None]] = field(default_factory=list)
    hooks: list[e.Hooked] = field(default_factory=list)
    started_at: float | None = None
    beside_a_job: bool = False
    network: list[e.Connected] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    put_back: tuple[str, ...] = ()
    files: tuple[Snapshot, e.Saved] | None = None
    child: str | None = None
    ended: e.CallEnded | None = None
    ended_at: float | None = None
    guest: e.GuestCall | None = None

    @property
    def approver(self) -> str | None:
        """Who let it run, by an answer to this call or by a standing approval."""
        return approver_in(self.decided.source) if self.decided else None


def approver_in(source: str) -> str | None:
    """A decision's source ends with who approved, and in brackets with the item that they answered."""
    for way in (", approved by ", ", standing approval by "):
        if way in source:
            return source.partition(way)[2].rpartition(" (")[0]
    return None


@dataclass(slots=True)
class StepStory:
    number: int
    model: str
    at: float
    reply: e.Replied
    calls: list[CallStory] = field(default_factory=list)
    effort: Effort | None = None

    @property
    def text(self) -> str:
        return AssistantMessage(self.reply.parts).text


@dataclass(slots=True)
class Story:
    """`timeline` holds in order each step, each call outside a step, and each entry outside both."""

    state: State
    steps: list[StepStory] = field(default_factory=list)
    calls: dict[str, CallStory] = field(default_factory=dict)
    traffic: dict[int, Traffic] = field(default_factory=dict)
    timeline: list[StepStory | CallStory | e.Entry] = field(default_factory=list)


def story_of(record: Record, session: str = "") -> Story:
    steps: list[StepStory] = []
    calls: dict[str, CallStory] = {}
    traffic: dict[int, Traffic] = {}
    timeline: list[StepStory | CallStory | e.Entry] = []
    asked_for: dict[str, CallStory] = {}

    def take(entry: e.Entry, state: State) -> None:
        match event := entry.event:
            case e.Replied():
                made = [
                    CallStory(c.id, c.name, c.arguments, state.steps + 1, entry.at)
                    for c in AssistantMessage(event.parts).calls
                ]
                effort = state.requests.last_settings.effort
                steps.append(StepStory(state.steps + 1, state.requests.last_model or "", entry.at, event, made, effort))
                calls.update({call.id: call for call in made})
                timeline.append(steps[-1])
            case e.CallMade() | e.NetRequested():
                tool, guest = (event.tool, event.guest) if isinstance(event, e.CallMade) else ("net", None)
                calls[event.id] = CallStory(event.id, tool, event.arguments, state.steps, entry.at, guest=guest)
                timeline.append(calls[event.id])
            case e.Answered():
                call = asked_for[event.id]
                call.asks[-1], call.arguments = (call.asks[-1][0], event), event.arguments or call.arguments
            case e.Disconnected():
                traffic[event.number] = event.traffic
            case e.RequestStarted():
                pass
            case _ if owner := calls.get(getattr(event, "call", None) or ""):
                _add(owner, entry, state)
                asked_for.update({event.id: owner} if isinstance(event, e.Asked) else {})
            case _:
                timeline.append(entry)

    return Story(record.fold(take, session=session), steps, calls, traffic, timeline)


def _add(call: CallStory, entry: e.Entry, state: State) -> None:
    match event := entry.event:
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
            call.beside_a_job = state.workspace.has_jobs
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
