"""One stretch of a served session, on the server itself or on a fleet's worker."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tackroom.config.overrides import Overrides
from tackroom.control.admin import recall_policy
from tackroom.control.auth import tokens
from tackroom.control.auth.directory import all_projects, checkout_of
from tackroom.control.auth.rights import OWN_TOKEN, secrets_of
from tackroom.control.errors import Forbidden
from tackroom.control.plane import ActiveRun, ControlPlane, log
from tackroom.control.policy.admission import admit, open_budget_accounts, served_of
from tackroom.control.policy.enforcement import halt_for
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import Hold, SessionRow, Todo
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import GitError, SessionBusy, StoreError, TackroomError
from tackroom.core.util.ids import digest
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.runtime.git.project import Project
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext, SharedBudget
from tackroom.sessions.service import StartRequest


async def drive_for_a_fleet(plane: ControlPlane, session: str, leaving: Callable[[], bool]) -> None:
    row = await queue.row_of(plane, session)
    task = asyncio.current_task()
    if task and row.held_json is None:
        plane.drives[session] = ActiveRun(row.project, task, leaving)
        try:
            await drive_or_hold(plane, session)
        finally:
            del plane.drives[session]


async def drive_or_hold(plane: ControlPlane, session: str) -> bool:
    """Whether that did anything. It raises only where trying again can help."""
    row = await queue.row_of(plane, session)
    try:
        await _drive(plane, row)
    except (StoreError, SessionBusy):
        raise
    except Forbidden as refusal:
        await _hold(plane, row, Hold("paused", str(refusal)))
    except Exception as error:
        if not isinstance(error, TackroomError):
            log.exception("session %s failed", session)
        await _hold(plane, row, Hold("failed", str(error) or repr(error)))
    else:
        return plane.drives[session].state is not None or row.todo_json is not None
    finally:
        if token := plane.drives[session].variables.get(OWN_TOKEN):
            plane.execute("DELETE FROM tokens WHERE digest = ?", (digest(token),))
    return True


async def _hold(plane: ControlPlane, row: SessionRow, held: Hold) -> None:
    """A right that came back just now has missed this hold, so the session is judged once more after it."""
    if (await queue.row_of(plane, row.id)).held_json is None:
        await queue.hold(plane, row.id, held)
        if held.status == "paused" and (config := plane.drives[row.id].config):
            with suppress(Forbidden):
                recall_policy(plane)
                await admit(plane, config, row.id)
                await queue.hold(plane, row.id, None)


async def _drive(plane: ControlPlane, row: SessionRow) -> None:
    store = plane.store
    session = row.id
    drive = plane.drives[row.id]
    todo = row.todo
    begun = await queue.has_begun(plane, session)
    state = (await Journal.open(store, session)).state if begun else None
    own = state.config if state else todo and todo.config
    assert own
    if state and not todo and state.status not in ("running", "ready", "waiting"):
        return
    spec, context = await _spec(plane, row, own, state)
    service = plane.sessions.for_agent(spec, context)
    callbacks = _callbacks(plane, row, drive)
    if not begun:
        assert todo and todo.said
        await service.create(StartRequest(todo.said, key=row.key, session=session), callbacks)
    else:
        asked = todo or Todo()
        overrides = Overrides(budget=asked.budget, steps=asked.steps, time=asked.time)
        if spec.config.policy.above != own.policy.above:
            overrides = replace(overrides, organisation=spec.config.policy.above)
        if todo is None or todo.config is not None:
            await service.resume_if_due(session, callbacks, overrides)
        else:
            await service.resume(session, callbacks, overrides=overrides)
    _keep_promise(plane, row)


def _keep_promise(plane: ControlPlane, row: SessionRow) -> None:
    plane.execute("UPDATE served SET todo = NULL WHERE id = ? AND todo = ?", (row.id, row.todo_json))


async def _spec(
    plane: ControlPlane, row: SessionRow, own: AgentConfig, state: State | None
) -> tuple[AgentSpec, RunContext]:
    served = served_of(own)
    drive = plane.drives[row.id]
    recall_policy(plane)
    drive.config = config = plane.organisation.governing(own)
    drive.variables |= await admit(plane, config, row.id)
    checkout = checkout_of(plane, (await all_projects(plane, served.project))[0])
    if state is None:
        # A worker's clone is fetched by nothing else.
        try:
            await (checkout.fresh() if plane.in_a_fleet else checkout.known())
        except GitError as error:
            raise StoreError(f"It waits for its project's source. {error}") from None
    if OWN_TOKEN in secrets_of(config).values():
        agent = f"agent:{served.project}/{config.name}"
        lasts = tokens.LONGEST_SECONDS
        token = await tokens.issue(plane, agent, "agent", agent, "", lasts, session=row.id, behind=served.starter)
        drive.variables[OWN_TOKEN] = token.secret or ""
    pool = SharedBudget(await open_budget_accounts(plane, served), plane.flights[served.project, served.starter])
    project = Project(Path(state.started.project), is_repository=True) if state else checkout.project

    async def objection() -> e.Halted | None:
        recall_policy(plane)
        return await halt_for(plane, row.id, config)

    context = RunContext(
        variables=drive.variables, shared_budget=pool, project_is_remote=plane.in_a_fleet, check_admission=objection
    )
    return AgentSpec(config, project), context


def _callbacks(plane: ControlPlane, row: SessionRow, drive: ActiveRun) -> RunCallbacks:
    def on_entry(entry: e.Entry, state: State) -> None:
        if isinstance(entry.event, e.Started | e.Resumed):
            drive.state = state
            _keep_promise(plane, row)
            plane.wake.set()
        elif isinstance(entry.event, e.Replied | e.RequestFailed):
            drive.text = ""
            drive.reasoning = ""
        plane.notify_watchers(row.id)

    def on_text(text: str) -> None:
        drive.text += text
        plane.notify_watchers(row.id)

    def on_thought(text: str) -> None:
        drive.reasoning += text
        plane.notify_watchers(row.id)

    def on_child(entry: e.Entry, state: State) -> None:
        plane.notify_watchers(row.id)

    return RunCallbacks(
        on_entry,
        on_text=on_text,
        on_note=lambda _: None,
        cancel_with_task=False,
        on_child=on_child,
        on_thought=on_thought,
        leaving=drive.leaving,
    )
