"""A session's private copy of a project, and the change that comes of it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupStep
from tackroom.core.sandbox import CommandResult, SandboxHandle


@frozen
class Snapshot:
    """A commit of the workspace's raw bytes, in a store that the sandbox cannot reach."""

    commit: str
    tree: str


@frozen
class Base:
    """Where a session's files came from: `commit` alone, `commit` and uncommitted work, or a plain folder.

    `commit` is None in a folder, and in a repository with no commits. `branch` is None when HEAD was detached.
    Repositories at one path share no objects unless they have one `family`.
    """

    root: str
    kind: Literal["commit", "dirty", "folder"]
    snapshot: Snapshot
    commit: str | None = None
    branch: str | None = None
    family: str = ""


@frozen
class FileChange:
    """Line counts are None for a binary file. A rename is a deletion and an addition."""

    path: str
    status: Literal["added", "modified", "deleted"]
    added: int | None
    removed: int | None


@frozen
class Branch:
    name: str
    commit: str


def branch_name(session: str) -> str:
    return f"tackroom/{session}"


@frozen
class SetupResult:
    """`result` is None for a step that was cached. One that failed has an exit code other than 0, or none."""

    step: SetupStep
    cached: bool
    result: CommandResult | None


@frozen
class Conflict:
    paths: tuple[str, ...]


class Workspace(Protocol):
    @property
    def sandbox(self) -> SandboxHandle:
        """The session's sandbox. It starts on first use, and again on the next use after it has died."""

    @property
    def sandbox_seconds(self) -> float:
        """How long this object's sandboxes have been running, those of checks included."""

    async def snapshot(self, label: str) -> tuple[Snapshot, tuple[str, ...]] | None:
        """Save the files durably. Gives the paths that differ from the snapshot before, or None if none does."""

    def take_put_back(self) -> tuple[str, ...]:
        """The denied paths that snapshots have found changed and put back, since this was last called."""

    async def restore(self, snapshot: Snapshot) -> None:
        """End the sandbox and make the files exactly as they were, from nothing if need be."""

    def fresh(self, snapshot: Snapshot) -> AbstractAsyncContextManager[SandboxHandle]:
        """A new, throwaway sandbox that holds this snapshot and nothing else that the agent made."""

    async def changes(self, snapshot: Snapshot, since: Snapshot | None = None) -> tuple[FileChange, ...]:
        """How this snapshot differs from another. By default that is the base's, which gives the agent's part."""

    async def patch(self, snapshot: Snapshot, since: Snapshot) -> str: ...

    async def merged(self, ours: Snapshot, theirs: Snapshot, origin: Snapshot) -> Snapshot | Conflict:
        """A durable snapshot with what both have changed since `origin`. The files are left alone."""

    async def branch_tree(self, snapshot: Snapshot) -> str | None:
        """The tree that `publish` will commit. None where there is no repository."""

    async def put_record(self, content: bytes, reaches: Sequence[str]) -> str:
        """Commit it to the session's record ref in the user's repository, with those commits as parents."""

    async def publish(self, snapshot: Snapshot, message: str, previous: Branch | None) -> Branch | None:
        """Put the snapshot on the session's branch in the user's repository. None where there is no repository.

        `previous` is what was last published. Publishing again after a crash is harmless.
        """

    async def close(self) -> None:
        """End every process of the sandbox. The files stay."""
