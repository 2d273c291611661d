"""What a killed command leaves of git: a process that is still at work, and the lock files of one that is not."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from tackroom.core.errors import GitError

_WAIT_SECONDS = 5
_WRITERS = frozenset((b"merge", b"push", b"read-tree", b"worktree", b"update-ref"))


def wait_for_git(commit: str) -> None:
    """git outlives a tackroom that alone was killed, and may yet complete. It has the commit among its arguments."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while running := [process for process, arguments, _ in _running() if _is_ours(arguments, commit)]:
        if time.monotonic() > deadline:
            raise GitError(f"git is still at work on it, as process {running[0]}. Let it end, or stop it.")
        time.sleep(0.05)


def _is_ours(arguments: bytes, commit: str) -> bool:
    return commit.encode() in arguments and not _WRITERS.isdisjoint(arguments.split(b"\0"))


def remove_stale_locks(root: Path, locks: Iterable[Path]) -> None:
    """A lock is stale only if no git runs in the working tree, since any of them might hold it."""
    for lock in filter(Path.exists, locks):
        for process, _, directory in _running():
            if directory.is_relative_to(root):
                raise GitError(f"{lock} exists, and git is running there, as process {process}. Let it end.")
        lock.unlink(missing_ok=True)


def _running() -> Iterator[tuple[str, bytes, Path]]:
    """Each git process's id, arguments and current directory."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "comm").read_bytes() == b"git\n":
                yield process.name, (process / "cmdline").read_bytes(), Path(os.readlink(process / "cwd"))
