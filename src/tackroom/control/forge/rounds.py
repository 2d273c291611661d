"""Sending a served session back to work, for feedback from its forge or for a conflict with its target."""

from typing import Any

from tackroom.control.db.sessions import SessionRow
from tackroom.control.forge import notices
from tackroom.control.forge.served import ServedForge
from tackroom.control.policy.steering import require_may_steer
from tackroom.control.sessions.updating import incoming
from tackroom.core.errors import GitError, SessionBusy
from tackroom.journal.events import Event
from tackroom.journal.log import Journal
from tackroom.sessions.forge.feedback import Feedback
from tackroom.sessions.inputs import require_accepts_messages
from tackroom.sessions.result import Result


def takes_feedback(row: SessionRow, result: Result[Any]) -> bool:
    """Whether a message would set the session going. A cancel and a spent budget are for an operator to lift."""
    if row.queued.hold:
        return False
    return result.status in ("finished", "failed") or (result.status, result.reason) in _PAUSES_OF_ONE_TURN


_PAUSES_OF_ONE_TURN = {("paused", reason) for reason in ("steps", "time", "stuck")}


async def begin_round(served: ServedForge, row: SessionRow, journal: Journal, feedback: Feedback | None) -> bool:
    """Take in the target, with the feedback if there is any. False: the pull request has had all of its rounds."""
    plane = served.plane
    state = journal.state
    if state.forge.rounds >= served.keys.rounds:
        await notices.tell_of_last_round(served, journal)
        return False
    reviewed = state.review.reviewed
    service = await require_service_may_steer(served, row, journal)
    require_accepts_messages(state)
    await served.clone.fresh()
    problem = None
    async with plane.store.locks.hold(row.id):
        await journal.catch_up()
        if state.status not in ("finished", "failed", "paused") or state.review.reviewed != reviewed:
            raise SessionBusy(f"Somebody else has just set session {row.id} going, or settled its change.")
        events: list[Event] = []
        try:
            events += await incoming(journal, served.clone, "revision" if feedback else "update", service)
        except GitError as error:
            # The feedback does not depend on the target.
            problem = plane.without_own_paths(error.message)
        if feedback:
            events.append(feedback.message(service))
        if events:
            await journal.append(*events, sync=True)
            plane.events.publish(row.id)
    if problem:
        key = f"cannot-update-{len(state.updates.events)}"
        await notices.tell(served, journal, key, notices.cannot_update(problem))
    return True


async def require_service_may_steer(served: ServedForge, row: SessionRow, journal: Journal) -> str:
    """The id of the service account, if that may set this session going. The forge's users have its rights."""
    service = await served.service()
    service.require("operator", row.scope, row.id)
    await require_may_steer(served.plane, service, row, journal.state.config, "operator")
    return service.id
