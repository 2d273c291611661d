"""Firing cron triggers. Each time has a key, so none starts two sessions, whichever replicas fire it.

The loop reads only the store. What waits for a project's source is a task of that project's own, so no project delays
another. A time that could not fire stays due until the next one comes, and is then recorded as missed.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile

from tackroom.control.db.firings import FiringRow, Outcome, ScheduleRow
from tackroom.control.db.projects import ProjectRow
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.manifests import ProjectManifest
from tackroom.control.scheduling.cron import times_until
from tackroom.control.scheduling.triggers import BUG, start_trigger
from tackroom.core.errors import GitError, StoreError, TackroomError
from tackroom.manifest.events import TriggerKeys
from tackroom.sessions.result import timestamp

FETCH_SECONDS = 60
_TICK_SECONDS = 1
_MOST_COUNTED = 1000


async def keep_fetching(plane: ControlPlane) -> None:
    """Fetch each project, so that a new schedule is seen although nobody starts a session. None waits for another."""
    fetching: dict[str, asyncio.Task[None]] = {}

    async def fetch(project: ProjectRow) -> None:
        with suppress(GitError):
            await plane.clones.of(project).fresh()

    async with asyncio.TaskGroup() as group:
        while True:
            for project in await plane.db.projects.all():
                if project.name not in fetching or fetching[project.name].done():
                    fetching[project.name] = group.create_task(fetch(project))
            await asyncio.sleep(FETCH_SECONDS)


async def keep_firing(plane: ControlPlane) -> None:
    firing: dict[str, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            firing = {name: task for name, task in firing.items() if not task.done()}
            for project in await plane.db.projects.all():
                clone = plane.clones.of(project)
                # A task that is past its fetch is about to settle what is due.
                if clone.manifest is None or (project.name in firing and not clone.is_slow):
                    continue
                has_work = await _has_work(plane, project, clone.manifest)
                # A source that is down is left to `keep_fetching`, and not asked every second.
                if has_work and not clone.problem and project.name not in firing:
                    firing[project.name] = group.create_task(_fire_due(plane, project))
            await asyncio.sleep(_TICK_SECONDS)


def _schedules_in(manifest: ProjectManifest) -> dict[str, str]:
    return {name: f"{each.cron} {each.timezone}" for name, each in manifest.triggers.items() if each.cron}


async def _has_work(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest) -> bool:
    """Whether a trigger is due, or the manifest has other schedules than the store."""
    if manifest.problem:
        return False
    stored = await plane.db.firings.schedules(project.name)
    due = await _due(plane, project, manifest, stored)
    return bool(due) or _schedules_in(manifest) != {name: row.schedule for name, row in stored.items()}


async def _due(
    plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, stored: dict[str, ScheduleRow]
) -> dict[str, float]:
    """The time for which each trigger that is due must fire. Those before it are recorded as missed."""
    now = time.time()
    due = {}
    for name, schedule in _schedules_in(manifest).items():
        if name not in stored or stored[name].schedule != schedule:
            continue
        if times := _times_between(manifest.triggers[name], stored[name].fired, now):
            due[name], *missed = times
            if missed:
                await _record_missed(plane, project, name, missed)
    return due


def _times_between(trigger: TriggerKeys, after: float, now: float) -> list[float]:
    return list(islice(takewhile(lambda moment: moment > after, times_until(trigger, now)), _MOST_COUNTED + 1))


async def _record_missed(plane: ControlPlane, project: ProjectRow, name: str, times: list[float]) -> None:
    """One record for all the times, which are newest first."""
    clone = plane.clones.of(project)
    why = clone.problem or clone.delay or "No server was running, or it could not read the project."
    if len(times) > 1:
        count = f"At least {len(times):,}" if len(times) == _MOST_COUNTED else str(len(times))
        why = f"{count} firings were missed, from {_minute(times[-1])} to {_minute(times[0])}. {why}"
    else:
        why = f"The firing for {_minute(times[0])} was missed. {why}"
    missed = replace(_firing(project, name, times[0], "missed"), reason=plane.without_own_paths(why))
    log.warning("the trigger %s of %s: %s", name, project.name, missed.reason)
    await plane.db.firings.settle(missed, times[0])


def _minute(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment))


def _firing(project: ProjectRow, name: str, due: float, outcome: Outcome) -> FiringRow:
    key = f"cron {name} {timestamp(due)}"
    return FiringRow(project=project.name, trigger=name, key=key, fired=due, cause="schedule", outcome=outcome)


async def _fire_due(plane: ControlPlane, project: ProjectRow) -> None:
    """Fire what is due once the source has answered, which may be much later, and with another schedule."""
    try:
        manifest = await plane.clones.of(project).fresh()
    except GitError:
        return
    current = await plane.db.projects.get(project.name)
    if current is None or manifest.problem:
        return
    # Only after a fetch, or a replica with an older manifest would undo another's change.
    stored = await plane.db.firings.save_schedules(project.name, _schedules_in(manifest))
    for name, due in (await _due(plane, current, manifest, stored)).items():
        firing = replace(_firing(current, name, due, "started"), fired=time.time())
        if why := await _fire(plane, current, manifest, firing):
            log.warning("the trigger %s of %s started nothing: %s", name, project.name, why)
            firing = replace(firing, outcome="refused", reason=plane.without_own_paths(why))
        await plane.db.firings.settle(firing, due)


async def _fire(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, firing: FiringRow) -> str | None:
    """Start a firing's session, or give the reason why that cannot be done."""
    try:
        await start_trigger(plane, project, manifest, firing.trigger, firing.key, "schedule", None)
    except StoreError:
        raise
    except TackroomError as error:
        return str(error)
    except Exception:
        # It must not end the tasks of the other projects.
        log.exception("the trigger %s of %s failed", firing.trigger, project.name)
        return BUG
    return None
