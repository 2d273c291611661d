"""Asking a forge what has happened, which catches up on missed deliveries and serves where none can arrive."""

import time

from tackroom.control.db.forges import issue_subject, session_subject
from tackroom.control.forge.served import ServedForge
from tackroom.control.sessions.results import result_for
from tackroom.control.sessions.statuses import with_statuses
from tackroom.sessions.forge.announcing import CLOCK_SLACK

# The states in which a change needs its agent, with no word from the forge.
NEEDS_UPDATE = ("conflicting", "diverged")


async def poll(served: ServedForge) -> float:
    """Make due all that was updated since the last poll, and each change that its target has moved into conflict."""
    db = served.plane.db
    began = time.time()
    cursor = await db.forges.cursor(served.project)
    activity = await served.forge.activity_since(served.repository, cursor.polled - CLOCK_SLACK)
    issues = map(issue_subject, activity.issues)
    await db.forges.wake(served.project, issues, pull_requests=activity.pull_requests)
    await db.forges.save_polled(served.project, began)
    sessions = await db.forges.sessions_with_open_requests(served.project)
    # A conflict that the agent cannot resolve stays, and must not cost a look at each poll.
    if sessions and (tip := (await served.clone.fresh()).commit) != cursor.tip:
        rows = [row for session in sessions if (row := await db.sessions.get(session))]
        results = await with_statuses(served.plane, [await result_for(served.plane, row) for row in rows])
        stuck = [each.session for each in results if each.change and each.change.state in NEEDS_UPDATE]
        await db.forges.wake(served.project, map(session_subject, stuck))
        await db.forges.save_tip(served.project, tip)
    return served.keys.poll
