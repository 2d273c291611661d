"""A change request: what a session made, and what the user can do with it."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.workspace import Base, Branch, Review, Snapshot
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git import merging
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.filters import filters_of
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore, require_session_id
from tackroom.runtime.review.apply import WorkTreePatch, apply
from tackroom.runtime.review.checkout import check_out_commit, check_out_files
from tackroom.runtime.review.merge import Merged, MergePlan, merge
from tackroom.runtime.review.undo_log import UndoLog

_PLAIN_MERGE = MergePlan()


class ChangeRequest:
    """A session's change, with the commands that check it out, merge it or apply it.

    A command's `review` is what the session's journal is to say, should a kill come between the command and its event.
    """

    def __init__(self, home: Path, session: str, base: Base, snapshot: Snapshot, branch: Branch | None) -> None:
        self._home = home.resolve()
        self._session = require_session_id(session)
        self._base = base
        self._root = Path(base.root)
        self._snapshot = snapshot
        self._branch = branch
        self._store = SnapshotStore.existing(home, base)
        self._publisher = Publisher(self._store, session, base)

    async def diff(self, *, binary: bool = False) -> bytes:
        """The diff of the agent's part alone. With `binary` it holds all that `git apply` needs."""
        return await off_loop(lambda: self._store.patch(self._base.snapshot.tree, self._snapshot.tree, binary=binary))

    async def checkout(self, directory: Path | None = None) -> Path:
        """Give a directory to work on the change in: a worktree on its branch, or plain files where it has none.

        git lets one worktree be on a branch. A second one is detached, as is that of a deleted branch.
        """
        return await off_loop(lambda: self._checkout(directory))

    async def merge(self, review: Review | None = None, plan: MergePlan = _PLAIN_MERGE) -> Merged:
        """Merge the published commit into HEAD, as the user would. Cancelling this stops git, and undoes its work."""
        stop = threading.Event()
        return await off_loop(lambda: self._merge(self._log(review), plan, stop), on_cancel=stop.set)

    async def apply(
        self, taken: Snapshot | None = None, review: Review | None = None, taken_from: Snapshot | None = None
    ) -> None:
        """Put the agent's part into the working tree, all of it or none. The index is left alone.

        `taken` is what the user has applied or merged before, on the base `taken_from`. If that is still there, only
        the rest is put in.
        """
        await off_loop(lambda: self._apply(self._log(review), self._starts(taken, taken_from)))

    def require_mergeable(self) -> None:
        """Raise `UsageError` unless the change is a branch on top of a commit."""
        if self._base.kind != "commit":
            why = "is not a git repository" if self._base.kind == "folder" else "had uncommitted work (--dirty)"
            raise UsageError(f"{self._root} {why}, so the change cannot be merged.", self._apply_instead("Use"))

    def _starts(self, taken: Snapshot | None, taken_from: Snapshot | None) -> list[Snapshot]:
        """What the user's files may be now, the likeliest first."""
        base = self._base.snapshot
        if taken and taken_from and taken_from.tree != base.tree:
            # An update has moved the base since, and the user's files have that too.
            moved = merging.merged(self._store, self._session, taken, base, taken_from)
            taken = moved if isinstance(moved, Snapshot) else None
        return [taken, base] if taken and taken.tree != self._snapshot.tree else [base]

    def _log(self, review: Review | None) -> UndoLog:
        return UndoLog(self._home, self._session, review)

    def _apply_instead(self, lead: str) -> Hint:
        return Hint(lead, f"changes apply {self._session}")

    def _checkout(self, asked: Path | None) -> Path:
        branch = self._branch
        user = self._publisher.user if branch else None
        tip = user.commit(f"refs/heads/{branch.name}") if user and branch else None
        worktree = worktrees_by_branch(user).get(branch.name) if user and branch and tip else None
        if worktree and worktree != self._root and (asked is None or asked.resolve() == worktree):
            return worktree
        is_on_branch = tip is not None and worktree is None
        directory = asked.resolve() if asked else self._default_directory(is_on_branch=is_on_branch)
        if directory.is_relative_to(self._root):
            raise UsageError(f"{directory} is inside the project. Name a directory outside {self._root}.")
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            if asked is None:
                return directory
            raise UsageError(f"{directory} is not an empty directory. Name a new one.")
        if branch is None or user is None:
            check_out_files(self._log(None), self._store, self._snapshot, directory)
        elif tip and is_on_branch:
            check_out_commit(self._log(None), user, tip, directory, branch.name)
        else:
            self._publisher.deliver(branch.commit)
            check_out_commit(self._log(None), user, branch.commit, directory, None)
        return directory

    def _default_directory(self, *, is_on_branch: bool) -> Path:
        name = self._session if is_on_branch else f"{self._session}-{(self._branch or self._snapshot).commit[:8]}"
        if self._home.is_relative_to(self._root):
            return Path(tempfile.mkdtemp(prefix=f"tackroom-{name}-")).resolve() / name
        # It may come to hold a person's edits, so it is not in `work/`, which is disposable.
        usual = self._home / "checkouts" / name
        # One that is there already is on another branch by now.
        if is_on_branch and usual.exists():
            return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=usual.parent))
        return usual

    def _merge(self, log: UndoLog, plan: MergePlan, stop: threading.Event) -> Merged:
        self.require_mergeable()
        if self._branch is None:
            raise UsageError("The session has no branch.", self._apply_instead("If it changed files, use"))
        user = self._publisher.user
        self._publisher.deliver(self._branch.commit)
        if user.is_ancestor(self._branch.commit, "HEAD"):
            return Merged(user.text("rev-parse", "HEAD"))
        if self._base.commit and not user.is_ancestor(self._base.commit, "HEAD"):
            raise GitError(
                f"HEAD does not hold {self._base.commit[:8]}, which the session started from, so a merge would bring "
                f"more than the agent's change. Go back to {self._base.branch or 'that commit'}.",
                self._apply_instead("Or use"),
            )
        return merge(log, user, self._branch, plan, stop)

    def _apply(self, log: UndoLog, starts: list[Snapshot]) -> None:
        starts = [start for start in starts if start.tree != self._snapshot.tree]
        if not starts:
            raise UsageError("The session changed no files, so there is nothing to apply.")
        if not self._root.is_dir():
            raise UsageError(f"{self._root} is gone. If the project has moved, name its new place with --repo.")
        with self._store.scratch() as scratch:
            user = None
            if self._base.kind != "folder":
                written = {path for start in starts for path in self._store.differing(start.tree, self._snapshot.tree)}
                user = self._publisher.user_for(self._snapshot, written, scratch)
            apply(log, self._root, (patch for start in starts for patch in self._patches(start, user)))

    def _patches(self, start: Snapshot, user: Git | None) -> Iterator[WorkTreePatch]:
        """Yield the forms of the change to try, in order.

        Exact bytes come first. They fail where the checkout's line endings or filters are not the workspace's.
        """
        exact = self._patch(self._store.git, start.tree, self._snapshot.tree)
        # A filtered file may be in the sandbox as it is stored, and those bytes must not land in a working tree.
        is_filtered = bool(user and filters_of(user, exact.paths))
        if not is_filtered:
            yield exact
        if user:
            below, tree = self._publisher.normalised(self._snapshot)
            if start != self._base.snapshot:
                below = self._publisher.normalised(start)[1]
            yield self._patch(user, below or self._store.git.text("mktree"), tree)
        if is_filtered:
            yield exact

    def _patch(self, git: Git, old: str, new: str) -> WorkTreePatch:
        return WorkTreePatch(git, self._store.patch(old, new, binary=True), self._store.differing(old, new))
