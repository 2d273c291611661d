"""The parts of a session's state that are about its change: the files, the verdict, the delivery and the review."""

import json
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tackroom.core.checks import CheckResult
from tackroom.core.config.agent import RecordMode
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.core.updates import FileConflict
from tackroom.core.workspace import Branch, FileChange, Snapshot
from tackroom.journal import events as e

_IMAGES_KEPT = 50


@frozen
class SeenImage:
    """An image file that the agent read, with the tree of its files at the time."""

    image: Image
    call: str
    tree: str | None


@dataclass(slots=True)
class WorkspaceState:
    """The workspace's latest snapshot, and how it differs from the base."""

    snapshot: Snapshot | None = None
    # The paths that differ from the base. `files` has their line counts, as of the last stop.
    changed: set[str] = field(default_factory=set)
    files: tuple[FileChange, ...] = ()
    # A command was left running in the background.
    has_jobs: bool = False
    # By path, the latest last. A review shows those that the agent attaches.
    images: dict[str, SeenImage] = field(default_factory=dict)

    def note_image(self, arguments: str, event: e.CallEnded) -> None:
        """Keep the image that a `read` call with these arguments gave."""
        # A record without its content has no arguments.
        with suppress(ValueError, TypeError, KeyError):
            path = posixpath.normpath(json.loads(arguments)["path"])
            self.images.pop(path, None)
            self.images[path] = SeenImage(event.images[0], event.call, self.snapshot.tree if self.snapshot else None)
        if len(self.images) > _IMAGES_KEPT:
            del self.images[next(iter(self.images))]

    def apply(self, event: e.Saved | e.Updated | e.Stopped) -> None:
        match event:
            case e.Saved():
                self.snapshot = event.snapshot
                self.changed.update(event.paths)
            case e.Updated():
                self.snapshot = event.snapshot
                self.set_files(event.files)
            case e.Stopped() if event.files is not None:
                self.set_files(event.files)

    def set_files(self, files: tuple[FileChange, ...]) -> None:
        self.files = files
        self.changed = {path for file in files for path in file.paths}


@dataclass(slots=True)
class UpdateState:
    """What updates have brought into the session, and what is still to be done about it."""

    events: list[e.Updated] = field(default_factory=list)
    # Those that the model has not been told of, and the checks that had failed on the merged tree before them.
    untold: list[e.Updated] = field(default_factory=list)
    failures: tuple[CheckResult, ...] = ()
    # They stay until the checks find no marker left.
    conflicts: list[FileConflict] = field(default_factory=list)
    # The paths that a person changed, and the agent has not changed since. The agent does not answer for those edits.
    by_hand: set[str] = field(default_factory=set)

    def apply(self, event: e.Updated | e.Saved | e.Checked) -> None:
        match event:
            case e.Updated():
                self.events.append(event)
                self.untold.append(event)
                self.conflicts += event.conflicts
                self.by_hand.update(event.by_hand)
            case e.Saved():
                self.by_hand.difference_update(event.paths)
            case e.Checked() if all(result.kind != "conflict" for result in event.results):
                self.conflicts = []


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


@frozen
class Round:
    """One version of the change that was put up for review: the first, or what a revision or an update made of it."""

    snapshot: Snapshot
    # The base's snapshot at that time.
    origin: Snapshot
    # None where there is no repository.
    commit: str | None
    # The agent's answers about its work in this round. A clean update has none.
    answers: tuple[str, ...]


@dataclass(slots=True)
class DeliveryState:
    """The progress of the present answer towards a branch and a record."""

    # The hash of the event that sealed the present answer, and whether the record in git has been brought up to it.
    seal: str | None = None
    recorded: bool = False
    # What the record of the latest seal holds. One that is `local` never leaves the machine.
    record: RecordMode = "local"
    may_post_answer: bool = False
    published: e.Published | None = None
    rounds: list[Round] = field(default_factory=list)
    # The commit that the next one goes on top of: the last that was published, or a person's that was taken in.
    head: Branch | None = None
    # The tip that an update last took in from a person, if any, and then each commit that was published after it.
    since_taken_in: list[str] = field(default_factory=list)
    # For each seal, the place in `rounds` of the files that it covers. A follow-up that edits nothing is sealed too.
    sealed_rounds: dict[str, int] = field(default_factory=dict)
    # The session's commits that are no longer in the branch's history.
    dropped: set[str] = field(default_factory=set)
    # What the branch lacks: an update, whatever the user's latest message brings, the agent's latest edits, and the
    # work of dropped rounds, by their answers.
    lacks_update: bool = False
    lacks_revision: bool = False
    lacks_edits: bool = False
    lacks_answers: tuple[str, ...] = ()

    def answers_for(self, latest: str | None) -> tuple[str, ...]:
        """The answers that describe the next commit. `latest` is the one that the agent has just given."""
        if latest and self.lacks_edits:
            return (*self.lacks_answers, latest)
        return self.lacks_answers

    def publish(self, event: e.Published, snapshot: Snapshot, origin: Snapshot, answer: str | None) -> None:
        commit = event.branch.commit if event.branch else None
        self.rounds.append(Round(snapshot, origin, commit, self.answers_for(answer)))
        if commit and self.since_taken_in:
            self.since_taken_in.append(commit)
        if self.seal:
            self.sealed_rounds[self.seal] = len(self.rounds) - 1
        self.published = event
        self.head = event.branch
        self.lacks_update = False
        self.lacks_revision = False
        self.lacks_edits = False
        self.lacks_answers = ()

    def update(self, event: e.Updated, branch: str, *, was_merged: bool) -> None:
        self.seal = None
        self.head = Branch(branch, event.head) if event.head else None
        dropped = (each for each in self.rounds if each.commit in event.dropped and not was_merged)
        self.lacks_answers = (*(answer for each in dropped for answer in each.answers), *self.lacks_answers)
        self.dropped.update(event.dropped)
        if event.head and any(each.source == "branch" for each in event.incoming):
            self.since_taken_in = [event.head]
        if self.published and was_merged and not event.files:
            # The base now holds all of the change, so there is nothing to commit until the agent does more.
            self.published = replace(self.published, tree=event.snapshot.tree)
        elif self.published:
            self.lacks_update = True

    def rounds_sealed_by(self, seals: Iterable[str]) -> list[Round]:
        """The rounds that these seals cover, oldest first."""
        places = {self.sealed_rounds[seal] for seal in seals if seal in self.sealed_rounds}
        return [self.rounds[place] for place in sorted(places)]

    def seal_with(self, entry_hash: str, event: e.RecordSealed, first_mode: RecordMode, *, is_published: bool) -> None:
        if is_published:
            self.sealed_rounds[entry_hash] = len(self.rounds) - 1
        self.seal = entry_hash
        self.recorded = False
        self.may_post_answer = event.may_post_answer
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
    # What the user last merged or applied, and the base's snapshot at that time.
    taken: Snapshot | None = None
    taken_from: Snapshot | None = None

    def apply(
        self,
        event: e.Published | e.Commented | e.Rechecked | e.Reviewed | e.Reopened,
        snapshot: Snapshot | None,
        origin: Snapshot | None,
    ) -> None:
        match event:
            case e.Published():
                self.reviewed = None
                self.rechecked = None
            case e.Reopened():
                self.reviewed = None
            case e.Commented():
                self.comments.append(event)
            case e.Rechecked():
                self.rechecked = event
            case e.Reviewed():
                self.reviewed = event
                self.reviewed_tree = snapshot.tree if snapshot else None
                if event.action != "rejected":
                    self.taken = snapshot
                    self.taken_from = origin
