"""Bringing a project's branch into a served session. The server merges and journals, and whoever runs it goes on."""

from tackroom.control.db.sessions import SessionRow
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.sessions.locking import when_free
from tackroom.control.sessions.statuses import clone_of
from tackroom.core.errors import SessionBusy
from tackroom.journal.events import Event, UserSaid
from tackroom.journal.log import Journal
from tackroom.sessions.inputs import require_accepts_messages
from tackroom.sessions.review import changes
from tackroom.sessions.review.updating import Occasion, UpdateRequest, plan_update


async def refreshed_clone(plane: ControlPlane, row: SessionRow) -> ProjectClone | None:
    """The project's clone, fetched if its source answers. None: this server has none to compare a change with.

    It is for what must not depend on the source: reading a change, rejecting it and talking to its agent.
    """
    clone = await clone_of(plane, row.project)
    if clone is None:
        return None
    await clone.refresh(0)
    return clone if clone.is_checked_out else None


async def incoming(journal: Journal, clone: ProjectClone | None, occasion: Occasion, by: str) -> list[Event]:
    """The events that take the project's branch in, if the occasion calls for that. The caller holds the lock."""
    if clone is None:
        return []
    await changes.fetch(journal.store, journal.state, clone.root)
    return await plan_update(journal, UpdateRequest(occasion, by, root=clone.root))


async def follow_up(plane: ControlPlane, row: SessionRow, message: UserSaid, by: str) -> None:
    """Send a message to a session that has delivered a change, with the branch if the agent could not do without it."""

    async def update_and_send() -> None:
        async with changes.reviewing(plane.store, row.id) as journal:
            require_accepts_messages(journal.state)
            events = await incoming(journal, await refreshed_clone(plane, row), "follow_up", by)
            await journal.append(*events, message, sync=True)

    try:
        await when_free(plane, row.id, update_and_send)
    except SessionBusy:
        # A message needs no lock. A merge that is still at its checks finds it, and gives up.
        await plane.sessions.send(row.id, message)
