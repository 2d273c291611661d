"""Running a served change's checks on the tree that merging it would give."""

import asyncio
from typing import Any

from tackroom.control.auth.rights import OWN_TOKEN, Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.admission import admit
from tackroom.control.projects.clones import ProjectClone
from tackroom.control.projects.registry import find_project
from tackroom.control.sessions.commands import authorised_root
from tackroom.control.sessions.locking import in_turn
from tackroom.control.sessions.reading import journal_with_a_change
from tackroom.control.sessions.review import publish_review
from tackroom.core.change_state import ChangeStatus
from tackroom.journal.log import Journal
from tackroom.sessions.result import Result
from tackroom.sessions.review import changes
from tackroom.sessions.review.actions import require_allowed
from tackroom.sessions.review.rechecking import recheck


async def check(plane: ControlPlane, caller: Caller, name: str, commit: str | None) -> Result[Any]:
    """Check a change on top of the project's branch as that is now, and record the results. Nothing is merged."""
    row = await authorised_root(plane, caller, name, "operator", "merger")
    clone = plane.clones.of(await find_project(plane, caller, row.project))
    await journal_with_a_change(plane, row)

    async def check_if_needed() -> None:
        async with changes.reviewing(plane.store, row.id) as journal:
            await clone.fresh()
            await changes.fetch(plane.store, journal.state, clone.root)
            inspection = await changes.inspection_of(plane.store, journal.state, clone.root)
            status = inspection.status
            require_allowed(journal.state, status, "check", seen=commit)
            target = target_of(row, clone, status)
            # One that has failed runs again, since a check may be flaky.
            if not inspection.is_checked or status.failing:
                await recheck_while_admitted(plane, row, journal, clone, target)

    # The scheduler does not count these sandboxes, so a project has one at a time.
    async with clone.checking:
        await in_turn(plane, row.id, "check", commit, check_if_needed)
    return await publish_review(plane, row)


def target_of(row: SessionRow, clone: ProjectClone, status: ChangeStatus) -> str:
    """The commit of the project's branch that the status is about. One that is about no such commit proves nothing."""
    if status.target_commit is None or status.target != clone.branch:
        raise Blocked(
            f"The change cannot be compared with {clone.branch}, since the project's source is no longer the "
            "repository that it began in, or the session's snapshots are gone. Start a new session.",
            row.project,
            row.id,
        )
    return status.target_commit


async def recheck_while_admitted(
    plane: ControlPlane, row: SessionRow, journal: Journal, clone: ProjectClone, target: str
) -> None:
    """Run the checks again. They have the session's sandbox and secrets, so only while it is allowed those."""
    config = plane.organisation.governing(journal.state.config)

    async def admit_and_check() -> None:
        variables = await admit(plane, config, row.id) | {OWN_TOKEN: "none while merging"}
        await recheck(journal, target, config, variables, clone.root)

    # It is listed before it is admitted, so that `enforce` finds it if a right is taken away after that.
    task = asyncio.create_task(admit_and_check())
    plane.runs.rechecks[task] = config
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
        del plane.runs.rechecks[task]
    if not task.cancelled():
        task.result()
    plane.events.notify_watchers(row.id)
    await admit(plane, config, row.id)
    if task.cancelled():
        raise Blocked("The policy changed while the checks ran. Nothing was merged. Try again.", row.project, row.id)
