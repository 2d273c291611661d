"""Grants that are trusted although the manifest no longer asks for them.

A session keeps the manifest that it began with, and stops if a grant of that one is withdrawn. Nobody can trust such a
grant again, so an admin is shown which ones open sessions need. The others are of no use, and go when trust is saved.
"""

from tackroom.control.auth.rights import Caller
from tackroom.control.db.sessions import SessionRow
from tackroom.control.paging import cooperatively
from tackroom.control.plane import ControlPlane
from tackroom.control.projects.registry import Project
from tackroom.journal import codec
from tackroom.journal.events import Started


async def still_needed(plane: ControlPlane, caller: Caller, project: Project) -> list[str]:
    """Those of the project's `obsolete` grants that an unfinished session or an open change began with."""
    needed = set[str]()
    if project.obsolete:
        caller.require("viewer", project.name)
        async for session in cooperatively(await plane.db.projects.open_sessions(project.name)):
            if row := await plane.db.sessions.get(session):
                needed.update(await _grants_of(plane, row))
            if needed.issuperset(project.obsolete):
                break
    return [grant for grant in project.obsolete if grant in needed]


async def _grants_of(plane: ControlPlane, row: SessionRow) -> tuple[str, ...]:
    """They are fixed at the start, so only the first event is read."""
    job = row.queued.job
    configs = [job.start.config] if job and job.start else []
    events = (codec.decode(first, row.id, row.id).event for first in await plane.store.read(row.id, 0, 1))
    configs += [event.config for event in events if isinstance(event, Started)]
    return next((config.served.trusted for config in configs if config.served), ())
