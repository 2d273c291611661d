"""The worktree that has a change's branch checked out: keeping it up with the branch, and removing it."""

import os
from pathlib import Path

from tackroom.core.errors import GitError
from tackroom.core.workspace import Branch
from tackroom.runtime.git import project
from tackroom.runtime.git.command import Git, format_paths, split
from tackroom.runtime.review.branch_move import (
    change_from_head,
    moving_branch,
    require_nothing_lost,
    require_nothing_under_way,
)
from tackroom.runtime.review.checkout import DRAFT_PREFIX, without_filters
from tackroom.runtime.review.undo_log import UndoLog, locked
from tackroom.runtime.workspace import ignores


def is_made_by_checkout(root: Path) -> bool:
    """Whether `changes checkout` made this worktree. Any other is the user's own, and its files are never touched."""
    git_dir = Path(Git.users(root).text("rev-parse", "--absolute-git-dir"))
    return git_dir.parent.name == "worktrees" and git_dir.name.startswith(DRAFT_PREFIX)


def fast_forward(log: UndoLog, root: Path, branch: Branch) -> None:
    """Move a worktree on to a later commit of its branch, with no hook, and keeping the user's uncommitted edits."""
    user = without_filters(Git.users(root))
    with locked(log.home, root):
        require_nothing_under_way(user)
        change = change_from_head(user, branch.commit)
        require_nothing_lost(user, change)
        with moving_branch(log, user, branch.commit, change):
            user.run("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", branch.commit)


def remove(user: Git, root: Path) -> None:
    """Remove a worktree. Raises `GitError` if that would lose a file other than a cache or a dependency."""
    worktree = without_filters(Git.users(root))
    ignored = split(worktree.run("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"))
    work = [path for path in (*project.uncommitted(worktree), *ignored) if not ignores.is_leftover(path)]
    if work:
        raise GitError(f"It has files that are not committed: {format_paths(work)}.")
    user.run("worktree", "remove", "--force", os.fspath(root))
