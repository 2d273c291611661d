"""The status of served changes, for lists and pages.

A status follows from the session's journal and from the tip of the project's branch, so it is kept until one of them
moves. A list costs at most one fetch for each project that has an open change in it, and no git process for a change
that has not moved.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tackroom.control.live import CachedStatus
from tackroom.control.paging import cooperatively
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.sessions.merge_notes import record_found_merge
from tackroom.core.change_state import ChangeStatus
from tackroom.core.errors import GitError, SessionBusy
from tackroom.journal.log import Journal
from tackroom.sessions.result import Result, with_change
from tackroom.sessions.review import changes
from tackroom.sessions.review.status import inspect

# Lists are polled, so they share a fetch for this long. A change's own page and each action fetch anew.
LIST_SECONDS = 5.0
# How long a list of several projects' changes waits for any one source.
_SHARED_PATIENCE_SECONDS = 2.0


async def clone_of(plane: ControlPlane, project: str) -> ProjectClone | None:
    """The project's clone, or None if the project was removed."""
    found = await plane.db.projects.get(project)
    return plane.clones.of(found) if found else None


async def with_statuses(plane: ControlPlane, results: Sequence[Result[Any]]) -> list[Result[Any]]:
    """The results, each with its change's status. One has none where the server has no clone to compare it with."""
    by_project: dict[str, list[str]] = {}
    for result in results:
        if result.review and result.project and result.parent is None:
            by_project.setdefault(result.project, []).append(result.session)
    found: dict[str, ChangeStatus | None] = {}
    patience = _SHARED_PATIENCE_SECONDS if len({result.project for result in results}) > 1 else None
    for statuses in await asyncio.gather(*(_statuses_in(plane, *each, patience) for each in by_project.items())):
        found |= statuses
    return [with_change(result, status) if (status := found.get(result.session)) else result for result in results]


async def record_outside_merge(
    plane: ControlPlane, journal: Journal, clone: ProjectClone, status: ChangeStatus
) -> None:
    """Journal a merge that somebody made with git, so that the change leaves the inbox and the audit log has it."""
    session = journal.state.id
    reviewed = journal.state.review.reviewed
    if status.state != "merged" or (reviewed and reviewed.action == "merged"):
        return
    # The forge says who merged a pull request.
    if journal.state.forge.open_request:
        return
    # Whoever holds the session may be merging it right now, and is about to record that under their own name.
    if await plane.store.locks.is_held(session):
        return
    with suppress(SessionBusy):
        async with plane.store.locks.hold(session):
            if not await journal.catch_up():
                await record_found_merge(journal, clone, status)
                plane.events.notify_watchers(session)


async def _statuses_in(
    plane: ControlPlane, project: str, sessions: Sequence[str], patience: float | None
) -> dict[str, ChangeStatus | None]:
    known = {session: status for session in sessions if (status := _while_running(plane, session))}
    if stopped := [session for session in sessions if session not in known]:
        lengths = await plane.store.index.lengths_of_trees(stopped)
        async for session in cooperatively(stopped):
            known[session] = await _as_of_journal(plane, session, lengths.get(session, 0))
    open_changes = {session: each for session, each in known.items() if each.follows_target}
    if open_changes and (clone := await clone_of(plane, project)):
        # A journal that has moved may be on a commit that only another machine has fetched so far.
        has_news = any(not each.was_compared for each in open_changes.values())
        await clone.refresh(0 if has_news else LIST_SECONDS, patience)
        # Those who ask at the same time find the work done by the first.
        async with clone.inspecting:
            await _compare_with_target(plane, clone, open_changes)
    return {session: each.status for session, each in known.items()}


def _while_running(plane: ControlPlane, session: str) -> CachedStatus | None:
    run = plane.runs.get(session)
    state = run.state if run and run.state else plane.results.state_while_active(session)
    if state and state.status == "running":
        return CachedStatus(length=0, status=inspect(state, None).status, follows_target=False)
    return None


async def _as_of_journal(plane: ControlPlane, session: str, length: int) -> CachedStatus:
    """What is known of a change for its journal, whose tree has this length. It starts no process."""
    if cached := plane.statuses.get(session, length):
        return cached
    status = inspect((await Journal.open(plane.store, session)).state, None).status
    follows_target = status.commit is not None and status.state != "merged"
    known = CachedStatus(length=length, status=None if follows_target else status, follows_target=follows_target)
    plane.statuses.put(session, known)
    return known


async def _compare_with_target(plane: ControlPlane, clone: ProjectClone, known: dict[str, CachedStatus]) -> None:
    """Bring up to date those that were compared with another tip than the clone has now, or with none."""
    tip = clone.manifest.commit if clone.manifest else None
    stale = [session for session, each in known.items() if not each.was_compared or each.tip != tip]
    if not stale:
        return
    journals = {session: await Journal.open(plane.store, session) async for session in cooperatively(stale)}
    try:
        found = await changes.statuses_of(plane.store, [each.state for each in journals.values()], clone.root)
    except GitError as error:
        # The list is still of use without them, and each change's own page gives the error.
        log.warning("changes cannot be compared with %s: %s", clone.root.name, error)
        found = {}
    for session, journal in journals.items():
        status = found.get(session)
        # With no clone to look at, the journal alone would call a conflicting change ready.
        is_guess = status is not None and status.commit is not None and status.target_commit is None
        known[session].status = None if is_guess else status
        known[session].tip = tip
        known[session].was_compared = True
        if status:
            await record_outside_merge(plane, journal, clone, status)
