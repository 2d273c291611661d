"""Crash recovery of a merge, an apply, a checkout or a reject, in the project and then in the journal."""

from collections.abc import Callable
from contextlib import suppress

from tackroom.core.errors import SessionBusy
from tackroom.core.workspace import UNDO_LOG, Review
from tackroom.journal.events import Reviewed
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store


def has_unfinished_reviews(store: Store) -> bool:
    return any((store.home / UNDO_LOG).glob("*"))


async def recover_reviews(store: Store, on_note: Callable[[str], None]) -> None:
    """Recover any that were cut off. Every command begins with this, so with nothing to do it loads nothing."""
    if not has_unfinished_reviews(store):
        return
    from tackroom.runtime.blocking import off_loop
    from tackroom.runtime.review.recovery import recover

    for recovered in await off_loop(lambda: recover(store.home)):
        # Whoever holds the session has just completed the command, and is about to record it.
        with suppress(SessionBusy):
            if recovered.review and await store.index.sessions_named(recovered.session):
                async with store.locks.hold(recovered.session):
                    await record_review(await Journal.open(store, recovered.session), recovered.review)
            on_note(recovered.note)


async def record_review(journal: Journal, review: Review, commit: str | None = None) -> None:
    """Journal a review, and free the session's workspaces. `commit` is the merge that a server made."""
    from tackroom.runtime.review.undo_log import UndoLog
    from tackroom.runtime.workspace.lifecycle import release_workspace

    store = journal.store
    state = journal.state
    reviewed = Reviewed(review.action, review.by, review.text, commit)
    is_recorded = state.review.reviewed == reviewed and state.review.reviewed_tree == review.tree
    if state.workspace.snapshot and state.workspace.snapshot.tree == review.tree and not is_recorded:
        await journal.append(reviewed, sync=True)
    UndoLog(store.home, state.id).acknowledge()
    for member in await store.index.tree(state.id):
        await release_workspace(store.home, member)
