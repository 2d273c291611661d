"""The write-ahead log of commands that change the user's files.

An entry is written before its command begins, and names all that is needed to settle it. It lies in TACKROOM_HOME and
not in the project, so that no repository can bring an entry of its own. Renaming it to `.done` marks the command as
complete. It then stays until the session's journal says so too.
"""

import contextlib
import fcntl
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tackroom.core.errors import GitError, TackroomError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import UNDO_LOG, Review
from tackroom.runtime.private_files import read_private, write_private

_WAIT_SECONDS = 30


@frozen
class Settled:
    """Whether the command has completed, and what else the user must be told. If not, it is undone or `abandoned`."""

    completed: bool
    notes: tuple[str, ...] = ()
    abandoned: bool = False

    @property
    def outcome(self) -> str:
        if self.completed:
            return "It is now complete."
        return "It can no longer be undone." if self.abandoned else "Nothing was changed."


class Operation(Protocol):
    """A dataclass whose fields are plain JSON."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def root(self) -> str: ...

    def settle(self, *, after_a_kill: bool) -> Settled:
        """Finish a command that was cut off, if it has passed the point of no return, and otherwise undo it."""

    def clean_up(self) -> None:
        """Delete what was kept for undoing it."""


@frozen
class UndoLog:
    """`review` is what the session's journal must say once the command has completed, if anything."""

    home: Path
    session: str
    review: Review | None = None

    @contextlib.contextmanager
    def all_or_nothing(self, operation: Operation) -> Iterator[None]:
        """The caller holds the working tree's lock. If the block fails, the error says truly what became of it."""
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
        """The session's journal now has its completed commands."""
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
    """Be the only command at work in this working tree. None may begin over one that was cut off."""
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
    descriptor = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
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
