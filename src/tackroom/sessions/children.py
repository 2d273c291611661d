"""A session's children: sessions like any other, driven by the process that drives their root."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from tackroom.config.model_settings import inherited_effort, with_parents_model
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
from tackroom.models.local.catalog import is_embedded
from tackroom.sessions.assembly.spec import AgentSpec, DepsSource, RunCallbacks, RunContext
from tackroom.sessions.cancelling import StoredChildren
from tackroom.sessions.dispatcher import Dispatcher, NewSession, ParentLink, Resumption
from tackroom.sessions.inputs import from_task, user_message, with_input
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
        self.workflow_agents: dict[str, AgentSpec] = {}
        self._dispatcher = dispatcher
        # The root learns of a right that is taken away, for the whole tree.
        self._context = replace(context, check_admission=None, stores_deltas=False)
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
                    await self._start_or_resume(child, call, handoff=handoff, spec=spec, link=link)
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
        prompt_user = self._prompt_user if self._callbacks.prompt_user else None
        callbacks = RunCallbacks(on_child, on_child=on_child, prompt_user=prompt_user, cancel_with_task=False)
        if not await self._store.index.sessions_named(child):
            message = self._first_message(handoff, spec)
            new = NewSession(spec=spec, message=message, id=child, source=link, context=self._context)
            await self._dispatcher.start(new, callbacks)
        elif await self._should_resume(child, call):
            request = Resumption(session=child, spec=spec, parent_link=link, context=self._context)
            await self._dispatcher.resume(request, callbacks)

    def _lineage(self, child: str, call: str) -> Lineage:
        parent = self.run.state
        return Lineage(
            ancestors=(*parent.ancestors, parent.id),
            call=call,
            owner=parent.owner[1],
            origin=parent.workspace.snapshot,
            attempt=parent.attempt,
        )

    def _first_message(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        if handoff.input is not None:
            return with_input(handoff.task or None, json.loads(handoff.input))
        return from_task(handoff.task) if spec.config.contract.input else user_message(handoff.task)

    async def _should_resume(self, child: str, call: str) -> bool:
        result = await get_result(self._store, child)
        if result.status in ("failed", "paused"):
            # Code asks again only for a step that it wants tried again.
            return self.run.state.calls[call].for_code or result.reason == "budget"
        return result.status in ("interrupted", "ready", "waiting", "running")

    def _shared_models(self) -> dict[str, ModelBackend]:
        """The embedded models. One takes gigabytes, so the whole tree shares its process."""
        return {name: model for name, model in self.run.models.items() if is_embedded(name)}

    def _spec_for(self, child: str, agent: str) -> AgentSpec:
        """A child's spec. It is made afresh each time, so that a right which the parent has lost is lost to it too."""
        parent = self.run.state
        spec = self.spec
        own = self.workflow_agents.get(agent) or spec.team.get(agent)
        written = own.config if own and agent in self.workflow_agents else parent.config.team[agent]
        config = narrowed(written, parent.config, parent.depth + 1)
        own = own or AgentSpec(config)
        if not config.model and not config.workflow:
            own = replace(own, models=spec.models, effort=inherited_effort(config, parent.effort))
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

    async def _prompt_user(self, state: State) -> bool:
        assert self._callbacks.prompt_user
        async with self._asking:
            return await self._callbacks.prompt_user(state)


class AttemptChildren(Subagents):
    """The children of a root that makes several attempts. Unlike subagents, they have all of the agent's rights."""

    def _lineage(self, child: str, call: str) -> Lineage:
        return replace(super()._lineage(child, call), attempt=self._number_of(child))

    def _spec_for(self, child: str, agent: str) -> AgentSpec:
        """An attempt's spec. It is made afresh each time, so that a person's changes to the root hold for it too."""
        root = self.run.state
        config = attempt_config(root.config, root.config.attempts[self._number_of(child) - 1])
        # The root tells the webhooks for the whole tree.
        config = replace(config, limits=root.limits, notify=())
        models = {**self._shared_models(), **self.spec.models}
        # The root has settled the deps and written the instructions, for all of its attempts.
        spec = replace(self.spec, deps=DepsSource(), instructions=None)
        return replace(spec, config=config, models=models, project=None, effort=root.effort)

    def _first_message(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        return self.run.state.conversation.user_messages[0]

    async def _should_resume(self, child: str, call: str) -> bool:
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
