"""A session's children: sessions like any other, driven by the process that drives their root."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from tackroom.config.model_settings import effort_passed_on, with_parents_model
from tackroom.config.narrowing import narrowed
from tackroom.core.attempts import attempt_session
from tackroom.core.children import MAX_TREE_DEPTH, ChildReport, Lineage
from tackroom.core.config.agent import attempt_config
from tackroom.core.errors import SessionBusy, StoreError, TackroomError, UsageError
from tackroom.core.model import ModelBackend
from tackroom.core.tool import Handoff
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
from tackroom.sessions.cancelling import StoredChildren
from tackroom.sessions.dispatcher import Dispatcher, NewSession, ParentLink, Resumption
from tackroom.sessions.inputs import from_task, user_said, with_input
from tackroom.sessions.queries import get_result
from tackroom.steps.run import Run

_BUSY_PAUSE = 0.1


class Subagents(StoredChildren):
    """The children of a running session. Each has at most its parent's rights."""

    def __init__(
        self, run: Run, dispatcher: Dispatcher, spec: AgentSpec, context: RunContext, callbacks: RunCallbacks
    ) -> None:
        super().__init__(run.journal.store)
        self.run = run
        self.spec = spec
        # The agents that a workflow's code has named so far.
        self.hired: dict[str, AgentSpec] = {}
        self._dispatcher = dispatcher
        # The root hears of a right that is taken away, for the whole tree.
        self._context = replace(context, check_admission=None)
        self._callbacks = callbacks
        self._asking = asyncio.Lock()

    async def drive(self, child: str, call: str, handoff: Handoff) -> ChildReport:
        link = ParentLink(self._lineage(child, call), self.run)
        spec = self._spec_for(child, handoff.agent)
        try:
            if self.run.state.depth >= MAX_TREE_DEPTH:
                raise UsageError(f"Sessions may nest {MAX_TREE_DEPTH} deep, and no further.")
            while True:
                # Someone who cancels the child holds its lock for a moment.
                with suppress(SessionBusy):
                    await self._start_or_resume(child, call, handoff, spec, link)
                    return await self.report(child)
                await asyncio.sleep(_BUSY_PAUSE)
        except StoreError:
            raise
        except TackroomError as error:
            return replace(await self.cancel(child) or ChildReport("failed"), status="failed", text=str(error))

    async def _start_or_resume(
        self, child: str, call: str, handoff: Handoff, spec: AgentSpec, link: ParentLink
    ) -> None:
        on_child = self._callbacks.on_child
        attend = self._attend if self._callbacks.attend else None
        callbacks = RunCallbacks(on_child, on_child=on_child, attend=attend, cancel_with_task=False)
        if not await self._store.index.sessions_named(child):
            message = self._first_words(handoff, spec)
            new = NewSession(spec=spec, message=message, id=child, source=link, context=self._context)
            await self._dispatcher.start(new, callbacks)
        elif await self._can_go_on(child, call):
            request = Resumption(session=child, spec=spec, parent_link=link, context=self._context)
            await self._dispatcher.resume(request, callbacks)

    def _lineage(self, child: str, call: str) -> Lineage:
        parent = self.run.state
        return Lineage((*parent.ancestors, parent.id), call, parent.owner[1], parent.workspace.snapshot, parent.attempt)

    def _first_words(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        if handoff.input is not None:
            return with_input(handoff.task or None, json.loads(handoff.input))
        return from_task(handoff.task) if spec.config.contract.input else user_said(handoff.task)

    async def _can_go_on(self, child: str, call: str) -> bool:
        result = await get_result(self._store, child)
        if result.status in ("failed", "paused"):
            # Code asks again only for a step that it wants tried again.
            return self.run.state.calls[call].for_code or result.reason == "budget"
        return result.status in ("interrupted", "ready", "waiting", "running")

    def _shared_models(self) -> dict[str, ModelBackend]:
        """The embedded model takes gigabytes, so the tree shares its process."""
        return {name: model for name, model in self.run.models.items() if name.partition(":")[0] == "local"}

    def _spec_for(self, child: str, agent: str) -> AgentSpec:
        """Made afresh each time, so that a right which the parent has lost since is lost to the child too."""
        parent = self.run.state
        spec = self.spec
        own = self.hired.get(agent) or spec.team.get(agent)
        written = own.config if own and agent in self.hired else parent.config.team[agent]
        config = narrowed(written, parent.config, parent.depth + 1)
        own = own or AgentSpec(config)
        if not config.model and not config.workflow:
            own = replace(own, models=spec.models, effort=effort_passed_on(config, parent.effort))
            config = with_parents_model(config, parent.config, parent.model)
        own = replace(
            own,
            config=config,
            live=True,
            models={**self._shared_models(), **own.models},
            hooks={**spec.hooks, **own.hooks},
            team={**spec.team, **own.team},
        )
        return self._context.wrap_child(own)

    async def _attend(self, state: State) -> bool:
        assert self._callbacks.attend
        async with self._asking:
            return await self._callbacks.attend(state)


class AttemptChildren(Subagents):
    """The children of a root that makes several attempts. Unlike subagents, they have all of the agent's rights."""

    def _lineage(self, child: str, call: str) -> Lineage:
        return replace(super()._lineage(child, call), attempt=self._number_of(child))

    def _spec_for(self, child: str, agent: str) -> AgentSpec:
        """Made afresh each time, so that what a person has changed of the root since holds for the attempt too."""
        root = self.run.state
        config = attempt_config(root.config, root.config.attempts[self._number_of(child) - 1])
        # The root tells the webhooks for the whole tree.
        config = replace(config, limits=root.limits, notify=())
        models = {**self._shared_models(), **self.spec.models}
        return replace(self.spec, config=config, models=models, project=None, effort=root.effort)

    def _first_words(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        return self.run.state.conversation.said[0]

    async def _can_go_on(self, child: str, call: str) -> bool:
        root = self.run.state
        state = (await Journal.open(self._store, child)).state
        if state.status == "cancelled":
            # The root asks again for one that it knows was cancelled. Any other cancel is a person's, and stands.
            report = root.tree.children.get(child)
            return report is not None and report.status == "cancelled"
        return state.status != "finished" or state.config.contract != root.config.contract

    def _number_of(self, child: str) -> int:
        root = self.run.state
        sessions = [attempt_session(root.id, number) for number in range(1, len(root.config.attempts) + 1)]
        return sessions.index(child) + 1
