"""The sandbox backend protocol: the interface between the runtime and one kind of sandbox.

A backend lays out a file system, starts the supervisor in it, and hands over the supervisor's stdio. Commands and files
all cross that one pipe, so nothing else differs from one backend to the next.
"""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import field
from pathlib import Path
from typing import Protocol, runtime_checkable

from tackroom.core.frozen import frozen
from tackroom.core.grants import Enforcement, Grants

# The sessions that this task holds on a shared store, each with its epoch. A later owner of a session has a higher one.
held_epochs: ContextVar[tuple[tuple[str, int], ...]] = ContextVar("held_epochs", default=())


@frozen
class Finding:
    """The result of one check that `doctor` made. `fix` is None when there is nothing to do."""

    name: str
    ok: bool
    detail: str
    fix: str | None = None


@frozen
class Layer:
    """A host directory, mounted copy-on-write: at `target` in the project, or with no target as the home directory."""

    source: Path
    target: str | None


class Overlay(Protocol):
    """A shared checkout, over which a sandbox's own files are mounted copy-on-write."""

    @property
    def lower(self) -> Path:
        """The checkout's directory, which never changes."""

    def socket_for_mount(self) -> int:
        """A socket for the supervisor to inherit. It sends a descriptor of the mounted project there."""

    def finish_mounting(self) -> None:
        """Make the mount ready for commands, once the supervisor has sent that. It blocks."""


@frozen
class SandboxSpec:
    """The files, grants and ports of one sandbox. All paths are the host's.

    `files` is the private copy of the project at `project`. `dependencies` are directories of the project, relative to
    it, that the sandbox sees at the same place and can never change on the host. `history` holds git objects, to be
    mounted read-only. `state` is the backend's own, and outlives a restart. Nothing under `hidden` may be visible.

    `layers` hold what `setup` made, and take the place of a dependency with the same target. `home`, where set, is a
    writable directory to be the home directory, so that a `setup` step can fill it. Of `grants`, a backend enforces
    `mounts`, `resources`, `image` and `oci_runtime`, and refuses to start if it cannot. `door_ports` are the egress
    ports on which the supervisor will listen, and None for a sandbox with no egress. `session` is whose sandbox it is,
    so that a backend whose sandboxes can outlive their driver finds those that an earlier one left.

    Only an `OverlayBackend` is given an `overlay`. Then `files` holds only what differs from that.
    """

    project: Path
    files: Path
    state: Path
    dependencies: tuple[str, ...] = ()
    history: Path | None = None
    hidden: tuple[Path, ...] = ()
    layers: tuple[Layer, ...] = ()
    home: Path | None = None
    grants: Grants = field(default_factory=Grants)
    door_ports: tuple[int, ...] | None = None
    session: str | None = None
    overlay: Overlay | None = None


class Connection(Protocol):
    """The pipe to the supervisor of a started sandbox."""

    @property
    def environment(self) -> Mapping[str, str]:
        """All the environment variables that a command gets."""

    @property
    def enforced(self) -> tuple[Enforcement, ...]:
        """The limits and guards that are in force."""

    async def breaches(self) -> Mapping[str, int]:
        """How often so far the `memory` limit has killed a process, and the `processes` limit has refused one."""

    async def pull(self, *, everything: bool = False) -> None:
        """Bring `spec.files` on the host up to date with the sandbox. If they are one directory, this does nothing.

        It leaves out dependencies and layers. With `everything`, it leaves out nothing, and brings `spec.home` too.
        """

    async def send(self, data: bytes) -> None:
        """Write to its stdin, in one piece. Raises `OSError` once it has gone."""

    async def receive(self, size: int) -> bytes:
        """Exactly `size` bytes of its stdout. Raises `EOFError` or `OSError` once it has gone."""

    async def close(self) -> None:
        """Return when every process of the sandbox has ended. Closing twice is harmless."""

    def failure(self) -> str:
        """The cause and the fix, for a supervisor that was closed without ever having answered."""


class SandboxBackend(Protocol):
    """A kind of sandbox. It lays out the files, starts Python in them, and hands over that process's stdio."""

    @property
    def name(self) -> str: ...

    @property
    def shows_host(self) -> bool:
        """Whether commands run the host's own programs, so that the project's dependency directories are of use."""

    def root(self, spec: SandboxSpec) -> str:
        """Where commands see `spec.files`."""

    def history(self, spec: SandboxSpec) -> str:
        """Where commands see `spec.history`."""

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        """Run Python 3.8 or later with these arguments in a new sandbox, or raise `SandboxError`."""

    async def diagnose(self) -> tuple[Finding, ...]:
        """Whether this machine can run such a sandbox, found by trying."""


@runtime_checkable
class OverlayBackend(Protocol):
    """What a backend also has if it can mount a project as an overlay. Any other gets a whole copy."""

    @property
    def user(self) -> tuple[int, int]:
        """The user and the group that own the project's files, as commands see them."""

    def can_overlay(self, directory: Path) -> bool:
        """Whether overlays work on the file system of this directory, in which it may keep its answer."""
