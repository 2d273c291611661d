"""Starting and resuming a session. Both check all that they can before any spend, then call the driver."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tackroom.core.children import Lineage
from tackroom.core.config import AgentConfig
from tackroom.core.errors import SessionBusy, StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.ids import digest, new_session_id
from tackroom.core.messages import Message
from tackroom.core.workspace import Base
from tackroom.journal import events as e
from tackroom.journal.index import KeyTaken
from tackroom.journal.log import Journal
from tackroom.journal.state import State
from tackroom.journal.store import Store
from tackroom.sessions.amendments import NO_CHANGES, Changes
from tackroom.sessions.assembly import Assembly, Recipe, Watch
from tackroom.sessions.commands import finish_cancelling, require_listening, user_said
from tackroom.sessions.inputs import require_valid_input
from tackroom.sessions.queries import current_result, follow
from tackroom.sessions.recovery import recover_reviews
from tackroom.sessions.refitting import recipe_for, require_same_kind
from tackroom.sessions.result import Result, can_move, result_of
from tackroom.sessions.tracing import traced
from tackroom.steps.driver import drive
from tackroom.steps.plan import Picker
from tackroom.steps.run import Run

KEY_CHARACTERS = 512
# It ends the name of a model that one `resume` was given as an object, whose address and key are in no journal.
PASSED_IN = "#passed"


@frozen
class Given:
    """What a worker has from whoever handed a new session over: the mark of their order, and their files."""

    order: str
    base: Base | None


@frozen
class Family:
    """A child's id, its place in the tree, and the parent that drives it."""

    session: str
    lineage: Lineage
    parent: Run


async def run(
    store: Store,
    recipe: Recipe,
    task: str | e.UserSaid,
    watch: Watch,
    *,
    key: str | None = None,
    dirty: bool = False,
    changes: Changes = NO_CHANGES,
) -> Result[Any]:
    """A key names one session. Asking for it again resumes it, follows it if it is running, or gives its result."""
    session = await find_keyed(store, recipe, key)
    if session is None:
        try:
            return await start(store, recipe, task, watch, key=key, dirty=dirty)
        except KeyTaken:
            session = await find_keyed(store, recipe, key)
    assert session
    started = (await Journal.open(store, session)).state.started
    if started.task != _digest_of(user_said(task)):
        raise UsageError(
            f"The key '{key}' names session {session}, which has another task. Use a new key for this one."
        )
    require_same_kind(started.config, recipe.config, f"The key '{key}' names session {session}")
    while True:
        with suppress(SessionBusy):
            return await resume(store, session, watch, recipe=recipe, changes=changes)
        watch.on_note(f"Session {session} is running in another process. Following it.")
        if (result := await follow(store, session, watch.on_entry)).status not in ("interrupted", "ready"):
            return result


def require_valid_key(key: str | None) -> None:
    if key is not None and not (
        isinstance(key, str) and key.strip() and len(key) <= KEY_CHARACTERS and key.isprintable()
    ):
        raise UsageError(f"A key must be 1 to {KEY_CHARACTERS} printable characters, such as ticket-7.")


async def find_keyed(store: Store, recipe: Recipe, key: str | None) -> str | None:
    if key is None:
        return None
    require_valid_key(key)
    await follow_project(store, recipe)
    session = await store.index.session_with_key(*recipe.owner, key)
    if session and not await store.index.sessions_named(session):
        raise UsageError(f"The key '{key}' names session {session}, which was pruned. To run it again, use a new key.")
    return session


async def follow_project(store: Store, recipe: Recipe, session: str | None = None) -> None:
    """If the agent's project has moved, its sessions come along."""
    if recipe.project and not recipe.away:
        from tackroom.sessions import moves

        root = recipe.project.root
        if session is None:
            await moves.follow_checkout(store, root)
        elif await store.index.project_of(session) != str(root):
            await moves.follow_session(store, session, root, named=True)


