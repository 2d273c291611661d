"""Cron triggers, and the start of any trigger's session. Each firing has a key, so none starts two sessions."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim

from tackroom.control.auth.rights import scope_of
from tackroom.control.db.projects import ProjectRow
from tackroom.control.errors import Blocked
from tackroom.control.plane import ControlPlane, log
from tackroom.control.projects.manifests import ProjectManifest, trigger_grant
from tackroom.control.sessions import starting
from tackroom.core.errors import GitError, TackroomError
from tackroom.manifest.events import TriggerKeys
from tackroom.sessions.result import Result, timestamp

FETCH_SECONDS = 60
_TICK_SECONDS = 1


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
    while True:
        await fire_due(plane, time.time())
        await asyncio.sleep(_TICK_SECONDS)


async def fire_due(plane: ControlPlane, now: float) -> None:
    """Fire the cron triggers that are due. One counts from when it was first seen, and only its last time fires."""
    clones = [(project, plane.clones.of(project)) for project in await plane.db.projects.all()]
    for project, clone in clones:
        if clone.manifest and not clone.manifest.problem and not clone.problem:
            await _fire_due_of(plane, project, clone.manifest, now)


async def _fire_due_of(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, now: float) -> None:
    fired = await plane.db.projects.schedules(project.name)
    for name in fired.keys() - manifest.triggers.keys():
        await plane.db.projects.delete_schedule(project.name, name)
    for name, trigger in manifest.triggers.items():
        if trigger.cron is None:
            continue
        if name in fired:
            due = last_due(trigger, now)
            if due <= fired[name] or not await _fire(plane, project, manifest, name, f"cron {name} {timestamp(due)}"):
                continue
        await plane.db.projects.save_schedule(project.name, name, now)


def last_due(trigger: TriggerKeys, now: float) -> float:
    assert trigger.cron
    # It gives times before the one that it is given, which it reads in whole seconds.
    after = datetime.fromtimestamp(int(now) + 1, ZoneInfo(trigger.timezone))
    return next((moment.timestamp() for moment in CronSim(trigger.cron, after, reverse=True)), 0.0)


async def _fire(plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, name: str, key: str) -> bool:
    """Start a cron trigger's session. False: the source cannot be reached, so it is tried again once it can."""
    try:
        await start_trigger(plane, project, manifest, name, key, None)
    except GitError:
        return False
    except TackroomError as error:
        log.warning("the trigger %s of %s started nothing: %s", name, project.name, error)
        await plane.db.audit.record("tackroom", "refused.trigger", project.name, trigger=name, why=str(error))
    return True


async def start_trigger(
    plane: ControlPlane, project: ProjectRow, manifest: ProjectManifest, name: str, key: str, input: Any
) -> tuple[Result[Any], bool]:
    trigger = manifest.triggers[name]
    if (grant := trigger_grant(name, trigger, manifest.default)) not in project.trusted:
        raise Blocked(f"An admin of {project.name} must first trust its manifest to:\n  {grant}", project.name)
    service = await plane.db.principals.caller(f"service:{trigger.service.lower()}")
    agent = trigger.agent or manifest.default
    service.require("operator", scope_of(project.name, "agent", agent or ""))
    return await starting.start(
        plane, service, project.name, agent, trigger.task, input=input, key=key, by_trigger=True
    )
