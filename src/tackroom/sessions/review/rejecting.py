"""Rejecting a change, and taking a rejection back. Neither loses anything that a person has made."""

from pathlib import Path

from tackroom.core.errors import GitError, Hint, UsageError
from tackroom.core.workspace import Base, Review
from tackroom.journal.events import Reopened
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.branches import worktrees_by_branch
from tackroom.runtime.git.identity import repository_of
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.review import worktrees
from tackroom.runtime.review.project_view import ProjectView
from tackroom.runtime.review.reject import delete_branch
from tackroom.runtime.review.undo_log import UndoLog
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import require_allowed
from tackroom.sessions.review.recovery import record_review
from tackroom.sessions.review.status import Inspection, branch_of, change_branch


async def reject(
    store: Store, session: str, reason: str, *, by: str, seen: str | None = None, root: Path | None = None
) -> str:
    """Reject a change, and return a confirmation. A server names its clone as `root`."""
    async with changes.reviewing(store, session) as journal:
        state = journal.state
        changes.require_change(state)
        await changes.fetch(store, state, root)
        inspection = await changes.inspection_of(store, state, root)
        require_allowed(state, inspection.status, "reject", seen=seen)
        review = changes.review_of(state, "rejected", by, reason)
        notes = [f"Rejected the change of session {session}."]
        if changes.was_taken(state):
            notes.append("What you applied or merged of it stays in your files.")
        # A server's clone is nobody's checkout, and may be on another machine.
        if state.config.served:
            await record_review(journal, review)
            return " ".join(notes)
        if kept := await off_loop(lambda: _delete_branch(store.home, state, inspection, review)):
            notes.append(kept)
        return await changes.record_and_confirm(journal, review, " ".join(notes))


async def reopen(store: Store, session: str, *, by: str, seen: str | None = None, root: Path | None = None) -> str:
    """Take a rejection back, and return a confirmation."""
    async with changes.reviewing(store, session) as journal:
        state = journal.state
        changes.require_change(state)
        await changes.fetch(store, state, root)
        require_allowed(state, (await changes.inspection_of(store, state, root)).status, "reopen", seen=seen)
        # The branch comes first. A kill then leaves a rejected change that has a branch, which does no harm.
        if not state.config.served:
            await off_loop(lambda: _restore_branch(store.home, state))
        await journal.append(Reopened(by), sync=True)
        return f"Reopened the change of session {session}."


def _delete_branch(home: Path, state: State, inspection: Inspection, review: Review) -> str | None:
    """Delete the branch and its worktree. Returns why they stay, if they must."""
    branch = branch_of(state)
    assert state.base
    if branch is None:
        return None
    with _view_of(home, state.base) as view:
        tip = view.refs.get(f"refs/heads/{branch.name}")
        own = change_branch(state, view)
        if tip is None or own.is_namesake(branch, tip):
            return None
        if root := worktrees_by_branch(view.user).get(branch.name):
            if not worktrees.is_made_by_checkout(root):
                return f"{branch.name} stays, since you have it checked out in {root}."
            try:
                worktrees.remove(view.user, root)
            except GitError as error:
                return f"{branch.name} stays, and so does its worktree, {root}. {error}"
        if inspection.moved_to or state.delivery.since_taken_in:
            return f"{branch.name} stays, since it has a person's commits. `git branch -D {branch.name}` deletes it."
        delete_branch(UndoLog(home.resolve(), state.id, review), view.user, branch.name, tip)
        own.forget()
    return None


def _restore_branch(home: Path, state: State) -> None:
    branch = branch_of(state)
    assert state.base
    if branch is None:
        return
    with _view_of(home, state.base) as view:
        own = change_branch(state, view)
        tip = view.refs.get(f"refs/heads/{branch.name}")
        if tip and own.is_namesake(branch, tip):
            raise UsageError(
                f"Another branch has taken the name {branch.name} since. Nothing was changed.",
                Hint("Rename it with `git branch -m`, then run", f"changes reopen {state.id}"),
            )
        if tip is None:
            Publisher(view.store, state.id, state.base).deliver(branch.commit)
            own.advance(branch, None)


def _view_of(home: Path, base: Base) -> ProjectView:
    store = SnapshotStore.existing(home, base)
    return ProjectView(store, repository_of(store, base))
