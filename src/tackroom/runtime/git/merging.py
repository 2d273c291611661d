"""Merging two lines of snapshots. It all happens in the store, where no attribute or driver of the agent's applies."""

import os
from collections.abc import Collection, Mapping

from tackroom.core.errors import GitError
from tackroom.core.workspace import Conflict, Snapshot
from tackroom.runtime.git.command import Blob, display_text, join, output_text, split
from tackroom.runtime.git.snapshot_store import SnapshotStore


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
    blobs = store.blobs(theirs.tree, taken)
    for path, blob in store.blobs(ours.tree, list(map(os.fsencode, contents))).items():
        written = store.git.run("hash-object", "-w", "--stdin", data=contents[os.fsdecode(path)])
        blobs[path] = Blob(blob.mode, written.strip())
    with store.scratch() as scratch:
        git = store.git.on(scratch, scratch / "index")
        git.run("read-tree", ours.tree)
        git.run("update-index", "--force-remove", "-z", "--stdin", data=join(taken))
        entries = (b"%s %s\t%s" % (blob.mode, blob.id, path) for path, blob in blobs.items())
        git.run("update-index", "--add", "--replace", "-z", "--index-info", data=join(entries))
        tree = git.text("write-tree")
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
        # git finds the common ancestor itself, so both sides are given that one parent.
        sides = [git.text("commit-tree", "-p", origin.commit, "-m", "side", side.tree) for side in (ours, theirs)]
        trial = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
        if trial.returncode > 1:
            raise GitError(
                f"A subagent's change cannot be merged, which takes git 2.38 or later: {output_text(trial.stderr)}"
            )
        written, *conflicts = split(trial.stdout)
        if trial.returncode:
            return Conflict(tuple(map(display_text, conflicts)))
        tree = written.decode()
    commit = git.text("commit-tree", "-p", ours.commit, "-p", theirs.commit, "-m", "merge", tree)
    git.run("update-ref", store.ref(session, f"merged/{commit}"), commit)
    return Snapshot(commit, tree)
