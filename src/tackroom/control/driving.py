"""One stretch of a served session, on the server itself or on a fleet's worker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tackroom.control import roster, tokens
from tackroom.control.admission import admit, open_purses, served_of
from tackroom.control.directory import all_projects, checkout_of
from tackroom.control.enforcement import halt_for
from tackroom.control.errors import Refused
from tackroom.control.oversight import recall_policy
from tackroom.control.plane import Drive, Plane, log
from tackroom.control.rights import OWN_TOKEN, secrets_of
from tackroom.control.roster import Held, Ticket, Todo
from tackroom.core.config import AgentConfig
from tackroom.core.errors import GitError, SessionBusy, StoreError, TackroomError
from tackroom.core.ids import digest
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.runtime.project import Project
from tackroom.sessions import amendments, driving
from tackroom.sessions.assembly import Pool, Recipe, Watch


async def drive_for_a_fleet(plane: Plane, session: str, leaving: Callable[[], bool]) -> None:
    ticket, task = await roster.ticket_of(plane, session), asyncio.current_task()
    if task and ticket.held_json is None:
        plane.drives[session] = Drive(ticket.project, task, leaving)
        try:
            await drive_or_hold(plane, session)
        finally:
            del plane.drives[session]


async def drive_or_hold(plane: Plane, session: str) -> bool:
    """Whether that did anything. It raises only where trying again can help."""
    ticket = await roster.ticket_of(plane, session)
    try:
        await _drive(plane, ticket)
    except (StoreError, SessionBusy):
        raise
    except Refused as refusal:
        await _hold(plane, ticket, Held("paused", str(refusal)))
    except Exception as error:
        if not isinstance(error, TackroomError):
            log.exception("session %s failed", session)
        await _hold(plane, ticket, Held("failed", str(error) or repr(error)))
    else:
        return plane.drives[session].state is not None or ticket.todo_json is not None
    finally:
        if token := plane.drives[session].variables.get(OWN_TOKEN):
            plane.execute("DELETE FROM tokens WHERE digest = ?", (digest(token),))
    return True


async def _hold(plane: Plane, ticket: Ticket, held: Held) -> None:
    """A right that came back just now has missed this hold, so the session is judged once more after it."""
    if (await roster.ticket_of(plane, ticket.id)).held_json is None:
        await roster.hold(plane, ticket.id, held)
        if held.status == "paused" and (config := plane.drives[ticket.id].config):
            with suppress(Refused):
                recall_policy(plane)
                await admit(plane, config, ticket.id)
                await roster.hold(plane, ticket.id, None)


async def _drive(plane: Plane, ticket: Ticket) -> None:
    store, session, drive, todo = plane.store, ticket.id, plane.drives[ticket.id], ticket.todo
    begun = await roster.has_begun(plane, session)
    state = (await Journal.open(store, session)).state if begun else None
    own = state.config if state else todo and todo.config
    assert own
    if state and not todo and state.status not in ("running", "ready", "waiting"):
        return
    recipe = await _recipe(plane, ticket, own, state)
    watch = _watch(plane, ticket, drive)
    if not begun:
        assert todo and todo.said
        await driving.start(store, recipe, todo.said, watch, key=ticket.key, session=session)
    else:
        asked, above = todo or Todo(), recipe.config.policy.above
        changes = amendments.Changes(None, asked.budget, asked.steps, asked.time)
        changes = changes if above == own.policy.above else replace(changes, organisation=above)
        due_only = todo is None or todo.config is not None
        await driving.resume(store, session, watch, recipe=recipe, changes=changes, due_only=due_only)
    _keep_promise(plane, ticket)


def _keep_promise(plane: Plane, ticket: Ticket) -> None:
    plane.execute("UPDATE served SET todo = NULL WHERE id = ? AND todo = ?", (ticket.id, ticket.todo_json))


async def _recipe(plane: Plane, ticket: Ticket, own: AgentConfig, state: State | None) -> Recipe:
    served, drive = served_of(own), plane.drives[ticket.id]
    recall_policy(plane)
    drive.config = config = plane.organisation.governing(own)
    drive.variables |= await admit(plane, config, ticket.id)
    checkout = checkout_of(plane, (await all_projects(plane, served.project))[0])
    if state is None:
        # A worker's clone is fetched by nothing else.
        try:
            await (checkout.fresh() if plane.in_a_fleet else checkout.known())
        except GitError as error:
            raise StoreError(f"It waits for its project's source. {error}") from None
    if OWN_TOKEN in secrets_of(config).values():
        agent, lasts = f"agent:{served.project}/{config.name}", tokens.LONGEST_SECONDS
        token = await tokens.issue(plane, agent, "agent", agent, "", lasts, session=ticket.id, behind=served.starter)
        drive.variables[OWN_TOKEN] = token.secret or ""
    pool = Pool(await open_purses(plane, served), plane.flights[served.project, served.starter])
    project = Project(Path(state.started.project), is_repository=True) if state else checkout.project

    async def objection() -> e.Halted | None:
        recall_policy(plane)
        return await halt_for(plane, ticket.id, config)

    return Recipe(config, project, pool=pool, variables=drive.variables, away=plane.in_a_fleet, objection=objection)


def _watch(plane: Plane, ticket: Ticket, drive: Drive) -> Watch:
    def on_entry(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Started | e.Resumed):
            drive.state = state
            _keep_promise(plane, ticket)
            plane.wake.set()
        elif isinstance(entry.event, e.Replied | e.RequestFailed):
            drive.text = ""
            drive.reasoning = ""
        plane.pulse(ticket.id)

    def on_text(text: str) -> None:
        drive.text += text
        plane.pulse(ticket.id)

    def on_thought(text: str) -> None:
        drive.reasoning += text
        plane.pulse(ticket.id)

    def on_child(entry: e.Entry, state: State) -> None:
        plane.pulse(ticket.id)

    return Watch(
        on_entry,
        on_text,
        lambda _: None,
        cancel_with_task=False,
        on_child=on_child,
        on_thought=on_thought,
        leaving=drive.leaving,
    )
