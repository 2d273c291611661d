"""Freeing the checkout of a session whose driver did not: it was killed, or kept the files for the next message."""

from contextlib import suppress

from tackroom.core.errors import SessionBusy
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.runtime.workspace.git_workspace import shrink_workspace


async def free_checkout(store: Store, session: str) -> None:
    """Remove a session's working files, unless it is running."""
    with suppress(SessionBusy):
        async with store.locks.hold(session):
            state = (await Journal.open(store, session)).state
            if state.base and state.workspace.snapshot:
                await shrink_workspace(store.home, session, state.base, state.workspace.snapshot)
