"""What judging needs from a workspace: fresh clones of its snapshots, each after `setup`."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupRun
from tackroom.core.sandbox import CommandResult, SandboxHandle
from tackroom.core.workspace import Branch, Snapshot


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
    subject: str
    previous: Branch | None = None


class Clone(Protocol):
    @property
    def sandbox(self) -> SandboxHandle: ...

    @property
    def exports(self) -> str:
        """Shell code that gives a command the clone's own environment variables."""

    @property
    def rebuilt(self) -> tuple[SetupRun, ...]:
        """The setup steps that were made from other files than the user's."""

    async def rewritten(self) -> dict[str, str]:
        """Each tracked file that commands have changed or deleted since the last call, with a digest of it now."""


class Clones(Protocol):
    """Paths are from the project's root, decoded as `os.fsdecode` does."""

    def open(
        self, snapshot: Snapshot, plan: CommitPlan, is_approved: Callable[[InstallRequest], bool]
    ) -> AbstractAsyncContextManager[Clone]:
        """A throwaway sandbox with a checkout of the commit that `publish` would make, and what `setup` makes of it.

        It raises `SetupFailed` or `InstallNeedsApproval`.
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
