"""The workspace protocol and its types: a session's private copy of a project, its snapshots, and its change."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY
from typing import Literal, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupRun, SetupStep
from tackroom.core.sandbox import CommandResult, SandboxHandle

# In TACKROOM_HOME: an entry for each merge, apply, checkout or reject that is under way or was cut off.
UNDO_LOG = "journal/undo"


@frozen
class Snapshot:
    """A commit of the workspace's raw bytes, in a store that the sandbox cannot reach."""

    commit: str
    tree: str


@frozen
class MergeResult:
    """The files that a merge gave: as git stores them, in a commit that is on no branch, and as a snapshot."""

    commit: str
    snapshot: Snapshot


@frozen
class BranchOptions:
    """The user's choice of the revision that a session starts from, and of its branch's name."""

    base: str | None = None
    branch: str | None = None


DEFAULT_BRANCHES = BranchOptions()


@frozen
class Base:
    """The project state that a session's change is on top of: a commit, a commit and uncommitted work, or a directory.

    An update gives the session a new one.
    """

    root: str
    kind: Literal["commit", "dirty", "folder"]
    snapshot: Snapshot
    # None in a plain directory, and in a repository with no commits.
    commit: str | None = None
    # None when HEAD was detached.
    branch: str | None = None
    # The id of the repository's history. Repositories at one path share no objects unless they have the same.
    family: str = ""
    # An id of the repository's .git. By this and `origin`, it is recognised after a move.
    checkout: str = ""
    # A digest of its remote's address.
    origin: str = ""
    # If the project has moved, the path at which it began.
    first_root: str = ""
    # The full ref that the user chose as the change's target. Empty: the target is whichever branch they are on.
    target: str = ""
    # The name that the user chose for the change's branch.
    change_branch: str = ""
    # The user's git identity, as `Name <email>`, if they have configured one.
    author: str = ""
    # The latest update's result. Later commits build on it, since a snapshot lacks what a person may have committed:
    # a submodule's commit, or a file's exact stored form.
    updated: MergeResult | None = None

    def branch_for(self, session: str) -> str:
        """The name of the branch that holds this session's change."""
        return self.change_branch or f"tackroom/{session}"

    @property
    def target_name(self) -> str | None:
        """The short name of the branch that updates come from."""
        return self.target.removeprefix("refs/heads/").removeprefix("refs/remotes/") or self.branch

    @property
    def stored_under(self) -> str:
        """The path that its snapshots are filed under, which never changes."""
        return self.first_root or self.root


@frozen
class FileChange:
    """One changed file. Line counts are None for a binary file."""

    path: str
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int | None
    removed: int | None
    # Where a renamed file was.
    old_path: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.old_path, self.path) if self.old_path else (self.path,)


@frozen
class Branch:
    """A git branch, and the commit at its tip."""

    name: str
    commit: str


@frozen
class CommitText:
    """What a commit's message is written from."""

    _: KW_ONLY
    # The agent's final answers about the work in the commit. With none, the message describes the changed files.
    answers: tuple[str, ...] = ()
    # What the user asked for. The message closes no issue that this does not name.
    request: str = ""
    trailers: tuple[tuple[str, str], ...] = ()
    # `Name <email>`. Empty: tackroom is the author.
    author: str = ""
    # The commit only brings the branch up to date, with whatever resolved the conflicts.
    is_update: bool = False


@frozen
class SetupResult:
    """The result of a setup step."""

    step: SetupStep
    cached: bool
    # None for a step that was cached. One that failed has an exit code other than 0, or none.
    result: CommandResult | None


@frozen
class Conflict:
    """A merge that failed, and the paths that conflict."""

    paths: tuple[str, ...]


# A denial; an edit to an LFS pointer or to ciphertext; a path whose git filter is not set up on this machine;
# attributes that would take an encoded file's filter away; a credential from one of `runtime.files`.
PutBackReason = Literal["policy", "stored_form", "no_filter", "attributes", "secret"]
FILTER_ADVICE = (
    "Fetch LFS files with `git lfs pull`. Set any other filter up and, if it decodes, grant it in `runtime.filters`. "
    "For one that need not run, such as nbstripout: `git config filter.NAME.clean cat`."
)


@frozen
class Undelivered:
    """The agent's edits that are no part of its change: those that were reverted, and those that git ignores."""

    put_back: Mapping[PutBackReason, tuple[str, ...]]
    ignored: tuple[str, ...]


@frozen
class LineRun:
    """Lines from `start` on that one snapshot brought, with six hex digits of a digest for each.

    It is not `exact` where a call that was cancelled may have written them just before that snapshot.
    """

    start: int
    snapshot: str
    digests: str
    exact: bool = True


@frozen
class FileOrigin:
    """A delivered file, and the snapshots that changed it. `runs` is None where it is not mapped by line."""

    path: str
    blob: str
    snapshots: tuple[str, ...]
    runs: tuple[LineRun, ...] | None = None


@frozen
class Delivery:
    """The tree that goes on the branch, and where its lines came from.

    `digests` are of the lines that it adds and removes: since the branch's last commit, and since the start.
    """

    tree: str
    origins: tuple[FileOrigin, ...]
    digests: tuple[str, ...]


@frozen
class Review:
    """A reviewer's decision on the change whose snapshot had `tree`."""

    action: Literal["merged", "applied", "rejected"]
    by: str
    text: str
    tree: str


