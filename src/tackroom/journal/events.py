"""The events of a session's journal, which is event-sourced: every fact that a session can record.

Stored events must open in every later release. A new field needs a default that gives old events their old meaning. Any
other change takes a new version in `KINDS`, with a reader for the old one.
"""

import re
from dataclasses import KW_ONLY, field
from typing import Literal

from tackroom.core.checks import Acceptance, CheckResult
from tackroom.core.children import ChildReport, Lineage
from tackroom.core.config.agent import AgentConfig, Limits, RecordMode
from tackroom.core.config.guest import FilePatch
from tackroom.core.config.model_settings import ChosenEffort, ModelSettings
from tackroom.core.config.rules import Approvers, Rule, Verdict
from tackroom.core.egress import Refusal, Traffic
from tackroom.core.errors import ModelFault
from tackroom.core.frozen import frozen
from tackroom.core.grants import Enforcement, SetupRun
from tackroom.core.harness import NoteTopic
from tackroom.core.hooks import HookPoint
from tackroom.core.messages import Image, Message, Part, ShownFile, ToolCall
from tackroom.core.model import Prompt, Purpose, Stop, Usage
from tackroom.core.proof import Proof
from tackroom.core.tool import ToolSpec
from tackroom.core.updates import FileConflict, Incoming
from tackroom.core.util.line_anchors import LineAnchor, Side
from tackroom.core.workspace import Base, Branch, FileChange, FileOrigin, PutBackReason, Snapshot
from tackroom.journal.contexts import DepsMark
from tackroom.journal.forge_links import FeedbackItem, IssueLink, PullRequestLink

Ending = Literal["finished", "failed", "waiting", "paused", "cancelled"]
HaltCause = Literal["cancel", "time", "budget", "context", "revoked"]
Recovery = Literal["rerun", "repeat", "rollback", "unknown"]
Outcome = Literal["succeeded", "failed", "invalid", "denied", "cancelled", "undone", "unknown"]
PendingKind = Literal["approval", "question", "unknown", "timer"]
# How the text of an answer begins that follows from a standing approval, and that nobody wrote.
COVERED_BY = "covered by"
Answer = Literal["approved", "denied", "answered", "done", "failed", "retry"]
Standing = Literal["session", "project"]
GuestCall = Literal["served", "observed", "reported"]
WAITING_FOR_APPROVAL = "waiting for approval"


@frozen
class Started:
    """A session begins, with these settings."""

    config: AgentConfig
    prompt: Prompt
    project: str
    # Only a child has one.
    lineage: Lineage | None = None
    key: str | None = None
    base: Base | None = None
    # The tools that change the workspace.
    writers: tuple[str, ...] = ()
    history: tuple[Message, ...] = ()
    # With a key: a digest of the task as it was given, since the stored one has had its secrets taken out.
    task: str | None = None
    # The budget accounts that it shares with sessions outside its tree, such as those of one batch.
    purses: tuple[str, ...] = ()
    # In a fleet: the id of the queued job that it carries out.
    order: str | None = None
    # In a shared store: which repository the project is.
    identity: str = ""
    # The effort that a person chose in place of the agent's own.
    effort: ChosenEffort | None = None
    # JSON that says whose session it is. A child has its root's.
    context: str | None = None
    deps: tuple[DepsMark, ...] = ()


@frozen
class Resumed:
    """A new driver takes over. Each field that is set replaces what held before."""

    config: AgentConfig | None = None
    prompt: Prompt | None = None
    model: str | None = None
    limits: Limits | None = None
    # The shared budget accounts.
    purses: tuple[str, ...] | None = None
    # In a fleet: the id of the queued job that it carries out.
    order: str | None = None
    effort: ChosenEffort | None = None
    # These are added, for holders that had no deps until now.
    deps: tuple[DepsMark, ...] = ()


@frozen
class ModeChanged:
    """The user has turned plan mode on or off, between two runs of the driver."""

    planning: bool


@frozen
class SandboxReady:
    """A sandbox has started, with these limits in force and these setup steps done."""

    enforced: tuple[Enforcement, ...]
    setup: tuple[SetupRun, ...] = ()


