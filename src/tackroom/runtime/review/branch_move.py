"""Letting git move a checked-out branch, with its files, so that it completes or leaves no trace.

git itself does neither on a full disk or under a signal. It stops with some files written and one cut short, and while
it gives up on a merge it resets and reapplies the user's uncommitted edits.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.errors import GitError
from tackroom.core.frozen import frozen
from tackroom.runtime.git import project
from tackroom.runtime.git.command import Git, format_paths, join, split
from tackroom.runtime.review import obstacles
from tackroom.runtime.review.backups import Backups, link_or_copy, new_backup_directory
from tackroom.runtime.review.undo_log import Settled, UndoLog, remove_stale_locks, wait_for_git

_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "MERGE_RR", "AUTO_MERGE", "SQUASH_MSG")
_RESTORED = ("index", "ORIG_HEAD")


@frozen
class BranchMove:
    """The undo log's entry for moving a checked-out branch. The ref's move is the point of no return."""

    root: str
    backup_directory: str
    git_dir: str
    # The branch that HEAD was on, and the commit that it was at.
    branch: str | None
    head: str | None
    # The commit to take in.
    commit: str
    # For a squash, which makes no descendant of that commit: the new commit's tree, and a line of its message.
    squashed_tree: str | None = None
    squash_mark: str = ""

    @property
    def backups(self) -> Backups:
        return Backups(Path(self.root), Path(self.backup_directory))

    def settle(self, *, after_a_kill: bool) -> Settled:
        if not self.backups.is_taken:
            return Settled(False)
        user = Git.users(Path(self.root))
        if after_a_kill:
            wait_for_git(self.commit)
            remove_stale_locks(Path(self.root), self._locks(user))
        completed = self._has_completed(user)
        notes: list[str] = []
        if completed:
            pass
        elif (_branch_of(user), user.commit("HEAD")) != (self.branch, self.head):
            # The user has gone on from there. The old files would undo their work, and not the merge.
            advice = (
                f"HEAD has moved since, so see whether you have committed its {format_paths(self.backups.changing())}."
            )
            return Settled(False, (advice, *self.backups.give_up()), abandoned=True)
        else:
            notes = self.backups.restore(after_a_kill=after_a_kill)
            self._restore_index(user, after_a_kill)
        self._forget_merge(user)
        return Settled(completed, tuple(notes))

    def clean_up(self) -> None:
        self.backups.discard()

    def _has_completed(self, user: Git) -> bool:
        tip = self.branch or "HEAD"
        if self.squashed_tree is None:
            return user.is_ancestor(self.commit, tip)
        # A hook may have changed the files or the message, so either of them tells.
        since = [f"^{self.head}"] if self.head else []
        listing = (user.maybe("rev-list", "--format=%T%n%B", tip, *since, "--") or "").splitlines()
        return self.squashed_tree in listing or self.squash_mark in listing

    def _locks(self, user: Git) -> list[Path]:
        names = ("index", "HEAD", "ORIG_HEAD", "AUTO_MERGE", self.branch or "HEAD")
        return [user.path_of(f"{name}.lock") for name in names]

    def _restore_index(self, user: Git, after_a_kill: bool) -> None:
        for name in _RESTORED:
            place = Path(self.git_dir, name)
            backup = self.backups.directory / name
            if name == "index" and after_a_kill and self.head:
                # The user may have staged other files since.
                paths = join(self.backups.changing())
                reset = ("reset", "--quiet", "--no-refresh", "--pathspec-from-file=-", "--pathspec-file-nul", self.head)
                if paths:
                    user.using(GIT_LITERAL_PATHSPECS="1").run(*reset, data=paths)
            elif backup.exists():
                shutil.move(backup, place)
            elif (self.backups.directory / f"no-{name}").exists():
                place.unlink(missing_ok=True)

    def _forget_merge(self, user: Git) -> None:
        if user.commit("MERGE_HEAD") in (None, self.commit):
            for name in _MERGE_STATE:
                Path(self.git_dir, name).unlink(missing_ok=True)


@frozen
class TreeChange:
    """What differs between HEAD and `tree`."""

    tree: str
    paths: set[bytes]
    removed: set[bytes]
    # The blob of each of `paths` that HEAD holds.
    before: dict[bytes, str]


def change_from_head(user: Git, tree: str) -> TreeChange:
    start = user.commit("HEAD") or user.text("hash-object", "-t", "tree", "--stdin")
    records = split(user.run("diff-tree", "-r", "-z", "--raw", "--no-renames", start, tree))
    change = TreeChange(tree, set(), set(), {})
    for facts, path in zip(records[::2], records[1::2], strict=True):
        _, _, blob, _, status = facts.split()
        change.paths.add(path)
        if status != b"A":
            change.before[path] = blob.decode()
        if status == b"D":
            change.removed.add(path)
    return change


def require_nothing_under_way(user: Git) -> None:
    git_dir = Path(user.text("rev-parse", "--absolute-git-dir"))
    for mark, action in _UNFINISHED.items():
        if (git_dir / mark).exists():
            raise GitError(f"A {action} is under way in {user.directory}. Finish it, or run `git {action} --abort`.")


def require_nothing_lost(user: Git, change: TreeChange) -> None:
    in_the_way = change.paths.intersection(project.uncommitted(user))
    in_the_way |= obstacles.edited(user, change.before)
    in_the_way |= obstacles.untracked_in_the_way(user.directory, change.paths - change.before.keys(), change.removed)
    if in_the_way:
        raise GitError(
            f"The change would overwrite or remove uncommitted, untracked or ignored files: "
            f"{format_paths(in_the_way)}. Nothing was changed. Commit, stash or move them, then merge again."
        )
    if lost := obstacles.lost_in_filtering(user, change.before):
        raise GitError(
            f"The change would overwrite files that hold more than their git filter stores: {format_paths(lost)}. "
            "Nothing was changed. Copy what you need of them, delete them, `git restore` them, then merge again."
        )


@contextlib.contextmanager
def moving_branch(
    log: UndoLog, user: Git, commit: str, change: TreeChange, squash_mark: str | None = None
) -> Iterator[BranchMove]:
    """Back up the files, and undo the block's work if it fails.

    The block runs the git command that takes `commit` into HEAD, and raises if that fails. For a squash, `squash_mark`
    is a line that only its message has.
    """
    move = BranchMove(
        root=str(user.directory),
        backup_directory=new_backup_directory(user.directory),
        git_dir=user.text("rev-parse", "--absolute-git-dir"),
        branch=_branch_of(user),
        head=user.commit("HEAD"),
        commit=commit,
        squashed_tree=user.text("rev-parse", f"{change.tree}^{{tree}}") if squash_mark else None,
        squash_mark=squash_mark or "",
    )
    with log.all_or_nothing(move):
        _back_up(user, move, change)
        yield move


def _back_up(user: Git, move: BranchMove, change: TreeChange) -> None:
    backups = move.backups
    backups.create()
    uncommitted = set(project.uncommitted(user, untracked="no"))
    # Writing the new files once beforehand also finds a full disk or a failing filter while that costs nothing.
    staging = user.using(GIT_INDEX_FILE=backups.directory / "staging-index").configured({"core.splitIndex": "false"})
    staging.run("read-tree", change.tree)
    wanted = (change.paths | uncommitted).intersection(split(staging.run("ls-files", "-z")))
    staging.run("checkout-index", f"--prefix={backups.staged}/", "-z", "--stdin", data=join(wanted))
    for name in _RESTORED:
        source = Path(move.git_dir, name)
        if os.path.exists(source):
            link_or_copy(source, backups.directory / name)
        else:
            (backups.directory / f"no-{name}").touch()
    backups.take(change.paths, uncommitted)


def _branch_of(user: Git) -> str | None:
    return user.maybe("symbolic-ref", "--quiet", "HEAD")