async def start(
    store: Store,
    recipe: Recipe,
    task: str | e.UserSaid,
    watch: Watch,
    *,
    key: str | None = None,
    dirty: bool = False,
    history: tuple[Message, ...] = (),
    family: Family | None = None,
    session: str | None = None,
    given: Given | None = None,
) -> Result[Any]:
    said, session, config = user_said(task), family.session if family else session or new_session_id(), recipe.config
    require_valid_input(recipe, said.input)
    if recipe.project and not family:
        # The session must not start from files that a killed merge has left half written.
        await recover_reviews(store, watch.on_note)
    if store.shared and (own := recipe.project) and not given and not config.served:
        from tackroom.runtime.blocking import off_loop
        from tackroom.runtime.project import with_family

        recipe = replace(recipe, project=await off_loop(lambda: with_family(own)))
    if _is_for_workers(store, config, family):
        from tackroom.sessions import handover

        return await handover.start(store, session, recipe, said, watch, key, history, dirty=dirty)
    purses = _purses(recipe, family, ())
    async with store.locks.hold(session), Assembly(store, recipe, watch) as parts:
        above_it = family.lineage.ancestors + purses if family else purses
        parts.open_models(config.model, config.limits, recipe.effort, under_a_budget=await _has_budget(store, above_it))
        try:
            if family and family.parent.state.config.workflow:
                project, lineage = family.parent.state.started.project, family.lineage
                base = await parts.create_workspace(session, dirty=False)
            elif family:
                above = family.parent.state.started
                project, base = above.project, above.base if config.sandbox else None
                lineage = family.lineage if base else replace(family.lineage, origin=None)
                await parts.open_workspace(session, base, lineage.origin)
            elif given:
                project, base, lineage = recipe.owner[0], given.base, None
                if base and store.shelves:
                    await store.shelves.restore(session, base)
                await parts.open_workspace(session, base, base.snapshot if base else None)
            else:
                project, base, lineage = recipe.owner[0], await parts.create_workspace(session, dirty=dirty), None
            has_its_own = not family or family.parent.state.config.workflow
            inherited = family.parent.state.started.identity if family else ""
            identity = recipe.project.identity if recipe.project and has_its_own else inherited
            await parts.equip(session, project, identity)
            writers = tuple(tool.spec.name for tool in parts.harness.tools if tool.effect == "workspace")
            prompt, named = await parts.prompt(), key and _digest_of(said)
            started = e.Started(
                config,
                prompt,
                project,
                lineage,
                key,
                base,
                writers,
                history,
                named,
                purses,
                given.order if given else None,
                identity,
                recipe.effort,
            )
            uses = enumerate(parts.harness.openers(said.text), start=1)
            openers = [e.CallMade(f"auto{number:05d}", use.tool, use.arguments) for number, use in uses]
            journal = await Journal.create(
                store, session, started, *parts.readiness, said, *openers, listener=watch.on_entry, redact=parts.redact
            )
        except (Exception, asyncio.CancelledError):
            if parts.enclosure:
                await parts.enclosure.discard(session)
            raise
        result = await _drive(parts, journal, recipe, watch, family)
    await _notify(journal, result)
    return result


async def resume(
    store: Store,
    session: str,
    watch: Watch,
    message: str | e.UserSaid | None = None,
    *,
    recipe: Recipe | None = None,
    changes: Changes = NO_CHANGES,
    due_only: bool = False,
    family: Family | None = None,
    order: str | None = None,
) -> Result[Any]:
    """With no recipe, the session is put together again from its journal alone.

    With `due_only`, a session that was cancelled, paused or has failed stays so: only a person takes those up.
    """
    said = () if message is None else (user_said(message),)
    if store.hand_over and _is_for_workers(store, (journal := await Journal.open(store, session)).state.config, family):
        from tackroom.sessions import handover

        _require_root(journal.state, family)
        recipe_for(journal.state, recipe, changes)
        return await handover.resume(journal, watch, said[0] if said else None, changes, recipe)
    async with store.locks.hold(session):
        journal = await Journal.open(store, session)
        state = journal.state
        _require_root(state, family)
        if said:
            require_listening(state)
        await finish_cancelling(journal)
        result = await current_result(journal, ours=True)
        if due_only and result.status not in ("ready", "interrupted"):
            return result
        contract = recipe.config.contract if recipe and family else changes.contract(state.config.contract)
        judged_anew = contract != state.config.contract
        if not said and not judged_anew and _has_nothing_to_do(state, result, watch, changes):
            return result

        recipe = recipe if recipe and family else recipe_for(state, recipe, changes)
        config = recipe.config
        # A model or limit that a person chose on an earlier resume stands until the agent's own setting changes.
        model = config.model if config.model != state.config.model else state.model
        model = model if changes.model is None else changes.model
        limits = changes.limits(config.limits if config.limits != state.config.limits else state.limits)
        standing_effort = state.effort_under(config)
        effort = changes.effort or recipe.effort or standing_effort
        if model.endswith(PASSED_IN) and model not in recipe.models:
            raise UsageError(
                f"Session {session} was switched to a Model object, {model.removesuffix(PASSED_IN)}. Pass that as "
                "model= again, or name the model to go on with."
            )
        async with Assembly(store, recipe, watch) as parts:
            purses = _purses(recipe, family, state.purses)
            parts.open_models(model, limits, effort, under_a_budget=await _has_budget(store, state.ancestors + purses))
            await store.restore(state)
            await parts.open_workspace(session, state.started.base, state.snapshot)
            await parts.equip(session, state.started.project, state.started.identity)
            prompt = await parts.prompt() if _may_differ(recipe, state) else state.own_prompt
            resumed = e.Resumed(
                config=config if config != state.config else None,
                prompt=prompt if prompt != state.own_prompt else None,
                model=model if model != state.model else None,
                limits=limits if limits != state.limits else None,
                purses=purses if purses != state.purses else None,
                order=order,
                effort=effort if effort != standing_effort else None,
            )
            journal.listener, journal.redact = watch.on_entry, parts.redact
            await journal.append(resumed, *parts.readiness, *said)
            result = await _drive(parts, journal, recipe, watch, family)
    await _notify(journal, result)
    return result