@frozen
class UserSaid:
    """A user message."""

    text: str
    images: tuple[Image, ...] = ()
    # JSON. `text` has it too, as the model reads it.
    input: str | None = None
    by: str | None = None
    # It asks for a revision, and carries all open comments.
    revises: bool = False
    # It was typed in a chat, so it may be a question: if nothing changes, nothing is judged.
    conversational: bool = False
    # It was sent to the root of this attempt.
    relayed: bool = False
    # The issue, or the feedback from a forge, that `text` quotes.
    issue: IssueLink | None = None
    feedback: tuple[FeedbackItem, ...] = ()
    # The sender's own name for it. A message that comes again under the same one is not added twice.
    id: str | None = None


@frozen
class Noted:
    """A message from the harness to the model."""

    topic: NoteTopic
    text: str


@frozen
class RequestStarted:
    """One attempt at a model request begins."""

    model: str
    max_output: int
    # What it counts as costing until a reply or a failure settles it. None is an unknown price.
    reserved: float | None
    purpose: Purpose = "reply"
    in_dialect: bool = False
    # None where they are those of the request before.
    settings: ModelSettings | None = None
    # It carried the answer's JSON Schema.
    with_schema: bool = False
    body_version: int = 1


@frozen
class RequestFailed:
    """A model request has failed. It may be retried after `retry_in` seconds, or on the `fallback` model."""

    error: str
    cost: float | None
    retry_in: float | None = None
    fallback: str | None = None
    usage: Usage | None = None
    fault: ModelFault | None = None


@frozen
class Replied:
    """The model has replied."""

    parts: tuple[Part, ...]
    stop: Stop
    usage: Usage
    cost: float | None
    # The calls that the gateway saw the model ask of a guest, which runs them itself.
    for_guest: tuple[ToolCall, ...] = ()
    # The provider's own explanation of a refusal.
    stop_detail: str = ""


@frozen
class Cleared:
    """A compaction has cleared old tool results."""

    # By call: the line that now stands in place of its result.
    results: dict[str, str]


@frozen
class Summarised:
    """A compaction has replaced the first `through` messages, but for the user's, with `text`. It settles a request."""

    through: int
    text: str
    usage: Usage
    cost: float | None


@frozen
class Offered:
    """The model is shown one more tool, from now on."""

    tool: ToolSpec


@frozen
class Warned:
    """A warning for the user. It replaces the last one on its topic, and with no `text` withdraws that."""

    topic: Literal["truncation", "record", "guest", "ignored", "filtered", "size", "cache", "conflicts", "deps"]
    text: str
    paths: tuple[str, ...] = ()


@frozen
class CallMade:
    """A tool call that no model asked for."""

    id: str
    tool: str
    arguments: str
    # Code made it, so its result is kept as it is, and no model is told.
    for_code: bool = False
    # A guest's call is `served` where tackroom runs it, and `observed` where it is the guest's own process. One that is
    # `reported` is only the guest's claim, as is its result.
    guest: GuestCall | None = None


@frozen
class Withdrawn:
    """A workflow failed with this step, so the next resume tries it again."""

    id: str


@frozen
class Returned:
    """The answer of a workflow, of a guest, or of the attempt that was chosen."""

    text: str


@frozen
class GuestStarted:
    """A guest has started. `name` and `session` are its own."""

    name: str
    session: str | None
    # What it knows of the session: nothing yet, what it has `loaded` of its own, or our `summary`.
    history: Literal["new", "loaded", "summary"]
    # A digest of the instructions and the bridged MCP tools that it was given.
    projection: str
    detail: str = ""


@frozen
class GuestPrompted:
    """A guest was sent a prompt, `text`, which covers the session's first `through` messages."""

    text: str
    through: int


@frozen
class GuestListed:
    """A list of what a guest has of its own. The gateway saw its `tools`, and the rest is its own claim."""

    what: Literal["tools", "features", "modes", "commands", "plan"]
    lines: tuple[str, ...]


@frozen
class GuestSaved:
    """Files of the guest's own directory have changed."""

    files: tuple[FilePatch, ...]


@frozen
class Routed:
    """A model's call stands for this tool and these arguments. Rules, approvers and the record go by these."""

    call: str
    tool: str
    arguments: str


@frozen
class Hooked:
    """A hook has run. One that failed counts as a veto."""

    point: HookPoint
    name: str
    call: str | None
    outcome: Literal["passed", "vetoed", "failed"]
    # The reason for a veto, the error, or what the hook adds.
    text: str = ""


