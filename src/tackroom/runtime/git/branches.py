"""A change's branch in the user's repository: moving it forward, and telling when a person has moved it.

tackroom moves the branch only where that takes no commit from anybody and no file from under them. Otherwise the commit
waits in the store, and an update brings the two together.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from tackroom.core.errors import GitError, Hint
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Branch
from tackroom.runtime.git.command import Git, output_text, split
from tackroom.runtime.git.snapshot_store import DURABLE, SnapshotStore


@frozen
class ChangeBranch:
    """One session's branch."""

    store: SnapshotStore
    session: str
    user: Git
    # The tip that an update last took in from a person, if any, and then each commit that was published after it.
    since_taken_in: Sequence[str] = ()
    # The session's commits that the branch is to lose.
    dropped: Collection[str] = ()

    def is_ours(self, commit: str) -> bool:
        """Whether this session published the commit."""
        return self.store.git.commit(self.store.ref(self.session, f"published/{commit}")) is not None

    @property
    def last_seen(self) -> str | None:
        """The commit that tackroom last left or found the branch at. A person's later commits start from it."""
        left_at = self.store.git.commit(self._seen_ref)
        if self.since_taken_in and left_at not in self.since_taken_in:
            return self.since_taken_in[0]
        return left_at

    def forget(self) -> None:
        """Note that the branch was deleted."""
        self.store.git.run("update-ref", "-d", self._seen_ref)

    def is_namesake(self, branch: Branch, tip: str) -> bool:
        """Whether `tip` is another branch's, which took the name after this one was deleted."""
        if branch.name == f"tackroom/{self.session}" or self.last_seen or self.is_ours(tip):
            return False
        return not self.user.is_ancestor(branch.commit, tip)

    def was_moved(self, tip: str | None, head: str | None) -> bool:
        """Whether a person has put the branch at `tip`. `head` is the session's own last commit."""
        seen = None if tip in (None, head) else self.last_seen
        if tip is None or tip in (head, seen):
            return False
        # One of the session's own commits is a person's doing only if they went back to it.
        return not self.is_ours(tip) or (seen is not None and self.user.is_ancestor(tip, seen))

    def may_move(self, tip: str | None, commit: str) -> bool:
        """Whether the branch can go from `tip` to `commit` and lose nothing but `dropped` commits."""
        return tip is None or tip in self.dropped or self.user.is_ancestor(tip, commit)

    def advance(self, branch: Branch, tip: str | None) -> None:
        """Move the branch from `tip` to its commit, unless a person has added to it or is on it."""
        if tip != branch.commit:
            if not self.may_move(tip, branch.commit) or (tip and branch.name in worktrees_by_branch(self.user)):
                return
            ref = f"refs/heads/{branch.name}"
            update = ("update-ref", "-m", "tackroom: publish", ref, branch.commit, tip or "")
            done = self.user.configured(DURABLE).attempt(*update)
            if done.returncode and self.user.commit(ref) != tip:
                # Somebody has committed just now.
                return
            if done.returncode:
                raise GitError(
                    f"The branch {branch.name} cannot be written: {output_text(done.stderr)}",
                    Hint("Put that right, then run", f"resume {self.session}"),
                )
        self.store.git.run("update-ref", self._seen_ref, branch.commit)

    def hand_over(self, branch: Branch, tip: str | None, *, origin: str) -> None:
        """Move the branch from `tip` to people's commits that began at `origin`. Our later ones wait in the store."""
        # First, or after a crash the move would pass for a reset that dropped those later commits.
        self.store.git.run("update-ref", self._seen_ref, origin)
        update = ("update-ref", "-m", "tackroom: follow the remote", f"refs/heads/{branch.name}", branch.commit)
        self.user.configured(DURABLE).run(*update, tip or "")

    @property
    def _seen_ref(self) -> str:
        return self.store.ref(self.session, "seen")


def worktrees_by_branch(user: Git) -> dict[str, Path]:
    """The branches that any worktree of the repository is on. One whose directory was deleted is on none."""
    worktrees = {}
    for line in map(os.fsdecode, split(user.run("worktree", "list", "--porcelain", "-z"))):
        if line.startswith("worktree "):
            root = Path(line.removeprefix("worktree "))
        elif line.startswith("branch refs/heads/") and root.is_dir():
            worktrees[line.removeprefix("branch refs/heads/")] = root
    return worktrees
