"""Deleting the branches of closed changes from the server's clones.

A change's commits are in the store, so one that is reopened or revised later needs no branch here. Records stay.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from tackroom.control.plane import ControlPlane, log
from tackroom.core.errors import GitError, SessionBusy
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.packs import tips_under

_PAUSE_SECONDS = 3600
_BRANCHES = "refs/heads/tackroom/"


async def keep_deleting_old_branches(plane: ControlPlane) -> None:
    while True:
        await delete_old_branches(plane)
        await asyncio.sleep(_PAUSE_SECONDS)


async def delete_old_branches(plane: ControlPlane) -> None:
    for repository in plane.store.home.glob("projects/*/.git"):
        try:
            await _delete_in(plane, repository.parent)
        except GitError as error:
            log.warning("old branches of %s cannot be deleted: %s", repository.parent.name, error)


async def _delete_in(plane: ControlPlane, clone: Path) -> None:
    git = Git.users(clone)
    sessions = plane.db.sessions

    async def delete(ref: str, tip: str) -> None:
        await off_loop(lambda: git.run("update-ref", "-d", ref, tip))

    for ref, tip in (await off_loop(lambda: tips_under(git, _BRANCHES))).items():
        session = ref.removeprefix(_BRANCHES)
        if await sessions.was_pruned(session):
            await delete(ref, tip)
        elif await sessions.is_closed(session):
            # Whatever reopens a change, or moves its branch, has the lock.
            with suppress(SessionBusy):
                async with plane.store.locks.hold(session):
                    if await sessions.is_closed(session):
                        await delete(ref, tip)