@frozen
class Delegated:
    """A child session starts, or goes on, with this call."""

    call: str
    child: str
    agent: str


@frozen
class ChildStopped:
    """The child session of a call has stopped."""

    call: str
    report: ChildReport


@frozen
class Chosen:
    """This attempt is the best, and the only one that goes on. Those that still wait are stopped."""

    attempt: int


@frozen
class CallDecided:
    """The policy has decided a call, by this rule."""

    call: str
    decision: Verdict
    rule: str
    source: str


@frozen
class Asked:
    """A call waits for a person: for human-in-the-loop approval, an answer, or an outcome. Or it waits for a timer."""

    id: str
    call: str
    kind: PendingKind
    detail: str = ""
    # An approval holds for one tool definition and one `target` file, both digests, and until `expires`.
    definition: str = ""
    target: str = ""
    # What a standing approval of it would cover.
    scopes: tuple[str, ...] = ()
    expires: float | None = None
    approvers: Approvers = ()


@frozen
class Answered:
    """A person has answered a pending item."""

    id: str
    answer: Answer
    by: str
    text: str = ""
    # When set, these replace the model's.
    arguments: str | None = None
    standing: Standing | None = None


@frozen
class Revoked:
    """The standing approval that the answer to request `id` gave no longer holds."""

    id: str
    by: str


@frozen
class CallStarted:
    """A tool call is about to run."""

    call: str
    # What becomes of the call if its end is never recorded.
    recovery: Recovery


@frozen
class Connected:
    """The proxy has allowed a request or a tunnel."""

    number: int
    method: str
    url: str
    rule: str
    source: str
    # None outside any call.
    call: str | None
    # A background job ran beside the call, and may have made the request.
    ambiguous: bool = False
    # The names of the secrets that were put in.
    secrets: tuple[str, ...] = ()
    # The request for approval whose answer this uses up.
    approval: str | None = None
    # A connector has a sandbox of its own, so its requests have no number and no bearing on the agent's commands.
    connector: str | None = None


@frozen
class Disconnected:
    """A connection through the proxy has closed."""

    number: int
    traffic: Traffic


@frozen
class NetRefused:
    """The proxy has refused a request."""

    refusal: Refusal
    call: str | None


@frozen
class NetRequested:
    """A refused request that a person may approve. It becomes a call named `id`, of the tool `net`, that never runs.

    `binding` is a digest of its method, address and body: an approval lets exactly that through, once.
    """

    id: str
    arguments: str
    binding: str
    call: str | None


@frozen
class PutBack:
    """Paths were reverted, because they were changed against an `edit` denial or past what their git filter allows."""

    paths: tuple[str, ...]
    call: str | None
    reason: PutBackReason = "policy"


@frozen
class Moved:
    """The project is now at `root`. The other fields are those of a `Base`."""

    root: str
    checkout: str
    origin: str


@frozen
class Saved:
    """A snapshot was taken, because the workspace's files changed."""

    snapshot: Snapshot
    paths: tuple[str, ...]
    # None where a background job changed them.
    call: str | None = None


@frozen
class Updated:
    """Work from outside was merged into the session's files, which are now `snapshot`, on top of `base`."""

    _: KW_ONLY
    by: str
    base: Base
    snapshot: Snapshot
    # The whole change now.
    files: tuple[FileChange, ...]
    incoming: tuple[Incoming, ...]
    # The commit that the next one goes on top of. None: the branch begins again from the base.
    head: str | None
    # The session's commits that `head` does not hold. Their work goes into the next commit.
    dropped: tuple[str, ...] = ()
    # The paths that a person's commits changed.
    by_hand: tuple[str, ...] = ()
    # The file denials that the project has gained. They bind the session from here on.
    rules: tuple[Rule, ...] = ()
    # A message follows, and that is what makes the session due.
    before_message: bool = False

    @property
    def conflicts(self) -> tuple[FileConflict, ...]:
        return tuple(conflict for each in self.incoming for conflict in each.conflicts)


