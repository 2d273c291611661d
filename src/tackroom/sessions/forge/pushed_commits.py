"""Taking in what people have pushed to a change's branch on the remote, such as a suggestion that they accepted.

The branch here is moved to the remote's tip, as if a person had committed on it. An update then takes that in.
"""

from pathlib import Path

from tackroom.core.errors import GitError, Hint
from tackroom.core.workspace import Branch
from tackroom.journal.state.session import State
from tackroom.runtime.git.branches import ChangeBranch, worktrees_by_branch
from tackroom.runtime.review import worktrees
from tackroom.runtime.review.project_view import ProjectView
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.review.status import base_in, branch_of, change_branch, view_of


def follow_remote(home: Path, state: State, tip: str, root: Path | None = None) -> bool:
    """Move the change's branch to `tip`, which is fetched, if people have put it there. Returns whether they have."""
    branch = branch_of(state)
    known = state.forge.remote_tip
    if branch is None or known is None or tip == known:
        return False
    with view_of(home, base_in(state, root)) as view:
        if view is None:
            return False
        own = change_branch(state, view)
        # A push may have landed just before a crash, and then the journal does not have it.
        ours = [each.commit for each in state.delivery.rounds if each.commit and view.holds(each.commit, known)]
        if tip in ours:
            return False
        origin = next((commit for commit in reversed(ours) if view.holds(tip, commit)), known)
        local = view.refs.get(f"refs/heads/{branch.name}")
        if local is None or not view.holds(local, tip) or not view.holds(tip, origin):
            _require_nothing_unpushed(state, view, own, Branch(branch.name, tip), origin)
            _move(home, state, view, own, Branch(branch.name, tip), origin)
    return True


def _require_nothing_unpushed(state: State, view: ProjectView, own: ChangeBranch, to: Branch, origin: str) -> None:
    """The agent's commits wait in the store while the branch moves. A person's would be lost."""
    local = view.refs.get(f"refs/heads/{to.name}")
    theirs = state.delivery.since_taken_in[:1]
    if local and not own.is_ours(local):
        theirs.append(local)
    unpushed = (each for each in theirs if not view.holds(origin, each) and not view.holds(to.commit, each))
    if not state.config.served and any(unpushed):
        raise GitError(
            f"People have pushed to {to.name}, and you have commits on it that are not pushed. Nothing was changed. "
            f"Run `git merge {to.commit[:12]}` on that branch, then update.",
            Hint("Get a worktree on it with", f"changes checkout {state.id}"),
        )


def _move(home: Path, state: State, view: ProjectView, own: ChangeBranch, to: Branch, origin: str) -> None:
    local = view.refs.get(f"refs/heads/{to.name}")
    if local == to.commit:
        return
    worktree = worktrees_by_branch(view.user).get(to.name)
    if worktree is None:
        own.hand_over(to, local, origin=origin)
    elif local and view.holds(to.commit, local) and worktrees.is_made_by_checkout(worktree):
        worktrees.fast_forward(UndoLog(home.resolve(), state.id), worktree, to)
    else:
        raise GitError(
            f"People have pushed to {to.name}, which you have checked out in {worktree}. Nothing was changed. "
            "Pull their commits there, then update."
        )
