"""Merging two lines of snapshots. It all happens in the store, where no attribute or driver of the agent's applies."""

import os
from collections.abc import Collection, Mapping

from tackroom.core.workspace import Conflict, Snapshot
from tackroom.runtime.git.command import Blob, display_text
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.git.trial_merge import merge_space


def combined(
    store: SnapshotStore,
    session: str,
    ours: Snapshot,
    theirs: Snapshot,
    paths: Collection[str],
    contents: Mapping[str, bytes],
) -> Snapshot:
    """A snapshot of `ours`, with `paths` as they are in `theirs`, and with `contents` written over its files.

    Only the latest such snapshot is kept from being pruned.
    """
    taken = list(map(os.fsencode, paths))
    blobs: dict[bytes, Blob | None] = {**dict.fromkeys(taken), **store.blobs(theirs.tree, taken)}
    for path, blob in store.blobs(ours.tree, list(map(os.fsencode, contents))).items():
        written = store.git.run("hash-object", "-w", "--stdin", data=contents[os.fsdecode(path)])
        blobs[path] = Blob(blob.mode, written.strip())
    tree = store.with_blobs(ours.tree, blobs)
    commit = store.git.text("commit-tree", "-p", ours.commit, "-m", "combined", tree)
    store.git.run("update-ref", store.ref(session, "combined"), commit)
    return Snapshot(commit, tree)


def merged(
    store: SnapshotStore, session: str, ours: Snapshot, theirs: Snapshot, origin: Snapshot
) -> Snapshot | Conflict:
    """The three-way merge of two snapshots that both descend from `origin`, or the paths that conflict."""
    git = store.git
    tree = theirs.tree
    if ours.tree != origin.tree:
        with merge_space(store, None) as space:
            trial = space.merge_trees(origin=origin.tree, ours=ours.tree, theirs=theirs.tree)
            if trial.conflicts:
                return Conflict(tuple(map(display_text, trial.conflicts)))
            space.keep(trial.tree, ours.commit)
        tree = trial.tree
    commit = git.text("commit-tree", "-p", ours.commit, "-p", theirs.commit, "-m", "merge", tree)
    git.run("update-ref", store.ref(session, f"merged/{commit}"), commit)
    return Snapshot(commit, tree)
