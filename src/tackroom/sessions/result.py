"""`Result`: a session's status, answer, usage and pending items, as front ends and programs see them."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic_core import to_jsonable_python

from tackroom.core.attempts import AttemptResult
from tackroom.core.change_state import ChangeStatus
from tackroom.core.checks import Acceptance, CheckResult
from tackroom.core.config.agent import Limits
from tackroom.core.config.model_settings import Effort
from tackroom.core.config.rules import Approvers
from tackroom.core.frozen import frozen
from tackroom.core.messages import without_attachments
from tackroom.core.proof import Proof
from tackroom.core.util.cost import Cost
from tackroom.journal.events import Asked, PendingKind
from tackroom.journal.forge_links import IssueLink, PullRequestLink
from tackroom.journal.state.attempts import attempts_of
from tackroom.journal.state.calls import Call
from tackroom.journal.state.session import State
from tackroom.record.formatting import arguments_of

Status = Literal["finished", "failed", "waiting", "paused", "cancelled", "running", "interrupted", "ready"]
# A session with one of these goes on without a person, where there is a scheduler.
ACTIVE = ("running", "ready", "interrupted")
OutputT = TypeVar("OutputT", covariant=True)


@frozen
class Pending:
    """An item that waits for a person, such as an approval.

    `detail` is the diff, the question, or why an outcome is unknown.
    """

    id: str
    kind: PendingKind
    tool: str
    arguments: dict[str, Any]
    session: str
    detail: str
    rule: str | None
    source: str | None
    scopes: tuple[str, ...]
    expires: str | None
    key: str
    sandbox: str | None
    approvers: Approvers = ()
    # Whose session it is, if its program gave one.
    context: Any = None
    # The user's messages that the model has not read. They may say that the call is no longer wanted.
    queued: tuple[str, ...] = ()

    @property
    def is_scoped_by_rule(self) -> bool:
        """Whether a standing approval would cover what one rule asks about, and not these very arguments."""
        return self.scopes == (self.rule,)


@frozen
class Denied:
    """A call or a network request that was denied.

    `allow` holds rules that would let a network request through, the narrowest first.
    """

    tool: str
    arguments: Any
    rule: str
    source: str
    allow: tuple[str, ...]


@frozen
class SessionUsage:
    """The tokens, cost and sandbox time of a session and its children.

    `cost_usd` is None once a request had no price, and `known_cost_usd` is the cost of all that had one. `estimated`
    says that a provider gave no count, or that a lost request is counted at its reservation.
    """

    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float | None
    sandbox_seconds: float
    estimated: bool
    known_cost_usd: float = 0.0

    @property
    def cost(self) -> Cost:
        return Cost.of(self.cost_usd, self.known_cost_usd, self.estimated)


@dataclass(frozen=True)
class Result(Generic[OutputT]):
    """The result of a session.

    `status` says how the session ended, and `verdict` whether its result meets the contract.

    `answer` is the model's last reply as text. `output` is the same, or for a typed agent the value that it holds.
    """

    session: str
    status: Status
    reason: str | None
    verdict: Acceptance | None
    output: OutputT | None
    error: str | None
    pending: list[Pending]
    model: str
    steps: int
    branch: str | None
    changed_files: list[str]
    checks: list[CheckResult]
    denied: list[Denied]
    usage: SessionUsage
    answer: str | None
    task: str
    agent: str
    project: str | None
    sandbox: str | None
    key: str | None
    review: Literal["open", "merged", "applied", "rejected"] | None
    created: str
    input: Any = None
    parent: str | None = None
    children: list[str] = field(default_factory=list)
    forked_from: str | None = None
    plan: str | None = None
    warnings: list[str] = field(default_factory=list)
    guest: str | None = None
    started_by: str | None = None
    proof: Proof | None = None
    attempts: list[AttemptResult] = field(default_factory=list)
    read_only: bool = False
    effort: Effort | None = None
    # Where the change stands against its target. That asks git, so only lists, pages and reviews have it.
    change: ChangeStatus | None = None
    # The issue that it was started for, and its pull request as that was last seen.
    issue: IssueLink | None = None
    pull_request: PullRequestLink | None = None
    # Whose session it is, if its program gave one.
    context: Any = None
    # The user's messages that the model has not read, since a call is still open.
    queued: list[str] = field(default_factory=list)
    limits: Limits | None = None

    def to_json(self) -> dict[str, Any]:
        plain: dict[str, Any] = to_jsonable_python(self)
        return plain


def result_of(state: State, *, driven: bool, below: Sequence[Pending] = ()) -> Result[Any]:
    """The result that a state amounts to.

    `driven` says whether a process holds the session's lock. `below` is what its children wait for.
    """
    queued = _queued(state)
    pending = pending_of(state)
    for item in below:
        # Each attempt has a copy of its session's messages.
        pending.append(replace(item, queued=(*queued, *(text for text in item.queued if text not in queued))))
    status = _status(state, pending, driven)
    stopped = state.stopped if state.stopped and state.stopped.status == status else None
    checked = state.verdict.checked if status == "finished" else None
    answer = state.conversation.answer if status == "finished" else None
    output: Any = answer
    if state.config.contract.output is not None:
        output = json.loads(checked.output) if checked and checked.output else None
    totals = state.tree_totals
    reason = stopped.reason if stopped else None
    if status == "waiting":
        reason = pending[0].kind
    model = state.requests.last_model or state.model
    if state.forked and state.forked.step == state.steps:
        model = state.model
    published = state.delivery.published
    review: Literal["open", "merged", "applied", "rejected"] | None = None
    if state.review.reviewed:
        review = state.review.reviewed.action
    elif (state.workspace.changed or published) and state.delivers:
        review = "open"
    result: Result[Any] = Result(
        session=state.id,
        status=status,
        reason=reason,
        verdict=checked.verdict if checked else None,
        output=output,
        error=stopped.error if stopped else None,
        pending=pending,
        model=model,
        steps=state.steps,
        branch=published.branch.name if published and published.branch else None,
        changed_files=sorted(state.workspace.changed),
        checks=list(state.verdict.last_checked.results) if state.verdict.last_checked else [],
        denied=[
            Denied(
                tool=each.tool,
                arguments=arguments_of(each.arguments),
                rule=each.rule,
                source=each.source,
                allow=each.allow,
            )
            for each in state.approvals.denied
        ],
        usage=SessionUsage(
            input_tokens=totals.input_tokens,
            cached_tokens=totals.cached_tokens,
            output_tokens=totals.output_tokens,
            cost_usd=totals.cost.total,
            known_cost_usd=totals.cost.known,
            sandbox_seconds=round(totals.sandbox_seconds, 3),
            estimated=totals.estimated,
        ),
        answer=answer,
        task=state.conversation.task or "",
        agent=state.config.name,
        project=state.started.project or None,
        sandbox=state.config.sandbox,
        key=state.started.key,
        review=review,
        created=timestamp(state.created),
        input=json.loads(state.conversation.input) if state.conversation.input else None,
        parent=state.ancestors[-1] if state.ancestors else None,
        children=list(state.tree.children),
        forked_from=state.forked.session if state.forked else None,
        plan=state.call_history.kept.get("plan") or "\n".join(state.guest.listed.get("plan", ())) or None,
        guest=state.config.guest.name if state.config.guest else None,
        warnings=_warnings(state),
        started_by=state.config.served.starter if state.config.served else None,
        proof=state.verdict.last_checked.proof if state.verdict.last_checked else None,
        read_only=state.config.read_only,
        effort=state.requests.last_settings.effort,
        issue=state.forge.issue,
        pull_request=state.forge.pull_request,
        context=_context_of(state),
        queued=list(queued),
        limits=state.limits,
    )
    if result.queued and status == "waiting":
        result.warnings.append(
            f"The latest message is queued, and answers nothing. The model reads it once {pending[0].id} is answered."
        )
    return _with_attempts(result, state, driven) if state.config.attempts else result


def with_change(result: Result[Any], status: ChangeStatus) -> Result[Any]:
    """The result with its change's status, and with the `review` that follows from that."""
    review: Literal["open", "merged", "applied", "rejected"] = "open"
    if status.state in ("merged", "applied", "rejected"):
        review = status.state
    return replace(result, change=status, review=review)


