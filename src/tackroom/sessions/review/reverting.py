"""Taking a session's change out of the user's files again, after an undo has left nothing of it."""

from tackroom.core.util.home import current_user
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.review.change_request import ChangeRequest
from tackroom.sessions.review.changes import fetch, review_of
from tackroom.sessions.review.recovery import record_review


def has_change(state: State) -> bool:
    base = state.started.base
    return bool(base and state.workspace.snapshot and state.workspace.snapshot.tree != base.snapshot.tree)


def was_taken(state: State) -> bool:
    """Whether the user has merged or applied some change of this session's."""
    base = state.started.base
    return bool(base and state.review.taken and state.review.taken.tree != base.snapshot.tree)


async def take_back(store: Store, session: str) -> None:
    """Apply the reverse of what was merged or applied: uncommitted, and all of it or none."""
    async with store.locks.hold(session):
        journal = await Journal.open(store, session)
        state = journal.state
        base = state.started.base
        assert base
        await fetch(store, state)
        await ChangeRequest(store.home, session, base, base.snapshot, None).apply(state.review.taken)
        if not has_change(state):
            # The user's files now match the session's, which is where its next `apply` must start from.
            await record_review(journal, review_of(state, "applied", current_user()))
