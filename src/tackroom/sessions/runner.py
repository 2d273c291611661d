"""The inline dispatcher: starting and resuming a session in this process.

Both check all that they can before any spend, assemble the session's parts, and then call the driver.
"""

import asyncio
import math
import os
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Any, TypeVar, assert_never

from tackroom.config.overrides import NO_OVERRIDES
from tackroom.core.children import Lineage
from tackroom.core.config.agent import Limits
from tackroom.core.errors import DepsMismatch, StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base
from tackroom.journal import events as e
from tackroom.journal.contexts import DepsMark
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.deps import new_marks, require_same_context
from tackroom.sessions.assembly.parts import Assembly
from tackroom.sessions.assembly.resume_checks import require_root, spec_for_resume, with_session_settings
from tackroom.sessions.assembly.spec import PASSED_IN, AgentSpec, RunCallbacks, RunContext
from tackroom.sessions.assembly.turns import first_events, follow_up_events
from tackroom.sessions.cancelling import finish_cancelling
from tackroom.sessions.children import AttemptChildren, Subagents
from tackroom.sessions.dispatcher import JobInput, NewSession, ParentLink, ProjectFiles, Resumption
from tackroom.sessions.inputs import is_repeat, require_accepts_messages, require_valid_input
from tackroom.sessions.keys import task_digest
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import Result, can_move, result_of
from tackroom.sessions.review.recovery import recover_reviews
from tackroom.steps.driver import drive
from tackroom.steps.plan import Picker
from tackroom.steps.run import Run

_T = TypeVar("_T")
_TRACE_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


@frozen
class _Origin:
    """Where a new session's files come from: its project, that repository's identity, and its first snapshot."""

    project: str
    identity: str
    base: Base | None
    lineage: Lineage | None = None


