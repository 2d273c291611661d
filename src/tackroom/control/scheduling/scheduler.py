"""The scheduler of a server that runs its own sessions.

What is due is read from the store each time, so a restart has nothing to rebuild: a session that has a job, was
answered, has a timer that ran out, or lost its driver.
"""

import asyncio
import os
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tackroom.control.live import ActiveRun
from tackroom.control.plane import ControlPlane, log
from tackroom.control.scheduling.runner import SERVER, run_or_hold
from tackroom.core.errors import SessionBusy, StoreError

# How soon it notices a timer, or what another process has appended.
POLL_SECONDS = 0.5
# A session that did not move when it was run is left alone for this long.
_BACKOFF_SECONDS = 5.0
_DEBOUNCE_SECONDS = 0.02
# Making a workspace keeps a core busy, so only a few do it at once. One that takes longer is in its `setup`.
_MOST_OPENING = os.cpu_count() or 1
_OPENING_SECONDS = 2.0


class Scheduler:
    """Runs the sessions that are due, up to `concurrency` at once, and fairly among projects."""

    def __init__(self, plane: ControlPlane, concurrency: int) -> None:
        self._plane = plane
        self._runs = plane.runs.by_session
        self._concurrency = concurrency
        self._not_before: dict[str, float] = {}
        self._last_turn: dict[str, float] = {}

    async def run(self) -> None:
        plane = self._plane
        wake = plane.events.scheduler_wake
        await plane.db.tokens.delete_all_agent_tokens()
        while not plane.runs.draining:
            wake.clear()
            try:
                await self._fill_free_slots()
            except StoreError as error:
                log.error("cannot schedule: %s", error)
            with suppress(TimeoutError):
                await asyncio.wait_for(wake.wait(), POLL_SECONDS)
            await asyncio.sleep(_DEBOUNCE_SECONDS)

    async def _fill_free_slots(self) -> None:
        now = time.monotonic()
        opening = sum(run.state is None and now < run.since + _OPENING_SECONDS for run in self._runs.values())
        free = min(self._concurrency - len(self._runs), _MOST_OPENING - opening)
        if free <= 0:
            return
        self._not_before = {session: until for session, until in self._not_before.items() if until > now}
        # Before the query, or a run that ended during it would seem to be due again.
        skipped = {*self._runs, *self._not_before}
        due = await self._plane.db.sessions.due()
        if self._plane.runs.draining:
            return
        waiting = {session: project for session, project in due.items() if session not in skipped}
        for session in islice(self._in_fair_order(waiting), free):
            self._start(session, waiting[session])

    def _in_fair_order(self, waiting: dict[str, str]) -> Iterator[str]:
        """The project with the fewest running goes first, and of equals the one that has waited longest."""
        queues: dict[str, deque[str]] = {}
        for session, project in waiting.items():
            queues.setdefault(project, deque()).append(session)
        running = Counter(run.project for run in self._runs.values())
        while queues:
            project = min(queues, key=lambda name: (running[name], self._last_turn.get(name, 0)))
            running[project] += 1
            self._last_turn[project] = time.monotonic()
            yield queues[project].popleft()
            if not queues[project]:
                del queues[project]

    def _start(self, session: str, project: str) -> None:
        plane = self._plane

        def on_done(_: asyncio.Task[None]) -> None:
            del self._runs[session]
            plane.events.publish(session)

        task = asyncio.create_task(self._run_session(session))
        task.add_done_callback(on_done)
        self._runs[session] = ActiveRun(project=project, task=task, is_shutting_down=lambda: plane.runs.draining)

    async def _run_session(self, session: str) -> None:
        try:
            if not await run_or_hold(self._plane, session, SERVER):
                self._not_before[session] = time.monotonic() + _BACKOFF_SECONDS
        except SessionBusy:
            self._not_before[session] = time.monotonic() + POLL_SECONDS
        except StoreError as error:
            log.error("session %s cannot be run: %s", session, error)
            self._not_before[session] = time.monotonic() + _BACKOFF_SECONDS


async def drain(plane: ControlPlane, seconds: float) -> None:
    """Stop running sessions. Each ends the step that it is in. One that takes longer is cut off, as by a crash."""
    plane.runs.draining = True
    plane.events.publish("")
    if tasks := plane.runs.tasks:
        await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
