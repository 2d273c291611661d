"""Measuring the store, and freeing the snapshots of sessions that are gone."""

import contextlib
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from tackroom.core.workspace import Base
from tackroom.runtime import safe_files
from tackroom.runtime.git.history_views import drop_views
from tackroom.runtime.git.snapshot_store import SnapshotStore, objects_lock
from tackroom.runtime.host import is_posix
from tackroom.runtime.workspace.overlay.checkouts import only_those_in_use


def size_of(directory: Path) -> int:
    """The bytes in a directory. A file with several hard links counts once."""
    sizes = {}
    for top, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(top, name))
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def size_of_store(home: Path) -> int:
    """The bytes that sessions take. Memory, knowledge, shared checkouts and the cache of `setup` do not count."""
    return size_of(home / "journal") + size_of(home / "work/sessions")


def drop_snapshots(home: Path, base: Base, sessions: Sequence[str]) -> None:
    """Delete these sessions' refs, so that `collect` can free their snapshots."""
    store = SnapshotStore.of_base(home, base)
    if store.directory.is_dir():
        drop_refs(store, set(sessions))


def stores_in(home: Path) -> list[SnapshotStore]:
    found = []
    for config in home.resolve().glob("journal/snapshots/[!.]*/snapshots.git/config"):
        with contextlib.suppress(FileNotFoundError):
            found.append(SnapshotStore(config.parents[1], "sha256" if "sha256" in config.read_text() else "sha1"))
    return found


def sessions_in(store: SnapshotStore) -> set[str]:
    """The sessions that have a ref in a store."""
    return set(_sessions_by_ref(store).values())


def drop_refs(store: SnapshotStore, sessions: Collection[str]) -> None:
    deletions = [f"delete {ref}\n" for ref, session in _sessions_by_ref(store).items() if session in sessions]
    store.git.run("update-ref", "--stdin", data="".join(deletions).encode())


def _sessions_by_ref(store: SnapshotStore) -> dict[str, str]:
    refs = store.git.text("for-each-ref", "--format=%(refname)", "refs/sessions").split()
    return {ref: ref.split("/")[2] for ref in refs}


def collect(home: Path, bases: Sequence[Base], *, is_idle: bool) -> None:
    """Free the objects that no ref reaches, in the snapshot stores of these bases.

    `is_idle` says that no workspace is open, so no sandbox has a view of the history mounted.
    """
    if not is_posix():
        # No workspace can have been made here.
        return
    collect_in(home, [SnapshotStore.of_base(home, base) for base in bases], is_idle=is_idle)


def collect_in(home: Path, stores: Sequence[SnapshotStore], *, is_idle: bool) -> None:
    with objects_lock(home, exclusive=True):
        for store in stores:
            if not store.directory.is_dir():
                continue
            with only_those_in_use(store):
                if store.git.run("for-each-ref", "--count=1"):
                    store.git.run("repack", "-a", "-d", "-l", "-q", "--no-write-bitmap-index")
                    store.git.run("prune", "--expire=now")
                    if is_idle:
                        drop_views(store)
                else:
                    safe_files.remove(store.directory)
