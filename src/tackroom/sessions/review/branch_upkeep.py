"""Bringing a change's branch up to its latest commit, where a worktree that was on it held it back."""

from pathlib import Path

from tackroom.core.errors import GitError
from tackroom.journal.state.session import State
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.command import Git
from tackroom.runtime.review import worktrees
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.review.status import branch_of, change_branch, view_of


async def is_stranded(state: State) -> bool:
    """Whether the change's branch is there, and lacks the session's latest commit."""
    branch = branch_of(state)
    if state.base is None or branch is None or state.config.served or not Path(state.base.root).is_dir():
        return False
    user = Git.users(Path(state.base.root))
    lacked = await off_loop(lambda: user.maybe("rev-list", "-1", branch.commit, f"^refs/heads/{branch.name}", "--"))
    return bool(lacked)


async def catch_up(home: Path, state: State) -> str | None:
    """Move a branch that nobody has added to. Returns what the user must do, if it cannot be moved."""
    if not state.is_published or not await is_stranded(state):
        return None
    return await off_loop(lambda: _catch_up(home, state))


def _catch_up(home: Path, state: State) -> str | None:
    branch = branch_of(state)
    assert state.base and branch
    with view_of(home, state.base) as view:
        if view is None:
            return None
        own = change_branch(state, view)
        tip = view.refs.get(f"refs/heads/{branch.name}")
        if tip and own.is_namesake(branch, tip):
            return f"Another branch has taken the name {branch.name}, so the change has none. Rename that one."
        if own.was_moved(tip, branch.commit):
            return None
        if root := worktrees_by_branch(view.user).get(branch.name):
            advice = f"Run `git merge --ff-only {branch.commit[:12]}` there."
            if not worktrees.is_made_by_checkout(root):
                return f"{branch.name} lacks the latest commit, since you have it checked out in {root}. {advice}"
            try:
                worktrees.fast_forward(UndoLog(home.resolve(), state.id), root, branch)
            except GitError as error:
                return f"{branch.name} lacks the latest commit, since {root} cannot follow it. {error} {advice}"
            tip = branch.commit
        own.advance(branch, tip)
    return None
