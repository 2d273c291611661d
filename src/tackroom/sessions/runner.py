"""Starting and resuming a session. Both check all that they can before any spend, then call the driver."""

import asyncio
import math
import os
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from tackroom.config.overrides import NO_CHANGES, Changes
from tackroom.core.children import Lineage
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import SessionBusy, StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.util.ids import digest, new_session_id
from tackroom.core.workspace import Base
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.parts import Assembly
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.commands import finish_cancelling, require_listening, user_said
from tackroom.sessions.inputs import require_valid_input
from tackroom.sessions.queries import current_result, follow
from tackroom.sessions.result import Result, can_move, result_of
from tackroom.sessions.resume_checks import require_same_kind, spec_for_resume
from tackroom.sessions.review.recovery import recover_reviews
from tackroom.steps.driver import drive
from tackroom.steps.plan import Picker
from tackroom.steps.run import Run

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def traced(journal: Journal) -> AbstractAsyncContextManager[None]:
    """Around each stretch of driving a session, a child's too."""
    if not any(os.environ.get(name, "").strip() for name in _ENDPOINTS):
        return nullcontext()
    from tackroom.record.trace.following import following

    return following(journal)


KEY_CHARACTERS = 512
# It ends the name of a model that one `resume` was given as an object, whose address and key are in no journal.
PASSED_IN = "#passed"


@frozen
class JobInput:
    """What a worker has from whoever handed a new session over: the mark of their order, and their files."""

    order: str
    base: Base | None


@frozen
class ParentLink:
    """A child's id, its place in the tree, and the parent that drives it."""

    session: str
    lineage: Lineage
    parent: Run


async def run(
    store: Store,
    spec: AgentSpec,
    task: str | e.UserSaid,
    callbacks: RunCallbacks,
    *,
    key: str | None = None,
    dirty: bool = False,
    changes: Changes = NO_CHANGES,
) -> Result[Any]:
    """A key names one session. Asking for it again resumes it, follows it if it is running, or gives its result."""
    session = await find_keyed(store, spec, key)
    if session is None:
        try:
            return await start(store, spec, task, callbacks, key=key, dirty=dirty)
        except KeyTaken:
            session = await find_keyed(store, spec, key)
    assert session
    started = (await Journal.open(store, session)).state.started
    if started.task != _digest_of(user_said(task)):
        raise UsageError(
            f"The key '{key}' names session {session}, which has another task. Use a new key for this one."
        )
    require_same_kind(started.config, spec.config, f"The key '{key}' names session {session}")
    while True:
        with suppress(SessionBusy):
            return await resume(store, session, callbacks, spec=spec, changes=changes)
        callbacks.on_note(f"Session {session} is running in another process. Following it.")
        if (result := await follow(store, session, callbacks.on_entry)).status not in ("interrupted", "ready"):
            return result


def require_valid_key(key: str | None) -> None:
    if key is not None and not (
        isinstance(key, str) and key.strip() and len(key) <= KEY_CHARACTERS and key.isprintable()
    ):
        raise UsageError(f"A key must be 1 to {KEY_CHARACTERS} printable characters, such as ticket-7.")


async def find_keyed(store: Store, spec: AgentSpec, key: str | None) -> str | None:
    if key is None:
        return None
    require_valid_key(key)
    await follow_project(store, spec)
    session = await store.index.session_with_key(*spec.owner, key)
    if session and not await store.index.sessions_named(session):
        raise UsageError(f"The key '{key}' names session {session}, which was pruned. To run it again, use a new key.")
    return session


async def follow_project(store: Store, spec: AgentSpec, session: str | None = None) -> None:
    """If the agent's project has moved, its sessions come along."""
    if spec.project and not spec.away:
        from tackroom.sessions import moves

        root = spec.project.root
        if session is None:
            await moves.follow_checkout(store, root)
        elif await store.index.project_of(session) != str(root):
            await moves.follow_session(store, session, root, named=True)


