"""Every fact that a session can record.

Stored events must open in every later release. A new field needs a default that gives old events their old meaning. Any
other change takes a new version in `KINDS`, with a reader for the old one.
"""

import re
from dataclasses import field
from typing import Literal

from tackroom.core.checks import Acceptance, CheckResult
from tackroom.core.children import ChildReport, Lineage
from tackroom.core.config.agent import AgentConfig, Limits, RecordMode
from tackroom.core.config.guest import FilePatch
from tackroom.core.config.model_settings import ChosenEffort, ModelSettings
from tackroom.core.config.rules import Approvers, Verdict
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
from tackroom.core.workspace import Base, Branch, FileChange, FileOrigin, PutBackReason, Snapshot

Ending = Literal["finished", "failed", "waiting", "paused", "cancelled"]
HaltCause = Literal["cancel", "time", "budget", "context", "revoked"]
Recovery = Literal["rerun", "repeat", "rollback", "unknown"]
Outcome = Literal["succeeded", "failed", "invalid", "denied", "cancelled", "undone", "unknown"]
PendingKind = Literal["approval", "question", "unknown", "timer"]
Answer = Literal["approved", "denied", "answered", "done", "failed", "retry"]
Standing = Literal["session", "project"]
GuestCall = Literal["served", "observed", "reported"]
WAITING_FOR_APPROVAL = "waiting for approval"


@frozen
class Started:
    """Only a child has a `lineage`. `writers` are the tools that change the workspace."""

    config: AgentConfig
    prompt: Prompt
    project: str
    lineage: Lineage | None = None
    key: str | None = None
    base: Base | None = None
    writers: tuple[str, ...] = ()
    history: tuple[Message, ...] = ()
    # With a key: a digest of the task as it was given, since the stored one has had its secrets taken out.
    task: str | None = None
    # Budgets that it shares with sessions outside its tree, such as those of one batch.
    purses: tuple[str, ...] = ()
    # In a fleet: the mark of the order that it carries out.
    order: str | None = None
    # In a shared store: which repository the project is.
    identity: str = ""
    # What a person chose in place of the agent's own.
    effort: ChosenEffort | None = None


@frozen
class Resumed:
    """A new driver takes over. Each field that is set replaces what held before, and `order` is what it carries out."""

    config: AgentConfig | None = None
    prompt: Prompt | None = None
    model: str | None = None
    limits: Limits | None = None
    purses: tuple[str, ...] | None = None
    order: str | None = None
    effort: ChosenEffort | None = None


@frozen
class SandboxReady:
    enforced: tuple[Enforcement, ...]
    setup: tuple[SetupRun, ...] = ()


@frozen
class UserSaid:
    """`input` is JSON. `text` has it too, as the model reads it. One that `revises` carries all open comments.

    One that is `conversational` was typed in a chat, so it may be a question: if nothing changes, nothing is judged.
    One that is `relayed` was sent to the root of this attempt.
    """

    text: str
    images: tuple[Image, ...] = ()
    input: str | None = None
    by: str | None = None
    revises: bool = False
    conversational: bool = False
    relayed: bool = False


@frozen
class Noted:
    """The harness tells the model something."""

    topic: NoteTopic
    text: str


@frozen
class RequestStarted:
    """One attempt. It counts as costing `reserved` until a reply or a failure settles it; None is an unknown price.

    `settings` is None where they are those of the request before. `with_schema`: it carried the answer's JSON Schema.
    """

    model: str
    max_output: int
    reserved: float | None
    purpose: Purpose = "reply"
    in_dialect: bool = False
    settings: ModelSettings | None = None
    with_schema: bool = False
    body_version: int = 1


@frozen
class RequestFailed:
    error: str
    cost: float | None
    retry_in: float | None = None
    fallback: str | None = None
    usage: Usage | None = None
    fault: ModelFault | None = None


@frozen
class Replied:
    """`for_guest` are the calls that the gateway saw the model ask of a guest, which runs them itself."""

    parts: tuple[Part, ...]
    stop: Stop
    usage: Usage
    cost: float | None
    for_guest: tuple[ToolCall, ...] = ()
    # The provider's own explanation of a refusal.
    stop_detail: str = ""


@frozen
class Cleared:
    """By call: the line that now stands in place of its result."""

    results: dict[str, str]


@frozen
class Summarised:
    """`text` now stands in place of the first `through` messages, but for the user's own. It settles a request."""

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
    """For people. It replaces the last warning on its topic, and with no `text` withdraws that."""

    topic: Literal["truncation", "record", "guest", "ignored", "filtered", "size", "cache"]
    text: str
    paths: tuple[str, ...] = ()


@frozen
class CallMade:
    """A call that no model asked for. The result of one that is `for_code` is kept as it is, and no model is told.

    A guest's call is `served` where tackroom runs it, and `observed` where it is the guest's own process. One that is
    `reported` is only the guest's word, as is its result.
    """

    id: str
    tool: str
    arguments: str
    for_code: bool = False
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
    """`history` says what it knows of the session: nothing yet, what it has `loaded` of its own, or our `summary`.

    `name` and `session` are its own. `projection` is a digest of the instructions and the tools that it was given.
    """

    name: str
    session: str | None
    history: Literal["new", "loaded", "summary"]
    projection: str
    detail: str = ""


