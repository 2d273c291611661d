"""What a session's events add up to. `fold` is the only code that changes it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from tackroom.core.children import ChildReport, Totals
from tackroom.core.config.agent import AgentConfig, Limits, RecordMode, kept_under
from tackroom.core.config.guest import FilePatch
from tackroom.core.config.model_settings import DEFAULT_SETTINGS, ChosenEffort, ModelSettings
from tackroom.core.frozen import frozen
from tackroom.core.harness import NoteTopic
from tackroom.core.messages import Message, ToolMessage, UserMessage
from tackroom.core.model import ModelRequest, Prompt, Usage
from tackroom.core.tool import ToolSpec
from tackroom.core.workspace import FileChange, Snapshot
from tackroom.journal.events import (
    Answered,
    Asked,
    CallDecided,
    CallStarted,
    Checked,
    Commented,
    Ending,
    Forked,
    GuestCall,
    GuestStarted,
    Halted,
    Outcome,
    Published,
    Rechecked,
    RequestStarted,
    Reviewed,
    Started,
    Stopped,
    UserSaid,
)

CACHEABLE_KEPT = 3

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


@dataclass(slots=True)
class Call:
    """One call of the latest reply.

    `approved` is the request that a person said yes to, with their answer. `started` is set from the moment that the
    call may have had an effect until a person is asked whether it had. A `binding` marks a network request, which
    waits for a person as the model's calls do. An `unasked` call is part of no reply. `added` is what hooks have said,
    by their names. A `report` is set while its `child` has stopped.
    """

    id: str
    tool: str
    arguments: str
    complete: bool
    phase: Phase = "requested"
    decided: CallDecided | None = None
    asked: Asked | None = None
    answered: Answered | None = None
    approved: tuple[Asked, Answered] | None = None
    started: CallStarted | None = None
    edited: bool = False
    result: ToolMessage | None = None
    binding: str | None = None
    unasked: bool = False
    for_code: bool = False
    added: dict[str, str] = field(default_factory=dict)
    child: str | None = None
    agent: str = ""
    report: ChildReport | None = None
    guest: GuestCall | None = None

    @property
    def runs_in_guest(self) -> bool:
        return self.guest in ("observed", "reported")


@frozen
class Denial:
    tool: str
    arguments: str
    rule: str
    source: str
    allow: tuple[str, ...] = ()


@dataclass(slots=True)
class Network:
    """`exposed`: a connection has been open since the last snapshot. `untold`: what the model has not heard."""

    connections: int = 0
    requests: int = 0
    open: set[int] = field(default_factory=set)
    exposed: bool = False
    passes: dict[str, tuple[Asked, Answered]] = field(default_factory=dict)
    untold: dict[str, None] = field(default_factory=dict)
    reached: dict[str, None] = field(default_factory=dict)


@dataclass(slots=True)
class Turn:
    """All that counts per user message."""

    steps: int = 0
    seconds: float = 0.0
    revisions: int = 0
    conversational: bool = False
    # The calls that code has made.
    made: set[str] = field(default_factory=set)
    told: set[NoteTopic] = field(default_factory=set)
    # A fingerprint of each call with its result, and how often each has come back since the last new one.
    seen: set[int] = field(default_factory=set)
    repeats: Counter[int] = field(default_factory=Counter)


@frozen
class PastCall:
    """A call that has ended, with its whole result, whatever the model has been left of it."""

    tool: str
    arguments: str
    result: str
    outcome: Outcome
    answered: Answered | None
    child: str | None


@dataclass(slots=True)
class GuestState:
    """`heard` counts the messages that the guest has been sent, and `answered` those that it has answered.

    `news` are the calls that ended without its seeing how, and `put_back` the paths, since it was last prompted.
    """

    started: GuestStarted | None = None
    # The projection whose instructions it has been sent, in the session that it now has.
    instructed: str | None = None
    heard: int = 0
    answered: int = 0
    calls: int = 0
    news: list[str] = field(default_factory=list)
    put_back: dict[str, None] = field(default_factory=dict)
    listed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    patches: list[FilePatch] = field(default_factory=list)


@dataclass(slots=True)
class State:
    id: str
    started: Started
    created: float
    config: AgentConfig
    prompt: Prompt
    model: str
    limits: Limits
    now: float
    # `prompt` is the harness's own, with the tools that were `offered` later.
    own_prompt: Prompt
    offered: tuple[ToolSpec, ...] = ()
    budget_accounts: tuple[str, ...] = ()
    # What a person chose in place of the agent's own.
    effort: ChosenEffort | None = None

    # `ready`: a person has answered or written since the last driver stopped.
    status: Ending | Literal["running", "ready"] = "running"
    halt: Halted | None = None
    stopped: Stopped | None = None

    # `messages` is always a history that a provider accepts, once `calls` have all ended. Words that come while a
    # request or a call is in flight wait in `inbox`, so that they never part a call from its result.
    task: str | None = None
    latest_request: str = ""
    said: list[UserSaid] = field(default_factory=list)
    # The first message since the last seal, without its attachments. Later ones only steer the same piece of work.
    assignment: str = ""
    assignment_is_sealed: bool = True
    messages: list[Message] = field(default_factory=list)
    inbox: list[UserMessage] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    call_count: int = 0
    steps: int = 0
    turn: Turn = field(default_factory=Turn)
    owed: list[NoteTopic] = field(default_factory=list)
    refusal: str | None = None
    answer: str | None = None

    past: dict[str, PastCall] = field(default_factory=dict)
    # By id: the tool and the arguments with which code made a call, whatever an approver then changed.
    made: dict[str, tuple[str, str]] = field(default_factory=dict)
    input: str | None = None
    kept: dict[str, str] = field(default_factory=dict)
    # Some result is no longer whole in `messages`.
    shortened: bool = False
    warned: dict[str, str] = field(default_factory=dict)
    warned_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)

    request: RequestStarted | None = None
    requested_at: float = 0.0
    last_model: str | None = None
    last_settings: ModelSettings = DEFAULT_SETTINGS
    fallback: str | None = None
    # The provider's count for the last request, and how many messages that request held.
    measured: tuple[Usage, int] | None = None
    replied_at: float = 0.0
    # The counts of the latest requests of which each extended the one before, soon enough to find it in a cache.
    cacheable: tuple[Usage, ...] = ()
    last_cost: float = 0.0
    totals: Totals = field(default_factory=Totals)
    # Each child's latest report.
    children: dict[str, ChildReport | None] = field(default_factory=dict)
    # The number of the attempt that was chosen, and what each one that was stopped for it had been waiting for.
    winner: int | None = None
    stopped_attempts: dict[int, str | None] = field(default_factory=dict)

    answers: dict[str, Answered] = field(default_factory=dict)
    standing: dict[tuple[str, str], Answered] = field(default_factory=dict)
    denied: dict[Denial, None] = field(default_factory=dict)
    network: Network = field(default_factory=Network)
    guest: GuestState = field(default_factory=GuestState)

    snapshot: Snapshot | None = None
    changed: set[str] = field(default_factory=set)
    files: tuple[FileChange, ...] = ()
    has_jobs: bool = False
    # `checked` judges the present answer. `last_checked` stays through a revision, to say why there was one.
    checked: Checked | None = None
    last_checked: Checked | None = None
    # The latest verdict under the present contract. It outlasts the user's next message.
    judged: Checked | None = None
    # The call that code has made since then, which is a judge's.
    judging: str | None = None
    # The hash of the event that sealed the present answer, and whether the record in git has been brought up to it.
    seal: str | None = None
    recorded: bool = False
    # What the record of the latest seal holds. One that is `local` never leaves the machine.
    record: RecordMode = "local"
    forked: Forked | None = None
    published: Published | None = None
    # Those that no revision has carried yet.
    comments: list[Commented] = field(default_factory=list)
    rechecked: Rechecked | None = None
    reviewed: Reviewed | None = None
    reviewed_tree: str | None = None
    # What the user last merged or applied.
    taken: Snapshot | None = None

    @property
    def ancestors(self) -> tuple[str, ...]:
        return self.started.lineage.ancestors if self.started.lineage else ()

    @property
    def attempt(self) -> int | None:
        """The number of the attempt that this session is, or works for."""
        return self.started.lineage.attempt if self.started.lineage else None

    @property
    def depth(self) -> int:
        """How far below the user's agent it is. An attempt is that agent itself."""
        return len(self.ancestors) - (self.attempt is not None)

    @property
    def owner(self) -> tuple[str, str]:
        """The project, and the agent at the root of the tree."""
        return self.started.project, self.started.lineage.owner if self.started.lineage else self.config.name

    @property
    def kept_under(self) -> str:
        return kept_under(self.started.project, self.started.identity, self.config.served)

    @property
    def origin(self) -> Snapshot | None:
        """The files that this session's own change starts from."""
        lineage, base = self.started.lineage, self.started.base
        return (lineage.origin if lineage else None) or (base.snapshot if base else None)

    @property
    def delivers(self) -> bool:
        """A child hands its work to its parent, unless it has a repository of its own."""
        lineage = self.started.lineage
        on_its_own = lineage is None or (self.started.base is not None and lineage.origin is None)
        return on_its_own and not self.config.trial

    @property
    def shared_budget_accounts(self) -> tuple[str, ...]:
        return self.ancestors + self.budget_accounts

    @property
    def tree_totals(self) -> Totals:
        return sum((report.totals for report in self.children.values() if report and report.totals), self.totals)

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls.values() if call.phase != "ended"]

    @property
    def writing_calls(self) -> list[Call]:
        """Ours run one at a time. A guest may run several, each from the moment that it speaks of it."""
        return [
            call
            for call in self.calls.values()
            if call.started and (call.runs_in_guest or (call.phase == "started" and call.tool in self.started.writers))
        ]

    @property
    def unheard(self) -> list[UserMessage]:
        """What a guest has not been sent yet."""
        return [message for message in self.messages[self.guest.heard :] if isinstance(message, UserMessage)]

    def effort_under(self, config: AgentConfig) -> ChosenEffort | None:
        """The effort that a person chose stands until the agent's own changes."""
        if config.settings.effort != self.config.settings.effort:
            return None
        return self.effort

    def settings_of(self, request: RequestStarted) -> ModelSettings:
        """Those of the request that comes next after this state."""
        if request.settings is None:
            return self.last_settings
        return request.settings

    def model_request(self, request: RequestStarted) -> ModelRequest:
        """What the request in flight asks of its model. The driver sends it, and the record rebuilds it, from here."""
        return ModelRequest(
            self.prompt,
            self.messages,
            request.max_output,
            self.id,
            self.steps + 1,
            request.purpose,
            settings=self.last_settings,
            output=self.config.contract.output if request.with_schema else None,
        )

    def operation_key(self, call: Call) -> str:
        return f"{self.id}-{call.id}"

    def waiting(self, now: float) -> list[tuple[Call, Asked]]:
        """What a person can still answer. A cancel withdraws every request, but cannot make an outcome known."""
        cancelled = self.halt is not None and self.halt.cause == "cancel"
        return [
            (call, call.asked)
            for call in self.calls.values()
            if call.phase == "waiting"
            and call.asked is not None
            and (call.asked.expires is None or now < call.asked.expires)
            and (call.asked.kind == "unknown" or not cancelled)
        ]

    @property
    def repeats(self) -> int:
        return max(self.turn.repeats.values(), default=0)
