"""Keeping a change and its pull request in step when either is merged, closed, rejected or reopened.

The journal has the state that the pull request was last seen in. Whichever side differs from that has moved.
"""

from contextlib import suppress

from tackroom.control.db.sessions import SessionRow
from tackroom.control.forge import notices, pushing
from tackroom.control.forge.served import ServedForge
from tackroom.control.sessions.locking import when_free
from tackroom.control.sessions.merge_notes import record_found_merge
from tackroom.core.errors import ChangeMoved
from tackroom.forges.types import PullRequest
from tackroom.journal.events import ForgeSynced
from tackroom.journal.log import Journal
from tackroom.sessions.forge.announcing import link_to
from tackroom.sessions.forge.settling import is_all_pushed, record_merge
from tackroom.sessions.review import changes, rejecting


async def settle(served: ServedForge, row: SessionRow, journal: Journal, request: PullRequest) -> PullRequest:
    """Carry over what has happened on either side, and return the pull request as it is then."""
    state = journal.state
    assert state.forge.pull_request
    was_closed = state.forge.pull_request.state == "closed"
    reviewed = state.review.reviewed
    is_rejected = reviewed is not None and reviewed.action == "rejected"
    if request.state == "merged":
        await _merged(served, row, journal, request)
    elif request.state == "closed" and not was_closed:
        await _closed(served, row, journal, request)
    elif request.state == "closed" and reviewed is None:
        await pushing.restore_deleted_branch(served, state)
        request = await served.forge.edit_pull_request(request, is_open=True)
    elif request.state == "open" and is_rejected and was_closed:
        by = (await served.service()).id
        await rejecting.reopen(served.plane.store, row.id, by=by, root=served.clone.root)
    elif request.state == "open" and is_rejected:
        request = await served.forge.edit_pull_request(request, is_open=False)
    await journal.catch_up()
    if state.forge.pull_request not in (None, link_to(request)):
        await journal.append(ForgeSynced(pull_request=link_to(request)), sync=True)
    served.plane.events.notify_watchers(row.id)
    return request


async def _merged(served: ServedForge, row: SessionRow, journal: Journal, request: PullRequest) -> None:
    await _cancel(served, row, journal, request)

    async def record() -> None:
        async with served.plane.store.locks.hold(row.id):
            await journal.catch_up()
            if not is_all_pushed(journal.state, request):
                key = f"merged-too-soon-{request.number}"
                await notices.tell(served, journal, key, notices.merged_too_soon(served, row.id))
            await record_merge(served.access, journal, request)

    await when_free(served.plane, row.id, record)
    served.clone.expire()


async def _closed(served: ServedForge, row: SessionRow, journal: Journal, request: PullRequest) -> None:
    store = served.plane.store
    await _cancel(served, row, journal, request)
    await served.clone.fresh()
    reason = f"{request.url} was closed."

    async def record() -> None:
        with suppress(ChangeMoved):
            await rejecting.reject(store, row.id, reason, by=await _ended_by(served, request), root=served.clone.root)
            return
        # It is rejected already, or somebody has merged it with git.
        async with changes.reviewing(store, row.id) as locked:
            status = (await changes.inspection_of(store, locked.state, served.clone.root)).status
            if status.state == "merged" and locked.state.review.reviewed is None:
                await record_found_merge(locked, served.clone, status)

    await when_free(served.plane, row.id, record)


async def _cancel(served: ServedForge, row: SessionRow, journal: Journal, request: PullRequest) -> None:
    """Stop work that nobody wants any more."""
    if journal.state.status in ("running", "ready", "waiting"):
        await served.plane.sessions.cancel(row.id, await _ended_by(served, request))
        served.plane.events.publish(row.id)


async def _ended_by(served: ServedForge, request: PullRequest) -> str:
    return served.access.name_of(request.ended_by) if request.ended_by else (await served.service()).id