class Workspace(Protocol):
    """A session's private copy of a project, with its sandbox and its snapshots."""

    @property
    def sandbox(self) -> SandboxHandle:
        """The session's sandbox. It starts on first use, and again on the next use after it has died."""

    @property
    def sandbox_seconds(self) -> float:
        """How long this object's sandboxes have been running, those of checks included."""

    @property
    def clones(self) -> "Clones":
        """The fresh clones in which checks run."""

    async def snapshot(self, label: str) -> tuple[Snapshot, tuple[str, ...]] | None:
        """Save the files durably. Gives the paths that differ from the snapshot before, or None if none does."""

    def take_undelivered(self, written: Collection[str] = ()) -> Undelivered:
        """What snapshots have reverted since this was last called, and what the last one left out.

        `written` are the paths that file tools were aimed at, from the root.
        """

    @property
    def bytes_saved(self) -> int:
        """How much content this object's snapshots have taken in."""

    async def additions(self, snapshot: Snapshot, since: Snapshot) -> tuple[int, int]:
        """How many files are new, and their size in bytes."""

    async def restore(self, snapshot: Snapshot) -> None:
        """End the sandbox and make the files exactly as they were, from nothing if need be."""

    def fresh(self, snapshot: Snapshot) -> AbstractAsyncContextManager[SandboxHandle]:
        """A new, throwaway sandbox that holds this snapshot and nothing else that the agent made."""

    async def changes(
        self, snapshot: Snapshot, since: Snapshot | None = None, *, renames: bool = False
    ) -> tuple[FileChange, ...]:
        """How this snapshot differs from another. By default that is the base's, which gives the agent's part.

        Without `renames`, a renamed file is a deletion and an addition, as rules about paths must see it.
        """

    async def patch(self, snapshot: Snapshot, since: Snapshot) -> str: ...

    async def merged(self, ours: Snapshot, theirs: Snapshot, origin: Snapshot) -> Snapshot | Conflict:
        """A durable snapshot with what both have changed since `origin`. The files are left alone."""

    async def delivery(self, snapshot: Snapshot, previous: Branch | None, saved: Collection[str]) -> Delivery | None:
        """What `publish` will commit. `saved` are the snapshots in the journal. None where there is no repository."""

    async def encrypting_filters(self, snapshot: Snapshot) -> list[str]:
        """The names of the project's git filters that may be there to keep content out of git."""

    async def put_record(self, record: bytes, *, has_content: bool) -> str:
        """Commit a record to the session's record ref in the user's repository."""

    async def publish(
        self, snapshot: Snapshot, text: CommitText, previous: Branch | None, dropped: Collection[str] = ()
    ) -> Branch | None:
        """Put the snapshot on the session's branch in the user's repository. None where there is no repository.

        `previous` is the commit to build on, and `dropped` are earlier ones that the branch is to lose. Publishing
        again after a crash is harmless.
        """

    async def close(self) -> None:
        """End every process of the sandbox. The files stay."""


@frozen
class InstallRequest:
    """A setup step that would run on the agent's files, with hosts that the agent does not have.

    `tree` names those files, and `diff` shows how they differ from the user's.
    """

    command: str
    hosts: tuple[str, ...]
    tree: str
    diff: str


class InstallNeedsApproval(Exception):
    """The step failed with the agent's own network, and was refused a host that a person can open for it."""

    def __init__(self, request: InstallRequest) -> None:
        super().__init__(request.command)
        self.request = request


class SetupFailed(Exception):
    """A setup step does not work on these files. `refused` are the hosts that it could not reach."""

    def __init__(self, command: str, result: CommandResult, refused: tuple[str, ...]) -> None:
        super().__init__(command)
        self.command = command
        self.result = result
        self.refused = refused


@frozen
class CommitPlan:
    """How a snapshot becomes a commit: on top of `previous` or else of `origin`, whose commit is `TACKROOM_BASE`."""

    origin: Snapshot
    text: CommitText = CommitText()
    previous: Branch | None = None


class Clone(Protocol):
    """A fresh clone of a snapshot, in a throwaway sandbox."""

    @property
    def sandbox(self) -> SandboxHandle: ...

    @property
    def exports(self) -> str:
        """Shell code that gives a command the clone's own environment variables."""

    @property
    def rebuilt(self) -> tuple[SetupRun, ...]:
        """The setup steps that were made from other files than the user's."""

    @property
    def is_overlay(self) -> bool:
        """Whether its files are mounted copy-on-write. There the system call that renames a directory can fail."""

    async def places_written(self) -> Sequence[str]:
        """Paths that start with a dot, at or under which lies all that commands have written in the project."""

    async def rewritten(self) -> dict[str, str]:
        """Each tracked file that commands have changed or deleted since the last call, with a digest of it now."""


class Clones(Protocol):
    """Makes and reads the fresh clones in which checks run.

    Paths are from the project's root, decoded as `os.fsdecode` does.
    """

    def open(
        self,
        snapshot: Snapshot,
        plan: CommitPlan,
        is_approved: Callable[[InstallRequest], bool],
        *,
        as_copy: bool = False,
    ) -> AbstractAsyncContextManager[Clone]:
        """A throwaway sandbox with a checkout of the commit that `publish` would make, and what `setup` makes of it.

        With `as_copy` it is never an overlay. It raises `SetupFailed` or `InstallNeedsApproval`.
        """

    async def files(self, snapshot: Snapshot) -> dict[str, str]:
        """Each path, with a text that differs whenever the file's content or mode does."""

    async def read(self, snapshot: Snapshot, paths: Collection[str]) -> dict[str, bytes]:
        """Those of the paths that are regular files, and small enough to be configuration or source."""

    async def combined(
        self, snapshot: Snapshot, other: Snapshot, paths: Collection[str], contents: Mapping[str, bytes]
    ) -> Snapshot:
        """The snapshot with these paths as `other` has or lacks them, and these contents."""

    async def cached(self, snapshot: Snapshot, question: str, answer: Callable[[], Awaitable[tuple[str, bool]]]) -> str:
        """An answer about these files in this sandbox, shared by sessions. `answer` also says whether to keep it."""