async def start(
    store: Store,
    spec: AgentSpec,
    task: str | e.UserSaid,
    callbacks: RunCallbacks,
    *,
    key: str | None = None,
    dirty: bool = False,
    history: tuple[Message, ...] = (),
    parent_link: ParentLink | None = None,
    session: str | None = None,
    given: JobInput | None = None,
) -> Result[Any]:
    said, session, config = (
        user_said(task),
        parent_link.session if parent_link else session or new_session_id(),
        spec.config,
    )
    require_valid_input(spec, said.input)
    if spec.project and not parent_link:
        # The session must not start from files that a killed merge has left half written.
        await recover_reviews(store, callbacks.on_note)
    if store.shared and (own := spec.project) and not given and not config.served:
        from tackroom.runtime.blocking import off_loop
        from tackroom.runtime.git.project import with_family

        spec = replace(spec, project=await off_loop(lambda: with_family(own)))
    if _is_for_workers(store, config, parent_link):
        from tackroom.sessions import handover

        return await handover.start(store, session, spec, said, callbacks, key, history, dirty=dirty)
    budget_accounts = _budget_accounts(spec, parent_link, ())
    async with store.locks.hold(session), Assembly(store, spec, callbacks) as parts:
        above_it = parent_link.lineage.ancestors + budget_accounts if parent_link else budget_accounts
        parts.open_models(config.model, config.limits, spec.effort, under_a_budget=await _has_budget(store, above_it))
        try:
            if parent_link and parent_link.parent.state.config.workflow:
                project, lineage = parent_link.parent.state.started.project, parent_link.lineage
                base = await parts.create_workspace(session, dirty=False)
            elif parent_link:
                above = parent_link.parent.state.started
                project, base = above.project, above.base if config.sandbox else None
                lineage = parent_link.lineage if base else replace(parent_link.lineage, origin=None)
                await parts.open_workspace(session, base, lineage.origin)
            elif given:
                project, base, lineage = spec.owner[0], given.base, None
                if base and store.pack_store:
                    await store.pack_store.restore(session, base)
                await parts.open_workspace(session, base, base.snapshot if base else None)
            else:
                project, base, lineage = spec.owner[0], await parts.create_workspace(session, dirty=dirty), None
            has_its_own = not parent_link or parent_link.parent.state.config.workflow
            inherited = parent_link.parent.state.started.identity if parent_link else ""
            identity = spec.project.identity if spec.project and has_its_own else inherited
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
                budget_accounts,
                given.order if given else None,
                identity,
                spec.effort,
            )
            uses = enumerate(parts.harness.openers(said.text), start=1)
            openers = [e.CallMade(f"auto{number:05d}", use.tool, use.arguments) for number, use in uses]
            journal = await Journal.create(
                store,
                session,
                started,
                *parts.readiness,
                said,
                *openers,
                listener=callbacks.on_entry,
                redact=parts.redact,
            )
        except (Exception, asyncio.CancelledError):
            if parts.environment:
                await parts.environment.discard(session)
            raise
        result = await _drive(parts, journal, spec, callbacks, parent_link)
    await _notify(journal, result)
    return result


async def resume(
    store: Store,
    session: str,
    callbacks: RunCallbacks,
    message: str | e.UserSaid | None = None,
    *,
    spec: AgentSpec | None = None,
    changes: Changes = NO_CHANGES,
    due_only: bool = False,
    parent_link: ParentLink | None = None,
    order: str | None = None,
) -> Result[Any]:
    """With no recipe, the session is put together again from its journal alone.

    With `due_only`, a session that was cancelled, paused or has failed stays so: only a person takes those up.
    """
    said = () if message is None else (user_said(message),)
    if store.hand_over and _is_for_workers(
        store, (journal := await Journal.open(store, session)).state.config, parent_link
    ):
        from tackroom.sessions import handover

        _require_root(journal.state, parent_link)
        spec_for_resume(journal.state, spec, changes)
        return await handover.resume(journal, callbacks, said[0] if said else None, changes, spec)
    async with store.locks.hold(session):
        journal = await Journal.open(store, session)
        state = journal.state
        _require_root(state, parent_link)
        if said:
            require_listening(state)
        await finish_cancelling(journal)
        result = await current_result(journal, ours=True)
        if due_only and result.status not in ("ready", "interrupted"):
            return result
        contract = spec.config.contract if spec and parent_link else changes.contract(state.config.contract)
        judged_anew = contract != state.config.contract
        if not said and not judged_anew and _has_nothing_to_do(state, result, callbacks, changes):
            return result

        spec = spec if spec and parent_link else spec_for_resume(state, spec, changes)
        config = spec.config
        # A model or limit that a person chose on an earlier resume stands until the agent's own setting changes.
        model = config.model if config.model != state.config.model else state.model
        model = model if changes.model is None else changes.model
        limits = changes.limits(config.limits if config.limits != state.config.limits else state.limits)
        standing_effort = state.effort_under(config)
        effort = changes.effort or spec.effort or standing_effort
        if model.endswith(PASSED_IN) and model not in spec.models:
            raise UsageError(
                f"Session {session} was switched to a Model object, {model.removesuffix(PASSED_IN)}. Pass that as "
                "model= again, or name the model to go on with."
            )
        async with Assembly(store, spec, callbacks) as parts:
            budget_accounts = _budget_accounts(spec, parent_link, state.budget_accounts)
            parts.open_models(
                model, limits, effort, under_a_budget=await _has_budget(store, state.ancestors + budget_accounts)
            )
            await store.restore(state)
            await parts.open_workspace(session, state.started.base, state.snapshot)
            await parts.equip(session, state.started.project, state.started.identity)
            prompt = await parts.prompt() if _may_differ(spec, state) else state.own_prompt
            resumed = e.Resumed(
                config=config if config != state.config else None,
                prompt=prompt if prompt != state.own_prompt else None,
                model=model if model != state.model else None,
                limits=limits if limits != state.limits else None,
                purses=budget_accounts if budget_accounts != state.budget_accounts else None,
                order=order,
                effort=effort if effort != standing_effort else None,
            )
            journal.listener, journal.redact = callbacks.on_entry, parts.redact
            await journal.append(resumed, *parts.readiness, *said)
            result = await _drive(parts, journal, spec, callbacks, parent_link)
    await _notify(journal, result)
    return result


