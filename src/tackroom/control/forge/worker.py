"""The background task that looks at what is due on each project's forge.

One project's looks take turns, also among a fleet's servers, as forges ask of their clients. None waits for another's.
"""

import asyncio
import time
from contextlib import suppress

from tackroom.control.db.forges import POLL, Work
from tackroom.control.db.projects import ProjectRow
from tackroom.control.forge.issues import look_at_issue
from tackroom.control.forge.polling import poll
from tackroom.control.forge.served import Clients, ServedForge, served_forge, trusted_keys
from tackroom.control.forge.sessions import look_at_session
from tackroom.control.plane import ControlPlane, log
from tackroom.core.errors import SessionBusy, StoreError, TackroomError
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.manifest.forge import ForgeKeys

_TICK_SECONDS = 0.5
# A label that is added while an admin is still setting up counts, and a forge's clock may be behind.
_GRACE_SECONDS = 60.0
# After a failure the pause doubles, up to this many times the project's `poll`.
_MOST_POLLS_MISSED = 5


async def keep_working(plane: ControlPlane) -> None:
    clients = Clients()
    followed: dict[str, tuple[str, ForgeKeys]] = {}
    working: dict[str, asyncio.Task[None]] = {}
    try:
        async with asyncio.TaskGroup() as group:
            while not plane.runs.draining:
                served = {
                    each.name: (each, keys) for each in await plane.db.projects.all() if (keys := _keys(plane, each))
                }
                for name, (project, keys) in served.items():
                    if followed.get(name) != (project.source, keys):
                        await plane.db.forges.follow(name, keys.config().url, time.time() - _GRACE_SECONDS)
                        followed[name] = (project.source, keys)
                for name in served.keys() & await plane.db.forges.projects_with_work() if served else ():
                    if name not in working or working[name].done():
                        working[name] = group.create_task(_work_on(plane, name, clients))
                await asyncio.sleep(_TICK_SECONDS)
    finally:
        await clients.close()


def _keys(plane: ControlPlane, project: ProjectRow) -> ForgeKeys | None:
    """The project's `forge`, if the server is to work there."""
    keys = trusted_keys(project, plane.clones.of(project).manifest)
    return keys if keys and keys.service else None


async def _work_on(plane: ControlPlane, name: str, clients: Clients) -> None:
    with suppress(SessionBusy):
        async with plane.store.locks.hold(f"forge-{name}"):
            while not plane.runs.draining and (work := await plane.db.forges.next_due(name)):
                project = await plane.db.projects.get(name)
                keys = project and _keys(plane, project)
                if not project or not keys:
                    return
                await _attempt(plane, project, work, clients, longest_pause=keys.poll * _MOST_POLLS_MISSED)


async def _attempt(
    plane: ControlPlane, project: ProjectRow, work: Work, clients: Clients, longest_pause: float
) -> None:
    pause = min(2.0 ** min(work.failures, 20), longest_pause)
    try:
        served = await served_forge(plane, project, clients)
        seconds = await _look(served, work.subject)
        if served.access.problems:
            raise ForgeError(" ".join(served.access.problems))
    except StoreError:
        raise
    except SessionBusy:
        # That is nobody's to mend. But a check can hold a session for long, and each try costs requests.
        await plane.db.forges.finish(work, pause, has_failed=True)
    except TackroomError as error:
        if not work.failures:
            log.warning("%s of %s is held up on its forge: %s", work.subject, work.project, error)
        if isinstance(error, ForgeUnavailable):
            pause = max(pause, error.retry_after or 0)
        await plane.db.forges.finish(work, pause, has_failed=True, problem=plane.without_own_paths(str(error)))
    except Exception:
        # A bug that one subject meets must not hold up the project's others.
        log.exception("%s of %s failed", work.subject, work.project)
        problem = "tackroom has a bug. The server's log says where."
        await plane.db.forges.finish(work, longest_pause, has_failed=True, problem=problem)
    else:
        await plane.db.forges.finish(work, seconds)


async def _look(served: ServedForge, subject: str) -> float | None:
    """Look at a subject, and return how soon to look again although nothing is heard of it, if at all."""
    if subject == POLL:
        return await poll(served)
    kind, _, name = subject.partition(" ")
    if kind == "issue":
        return await look_at_issue(served, int(name))
    return await look_at_session(served, name)
