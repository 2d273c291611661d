"""`State`: what a session's events add up to. Only `fold` changes it, mostly through the reducers of its parts."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from tackroom.core.children import ChildReport, Totals
from tackroom.core.config.agent import AgentConfig, Limits, project_key
from tackroom.core.config.model_settings import ChosenEffort, ModelSettings
from tackroom.core.harness import NoteTopic
from tackroom.core.messages import UserMessage
from tackroom.core.model import ModelRequest, Prompt
from tackroom.core.tool import ToolSpec
from tackroom.core.workspace import Base, Snapshot
from tackroom.journal.contexts import DepsMark
from tackroom.journal.events import Asked, Ending, Forked, Halted, RequestStarted, Started, Stopped, Warned
from tackroom.journal.state.calls import Approvals, Call, CallHistory, NetworkState
from tackroom.journal.state.change import DeliveryState, ReviewState, UpdateState, VerdictState, WorkspaceState
from tackroom.journal.state.conversation import ConversationState, RequestState, TurnState
from tackroom.journal.state.forge import ForgeState
from tackroom.journal.state.guest import GuestState


@dataclass(slots=True)
class TreeState:
    """The session's children: subagents, judges and attempts."""

    # Each child's latest report.
    children: dict[str, ChildReport | None] = field(default_factory=dict)
    # The number of the attempt that was chosen, and what each one that was stopped for it had been waiting for.
    winner: int | None = None
    stopped_attempts: dict[int, str | None] = field(default_factory=dict)


@dataclass(slots=True)
class WarningState:
    """The warnings that stand, each with the paths that it is about, by topic."""

    texts: dict[str, str] = field(default_factory=dict)
    paths: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def apply(self, event: Warned) -> None:
        self.paths[event.topic] = event.paths
        if event.text:
            self.texts[event.topic] = event.text
        else:
            self.texts.pop(event.topic, None)


@dataclass(slots=True)
class State:
    """The state of one session, folded from its events."""

    _: KW_ONLY
    id: str
    started: Started
    forked: Forked | None = None
    # What the change is on top of now. It begins as `started.base`, and follows updates and the project's moves.
    base: Base | None = None
    # The times of the first event and of the latest.
    created: float
    now: float

    # The settings in force. A resume may change them.
    config: AgentConfig
    model: str
    limits: Limits
    # What a person chose in place of the agent's own.
    effort: ChosenEffort | None = None
    # The ledger's accounts that it shares with sessions outside its tree.
    budget_accounts: tuple[str, ...] = ()
    # `prompt` is the harness's own, with the tools that were `offered` later.
    prompt: Prompt
    own_prompt: Prompt
    offered: tuple[ToolSpec, ...] = ()
    # By holder.
    deps_marks: dict[str, DepsMark] = field(default_factory=dict)

    # `ready`: a person has answered or written since the last driver stopped.
    status: Ending | Literal["running", "ready"] = "running"
    halt: Halted | None = None
    stopped: Stopped | None = None
    # How many replies the model has given.
    steps: int = 0
    # The calls of the latest reply, until all have ended.
    calls: dict[str, Call] = field(default_factory=dict)

    conversation: ConversationState = field(default_factory=ConversationState)
    turn: TurnState = field(default_factory=TurnState)
    requests: RequestState = field(default_factory=RequestState)
    call_history: CallHistory = field(default_factory=CallHistory)
    approvals: Approvals = field(default_factory=Approvals)
    network: NetworkState = field(default_factory=NetworkState)
    guest: GuestState = field(default_factory=GuestState)
    tree: TreeState = field(default_factory=TreeState)
    warnings: WarningState = field(default_factory=WarningState)
    workspace: WorkspaceState = field(default_factory=WorkspaceState)
    updates: UpdateState = field(default_factory=UpdateState)
    verdict: VerdictState = field(default_factory=VerdictState)
    delivery: DeliveryState = field(default_factory=DeliveryState)
    review: ReviewState = field(default_factory=ReviewState)
    forge: ForgeState = field(default_factory=ForgeState)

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
        if self.attempt is not None:
            return len(self.ancestors) - 1
        return len(self.ancestors)

    @property
    def owner(self) -> tuple[str, str]:
        """The project, and the agent at the root of the tree."""
        return self.started.project, self.started.lineage.owner if self.started.lineage else self.config.name

    @property
    def project_key(self) -> str:
        return project_key(self.started.project, self.started.identity, self.config.served)

    @property
    def origin(self) -> Snapshot | None:
        """The files that this session's own change starts from."""
        lineage = self.started.lineage
        if lineage and lineage.origin and not self.updates.events:
            return lineage.origin
        return self.base.snapshot if self.base else None

    @property
    def is_published(self) -> bool:
        """Whether the session's present files are those that it last published."""
        published = self.delivery.published
        snapshot = self.workspace.snapshot
        return bool(published and snapshot and published.tree == snapshot.tree and not self.delivery.lacks_update)

    @property
    def delivers(self) -> bool:
        """Whether it publishes its change. A child hands its work to its parent, unless it has its own repository."""
        lineage = self.started.lineage
        on_its_own = lineage is None or (self.started.base is not None and lineage.origin is None)
        return on_its_own and not self.config.trial

    @property
    def shared_budget_accounts(self) -> tuple[str, ...]:
        return self.ancestors + self.budget_accounts

    @property
    def tree_totals(self) -> Totals:
        return sum(
            (report.totals for report in self.tree.children.values() if report and report.totals), self.requests.totals
        )

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls.values() if call.phase != "ended"]

    @property
    def writing_calls(self) -> list[Call]:
        """The running calls that may write to the workspace.

        Ours run one at a time. A guest may run several, each from the moment that it reports it.
        """
        return [
            call
            for call in self.calls.values()
            if call.started and (call.runs_in_guest or (call.phase == "started" and call.tool in self.started.writers))
        ]

    @property
    def unsent_to_guest(self) -> list[UserMessage]:
        """The messages that a guest has not been sent yet."""
        return [
            message
            for message in self.conversation.messages[self.guest.messages_sent :]
            if isinstance(message, UserMessage)
        ]

    @property
    def untold_mode(self) -> NoteTopic | None:
        """The note that the model needs before its next reply, if it does not know whether plan mode is on."""
        # A subagent is read-only meanwhile, and its prompt says so.
        if self.depth or self.conversation.told_planning == self.config.planning:
            return None
        return "plan_mode_on" if self.config.planning else "plan_mode_off"

    def effort_under(self, config: AgentConfig) -> ChosenEffort | None:
        """The effort that a person chose, unless the agent's own has changed in `config`."""
        if config.settings.effort != self.config.settings.effort:
            return None
        return self.effort

    def settings_of(self, request: RequestStarted) -> ModelSettings:
        """The model settings of the request that comes next after this state."""
        if request.settings is None:
            return self.requests.last_settings
        return request.settings

    def model_request(self, request: RequestStarted) -> ModelRequest:
        """What the request in flight asks of its model. The driver sends it, and the record rebuilds it, from here."""
        return ModelRequest(
            prompt=self.prompt,
            messages=self.conversation.messages,
            max_output=request.max_output,
            session=self.id,
            step=self.steps + 1,
            purpose=request.purpose,
            settings=self.requests.last_settings,
            output=self.config.contract.output if request.with_schema else None,
        )

    def operation_key(self, call: Call) -> str:
        return f"{self.id}-{call.id}"

    def waiting(self, now: float) -> list[tuple[Call, Asked]]:
        """The items that a person can still answer. A cancel withdraws them all, but for unknown outcomes."""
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