@frozen
class CallEnded:
    """A tool call has ended."""

    call: str
    outcome: Outcome
    # What the model reads.
    text: str
    background: bool = False
    images: tuple[Image, ...] = ()
    keeps: dict[str, str | None] = field(default_factory=dict)
    # Where `text` is only a preview, the whole result.
    whole: str | None = None
    # The files that `text` holds whole. Read it through `files_shown_by`.
    shown: tuple[ShownFile, ...] | None = None


# How release 0.1.0 worded a file. It is a stored format now, and does not follow the harness's wording.
_SHOWN_IN_0_1 = r"(?:(\S+) holds:\n(`{3,})\n((?s:.*?))(?<=\n)\2|There is no file (\S+) yet\.)(?:\n\n|\Z)"


def files_shown_by(event: CallEnded) -> tuple[ShownFile, ...]:
    """The files that a result shows. Release 0.1.0 stored no `shown`, and had them at the start of `text` alone."""
    if event.shown is not None:
        return event.shown
    pattern = re.compile(_SHOWN_IN_0_1)
    files = []
    at = 0
    while found := pattern.match(event.text, at):
        files.append(ShownFile(found[1] or found[4], found[3]))
        at = found.end()
    return tuple(files)


@frozen
class Checked:
    """The contract's checks have run."""

    # None if a check could not start.
    verdict: Acceptance | None
    results: tuple[CheckResult, ...]
    # The files that were judged.
    tree: str | None = None
    # The structured output, as JSON.
    output: str | None = None
    proof: Proof | None = None
    # It ends a turn that changed nothing, and repeats the last verdict on the same files.
    carried_over: bool = False


@frozen
class RecordSealed:
    """The work is done and judged. The branch's commit has `tree`, and names this event's hash.

    `record` is what the record of this work holds, which may be less than the settings ask for. `origins` and `digests`
    are those of a `Delivery`.
    """

    tree: str | None = None
    files: tuple[FileChange, ...] = ()
    record: RecordMode | None = None
    origins: tuple[FileOrigin, ...] | None = None
    digests: tuple[str, ...] = ()
    # For a session that came from a forge: whether the agent's answer may be posted there.
    may_post_answer: bool = False


@frozen
class Recorded:
    """The journal, through its latest seal, is in the user's repository as `commit`. None: it could not be written."""

    commit: str | None


@frozen
class Forked:
    """All events before this one were copied from `session`, whose chain had `head` at the end of `step`.

    An undo passes on what the user has taken of that session, and the commit that they last merged.
    """

    session: str
    step: int
    head: str
    model: str
    config: AgentConfig
    limits: Limits
    taken: Snapshot | None = None
    merged: Branch | None = None
    effort: ChosenEffort | None = None
    # The base's snapshot when `taken` was taken.
    taken_from: Snapshot | None = None


@frozen
class Pushed:
    """The change was pushed to a git remote."""

    remote: str
    by: str
    with_record: bool
    request_url: str | None = None
    # The tip of the branch that was sent, if one was.
    commit: str | None = None


@frozen
class ForgeSynced:
    """Something was found on the forge, or put there. Each field that is set replaces or adds to what held before."""

    _: KW_ONLY
    pull_request: PullRequestLink | None = None
    # The tip of the remote's branch, with others' commits that an update takes in.
    remote_tip: str | None = None
    # The commit and the verdict that the pull request now shows.
    shown: str | None = None
    # The keys of the comments that were posted.
    posted: tuple[str, ...] = ()


@frozen
class Published:
    """The change was committed to the session's branch, if the project is a repository."""

    tree: str
    branch: Branch | None


@frozen
class Halted:
    """The session must stop. The driver ends what is in flight, and then records `Stopped`."""

    cause: HaltCause
    # For people to read.
    detail: str = ""
    # Who cancelled it. An event without this names them only in `detail`, if at all.
    by: str | None = None


@frozen
class Stopped:
    """The driver has stopped, because the session has ended or waits."""

    status: Ending
    reason: str | None = None
    error: str | None = None
    # The whole change so far, if the driver had the workspace open.
    files: tuple[FileChange, ...] | None = None
    sandbox_seconds: float = 0.0


@frozen
class Notified:
    """A webhook was notified of the latest stop. `target` names it without its address, which may be a secret."""

    target: str
    error: str | None = None