def _is_for_workers(store: Store, config: AgentConfig, family: Family | None) -> bool:
    """A child runs where its root does, and a trial where its stand-ins are."""
    return bool(store.hand_over) and not (family or config.trial or config.needs_program or config.served)


def _require_root(state: State, family: Family | None) -> None:
    if state.ancestors and not family:
        root = state.ancestors[0]
        what = "a subagent's" if state.depth else "an attempt"
        raise UsageError(f"Session {state.id} is {what}, and goes on with its root: tackroom resume {root}")


def _purses(recipe: Recipe, family: Family | None, before: tuple[str, ...]) -> tuple[str, ...]:
    return family.parent.state.purses if family else recipe.pool.purses if recipe.pool else before


async def _has_budget(store: Store, purses: tuple[str, ...]) -> bool:
    return bool(purses) and await store.ledger.left_in(purses) < math.inf


def _may_differ(recipe: Recipe, state: State) -> bool:
    """Whether the prompt must be made again. A connector's tools are its server's to change."""
    return recipe.live or recipe.config != state.config or bool(recipe.config.connectors)


def _digest_of(said: e.UserSaid) -> str:
    return digest(said.text.strip() + "".join(image.data for image in said.images))


def _has_nothing_to_do(state: State, result: Result[Any], watch: Watch, changes: Changes) -> bool:
    if result.status == "waiting":
        return not can_move(state, result.pending) and watch.attend is None and changes == NO_CHANGES
    return result.status == "finished"


async def _drive(parts: Assembly, journal: Journal, recipe: Recipe, watch: Watch, family: Family | None) -> Result[Any]:
    run = await parts.run(journal)
    run.on_thought, run.leaving = watch.on_thought, family.parent.leaving if family else watch.leaving
    run.flights = family.parent.flights if family else recipe.pool.flights if recipe.pool else run.flights
    run.wrap = family.parent.wrap if family else recipe.wrap
    picker = await parts.picker(run)
    if recipe.objection and (halt := await recipe.objection()):
        await journal.append(halt)
    if recipe.config.attempts:
        from tackroom.sessions.attempt_children import AttemptChildren

        run.children = AttemptChildren(run, recipe, watch)
    elif recipe.config.team or recipe.code or run.state.children:
        from tackroom.sessions.children import Subagents

        run.children = Subagents(run, recipe, watch)
    try:
        async with traced(run.journal):
            await _drive_or_cancel(run, picker, watch)
    except StoreError as error:
        # Not even the failure could be recorded. The journal says `interrupted`, and resumes once there is room.
        return replace(result_of(run.state, driven=False), status="failed", error=str(error))
    return await current_result(run.journal, ours=True)


async def _notify(journal: Journal, result: Result[Any]) -> None:
    """Call it with the session's lock released, so that a slow webhook keeps nobody from resuming the session."""
    config = journal.state.config
    stop_is_recorded = journal.state.status != "running"
    # A server's notices wait in the store, and it sends them.
    if config.notify and stop_is_recorded and not config.served:
        from tackroom.sessions.notify import notify

        await notify(journal, result)


async def _drive_or_cancel(run: Run, picker: Picker, watch: Watch) -> None:
    try:
        await drive(run, picker)
    except asyncio.CancelledError:
        if watch.cancel_with_task and run.state.status == "running":
            await run.journal.append(e.Halted("cancel"))
            await drive(run, picker)
        raise
