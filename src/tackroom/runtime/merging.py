"""Joining two lines of snapshots. It all happens in the store, where no attribute or driver of the agent's applies."""

from tackroom.core.errors import GitError
from tackroom.core.workspace import Conflict, Snapshot
from tackroom.runtime.git import said, shown, split
from tackroom.runtime.store import Store


def merged(store: Store, session: str, ours: Snapshot, theirs: Snapshot, origin: Snapshot) -> Snapshot | Conflict:
    git, tree = store.git, theirs.tree
    if ours.tree != origin.tree:
        # git finds the common ancestor itself, so both sides are given that one parent.
        sides = [git.text("commit-tree", "-p", origin.commit, "-m", "side", side.tree) for side in (ours, theirs)]
        trial = git.attempt("merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", *sides)
        if trial.returncode > 1:
            raise GitError(f"A subagent's change cannot be merged, which takes git 2.38 or later: {said(trial.stderr)}")
        written, *conflicts = split(trial.stdout)
        if trial.returncode:
            return Conflict(tuple(map(shown, conflicts)))
        tree = written.decode()
    commit = git.text("commit-tree", "-p", ours.commit, "-p", theirs.commit, "-m", "merge", tree)
    git.run("update-ref", store.ref(session, f"merged/{commit}"), commit)
    return Snapshot(commit, tree)