def _with_attempts(result: Result[Any], state: State, driven: bool) -> Result[Any]:
    """Add a root's attempts. The steps, like the cost, are those of all of them. The rest is the chosen one's."""
    attempts = attempts_of(state, driven=driven)
    steps = sum(attempt.steps for attempt in attempts)
    result = replace(result, attempts=attempts, steps=steps, warnings=list(state.warnings.texts.values()))
    if state.tree.winner is None:
        return replace(result, model=attempts[0].model)
    winner = attempts[state.tree.winner - 1]
    report = state.tree.children[winner.session]
    warnings = [*result.warnings, *(report.warnings if report else ())]
    return replace(result, model=winner.model, guest=winner.guest, warnings=warnings)


def _warnings(state: State) -> list[str]:
    of_children = (text for report in state.tree.children.values() if report for text in report.warnings)
    return list(dict.fromkeys((*state.warnings.texts.values(), *(f"In a subagent: {text}" for text in of_children))))


def _status(state: State, pending: list[Pending], driven: bool) -> Status:
    if state.status == "running":
        return "running" if driven else "interrupted"
    # What it waited for has expired, so it can go on.
    moves = not pending or ((state.config.workflow or state.config.attempts) and can_move(state, pending))
    return "ready" if state.status == "waiting" and moves else state.status


def can_move(state: State, pending: Sequence[Pending]) -> bool:
    """Whether some of what the session stopped for has been answered or has expired."""
    held = sum(
        call.phase in ("waiting", "answered") or bool(call.report and call.report.status == "waiting")
        for call in state.open_calls
    )
    return held > len({item.key if item.session == state.id else item.session for item in pending})


def pending_of(state: State) -> list[Pending]:
    return [_pending(state, call, asked) for call, asked in state.waiting(time.time())]


def _pending(state: State, call: Call, asked: Asked) -> Pending:
    decided = call.decided if asked.kind == "approval" else None
    return Pending(
        id=asked.id,
        kind=asked.kind,
        tool=call.tool,
        arguments=arguments_of(call.arguments),
        session=state.id,
        detail=asked.detail,
        rule=decided.rule if decided else None,
        source=decided.source if decided else None,
        scopes=asked.scopes,
        expires=timestamp(asked.expires) if asked.expires else None,
        key=state.operation_key(call),
        sandbox=state.config.sandbox,
        approvers=asked.approvers,
        context=_context_of(state),
        queued=_queued(state),
    )


def _queued(state: State) -> tuple[str, ...]:
    return tuple(without_attachments(each.text) for each in state.conversation.inbox if each.source == "user")


def _context_of(state: State) -> Any:
    return None if state.started.context is None else json.loads(state.started.context)


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")
