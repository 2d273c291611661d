"""Driving served sessions on one machine.

What is due is read from the store each time, so a restart has nothing to rebuild: a session that was asked for, was
answered, has a timer that ran out, or lost its driver.
"""

import asyncio
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress

from tackroom.control.plane import ActiveRun, ControlPlane, log
from tackroom.control.scheduling.runner import drive_or_hold
from tackroom.core.errors import SessionBusy, StoreError

# How soon it notices a timer, or what another process has appended.
POLL_SECONDS = 0.5
# A session that did not move when it was taken up is left alone for this long.
_REST_SECONDS = 5.0
_GATHER_SECONDS = 0.02
# Making a workspace keeps a core busy, so only a few do it at once. One that takes longer is in its `setup`.
_OPENING = os.cpu_count() or 1
_OPENING_SECONDS = 2.0


class Scheduler:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._resting: dict[str, float] = {}
        self._last_turn: dict[str, float] = {}

    async def run(self) -> None:
        plane = self._plane
        plane.execute("DELETE FROM tokens WHERE kind = 'agent'")
        while not plane.draining:
            plane.wake.clear()
            try:
                await self._fill()
            except StoreError as error:
                log.error("cannot schedule: %s", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(plane.wake.wait(), POLL_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)

    async def _fill(self) -> None:
        plane = self._plane
        now = time.monotonic()
        opening = sum(drive.state is None and now < drive.since + _OPENING_SECONDS for drive in plane.drives.values())
        if (free := min(plane.concurrency - len(plane.drives), _OPENING - opening)) <= 0:
            return
        self._resting = {session: until for session, until in self._resting.items() if until > now}
        waiting = [each for each in await due(plane) if each[0] not in self._resting]
        for _, (session, project) in zip(range(free), self._in_fair_order(waiting), strict=False):
            plane.drives[session] = ActiveRun(
                project, task := asyncio.create_task(self._take_up(session)), lambda: plane.draining
            )
            task.add_done_callback(lambda _, session=session: self._let_go(session))  # type: ignore[misc]

    def _in_fair_order(self, waiting: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """The project with the fewest running goes first, and of equals the one that has waited longest."""
        queues: dict[str, deque[str]] = {}
        for session, project in waiting:
            queues.setdefault(project, deque()).append(session)
        running = Counter(drive.project for drive in self._plane.drives.values())
        while queues:
            project = min(queues, key=lambda name: (running[name], self._last_turn.get(name, 0)))
            running[project] = running[project] + 1
            self._last_turn[project] = time.monotonic()
            yield queues[project].popleft(), project
            if not queues[project]:
                del queues[project]

    def _let_go(self, session: str) -> None:
        del self._plane.drives[session]
        self._plane.session_changed(session)

    async def _take_up(self, session: str) -> None:
        plane = self._plane
        try:
            if not await drive_or_hold(plane, session):
                self._resting[session] = time.monotonic() + _REST_SECONDS
        except SessionBusy:
            self._resting[session] = time.monotonic() + POLL_SECONDS
        except StoreError as error:
            log.error("session %s cannot be driven: %s", session, error)
            self._resting[session] = time.monotonic() + _REST_SECONDS


async def schedule(plane: ControlPlane) -> None:
    await Scheduler(plane).run()


async def due(plane: ControlPlane) -> list[tuple[str, str]]:
    """Each session that waits for a driver, with its project. Those that have begun come first."""
    able = "SELECT id, project FROM served WHERE held IS NULL"
    begun = await plane.store.index.unfinished(None, None, time.time())
    found = [
        row for session in begun if session not in plane.drives for row in plane.query(f"{able} AND id = ?", (session,))
    ]
    promised = plane.query(f"{able} AND todo IS NOT NULL ORDER BY number")
    return list(dict.fromkeys(row for row in (*found, *promised) if row[0] not in plane.drives))


async def drain(plane: ControlPlane, seconds: float) -> None:
    """Each driver ends the step that it is in. One that takes longer is cut off, as by a crash."""
    plane.draining = True
    plane.wake.set()
    plane.notify_watchers("")
    if tasks := [drive.task for drive in plane.drives.values()]:
        await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
