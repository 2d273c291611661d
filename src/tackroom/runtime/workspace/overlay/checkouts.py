"""The shared checkouts: the files of one tree each, which are written once and then only read.

A checkout also serves the trees that are close to it, since a layer can hold the difference. So a repository that moves
on gets a new checkout now and then, and not for each commit. They are a cache, under `work/`. One that is in use is
locked, and is never removed.
"""

import contextlib
import os
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tackroom.core.errors import GitError
from tackroom.runtime import safe_files
from tackroom.runtime.flock import flock
from tackroom.runtime.git.command import Git, join, split
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.agent_index import with_owner

# A checkout serves a tree that differs from it in at most one file of so many.
NEAR = 50
KEPT_FOR_EACH_PROJECT = 3
KEPT_SECONDS = 14 * 86400
# A program that cleans out old files may have been through one. It is compared with its index at most this often.
_TRUSTED_SECONDS = 3600
_LOCK = "in-use"
_VERIFIED = "verified"


def checkouts_directory(store: SnapshotStore) -> Path:
    return store.directory.parents[2] / "work/bases" / store.directory.name


class SharedCheckout:
    """A checkout that this process has locked against removal, until `release`."""

    def __init__(self, directory: Path, lock: IO[bytes]) -> None:
        self.tree = directory.name
        self.files = directory / "files"
        # An index of the tree, with each file's status as a sandbox sees it, so that its git need not read the files.
        self.index = directory / "index"
        # An index of the .gitignore files alone, marked so that git reads from it those that a work tree lacks.
        self.ignore_index = directory / "ignore-index"
        # It also runs for a workspace that failed to open, which nobody closes.
        self.release = weakref.finalize(self, lock.close)

    @classmethod
    def of(cls, store: SnapshotStore, tree: str) -> "SharedCheckout | None":
        """The checkout of exactly this tree, if it is there and whole."""
        directory = checkouts_directory(store) / tree
        try:
            lock = (directory / _LOCK).open("rb")
        except FileNotFoundError:
            return None
        flock(lock, shared=True)
        checkout = cls(directory, lock)
        with contextlib.suppress(FileNotFoundError):
            # It may have been removed while this waited for the lock.
            if os.path.samestat(os.fstat(lock.fileno()), (directory / _LOCK).stat()) and checkout._is_whole(store):
                os.utime(lock.fileno())
                return checkout
        lock.close()
        return None

    def _is_whole(self, store: SnapshotStore) -> bool:
        mark = self.files.with_name(_VERIFIED)
        if abs(time.time() - mark.stat().st_mtime) < _TRUSTED_SECONDS:
            return True
        if not (self.files.is_dir() and self.index.exists() and self.ignore_index.exists()):
            return False
        # The index names the sandbox's user as the files' owner.
        git = store.git.on(self.files, self.index).configured({"core.checkStat": "minimal"})
        if git.maybe("diff-files", "--quiet") is None or git.maybe("ls-files", "-o", "--directory") != "":
            return False
        mark.touch()
        return True


def checkout_for(store: SnapshotStore, tree: str, owner: tuple[int, int]) -> SharedCheckout | None:
    """A checkout that serves a tree. The caller holds the objects' lock.

    `owner` is the user and the group that a sandbox runs as. It is None where a damaged checkout is still in use.
    """
    directory = checkouts_directory(store)
    if found := SharedCheckout.of(store, tree):
        return found
    directory.mkdir(parents=True, exist_ok=True)
    # Sessions that begin at once wait for the first of them.
    with (directory / "lock").open("w") as lock:
        flock(lock)
        for each in _latest_first(directory):
            with contextlib.suppress(GitError):
                is_near = len(store.differing(each.name, tree)) <= store.count_files(tree) // NEAR
                if is_near and (found := SharedCheckout.of(store, each.name)):
                    return found
        if (directory / tree).exists() and not _remove_if_unused(directory / tree):
            return None
        _write(store, tree, directory, owner)
        found = SharedCheckout.of(store, tree)
        for each in _latest_first(directory)[KEPT_FOR_EACH_PROJECT:]:
            _remove_if_unused(each)
    remove_old(directory.parents[2])
    return found


def remove_old(home: Path, seconds: float = KEPT_SECONDS) -> None:
    """Delete the checkouts, of any project, that have not been used for so long."""
    for lock in list(home.glob(f"work/bases/*/*/{_LOCK}")):
        if not lock.parent.name.startswith(".") and _last_used(lock.parent) < time.time() - seconds:
            _remove_if_unused(lock.parent)


@contextlib.contextmanager
def only_those_in_use(store: SnapshotStore) -> Iterator[None]:
    """Delete a project's checkouts, which may hold a deleted session's files. The caller has the objects' lock alone.

    The trees of those in use have refs during the block, since layers are still compared with them.
    """
    in_use = [each.name for each in _latest_first(checkouts_directory(store)) if not _remove_if_unused(each)]
    safe_files.remove(store.snapshots / "refs/checkouts")
    try:
        for tree in in_use:
            store.git.attempt("update-ref", f"refs/checkouts/{tree}", tree)
        yield
    finally:
        safe_files.remove(store.snapshots / "refs/checkouts")


def _latest_first(directory: Path) -> list[Path]:
    return sorted(directory.glob("[0-9a-f]*"), key=_last_used, reverse=True)


def _last_used(checkout: Path) -> float:
    with contextlib.suppress(FileNotFoundError):
        return (checkout / _LOCK).stat().st_mtime
    return 0


def _remove_if_unused(checkout: Path) -> bool:
    # Its name goes first, so that a crash leaves no part of it to be taken for the whole.
    removed = checkout.with_name(f".removed-{checkout.name}")
    try:
        with (checkout / _LOCK).open("ab") as lock:
            flock(lock, wait=False)
            safe_files.remove(removed)
            checkout.rename(removed)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        return True
    with contextlib.suppress(FileNotFoundError):
        safe_files.remove(removed)
    return True


def _write(store: SnapshotStore, tree: str, directory: Path, owner: tuple[int, int]) -> None:
    # The git of a process that was killed may still be writing its draft, so each draft has a name of its own.
    for left_by_a_crash in directory.glob(".*"):
        with contextlib.suppress(OSError):
            safe_files.remove(left_by_a_crash)
    draft = Path(tempfile.mkdtemp(dir=directory, prefix=".draft-"))
    (draft / "files").mkdir()
    git = store.git.on(draft / "files", draft / "index")
    git.configured({"checkout.workers": "0"}).run("read-tree", "--reset", "-u", tree)
    _write_ignore_index(store, tree, git, draft / "ignore-index")
    (draft / "index").write_bytes(with_owner((draft / "index").read_bytes(), store.algorithm, owner))
    for name in (_LOCK, _VERIFIED):
        (draft / name).touch()
    # Nothing compares these files with the tree at each use, so a power cut must not leave them empty.
    subprocess.run(["sync", "-f", draft], stdin=subprocess.DEVNULL, check=True)
    draft.rename(directory / tree)


def _write_ignore_index(store: SnapshotStore, tree: str, checkout: Git, index: Path) -> None:
    blobs = store.blobs(tree, split(checkout.run("ls-files", "-z", "--", ":(glob)**/.gitignore")))
    # git does not follow a .gitignore that is a link, and from an index it would take the target's name for a pattern.
    regular = {path: blob for path, blob in blobs.items() if blob.mode in safe_files.REGULAR}
    git = checkout.using(GIT_INDEX_FILE=index)
    git.run("read-tree", "--empty")
    store.edit_index(git, regular)
    git.run("update-index", "--skip-worktree", "-z", "--stdin", data=join(regular))