def _is_for_workers(store: Store, config: AgentConfig, parent_link: ParentLink | None) -> bool:
    """A child runs where its root does, and a trial where its stand-ins are."""
    return bool(store.hand_over) and not (parent_link or config.trial or config.needs_program or config.served)


def _require_root(state: State, parent_link: ParentLink | None) -> None:
    if state.ancestors and not parent_link:
        root = state.ancestors[0]
        what = "a subagent's" if state.depth else "an attempt"
        raise UsageError(f"Session {state.id} is {what}, and goes on with its root: tackroom resume {root}")


def _budget_accounts(spec: AgentSpec, parent_link: ParentLink | None, before: tuple[str, ...]) -> tuple[str, ...]:
    return (
        parent_link.parent.state.budget_accounts if parent_link else spec.pool.budget_accounts if spec.pool else before
    )


async def _has_budget(store: Store, budget_accounts: tuple[str, ...]) -> bool:
    return bool(budget_accounts) and await store.ledger.left_in(budget_accounts) < math.inf


def _may_differ(spec: AgentSpec, state: State) -> bool:
    """Whether the prompt must be made again. A connector's tools are its server's to change."""
    return spec.live or spec.config != state.config or bool(spec.config.connectors)


def _digest_of(said: e.UserSaid) -> str:
    return digest(said.text.strip() + "".join(image.data for image in said.images))


def _has_nothing_to_do(state: State, result: Result[Any], callbacks: RunCallbacks, changes: Changes) -> bool:
    if result.status == "waiting":
        return not can_move(state, result.pending) and callbacks.attend is None and changes == NO_CHANGES
    return result.status == "finished"


async def _drive(
    parts: Assembly, journal: Journal, spec: AgentSpec, callbacks: RunCallbacks, parent_link: ParentLink | None
) -> Result[Any]:
    run = await parts.run(journal)
    run.on_thought, run.leaving = callbacks.on_thought, parent_link.parent.leaving if parent_link else callbacks.leaving
    run.flights = parent_link.parent.flights if parent_link else spec.pool.flights if spec.pool else run.flights
    run.wrap = parent_link.parent.wrap if parent_link else spec.wrap
    picker = await parts.picker(run)
    if spec.objection and (halt := await spec.objection()):
        await journal.append(halt)
    if spec.config.attempts:
        from tackroom.sessions.children import AttemptChildren

        run.children = AttemptChildren(run, spec, callbacks)
    elif spec.config.team or spec.code or run.state.children:
        from tackroom.sessions.children import Subagents

        run.children = Subagents(run, spec, callbacks)
    try:
        async with traced(run.journal):
            await _drive_or_cancel(run, picker, callbacks)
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


async def _drive_or_cancel(run: Run, picker: Picker, callbacks: RunCallbacks) -> None:
    try:
        await drive(run, picker)
    except asyncio.CancelledError:
        if callbacks.cancel_with_task and run.state.status == "running":
            await run.journal.append(e.Halted("cancel"))
            await drive(run, picker)
        raise
