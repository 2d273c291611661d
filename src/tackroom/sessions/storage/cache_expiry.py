"""Freeing the disk of a machine whose store is a database, where `TACKROOM_HOME` is only a cache.

A session's snapshots go once nothing here has used them for a while, whatever its status, since `restore` brings them
back. That marks them as used under the lock that expiry takes, so a session that starts meanwhile either keeps them or
gets them again.
"""

import asyncio
import logging
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from tackroom.core.errors import TackroomError
from tackroom.journal.storage.store import Store
from tackroom.runtime import expiry, safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git import garbage_collection
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.packs import tips_under
from tackroom.runtime.git.snapshot_store import SnapshotStore, objects_lock
from tackroom.runtime.workspace.lifecycle import discard_abandoned
from tackroom.runtime.workspace.overlay import checkouts
from tackroom.sessions.assembly.guest_install import drop_unused
from tackroom.sessions.storage.snapshot_packs import OPENING_MARKS, USE_MARKS

DEFAULT_EXPIRY_SECONDS = 86_400.0
_LONGEST_PAUSE_SECONDS = 3600
# Each has an entry for a session, named by its id.
_BY_SESSION = ("work/sessions", "work/traces", "work/images", OPENING_MARKS, USE_MARKS)


async def keep_expiring(store: Store, seconds: float = DEFAULT_EXPIRY_SECONDS) -> None:
    log = logging.getLogger("tackroom")
    if _has_own_store(store.home):
        log.warning("%s also holds a local store, so nothing in it expires. Set another TACKROOM_HOME.", store.home)
    while True:
        try:
            await expire_cache(store, before=time.time() - seconds)
        except (TackroomError, OSError) as error:
            log.warning("cannot free the cache in %s: %s", store.home, error)
        await asyncio.sleep(min(seconds / 4, _LONGEST_PAUSE_SECONDS))


async def expire_cache(store: Store, *, before: float) -> None:
    """Delete what was last used before then, and can be made again."""
    home = store.home
    if _has_own_store(home):
        return
    await off_loop(lambda: discard_abandoned(home))
    throwaway = await off_loop(lambda: _throwaway_workspaces(home))
    sessions = await off_loop(lambda: _sessions_in(home)) - throwaway.keys()
    trees = defaultdict[str, set[str]](set)
    for session, root in (await store.index.roots_of(sorted(sessions))).items():
        trees[root].add(session)
    running = await store.locks.held_among(list(trees))
    idle = {root: members for root, members in trees.items() if root not in running}
    await off_loop(lambda: _expire_trees(home, idle, before))

    # A sandbox may have mounted whatever was marked since its workspace began to be opened.
    opened = await off_loop(lambda: _opening_times(home, [session for root in running for session in trees[root]]))
    before = min([before, *opened, *throwaway.values()])
    await off_loop(lambda: _expire_shared(home, before))
    await drop_unused(home, before=before, dry_run=False)


def _has_own_store(home: Path) -> bool:
    """Whether the directory is also a local store, whose only copies of snapshots lie among the cached ones."""
    return (home / "journal/journal.sqlite").exists()


def _throwaway_workspaces(home: Path) -> dict[str, float]:
    """The open workspaces that are no session's, with when each was made."""
    found = {}
    for lock in home.glob("work/throwaway/*"):
        with suppress(FileNotFoundError):
            found[lock.name] = lock.stat().st_mtime
    return found


def _opening_times(home: Path, sessions: Collection[str]) -> list[float]:
    """When each of these sessions' workspaces that is here began to be opened. With no mark, it is 0."""
    times = []
    for session in sessions:
        if (home / "work/sessions" / session).exists():
            try:
                times.append((home / OPENING_MARKS / session).stat().st_mtime)
            except FileNotFoundError:
                times.append(0)
    return times


def _sessions_in(home: Path) -> set[str]:
    found = {path.name for directory in _BY_SESSION for path in (home / directory).glob("*")}
    return found.union(*map(garbage_collection.sessions_in, garbage_collection.stores_in(home)))


def _expire_trees(home: Path, trees: Mapping[str, Collection[str]], before: float) -> None:
    """A tree goes whole, since its root's refs say which of its members' snapshots are here."""
    (home / USE_MARKS).mkdir(parents=True, exist_ok=True)
    if not any(_last_used(home, root) < before for root in trees):
        return
    with objects_lock(home, exclusive=True):
        expired = [root for root in trees if _last_used(home, root) < before]
        sessions = {session for root in expired for session in trees[root]}
        changed = list[SnapshotStore]()
        for snapshots in garbage_collection.stores_in(home):
            if gone := sessions & garbage_collection.sessions_in(snapshots):
                _drop_with_branches(snapshots, gone)
                changed.append(snapshots)
        for session in sessions:
            for directory in _BY_SESSION:
                safe_files.remove(home / directory / session)
        for root in expired:
            # A root need not be among its tree's sessions that are here.
            (home / USE_MARKS / root).unlink(missing_ok=True)
    garbage_collection.collect_in(home, changed, is_idle=False)


def _drop_with_branches(snapshots: SnapshotStore, sessions: Collection[str]) -> None:
    """Drop sessions' refs, and a worker's copies of their branches and records, which would point at nothing."""
    earlier = set(tips_under(snapshots.git, "refs/sessions").values())
    garbage_collection.drop_refs(snapshots, sessions)
    freed = earlier - set(tips_under(snapshots.git, "refs/sessions").values())
    placeholder = Git.users(snapshots.placeholder_checkout())
    deletions = [f"delete {ref}\n" for ref, tip in tips_under(placeholder, "refs").items() if tip in freed]
    placeholder.run("update-ref", "--stdin", data=os.fsencode("".join(deletions)))


def _last_used(home: Path, root: str) -> float:
    """A tree with no mark, as an earlier release left it, counts as used now."""
    mark = home / USE_MARKS / root
    with suppress(FileNotFoundError):
        return mark.stat().st_mtime
    mark.touch()
    return time.time()


def _expire_shared(home: Path, before: float) -> None:
    """What sessions share: checkouts, the results of `setup` and of checks, and the views of each project's history."""
    checkouts.remove_old(home, time.time() - before)
    for directory in (home / "work/setup", home / "work/checks"):
        # A name with a suffix is a lock, a draft or a short list.
        expiry.expire(directory, (entry for entry in directory.glob("[!.]*") if not entry.suffix), before)
    for snapshots in garbage_collection.stores_in(home):
        views = snapshots.directory / "views"
        with suppress(FileNotFoundError), snapshots.locked():
            expiry.expire(views, (view for view in views.glob("[!.]*") if view.is_dir()), before)
