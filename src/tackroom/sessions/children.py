"""A session's children: sessions like any other, driven by the process that drives their root.

The child sessions of a root that makes several attempts. Unlike subagents, they have all of the agent's rights.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tackroom.config.model_settings import effort_passed_on, with_parents_model
from tackroom.config.narrowing import narrowed
from tackroom.core.attempts import DiffSize, attempt_session
from tackroom.core.children import MAX_TREE_DEPTH, ChildReport, Lineage
from tackroom.core.config.agent import attempt_config
from tackroom.core.errors import SessionBusy, StoreError, TackroomError, UsageError
from tackroom.core.model import ModelBackend
from tackroom.core.tool import Handoff
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.sessions import commands, runner
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.inputs import from_task, with_input
from tackroom.sessions.queries import current_result, get_result
from tackroom.steps.run import Run

_BUSY_PAUSE = 0.1


@dataclass
class Subagents:
    run: Run
    spec: AgentSpec
    callbacks: RunCallbacks
    # The agents that a workflow's code has named so far.
    hired: dict[str, AgentSpec] = field(default_factory=dict)
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def _store(self) -> Store:
        return self.run.journal.store

    async def drive(self, child: str, call: str, handoff: Handoff) -> ChildReport:
        lineage = self._lineage(child, call)
        spec = self._spec_for(child, handoff.agent)
        parent_link = runner.ParentLink(child, lineage, self.run)
        attend = self._attend if self.callbacks.attend else None
        callbacks = RunCallbacks(
            self.callbacks.on_child, attend=attend, cancel_with_task=False, on_child=self.callbacks.on_child
        )
        try:
            if self.run.state.depth >= MAX_TREE_DEPTH:
                raise UsageError(f"Sessions may nest {MAX_TREE_DEPTH} deep, and no further.")
            while True:
                # Someone who cancels the child holds its lock for a moment.
                with suppress(SessionBusy):
                    if not await self._store.index.sessions_named(child):
                        said = self._first_words(handoff, spec)
                        await runner.start(self._store, spec, said, callbacks, parent_link=parent_link)
                    elif await self._can_go_on(child, call):
                        await runner.resume(self._store, child, callbacks, spec=spec, parent_link=parent_link)
                    return await self._report(child)
                await asyncio.sleep(_BUSY_PAUSE)
        except StoreError:
            raise
        except TackroomError as error:
            return replace(await self.cancel(child) or ChildReport("failed"), status="failed", text=str(error))

    async def has_woken(self, child: str) -> bool:
        return (await get_result(self._store, child)).status != "waiting"

    async def cancel(self, child: str) -> ChildReport | None:
        if not await self._store.index.sessions_named(child):
            return None
        await commands.cancel(self._store, child, "its parent")
        return await self._report(child)

    def _lineage(self, child: str, call: str) -> Lineage:
        parent = self.run.state
        return Lineage((*parent.ancestors, parent.id), call, parent.owner[1], parent.snapshot, parent.attempt)

    def _first_words(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        if handoff.input is not None:
            return with_input(handoff.task or None, json.loads(handoff.input))
        return from_task(handoff.task) if spec.config.contract.input else commands.user_said(handoff.task)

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
        parent, spec = self.run.state, self.spec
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
            recast=spec.recast,
            variables=spec.variables,
            away=spec.away,
        )
        return spec.recast(own)

    async def _attend(self, state: State) -> bool:
        assert self.callbacks.attend
        async with self._asking:
            return await self.callbacks.attend(state)

    async def _report(self, child: str) -> ChildReport:
        journal = await Journal.open(self._store, child)
        state, result, ledger = journal.state, await current_result(journal), self._store.ledger
        if state.stopped is None:
            raise StoreError(f"The subagent's session {child} could not record its end. Check the disk, and resume.")
        status = state.stopped.status
        # Where a budget above it has run out, and not its own, it can go on once that is raised.
        starved = result.reason == "budget" and (
            await ledger.left_in(state.shared_budget_accounts) <= await ledger.left_in([child])
        )
        failures = (f"{check.name}: {check.output.strip()}" for check in result.checks if check.outcome == "failed")
        return ChildReport(
            status,
            state.stopped.reason,
            result.answer or result.error or "",
            result.verdict,
            "\n".join(failures),
            status == "waiting" or starved,
            state.tree_totals,
            journal.head.hash,
            state.origin,
            state.snapshot,
            tuple(result.warnings),
            state.steps,
            _diff_size(state),
            result.proof,
        )


def _diff_size(state: State) -> DiffSize:
    files = state.files
    return DiffSize(len(files), sum(file.added or 0 for file in files), sum(file.removed or 0 for file in files))


class AttemptChildren(Subagents):
    def _lineage(self, child: str, call: str) -> Lineage:
        return replace(super()._lineage(child, call), attempt=self._number_of(child))

    def _spec_for(self, child: str, agent: str) -> AgentSpec:
        """Made afresh each time, so that what a person has changed of the root since holds for the attempt too."""
        root = self.run.state
        config = attempt_config(root.config, root.config.attempts[self._number_of(child) - 1])
        # The root tells the webhooks, and hears of a right that is taken away, for the whole tree.
        config = replace(config, limits=root.limits, notify=())
        models = {**self._shared_models(), **self.spec.models}
        return replace(self.spec, config=config, models=models, project=None, objection=None, effort=root.effort)

    def _first_words(self, handoff: Handoff, spec: AgentSpec) -> UserSaid:
        return self.run.state.said[0]

    async def _can_go_on(self, child: str, call: str) -> bool:
        root = self.run.state
        state = (await Journal.open(self._store, child)).state
        if state.status == "cancelled":
            # The root asks again for one that it knows was cancelled. Any other cancel is a person's, and stands.
            report = root.children.get(child)
            return report is not None and report.status == "cancelled"
        return state.status != "finished" or state.config.contract != root.config.contract

    def _number_of(self, child: str) -> int:
        root = self.run.state
        sessions = [attempt_session(root.id, number) for number in range(1, len(root.config.attempts) + 1)]
        return sessions.index(child) + 1