@frozen
class GuestPrompted:
    """All that the guest was sent, which covers the session's first `through` messages."""

    text: str
    through: int


@frozen
class GuestListed:
    """What a guest has of its own. The gateway saw its `tools`, and the rest is its own word."""

    what: Literal["tools", "features", "modes", "commands", "plan"]
    lines: tuple[str, ...]


@frozen
class GuestSaved:
    files: tuple[FilePatch, ...]


@frozen
class Routed:
    """What a model's call stands for. Rules, approvers and the record go by this."""

    call: str
    tool: str
    arguments: str


@frozen
class Hooked:
    """`text` is the reason for a veto, the error, or what the hook adds. A hook that failed has vetoed."""

    point: HookPoint
    name: str
    call: str | None
    outcome: Literal["passed", "vetoed", "failed"]
    text: str = ""


@frozen
class Delegated:
    """A child session starts, or goes on, with this call."""

    call: str
    child: str
    agent: str


@frozen
class ChildStopped:
    call: str
    report: ChildReport


@frozen
class Chosen:
    """This attempt is the best, and the only one that goes on. Those that still wait are stopped."""

    attempt: int


@frozen
class CallDecided:
    call: str
    decision: Verdict
    rule: str
    source: str


@frozen
class Asked:
    """A call waits for a person.

    An approval holds for one tool `definition` and one `target` file, both digests, and until `expires`. `scopes` is
    what a standing approval of it would cover.
    """

    id: str
    call: str
    kind: PendingKind
    detail: str = ""
    definition: str = ""
    target: str = ""
    scopes: tuple[str, ...] = ()
    expires: float | None = None
    approvers: Approvers = ()


@frozen
class Answered:
    """`arguments`, when set, replace the model's."""

    id: str
    answer: Answer
    by: str
    text: str = ""
    arguments: str | None = None
    standing: Standing | None = None


@frozen
class Revoked:
    """The standing approval that the answer to request `id` gave no longer holds."""

    id: str
    by: str


@frozen
class CallStarted:
    """`recovery` is what becomes of the call if its end is never recorded."""

    call: str
    recovery: Recovery


@frozen
class Connected:
    """A request or a tunnel was let out. `call` is None outside any call, and `ambiguous` while a job runs beside it.

    `secrets` names those that were put in. `approval` is the request for approval whose answer this uses up.
    A `connector` has a sandbox of its own, so its requests have no number and no bearing on the agent's commands.
    """

    number: int
    method: str
    url: str
    rule: str
    source: str
    call: str | None
    ambiguous: bool = False
    secrets: tuple[str, ...] = ()
    approval: str | None = None
    connector: str | None = None


@frozen
class Disconnected:
    number: int
    traffic: Traffic


@frozen
class NetRefused:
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
    """These paths were changed against an `edit` denial, or past what their git filter allows, and are as they were."""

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
    """The workspace's files changed. `call` is None where a background job changed them."""

    snapshot: Snapshot
    paths: tuple[str, ...]
    call: str | None = None


@frozen
class CallEnded:
    """`text` is what the model reads. Where that is a preview, `whole` is the result.

    `shown` lists the files that `text` holds whole. Read it through `files_shown_by`.
    """

    call: str
    outcome: Outcome
    text: str
    background: bool = False
    images: tuple[Image, ...] = ()
    keeps: dict[str, str | None] = field(default_factory=dict)
    whole: str | None = None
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
    """`tree` names the files that were judged. `output` is the typed answer, as JSON. No verdict: a check is broken.

    One that is `carried_over` ends a turn that changed nothing, and repeats what was last said of the same files.
    """

    verdict: Acceptance | None
    results: tuple[CheckResult, ...]
    tree: str | None = None
    output: str | None = None
    proof: Proof | None = None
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


@frozen
class Pushed:
    remote: str
    by: str
    with_record: bool
    request_url: str | None = None


@frozen
class Published:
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
    """The driver lets go. `files` is the whole change so far, if the driver had the workspace open."""

    status: Ending
    reason: str | None = None
    error: str | None = None
    files: tuple[FileChange, ...] | None = None
    sandbox_seconds: float = 0.0


@frozen
class Notified:
    """A webhook was told of the latest stop. `target` names it without its address, which may be a secret."""

    target: str
    error: str | None = None


@frozen
class Commented:
    """A reviewer's remark. The model hears of it only with a revision. `line` counts in the changed file."""

    by: str
    text: str
    path: str | None = None
    line: int | None = None

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.path and self.line else self.path or ""


@frozen
class Rechecked:
    """The checks ran again on `tree`, which is the change merged with `base`, a commit later than the session's own."""

    base: str
    tree: str
    results: tuple[CheckResult, ...]


@frozen
class Reviewed:
    """`commit` is the merge that a server made."""

    action: Literal["merged", "applied", "rejected"]
    by: str
    text: str = ""
    commit: str | None = None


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
}


@frozen
class Entry:
    """An event in its place. `seq` counts from 1, and `at` is in seconds since the epoch."""

    seq: int
    at: float
    event: Event
    hash: str