class InlineDispatcher:
    """The `Dispatcher` that drives sessions in this process."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def start(self, new: NewSession, callbacks: RunCallbacks) -> Result[Any]:
        store = self._store
        new = await prepare_start(store, new, callbacks)
        spec = new.spec
        link = new.source if isinstance(new.source, ParentLink) else None
        accounts = _budget_accounts(new.context, link, ())
        ancestors = link.lineage.ancestors if link else ()
        async with store.locks.hold(new.id), Assembly(store, spec, callbacks, new.context) as parts:
            await parts.open_deps(new.context.caller.context, is_child=link is not None)
            budgeted = await _has_budget(store, ancestors + accounts)
            parts.open_models(spec.config.model, spec.config.limits, spec.effort, under_a_budget=budgeted)
            try:
                journal = await self._create_journal(new, parts, accounts, callbacks)
            except (Exception, asyncio.CancelledError):
                if parts.environment:
                    await parts.environment.discard(new.id)
                raise
            result = await self._drive(parts, journal, link)
        await _notify(journal, result)
        return result

    async def resume(self, request: Resumption, callbacks: RunCallbacks) -> Result[Any]:
        store = self._store
        async with store.locks.hold(request.session):
            journal = await Journal.open(store, request.session)
            state = journal.state
            if request.parent_link is None:
                require_root(state)
            require_same_context(state, request.context.caller.context)
            if request.message:
                require_accepts_messages(state)
                if is_repeat(request.message, state):
                    request = replace(request, message=None, only_if_due=True)
            await finish_cancelling(journal)
            result = await current_result(journal, ours=True)
            if not _has_work(request, state, result, callbacks):
                return result
            if request.spec and request.parent_link:
                spec = replace(request.spec, config=with_session_settings(request.spec.config, state))
            else:
                spec = spec_for_resume(state, request.spec, request.overrides)
            marks = await _deps_marks_on_resume(request, spec, journal, result)
            async with Assembly(store, spec, callbacks, request.context) as parts:
                await parts.open_deps(state.started.context, is_child=request.parent_link is not None)
                resumed = replace(await self._reassemble(request, parts.spec, state, parts), deps=marks)
                journal.listener = callbacks.on_entry
                journal.redact = parts.redact
                messages = follow_up_events(request.message, state, parts) if request.message else []
                await journal.append(resumed, *parts.readiness, *messages)
                result = await self._drive(parts, journal, request.parent_link)
        await _notify(journal, result)
        return result

    async def _create_journal(
        self, new: NewSession, parts: Assembly, accounts: tuple[str, ...], callbacks: RunCallbacks
    ) -> Journal:
        origin = await self._open_workspace(new, parts)
        await parts.open_harness(new.id, origin.project, origin.identity)
        started = e.Started(
            config=parts.spec.config,
            prompt=await parts.prompt(await parts.situation(origin.base)),
            project=origin.project,
            lineage=origin.lineage,
            key=new.key,
            base=origin.base,
            writers=tuple(tool.spec.name for tool in parts.harness.tools if tool.effect == "workspace"),
            history=new.history,
            task=task_digest(new.message) if new.key else None,
            purses=accounts,
            order=new.job_id,
            identity=origin.identity,
            effort=new.spec.effort,
            context=new.context.caller.context,
            # A root's marks cover its whole tree.
            deps=() if origin.lineage else new_marks(new.spec, new.context.caller),
        )
        events = [*parts.readiness, *first_events(new.message, parts)]
        return await Journal.create(
            self._store, new.id, started, *events, listener=callbacks.on_entry, redact=parts.redact
        )

    async def _open_workspace(self, new: NewSession, parts: Assembly) -> _Origin:
        project = new.spec.project
        root = new.spec.owner[0]
        identity = project.identity if project else ""
        match new.source:
            case ProjectFiles(dirty=dirty, branches=branches):
                return _Origin(root, identity, await parts.create_workspace(new.id, dirty=dirty, branches=branches))
            case JobInput(base=base):
                if base and self._store.pack_store:
                    await self._store.pack_store.restore(new.id, base)
                await parts.open_workspace(new.id, base, base.snapshot if base else None)
                return _Origin(root, identity, base)
            case ParentLink(lineage=lineage, parent=parent) if parent.state.config.workflow:
                # A workflow has no files, so each of its agents starts from its own project.
                above = parent.state.started
                base = await parts.create_workspace(new.id, dirty=False)
                return _Origin(above.project, identity if project else above.identity, base, lineage)
            case ParentLink(lineage=lineage, parent=parent):
                above = parent.state.started
                base = parent.state.base if new.spec.config.sandbox else None
                if base is None:
                    lineage = replace(lineage, origin=None)
                await parts.open_workspace(new.id, base, lineage.origin)
                return _Origin(above.project, above.identity, base, lineage)
            case _:
                assert_never(new.source)

    async def _reassemble(self, request: Resumption, spec: AgentSpec, state: State, parts: Assembly) -> e.Resumed:
        """Open the session's parts again, and give the event that records what differs from before."""
        config = spec.config
        model = _model_on_resume(request, spec, state)
        limits = _limits_on_resume(request, spec, state)
        standing_effort = state.effort_under(config)
        effort = request.overrides.effort or spec.effort or standing_effort
        accounts = _budget_accounts(request.context, request.parent_link, state.budget_accounts)
        budgeted = await _has_budget(self._store, state.ancestors + accounts)
        parts.open_models(model, limits, effort, under_a_budget=budgeted)
        await self._store.restore(state)
        await parts.open_workspace(state.id, state.base, state.workspace.snapshot)
        await parts.open_harness(state.id, state.started.project, state.started.identity)
        prompt = state.own_prompt
        # A program may have changed its agent, and a connector's tools are its server's to change.
        if spec.live or config != state.config or config.connectors:
            prompt = await parts.prompt_on_resume(state)
        return e.Resumed(
            config=_if_changed(config, state.config),
            prompt=_if_changed(prompt, state.own_prompt),
            model=_if_changed(model, state.model),
            limits=_if_changed(limits, state.limits),
            purses=_if_changed(accounts, state.budget_accounts),
            order=request.job_id,
            effort=_if_changed(effort, standing_effort),
        )

    async def _drive(self, parts: Assembly, journal: Journal, link: ParentLink | None) -> Result[Any]:
        spec = parts.spec
        context = parts.context
        callbacks = parts.callbacks
        run = await parts.run(journal)
        if link:
            run.is_shutting_down = link.parent.is_shutting_down
            run.requests_in_flight = link.parent.requests_in_flight
        picker = await parts.picker(run)
        if context.check_admission and (halt := await context.check_admission()):
            await journal.append(halt)
        if spec.config.attempts:
            run.children = AttemptChildren(run=run, dispatcher=self, spec=spec, context=context, callbacks=callbacks)
        elif spec.config.team or spec.code or run.state.tree.children:
            run.children = Subagents(run=run, dispatcher=self, spec=spec, context=context, callbacks=callbacks)
        try:
            async with traced(run.journal):
                await _drive_or_cancel(run, picker, callbacks)
        except StoreError as error:
            # Not even the failure could be recorded. The journal says `interrupted`, and resumes once there is room.
            return replace(result_of(run.state, driven=False), status="failed", error=str(error))
        return await current_result(run.journal, ours=True)


