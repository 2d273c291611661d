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
from dataclasses import replace

from tackroom.control import roster, tokens
from tackroom.control.admission import admit, open_purses, served_of
from tackroom.control.directory import all_projects, checkout_of
from tackroom.control.errors import Refused
from tackroom.control.plane import Drive, Plane, log
from tackroom.control.rights import OWN_TOKEN, secrets_of
from tackroom.control.roster import Held, Ticket, Todo
from tackroom.core.config import AgentConfig
from tackroom.core.errors import SessionBusy, StoreError, TackroomError
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.sessions import driving
from tackroom.sessions.assembly import Pool, Recipe, Watch

# How soon it notices a timer, or what another process has appended.
POLL_SECONDS = 0.5
# A session that did not move when it was taken up is left alone for this long.
_REST_SECONDS = 5.0
_GATHER_SECONDS = 0.02
# Making a workspace keeps a core busy, so only a few do it at once. One that takes longer is in its `setup`.
_OPENING, _OPENING_SECONDS = os.cpu_count() or 1, 2.0


class Scheduler:
    def __init__(self, plane: Plane) -> None:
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
        plane, now = self._plane, time.monotonic()
        opening = sum(drive.state is None and now < drive.since + _OPENING_SECONDS for drive in plane.drives.values())
        if (free := min(plane.concurrency - len(plane.drives), _OPENING - opening)) <= 0:
            return
        self._resting = {session: until for session, until in self._resting.items() if until > now}
        waiting = [each for each in await due(plane) if each[0] not in self._resting]
        for _, (session, project) in zip(range(free), self._in_fair_order(waiting), strict=False):
            plane.drives[session] = Drive(project, task := asyncio.create_task(self._take_up(session)))
            task.add_done_callback(lambda _, session=session: self._let_go(session))  # type: ignore[misc]

    def _in_fair_order(self, waiting: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        """The project with the fewest running goes first, and of equals the one that has waited longest."""
        queues: dict[str, deque[str]] = {}
        for session, project in waiting:
            queues.setdefault(project, deque()).append(session)
        running = Counter(drive.project for drive in self._plane.drives.values())
        while queues:
            project = min(queues, key=lambda name: (running[name], self._last_turn.get(name, 0)))
            running[project], self._last_turn[project] = running[project] + 1, time.monotonic()
            yield queues[project].popleft(), project
            if not queues[project]:
                del queues[project]

    def _let_go(self, session: str) -> None:
        del self._plane.drives[session]
        self._plane.stirred(session)

    async def _take_up(self, session: str) -> None:
        plane = self._plane
        try:
            await self._drive_or_hold(await roster.ticket_of(plane, session))
        except StoreError as error:
            log.error("session %s cannot be driven: %s", session, error)
            self._resting[session] = time.monotonic() + _REST_SECONDS

    async def _drive_or_hold(self, ticket: Ticket) -> None:
        plane, session = self._plane, ticket.id
        try:
            await _drive(plane, ticket)
        except SessionBusy:
            self._resting[session] = time.monotonic() + POLL_SECONDS
        except Refused as refusal:
            await roster.hold(plane, session, Held("paused", str(refusal)))
        except StoreError:
            raise
        except Exception as error:
            if not isinstance(error, TackroomError):
                log.exception("session %s failed", session)
            await roster.hold(plane, session, Held("failed", str(error) or repr(error)))
        else:
            if plane.drives[session].state is None and ticket.todo_json is None:
                self._resting[session] = time.monotonic() + _REST_SECONDS
        finally:
            plane.execute("DELETE FROM tokens WHERE session = ?", (session,))


async def due(plane: Plane) -> list[tuple[str, str]]:
    """Each session that waits for a driver, with its project. Those that have begun come first."""
    able = "SELECT id, project FROM served WHERE held IS NULL"
    begun = await plane.store.index.unfinished(None, None, time.time())
    found = [
        row for session in begun if session not in plane.drives for row in plane.query(f"{able} AND id = ?", (session,))
    ]
    promised = plane.query(f"{able} AND todo IS NOT NULL ORDER BY number")
    return list(dict.fromkeys(row for row in (*found, *promised) if row[0] not in plane.drives))


async def drain(plane: Plane, seconds: float) -> None:
    """Each driver ends the step that it is in. One that takes longer is cut off, as by a crash."""
    plane.draining = True
    plane.wake.set()
    for session in plane.watchers:
        plane.pulse(session)
    if tasks := [drive.task for drive in plane.drives.values()]:
        await asyncio.wait(tasks, timeout=seconds)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _drive(plane: Plane, ticket: Ticket) -> None:
    store, session, drive, todo = plane.store, ticket.id, plane.drives[ticket.id], ticket.todo
    begun = await roster.has_begun(plane, session)
    own = (await Journal.open(store, session)).state.config if begun else todo and todo.config
    assert own
    recipe = await _recipe(plane, ticket, own, drive)
    watch = _watch(plane, ticket, drive)
    if not begun:
        assert todo and todo.said
        await driving.start(store, recipe, todo.said, watch, key=ticket.key, session=session)
    else:
        asked, above = todo or Todo(), recipe.config.policy.above
        changes = driving.Changes(None, asked.budget, asked.steps, asked.time)
        changes = changes if above == own.policy.above else replace(changes, organisation=above)
        due_only = todo is None or todo.config is not None
        await driving.resume(store, session, watch, recipe=recipe, changes=changes, due_only=due_only)
    _keep_promise(plane, ticket)


def _keep_promise(plane: Plane, ticket: Ticket) -> None:
    plane.execute("UPDATE served SET todo = NULL WHERE id = ? AND todo = ?", (ticket.id, ticket.todo_json))


async def _recipe(plane: Plane, ticket: Ticket, own: AgentConfig, drive: Drive) -> Recipe:
    served = served_of(own)
    drive.config = config = replace(own, policy=replace(own.policy, above=plane.organisation.policy))
    drive.variables |= await admit(plane, config, ticket.id)
    checkout = checkout_of(plane, (await all_projects(plane, served.project))[0])
    if not await roster.has_begun(plane, ticket.id):
        await checkout.known()
    if OWN_TOKEN in secrets_of(config).values():
        agent, lasts = f"agent:{served.project}/{config.name}", tokens.LONGEST_SECONDS
        token = await tokens.issue(plane, agent, "agent", agent, "", lasts, session=ticket.id, behind=served.starter)
        drive.variables[OWN_TOKEN] = token.secret or ""
    pool = Pool(await open_purses(plane, served), plane.flights[served.project, served.starter])
    return Recipe(config, checkout.project, pool=pool, variables=drive.variables)


def _watch(plane: Plane, ticket: Ticket, drive: Drive) -> Watch:
    def on_entry(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Started | e.Resumed):
            drive.state = state
            _keep_promise(plane, ticket)
            plane.wake.set()
        elif isinstance(entry.event, e.Replied | e.RequestFailed):
            drive.text = ""
        plane.pulse(ticket.id)

    def on_text(text: str) -> None:
        drive.text += text
        plane.pulse(ticket.id)

    def on_child(entry: e.Entry, state: State) -> None:
        plane.pulse(ticket.id)

    return Watch(
        on_entry, on_text, lambda _: None, cancel_with_task=False, on_child=on_child, leaving=lambda: plane.draining
    )
