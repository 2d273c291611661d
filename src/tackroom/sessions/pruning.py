"""Deleting old sessions from this machine. Their records in repositories, their keys and their cost stay."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from tackroom.core.errors import SessionBusy, TackroomError, UsageError
from tackroom.core.workspace import Base
from tackroom.journal.bundle import chains_of
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime import safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git import garbage_collection
from tackroom.runtime.workspace.lifecycle import discard_abandoned, release_workspace
from tackroom.runtime.workspace.overlay import checkouts
from tackroom.sessions.assembly.guest_install import drop_unused
from tackroom.sessions.assembly.idle import free_checkout
from tackroom.sessions.queries import current_result
from tackroom.sessions.review.merged import is_in_any_branch
from tackroom.sessions.storage.queue import JobQueue
from tackroom.sessions.storage.snapshot_packs import OPENING_MARKS, USE_MARKS, drop_unused_packs

_ALL = 10**9


@dataclass(slots=True)
class Pruned:
    """What a prune did. `kept` says, for each session that was due, why it stays.

    Sizes are in bytes, and in a dry run estimates. `guests` counts the installations of guests that went. Their size is
    no part of the other two.
    """

    dry_run: bool
    size_before: int
    size_after: int
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    guests: int = 0
    guests_size: int = 0


async def prune(store: Store, *, older_than: float | None, max_size: int | None, dry_run: bool) -> Pruned:
    """Delete sessions, oldest first: each that is older, and then more until the store is small enough."""
    if max_size is not None and store.shared:
        raise UsageError("A size is of this machine's directory, and the sessions are in a database. Use --older-than.")
    began = time.time()
    size = await off_loop(lambda: garbage_collection.size_of_store(store.home))
    done = Pruned(dry_run, size, size)
    bases = dict[str, Base]()
    if not dry_run:
        done.size_after = await _put_away_idle(store)
    roots = await store.index.newest(project=None, before=None, limit=_ALL)
    last_used = await store.last_used(roots)
    # A fork's record holds the children of the session that it was made from.
    inherited = await store.inherited_children()
    for session in sorted(roots, key=lambda session: last_used.get(session, 0)):
        is_old = older_than is not None and last_used.get(session, 0) < time.time() - older_than
        if not is_old and (max_size is None or done.size_after <= max_size):
            break
        try:
            async with store.locks.hold(session):
                journal = await Journal.open(store, session)
                tree = await store.index.tree(session)
                if why := await _why_kept(journal, bool(inherited.intersection(tree))):
                    done.kept[session] = why
                    continue
                done.removed.append(session)
                done.size_after -= await _size_of(store, session, tree)
                if base := journal.state.base:
                    bases[base.stored_under + base.family] = base
                if not dry_run:
                    await _remove(store, tree, base)
        except SessionBusy:
            done.kept[session] = "it is running"
        except TackroomError as error:
            done.kept[session] = f"it cannot be read: {error}"
    if not dry_run:
        await JobQueue(store.database).drop_never_begun(None if older_than is None else began - older_than)
        if older_than is not None:
            await off_loop(lambda: checkouts.remove_old(store.home, older_than))
        if store.shared:
            await drop_unused_packs(store.shared)
    if done.removed and not dry_run:
        await store.drop_unused_blobs()
        is_idle = not any(store.home.glob("work/sessions/*/index"))
        await off_loop(lambda: garbage_collection.collect(store.home, list(bases.values()), is_idle=is_idle))
        done.size_after = await off_loop(lambda: garbage_collection.size_of_store(store.home))
    done.size_after = max(done.size_after, 0)
    # A running session may have any guest mounted. One that starts from now on marks its guest as used.
    if older_than is not None and not await store.locks.held_among(roots):
        sizes = await drop_unused(store.home, before=began - older_than, dry_run=dry_run)
        done.guests = len(sizes)
        done.guests_size = sum(sizes)
    return done


async def _put_away_idle(store: Store) -> int:
    """Free idle workspaces, and give the store's size. This loses nothing, so it comes before any session goes."""
    await off_loop(lambda: discard_abandoned(store.home))
    for directory in list(store.home.glob("work/sessions/*")):
        with suppress(TackroomError):
            await free_checkout(store, directory.name)
    return await off_loop(lambda: garbage_collection.size_of_store(store.home))


async def _why_kept(journal: Journal, has_forks: bool) -> str | None:
    state = journal.state
    result = await current_result(journal, ours=True)
    if result.pending or result.status in ("waiting", "ready", "interrupted", "paused"):
        return "it waits for a person" if result.pending else f"it is {result.status}"
    queued = await JobQueue(journal.store.database).get(state.id)
    if queued.job and not queued.hold:
        return "it is queued to resume"
    if not await off_loop(lambda: _is_dealt_with(state)):
        return "its change is not merged, applied or rejected"
    if any(
        approval.request in state.approvals.answers
        for approval in await journal.store.index.standing(state.project_key)
    ):
        return "it gave a standing approval that still holds"
    return "a fork needs its subagents" if has_forks else None


def _is_dealt_with(state: State) -> bool:
    base = state.base
    snapshot = state.workspace.snapshot
    if (
        not base
        or not snapshot
        or snapshot.tree in (base.snapshot.tree, state.review.taken and state.review.taken.tree)
    ):
        return True
    if state.review.reviewed and state.review.reviewed.action == "rejected":
        return state.review.reviewed_tree == snapshot.tree
    return is_in_any_branch(state)


async def _size_of(store: Store, session: str, tree: list[str]) -> int:
    rows = [row for chain in (await chains_of(store, session)).values() for row in chain]
    blobs = {name: len(text) for row in rows for name, text in row.blobs.items()}
    files = await off_loop(
        lambda: sum(garbage_collection.size_of(store.home / "work/sessions" / name) for name in tree)
    )
    return sum(len(row.body) for row in rows) + sum(blobs.values()) + files


async def _remove(store: Store, tree: list[str], base: Base | None) -> None:
    # The journal goes first, and durably, so that none is ever left without its snapshots.
    await store.drop(tree)
    await store.sync()
    for session in tree:
        await release_workspace(store.home, session)
        for kept in ("work/traces", "work/images", OPENING_MARKS, USE_MARKS):
            safe_files.remove(store.home / kept / session)
    if base:
        await off_loop(lambda: garbage_collection.drop_snapshots(store.home, base, tree))
