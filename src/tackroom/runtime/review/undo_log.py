"""The write-ahead log of commands that change the user's files.

An entry is written before its command begins, and names all that is needed to settle it. It lies in TACKROOM_HOME and
not in the project, so that no repository can bring an entry of its own. Renaming it to `.done` marks the command as
complete. It then stays until the session's journal says so too.

A killed command may also leave a git process that is still at work, or the lock files of one that is not.
"""

import contextlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tackroom.core.errors import GitError, TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import UNDO_LOG, Review
from tackroom.runtime.flock import flock
from tackroom.runtime.host import require_posix
from tackroom.runtime.private_files import read_private, write_private

_WAIT_SECONDS = 30

_GIT_WAIT_SECONDS = 5
_WRITERS = frozenset((b"merge", b"commit", b"push", b"read-tree", b"worktree", b"update-ref"))


@frozen
class Settled:
    """The outcome of settling a command: it has completed, or is undone, or is abandoned."""

    completed: bool
    # What else the user must be told.
    notes: tuple[str, ...] = ()
    # It has not completed, and can no longer be undone.
    abandoned: bool = False

    @property
    def outcome(self) -> str:
        if self.completed:
            return "It is now complete."
        return "It can no longer be undone." if self.abandoned else "Nothing was changed."


class Operation(Protocol):
    """A command that can be finished or undone after a crash. It is a dataclass whose fields are plain JSON."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def root(self) -> str: ...

    def settle(self, *, after_a_kill: bool) -> Settled:
        """Finish a command that was cut off, if it has passed the point of no return, and otherwise undo it."""

    def clean_up(self) -> None:
        """Delete what was kept for undoing it."""


@frozen
class UndoLog:
    """Writes one session's entries in the undo log."""

    home: Path
    session: str
    # What the session's journal must say once the command has completed, if anything.
    review: Review | None = None

    @contextlib.contextmanager
    def all_or_nothing(self, operation: Operation) -> Iterator[None]:
        """Log an operation, run the block, and settle the operation if the block fails.

        The caller holds the working tree's lock. The error then says what became of the operation.
        """
        entry = self.home / UNDO_LOG / f"{self.session}-{secrets.token_hex(4)}.json"
        content = {
            "session": self.session,
            "review": asdict(self.review) if self.review else None,
            "kind": type(operation).__name__,
            "fields": asdict(operation),
        }
        write_private(self.home, entry, content)
        try:
            yield
            entry = mark_done(entry)
        except (TackroomError, OSError) as error:
            settled = _settle(operation, error)
            if not settled.completed:
                operation.clean_up()
                entry.unlink()
                raise GitError("\n".join([str(error), " ".join([settled.outcome, *settled.notes])])) from None
            entry = mark_done(entry)
        operation.clean_up()
        if self.review is None:
            entry.unlink()

    @property
    def has_completed(self) -> bool:
        """Whether a command has completed that the session's journal may not have yet."""
        return bool(self._completed())

    def acknowledge(self) -> None:
        """Delete the entries of completed commands, once the session's journal has them."""
        for entry in self._completed():
            entry.unlink(missing_ok=True)

    def _completed(self) -> list[Path]:
        return list((self.home / UNDO_LOG).glob(f"{self.session}-*.done"))


def _settle(operation: Operation, cause: Exception) -> Settled:
    try:
        return operation.settle(after_a_kill=False)
    except (TackroomError, OSError) as error:
        raise GitError(
            f"{cause}\nUndoing it failed too: {error}\nNothing is lost. Put that right, and the next tackroom "
            "command will undo it."
        ) from None


def mark_done(entry: Path) -> Path:
    return entry.rename(entry.with_suffix(".done"))


def entries(home: Path) -> list[Path]:
    return sorted(path for path in (home / UNDO_LOG).glob("*") if path.suffix in (".json", ".done"))


def read_entry(entry: Path) -> Mapping[str, Any] | None:
    return read_private(entry, "See that `git status` is as you want it in your project, then delete that file.")


@contextlib.contextmanager
def locked(home: Path, root: Path) -> Iterator[None]:
    """Hold the working tree's lock. Raises `GitError` if a command that was cut off there is not settled yet."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        with lock_if_free(root) as is_ours:
            if is_ours:
                _require_settled(home, root)
                yield
                return
        if time.monotonic() > deadline:
            raise GitError(f"Another tackroom command is changing the files in {root}. Try again when it has ended.")
        time.sleep(0.05)


@contextlib.contextmanager
def lock_if_free(root: Path) -> Iterator[bool]:
    require_posix()
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            flock(descriptor, wait=False)
        except BlockingIOError:
            yield False
        else:
            yield True
    finally:
        os.close(descriptor)


def _require_settled(home: Path, root: Path) -> None:
    for entry in entries(home):
        content = read_entry(entry) if entry.suffix == ".json" else None
        if content and content["fields"]["root"] == str(root):
            raise GitError(
                f"A command on session {content['session']} was cut off in {root}, and is not undone yet. "
                "Run this command again."
            )


def wait_for_git(commit: str) -> None:
    """Wait for the git process of a killed command, which has the commit among its arguments.

    git outlives a tackroom that alone was killed, and may yet complete.
    """
    deadline = time.monotonic() + _GIT_WAIT_SECONDS
    while running := [process for process, arguments, _ in _git_processes() if _writes_commit(arguments, commit)]:
        if time.monotonic() > deadline:
            raise GitError(f"git is still at work on it, as process {running[0]}. Let it end, or stop it.")
        time.sleep(0.05)


def _writes_commit(arguments: bytes, commit: str) -> bool:
    return commit.encode() in arguments and not _WRITERS.isdisjoint(arguments.split(b"\0"))


def remove_stale_locks(root: Path, locks: Iterable[Path]) -> None:
    """Delete git's lock files. Raises `GitError` if any git runs in the working tree, since it might hold one."""
    for lock in filter(Path.exists, locks):
        for process, _, directory in _git_processes():
            if directory.is_relative_to(root):
                raise GitError(f"{lock} exists, and git is running there, as process {process}. Let it end.")
        lock.unlink(missing_ok=True)


def _git_processes() -> Iterator[tuple[str, bytes, Path]]:
    """Each git process's id, arguments and current directory."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes() == b"git\n":
                yield process.name, (process / "cmdline").read_bytes(), Path(os.readlink(process / "cwd"))
