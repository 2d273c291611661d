"""Making a directory to try a change in. It is filled under another name, so that it appears whole or not at all."""

import contextlib
import os
import secrets
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.git import project
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.filters import LFS, names_of_filters
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.review.undo_log import Settled, UndoLog, locked, wait_for_git

# git names a worktree's directory in .git after its first name, so this marks those that tackroom made.
DRAFT_PREFIX = "tackroom-"


@frozen
class Checkout:
    """The undo log's entry for a checkout. Renaming `draft` to `target` is the point of no return."""

    # The repository, or with no `commit` any directory that stays.
    root: str
    target: str
    draft: str
    commit: str | None

    def settle(self, *, after_a_kill: bool) -> Settled:
        if self.commit is None:
            return Settled(False)
        if after_a_kill:
            wait_for_git(self.commit)
        user = Git.users(Path(self.root))
        # git names a worktree's own directory in .git after the draft, which makes that unique.
        registration = user.path_of("worktrees") / Path(self.draft).name
        link = safe_files.read_small(Path(self.target), b".git") or b""
        if os.fsencode(registration.name) in link:
            user.run("worktree", "repair", self.target)
            return Settled(True)
        safe_files.remove(registration)
        with contextlib.suppress(OSError):
            registration.parent.rmdir()
        return Settled(False)

    def clean_up(self) -> None:
        safe_files.remove(Path(self.draft))


def without_filters(git: Git) -> Git:
    """git with no filter but LFS. In a change's worktree, a filter's script would be the agent's version of it."""
    config = project.settings(git)
    names = (names_of_filters(config, "smudge") | names_of_filters(config, "clean")) - {LFS}
    keys = ("clean", "smudge", "process", "required")
    return git.configured({f"filter.{name}.{key}": "" for name in names for key in keys})


def check_out_commit(log: UndoLog, user: Git, commit: str, target: Path, branch: str | None) -> None:
    """Make a worktree at a commit. It is on `branch`, whose tip that is, or else detached."""
    operation = _plan(user.directory, target, commit)
    with locked(log.home, user.directory), log.all_or_nothing(operation):
        # A worktree that was deleted by hand is still registered at its path.
        if not target.exists():
            user.attempt("worktree", "remove", str(target))
        without_filters(user).run("worktree", "add", "--detach", operation.draft, commit)
        if branch:
            Git.users(Path(operation.draft)).run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        Path(operation.draft).rename(target)
        user.run("worktree", "repair", str(target))


def check_out_files(log: UndoLog, store: SnapshotStore, snapshot: Snapshot, target: Path) -> None:
    operation = _plan(store.directory, target, None)
    with locked(log.home, store.directory), log.all_or_nothing(operation):
        store.export(snapshot.tree, Path(operation.draft))
        Path(operation.draft).rename(target)


def _plan(root: Path, target: Path, commit: str | None) -> Checkout:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Checkout(str(root), str(target), str(target.parent / f"{DRAFT_PREFIX}{secrets.token_hex(6)}"), commit)