@frozen
class Commented:
    """A reviewer's comment. The model is sent it only with a revision. `line` counts in the file's `side`."""

    by: str
    text: str
    path: str | None = None
    line: int | None = None
    side: Side = "new"
    # By this the line is found in later rounds.
    anchor: LineAnchor | None = None

    @property
    def place(self) -> str:
        if self.path and self.line and self.side == "old":
            return f"{self.path}, removed line {self.line}"
        if self.path and self.line:
            return f"{self.path}:{self.line}"
        return self.path or ""


@frozen
class Rechecked:
    """The checks ran again on `tree`, which is the change merged with `base`, a commit later than the session's own."""

    base: str
    tree: str
    results: tuple[CheckResult, ...]


@frozen
class Reviewed:
    """A reviewer has merged, applied or rejected the change."""

    action: Literal["merged", "applied", "rejected"]
    by: str
    text: str = ""
    # The merge that a server made.
    commit: str | None = None


@frozen
class Reopened:
    """A reviewer has taken a rejection back."""

    by: str


Event = (
    Started
    | Resumed
    | UserSaid
    | Noted
    | RequestStarted
    | RequestFailed
    | Replied
    | Cleared
    | Summarised
    | Offered
    | Warned
    | CallMade
    | Withdrawn
    | Returned
    | GuestStarted
    | GuestPrompted
    | GuestListed
    | GuestSaved
    | Routed
    | Hooked
    | Delegated
    | ChildStopped
    | Chosen
    | CallDecided
    | Asked
    | Answered
    | Revoked
    | CallStarted
    | SandboxReady
    | Connected
    | Disconnected
    | NetRefused
    | NetRequested
    | PutBack
    | Moved
    | Saved
    | CallEnded
    | Checked
    | RecordSealed
    | Recorded
    | Forked
    | Pushed
    | Published
    | Halted
    | Stopped
    | Notified
    | Commented
    | Rechecked
    | Reviewed
    | Updated
    | Reopened
    | ModeChanged
    | ForgeSynced
)

KINDS: dict[tuple[str, int], type[Event]] = {
    ("started", 1): Started,
    ("resumed", 1): Resumed,
    ("user_said", 1): UserSaid,
    ("noted", 1): Noted,
    ("request_started", 1): RequestStarted,
    ("request_failed", 1): RequestFailed,
    ("replied", 1): Replied,
    ("cleared", 1): Cleared,
    ("summarised", 1): Summarised,
    ("offered", 1): Offered,
    ("warned", 1): Warned,
    ("call_made", 1): CallMade,
    ("withdrawn", 1): Withdrawn,
    ("returned", 1): Returned,
    ("guest_started", 1): GuestStarted,
    ("guest_prompted", 1): GuestPrompted,
    ("guest_listed", 1): GuestListed,
    ("guest_saved", 1): GuestSaved,
    ("routed", 1): Routed,
    ("hooked", 1): Hooked,
    ("delegated", 1): Delegated,
    ("child_stopped", 1): ChildStopped,
    ("chosen", 1): Chosen,
    ("call_decided", 1): CallDecided,
    ("asked", 1): Asked,
    ("answered", 1): Answered,
    ("revoked", 1): Revoked,
    ("call_started", 1): CallStarted,
    ("sandbox_ready", 1): SandboxReady,
    ("connected", 1): Connected,
    ("disconnected", 1): Disconnected,
    ("net_refused", 1): NetRefused,
    ("net_requested", 1): NetRequested,
    ("put_back", 1): PutBack,
    ("moved", 1): Moved,
    ("saved", 1): Saved,
    ("call_ended", 1): CallEnded,
    ("checked", 1): Checked,
    ("sealed", 1): RecordSealed,
    ("recorded", 1): Recorded,
    ("forked", 1): Forked,
    ("pushed", 1): Pushed,
    ("published", 1): Published,
    ("halted", 1): Halted,
    ("stopped", 1): Stopped,
    ("notified", 1): Notified,
    ("commented", 1): Commented,
    ("rechecked", 1): Rechecked,
    ("reviewed", 1): Reviewed,
    ("updated", 1): Updated,
    ("reopened", 1): Reopened,
    ("mode_changed", 1): ModeChanged,
    ("forge_synced", 1): ForgeSynced,
}


@frozen
class Entry:
    """An event with its position in the journal. `seq` counts from 1, and `at` is in seconds since the epoch."""

    seq: int
    at: float
    event: Event
    hash: str
