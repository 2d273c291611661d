"""The parts of a session's state that are about its change: the files, the verdict, the delivery and the review."""

from dataclasses import dataclass, field

from tackroom.core.config.agent import RecordMode
from tackroom.core.workspace import FileChange, Snapshot
from tackroom.journal import events as e


@dataclass(slots=True)
class WorkspaceState:
    """The workspace's latest snapshot, and how it differs from the base."""

    snapshot: Snapshot | None = None
    # The paths that differ from the base. `files` has their line counts, as of the last stop.
    changed: set[str] = field(default_factory=set)
    files: tuple[FileChange, ...] = ()
    # A command was left running in the background.
    has_jobs: bool = False

    def apply(self, event: e.Saved | e.Stopped) -> None:
        match event:
            case e.Saved():
                self.snapshot = event.snapshot
                self.changed.update(event.paths)
            case e.Stopped() if event.files is not None:
                self.files = event.files
                self.changed = {file.path for file in event.files}


@dataclass(slots=True)
class VerdictState:
    """The contract's verdicts on the session's work."""

    # The verdict on the present answer.
    checked: e.Checked | None = None
    # It stays through a revision, to say why there was one.
    last_checked: e.Checked | None = None
    # The latest verdict under the present contract. It outlasts the user's next message.
    judged: e.Checked | None = None
    # The call that code has made since then, which is a judge's.
    judging: str | None = None

    def apply(self, event: e.Checked) -> None:
        self.checked = event
        self.last_checked = event
        self.judged = event if event.verdict else None
        self.judging = None

    def resume(self, *, contract_changed: bool) -> None:
        """Drop the verdict if the contract has changed, or if its checks came to none."""
        if contract_changed:
            self.judged = None
        if contract_changed or (self.checked and self.checked.verdict is None):
            self.checked = None


@dataclass(slots=True)
class DeliveryState:
    """The progress of the present answer towards a branch and a record."""

    # The hash of the event that sealed the present answer, and whether the record in git has been brought up to it.
    seal: str | None = None
    recorded: bool = False
    # What the record of the latest seal holds. One that is `local` never leaves the machine.
    record: RecordMode = "local"
    published: e.Published | None = None

    def seal_with(self, entry_hash: str, event: e.RecordSealed, first_mode: RecordMode) -> None:
        self.seal = entry_hash
        self.recorded = False
        # A seal that names no mode left out content only if the session began so, and took all else along.
        self.record = event.record or ("digests" if first_mode == "digests" else "local")


@dataclass(slots=True)
class ReviewState:
    """The reviewers' comments and decisions on the published change."""

    # Those that no revision has carried yet.
    comments: list[e.Commented] = field(default_factory=list)
    rechecked: e.Rechecked | None = None
    reviewed: e.Reviewed | None = None
    reviewed_tree: str | None = None
    # What the user last merged or applied.
    taken: Snapshot | None = None

    def apply(self, event: e.Published | e.Commented | e.Rechecked | e.Reviewed, snapshot: Snapshot | None) -> None:
        match event:
            case e.Published():
                self.reviewed = None
                self.rechecked = None
            case e.Commented():
                self.comments.append(event)
            case e.Rechecked():
                self.rechecked = event
            case e.Reviewed():
                self.reviewed = event
                self.reviewed_tree = snapshot.tree if snapshot else None
                if event.action != "rejected":
                    self.taken = snapshot
