"""A change request: what a session made, and what the user can do with it."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.workspace import Base, Branch, FileChange, Review, Snapshot
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.filters import filters_of
from tackroom.runtime.git.identity import is_repository_of
from tackroom.runtime.git.publish import Publisher, worktrees_by_branch
from tackroom.runtime.git.snapshot_store import SnapshotStore, require_session_id
from tackroom.runtime.review.apply import WorkTreePatch, apply
from tackroom.runtime.review.checkout import check_out_commit, check_out_files
from tackroom.runtime.review.merge import Merged, merge
from tackroom.runtime.review.reject import delete_branch
from tackroom.runtime.review.undo_log import UndoLog


class ChangeRequest:
    """A session's change, with the commands that show, check out, merge, apply or reject it.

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

    async def files(self) -> tuple[FileChange, ...]:
        return await off_loop(lambda: self._store.changes(self._base.snapshot, self._snapshot))

    async def diff(self, *, binary: bool = False) -> bytes:
        """The diff of the agent's part alone. With `binary` it holds all that `git apply` needs."""
        return await off_loop(lambda: self._store.patch(self._base.snapshot.tree, self._snapshot.tree, binary=binary))

    async def checkout(self, directory: Path | None = None) -> Path:
        """Make a directory to try the change in: a detached worktree where there is a branch, and else plain files."""
        return await off_loop(lambda: self._checkout(directory))

    async def merge(self, review: Review | None = None, *, run_hooks: bool | None = None) -> Merged:
        """Merge the published commit into HEAD, as the user would. Cancelling this stops git, and undoes its work."""
        stop = threading.Event()
        return await off_loop(lambda: self._merge(self._log(review), run_hooks, stop), on_cancel=stop.set)

    async def apply(self, taken: Snapshot | None = None, review: Review | None = None) -> None:
        """Put the agent's part into the working tree, all of it or none. The index is left alone.

        `taken` is what the user has applied or merged before. If that is still there, only the rest is put in.
        """
        starts = [taken] if taken and taken != self._snapshot else []
        await off_loop(lambda: self._apply(self._log(review), [*starts, self._base.snapshot]))

    async def has_others_commits(self) -> bool:
        """Whether someone has added to the branch since it was published."""
        branch = self._branch
        if branch is None:
            return False
        tip = await off_loop(lambda: self._publisher.user.commit(f"refs/heads/{branch.name}"))
        return tip not in (None, branch.commit)

    async def is_merged(self) -> bool:
        """Whether HEAD, or the branch that the session started from, holds the published commit."""
        return await off_loop(self._is_merged)

    async def reject(self, review: Review | None = None) -> None:
        """Delete the branch. The snapshots stay."""
        await off_loop(lambda: self._reject(self._log(review)))

    def _log(self, review: Review | None) -> UndoLog:
        return UndoLog(self._home, self._session, review)

    def _apply_instead(self, lead: str) -> Hint:
        return Hint(lead, f"changes apply {self._session}")

    def _checkout(self, asked: Path | None) -> Path:
        directory = asked.resolve() if asked else self._default_directory()
        if directory.is_relative_to(self._root):
            raise UsageError(f"{directory} is inside the project. Name a directory outside {self._root}.")
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            if asked is None:
                return directory
            raise UsageError(f"{directory} is not an empty directory. Name a new one.")
        if self._branch is None:
            check_out_files(self._log(None), self._store, self._snapshot, directory)
        else:
            self._publisher.deliver(self._branch.commit)
            check_out_commit(self._log(None), self._publisher.user, self._branch.commit, directory)
        return directory

    def _default_directory(self) -> Path:
        name = f"{self._session}-{(self._branch or self._snapshot).commit[:8]}"
        if self._home.is_relative_to(self._root):
            return Path(tempfile.mkdtemp(prefix=f"tackroom-{name}-")).resolve() / name
        return self._home / "work/checkouts" / name

    def _merge(self, log: UndoLog, run_hooks: bool | None, stop: threading.Event) -> Merged:
        if self._base.kind != "commit":
            why = "is not a git repository" if self._base.kind == "folder" else "had uncommitted work (--dirty)"
            raise UsageError(f"{self._root} {why}, so the change cannot be merged.", self._apply_instead("Use"))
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
        return merge(log, user, self._branch, run_hooks=run_hooks, stop=stop)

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

    def _is_merged(self) -> bool:
        if self._branch is None or not is_repository_of(self._store, self._base, self._root):
            return False
        user = Git.users(self._root)
        # Being on the session's own branch, to try it, is no merge.
        trying = user.maybe("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{self._branch.name}"
        targets = [] if trying else ["HEAD"]
        if self._base.branch:
            targets.append(f"refs/heads/{self._base.branch}")
        return any(user.is_ancestor(self._branch.commit, target) for target in targets)

    def _reject(self, log: UndoLog) -> None:
        if self._branch is None:
            return
        user = self._publisher.user
        name = self._branch.name
        tip = user.commit(f"refs/heads/{name}")
        if tip is None:
            return
        if name in worktrees_by_branch(user):
            raise GitError(f"{name} is checked out. Switch to another branch there, then reject again.")
        if not self._publisher.is_ours(tip):
            raise GitError(
                f"{name} holds commits that are not the session's. To lose them, run `git branch -D {name}`."
            )
        delete_branch(log, user, name, tip)