async def prepare_start(store: Store, new: NewSession, callbacks: RunCallbacks) -> NewSession:
    """What every dispatcher does before it reads a new session's files."""
    spec = new.spec
    require_valid_input(spec, new.message.input)
    project = spec.project
    if project is None:
        return new
    spec = await _with_project_rules(store, new, callbacks)
    if isinstance(new.source, ParentLink):
        return replace(new, spec=spec)
    # The session must not start from files that a killed merge has left half written.
    await recover_reviews(store, callbacks.on_note)
    if store.shared and isinstance(new.source, ProjectFiles) and not spec.config.served:
        from tackroom.runtime.blocking import off_loop
        from tackroom.runtime.git.project import with_family

        spec = replace(spec, project=await off_loop(lambda: with_family(project)))
    return replace(new, spec=spec)


async def _with_project_rules(store: Store, new: NewSession, callbacks: RunCallbacks) -> AgentSpec:
    """The spec with the restrictions that the project has for other agents. The journal keeps them from here on."""
    from tackroom.runtime.blocking import off_loop
    from tackroom.sessions.assembly.other_agents import with_project_rules

    spec = new.spec
    project = spec.project
    assert project
    match new.source:
        case ProjectFiles(branches=branches):
            base = branches.base
        case ParentLink(parent=parent) if parent.state.config.workflow:
            base = None
        case _:
            # A queued job has got them where it was submitted, and a subagent is under its parent's.
            return spec
    notes = list[str]()
    config = await off_loop(lambda: with_project_rules(store.home, spec.config, project, notes.append, base))
    for note in notes:
        callbacks.on_warning(note)
    return replace(spec, config=config)


def _has_work(request: Resumption, state: State, result: Result[Any], callbacks: RunCallbacks) -> bool:
    if request.only_if_due and result.status not in ("ready", "interrupted"):
        return False
    if request.spec and request.parent_link:
        contract = request.spec.config.contract
    else:
        contract = request.overrides.contract_on_resume(state.config.contract)
    if request.message or contract != state.config.contract:
        return True
    if result.status == "waiting":
        return can_move(state, result.pending) or callbacks.prompt_user is not None or request.overrides != NO_OVERRIDES
    return result.status != "finished"


async def _deps_marks_on_resume(
    request: Resumption, spec: AgentSpec, journal: Journal, result: Result[Any]
) -> tuple[DepsMark, ...]:
    """The marks to add. A session that is due and lacks its deps records why, for whoever wonders at its waiting."""
    if request.parent_link:
        return ()
    try:
        return new_marks(spec, request.context.caller, journal.state)
    except DepsMismatch as error:
        if result.status in ("ready", "interrupted") and "deps" not in journal.state.warnings.texts:
            await journal.append(e.Warned("deps", str(error)))
        raise


def _model_on_resume(request: Resumption, spec: AgentSpec, state: State) -> str:
    """The model to go on with. One that a person chose earlier stands until the agent's own setting changes."""
    model = state.model
    if request.overrides.model is not None:
        model = request.overrides.model
    elif spec.config.model != state.config.model:
        model = spec.config.model
    if model.endswith(PASSED_IN) and model not in spec.models:
        raise UsageError(
            f"Session {state.id} was switched to a Model object, {model.removesuffix(PASSED_IN)}. Pass that as "
            "model= again, or name the model to go on with."
        )
    return model


def _limits_on_resume(request: Resumption, spec: AgentSpec, state: State) -> Limits:
    """The limits to go on with. Those that a person raised stand until the agent's own change."""
    standing = state.limits if spec.config.limits == state.config.limits else spec.config.limits
    return request.overrides.limits(standing)


def _if_changed(value: _T | None, before: _T | None) -> _T | None:
    return None if value == before else value


def _budget_accounts(context: RunContext, link: ParentLink | None, before: tuple[str, ...]) -> tuple[str, ...]:
    if link:
        return link.parent.state.budget_accounts
    return context.shared_budget.accounts if context.shared_budget else before


async def _has_budget(store: Store, accounts: tuple[str, ...]) -> bool:
    return bool(accounts) and await store.ledger.left_in(accounts) < math.inf


async def _notify(journal: Journal, result: Result[Any]) -> None:
    """Notify the webhooks. Call it without the session's lock, so that a slow one keeps nobody from resuming."""
    config = journal.state.config
    stop_is_recorded = journal.state.status != "running"
    # A server's notifications wait in the store, and it sends them.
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


def traced(journal: Journal) -> AbstractAsyncContextManager[None]:
    """Send the session's trace to an OpenTelemetry collector, if the standard environment variables name one."""
    if not any(os.environ.get(name, "").strip() for name in _TRACE_ENDPOINTS):
        return nullcontext()
    from tackroom.record.trace.following import following

    return following(journal)
