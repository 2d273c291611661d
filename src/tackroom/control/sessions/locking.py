"""Review actions on one change take turns, by the session's lock. Whoever comes second is told what the first did."""

import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tackroom.control.plane import ControlPlane
from tackroom.core.change_state import ReviewAction
from tackroom.core.errors import ChangeMoved, SessionBusy
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.review.actions import require_allowed
from tackroom.sessions.review.status import inspect

T = TypeVar("T")
# Enough for a push, or for a driver to close its sandbox. Checks on a merged tree can take much longer.
WAIT_SECONDS = 20


async def when_free(plane: ControlPlane, session: str, work: Callable[[], Awaitable[T]]) -> T:
    """Do work that takes the session's lock, after any other review action. It does not wait for a running session."""
    deadline = time.monotonic() + WAIT_SECONDS
    journal = None
    while True:
        try:
            # Each try has waited a little for the lock before it gives up.
            return await work()
        except SessionBusy:
            journal = journal or await Journal.open(plane.store, session)
            await journal.catch_up()
        if journal.state.status == "running":
            raise SessionBusy(f"Session {session} is running. Wait until it stops, or cancel it. Nothing was done.")
        if time.monotonic() > deadline:
            raise SessionBusy(
                f"The change of session {session} is being merged, checked or updated. Nothing was done. Look at it "
                "again once that has ended."
            )


async def in_turn(
    plane: ControlPlane, session: str, action: ReviewAction, seen: str | None, work: Callable[[], Awaitable[T]]
) -> T:
    """As `when_free`, for a review action on the commit that was `seen`. A refusal says who has moved the change on."""
    try:
        try:
            return await when_free(plane, session, work)
        except SessionBusy:
            state = await plane.sessions.get_state(session)
            if state.status == "running":
                require_allowed(state, inspect(state, None).status, action, seen=seen)
            raise
    except ChangeMoved as refusal:
        if seen and (moves := await _moves_since(plane, session, seen)):
            raise ChangeMoved(f"{refusal.message} Since you saw it, {moves}.", *refusal.hints) from None
        raise


async def _moves_since(plane: ControlPlane, session: str, seen: str) -> str:
    """Who has set the session going again since it published the commit, in words. Empty if nobody has."""
    moves: list[str] = []
    was_published = False

    def on_entry(entry: e.Entry, state: State) -> None:
        nonlocal was_published
        match event := entry.event:
            case e.Published() if event.branch and event.branch.commit.startswith(seen.lower()):
                was_published = True
                moves.clear()
            case e.UserSaid(by=str(by)):
                moves.append(f"{by} sent it back" if event.revises else f"{by} sent the agent a message")
            case e.Updated(before_message=False):
                moves.append(f"{event.by} updated it")

    state = (await Journal.open(plane.store, session, on_entry)).state
    is_current = (inspect(state, None).status.commit or "").startswith(seen.lower())
    return " and ".join(dict.fromkeys(moves)) if was_published and not is_current else ""
