"""The diff under review. Where a change can be merged, it is just what the merge will do to its target."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY
from pathlib import Path

from tackroom.core.change_state import ChangeStatus
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.updates import keeping_ours
from tackroom.core.util.text import plural
from tackroom.core.workspace import Base, FileChange, Snapshot
from tackroom.journal.state.change import Round
from tackroom.journal.state.session import State
from tackroom.runtime.git import diffs
from tackroom.runtime.git.command import Blob, Git
from tackroom.runtime.git.filters import filters_of
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore, blobs_of, with_blobs
from tackroom.runtime.git.trial_merge import MergeSpace, TrialMerge, merge_space
from tackroom.runtime.review.project_view import ProjectView
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.sessions.review.status import base_in, inspect, view_of


@frozen
class ChangeDiff:
    """A change's status, and its diff as of that very moment."""

    status: ChangeStatus
    files: tuple[FileChange, ...]
    patch: bytes


@frozen
class Comparison:
    """Two trees to compare, which may exist only in `git`, a scratch repository. Made by `comparing`."""

    status: ChangeStatus
    _: KW_ONLY
    git: Git
    old: str
    new: str
    # The session's own work, which `new` holds, is what lies between these two snapshots of the store.
    store: SnapshotStore
    origin: Snapshot
    snapshot: Snapshot


def diff_of_change(
    home: Path, state: State, *, root: Path | None = None, since: int | None = None, binary: bool = False
) -> ChangeDiff:
    """With `binary`, `git apply` takes the patch."""
    with comparing(home, state, root, since) as found:
        files = diffs.file_changes(found.git, found.old, found.new, renames=True)
        return ChangeDiff(
            found.status, files, diffs.patch(found.git, found.old, found.new, binary=binary, renames=True)
        )


@contextmanager
def comparing(home: Path, state: State, root: Path | None, since: int | None) -> Iterator[Comparison]:
    """Compare a change with its target, or with an earlier round.

    One that is unfinished, conflicting or already merged is compared with its own base.
    """
    base = base_in(state, root)
    store = SnapshotStore.existing(home, base)
    rounds = state.delivery.rounds
    origin = base.snapshot
    snapshot = state.workspace.snapshot
    assert snapshot
    if since is not None and not 1 <= since <= len(rounds):
        raise UsageError(f"There is no round {since}. This change has {plural(len(rounds), 'round')}, from 1.")
    with ExitStack() as stack:
        view = stack.enter_context(view_of(home, base))
        inspection = inspect(state, view)
        status = inspection.status
        trial = inspection.trial
        if since is None and view and trial and not trial.conflicts and status.target_commit:
            space = view.space
            old, new = _readable(view, state, base, status.target_commit, trial.tree)
        else:
            space = stack.enter_context(merge_space(store, None))
            if since is None and status.state == "merged" and snapshot.tree == origin.tree and rounds:
                origin = rounds[-1].origin
                snapshot = rounds[-1].snapshot
            old = origin.tree if since is None else _on_base(space, rounds[since - 1], origin)
            new = snapshot.tree
        yield Comparison(status, git=space.private, old=old, new=new, store=store, origin=origin, snapshot=snapshot)


def _on_base(space: MergeSpace, earlier: Round, base: Snapshot) -> str:
    """An earlier round on top of today's base, so that what the target has gained is not news."""
    moved = space.merge_trees(origin=earlier.origin.tree, ours=earlier.snapshot.tree, theirs=base.tree)
    return _without_markers(space, moved)


def _without_markers(space: MergeSpace, merged: TrialMerge) -> str:
    """A merged tree with the round's own side of each conflict, so that the resolution shows as what is new."""
    if not merged.conflicts:
        return merged.tree
    git = space.private
    settled = {}
    for path, blob in blobs_of(git, merged.tree, merged.conflicts).items():
        content = keeping_ours(git.run("cat-file", "blob", blob.id.decode()))
        settled[path] = Blob(blob.mode, git.run("hash-object", "-w", "--stdin", data=content).strip())
    return with_blobs(git, merged.tree, settled)


def _readable(view: ProjectView, state: State, base: Base, target: str, merged: str) -> tuple[str, str]:
    """Both trees, with filtered files as the agent read and wrote them. A pointer or ciphertext would hide an edit."""
    store = view.store
    git = view.space.private
    snapshot = state.workspace.snapshot
    paths = diffs.differing(git, target, merged)
    has_new_attributes = any(path.endswith(".gitattributes") for path in state.workspace.changed)
    assert snapshot and base.commit
    if not has_new_attributes and not WorkspaceSpec.of(store, base.snapshot).may_filter:
        return target, merged
    with store.scratch() as scratch:
        filtered = set(filters_of(Publisher(store, state.id, base).user_for(snapshot, paths, scratch), paths))
        # The snapshots know nothing of a file that the target has changed too.
        filtered.difference_update(diffs.differing(git, base.commit, target))
        if not filtered:
            return target, merged
        old, new = (
            {**dict.fromkeys(filtered), **blobs_of(git, each.tree, filtered)} for each in (base.snapshot, snapshot)
        )
        return with_blobs(git, target, old), with_blobs(git, merged, new)
