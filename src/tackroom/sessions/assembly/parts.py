"""Assembly: from an agent's settings to a `Run` that a driver can work with."""

import json
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tackroom.core.config.agent import AgentConfig, Limits
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.errors import UsageError
from tackroom.core.harness import Harness
from tackroom.core.hooks import Hook, HookConfig
from tackroom.core.model import Prompt, prompt_bytes
from tackroom.core.tool import Tool
from tackroom.core.workspace import DEFAULT_BRANCHES, Base, BranchOptions, Snapshot, Workspace
from tackroom.harness.base import Capability
from tackroom.harness.base import Harness as Bare
from tackroom.harness.situation import Origin
from tackroom.harness.standard import StandardHarness
from tackroom.journal.events import Event, SandboxReady
from tackroom.journal.log import Journal, Redact
from tackroom.journal.state.fold import SessionHalted
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.loop.next_step import next_step
from tackroom.policy.decide import hidden_from_prompt
from tackroom.policy.grants import with_login_hosts
from tackroom.sessions.assembly.capabilities import CapabilityContext
from tackroom.sessions.assembly.deps import open_deps
from tackroom.sessions.assembly.models import SessionModels, harness_for
from tackroom.sessions.assembly.notices import once
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
from tackroom.steps.plan import Picker
from tackroom.steps.request import SMALLEST_OUTPUT
from tackroom.steps.run import Run

if TYPE_CHECKING:
    from tackroom.sessions.assembly.sandbox_environment import SandboxEnvironment
    from tackroom.steps.network import SessionGate

# Text is seldom denser than this, so a prompt that fails the test below would surely be refused.
_BYTES_PER_TOKEN = 5


class Assembly(AsyncExitStack):
    """The parts of one run of the driver. Leaving it closes them all, so a waiting session holds no process."""

    def __init__(self, store: Store, spec: AgentSpec, callbacks: RunCallbacks, context: RunContext) -> None:
        super().__init__()
        self._store = store
        self.spec = spec
        self.callbacks = callbacks
        self.context = context
        self._on_note = callbacks.on_warning
        self.harness: Harness = Bare()
        self._models = SessionModels(spec, context.variables, self, progress=callbacks.progress)
        self.environment: SandboxEnvironment | None = None
        self._gate: SessionGate | None = None
        self._journal: Journal | None = None
        self._early_events: list[Event] = []
        self._hooks: Sequence[tuple[HookConfig, Hook]] = ()
        if spec.config.sandbox is not None or "fetch" in spec.config.tools:
            from tackroom.sessions.assembly import sandbox_environment
            from tackroom.steps import network

            self._gate = network.SessionGate(with_login_hosts(spec.config))
            self.environment = sandbox_environment.SandboxEnvironment(
                home=store.home, config=spec.config, gate=self._gate, on_note=self._on_note, variables=context.variables
            )
            self.environment.project_is_remote = context.project_is_remote
            if guest := spec.config.guest:
                from tackroom.sessions.assembly.guest_install import start_with_guest

                self.environment.start_sandbox = partial(
                    start_with_guest, store.home, guest, spec.config, self._on_note
                )
            self.push_async_callback(self.environment.close, keep_files=callbacks.keeps_files)

    async def open_deps(self, context: str | None, *, is_child: bool) -> None:
        """Settle the run's deps and the instructions that depend on them. `context` is the session's."""
        caller = replace(self.context.caller, context=context)
        self.spec, caller = await open_deps(self.spec, caller, self, is_child=is_child)
        self.context = replace(self.context, caller=caller)

    async def open_harness(self, session: str, project: str, identity: str = "") -> None:
        """Make the harness and the hooks, once the workspace is there."""
        spec = self.spec
        config = self.spec.config
        if config.attempts:
            # The attempts have the tools and the hooks. Their root makes no call of its own.
            return
        base = self.environment.workspace.base if self.environment and self.environment.workspace else None
        context = CapabilityContext(
            home=self._store.home,
            session=session,
            project=project,
            config=config,
            stack=self,
            journal=lambda: self._journal,
            on_note=self._on_note,
            on_first_note=once(self._store.home, project, self._on_note),
            variables=self.context.variables,
            shared=self._store.shared,
            base=base,
            identity=identity,
            early_events=self._early_events,
            session_context=self.context.caller.context,
        )
        self.harness = spec.harness or await open_standard_harness(context, spec.tools)
        if config.hooks:
            from tackroom.sessions.assembly.hooks import open_hooks

            self._hooks = await open_hooks(
                config, functions=spec.hooks, workspace=self.workspace, base=base.snapshot if base else None, stack=self
            )

    def open_models(
        self, first: str, limits: Limits, effort: ChosenEffort | None, *, under_a_budget: bool = False
    ) -> None:
        self._models.open(first, effort, budgeted=limits.budget is not None or under_a_budget)

    async def picker(self, run: Run) -> Picker:
        """The step picker: for a workflow, a guest, several attempts, or else the agent loop."""
        if run.state.config.attempts:
            from tackroom.steps.attempts import AttemptPicker

            return AttemptPicker()
        if self.spec.code:
            from tackroom.workflows.next_step import CodePicker

            return CodePicker(self.spec.code)
        if run.state.config.guest and self.environment:
            from tackroom.sessions.assembly.guests import host_guest

            return await host_guest(run, self.environment, self._models.relay, self)
        return next_step

    async def create_workspace(
        self, session: str, *, dirty: bool, branches: BranchOptions = DEFAULT_BRANCHES
    ) -> Base | None:
        if self.environment is None:
            return None
        await self._mark_opening(session)
        return await self.environment.create(session, self.spec.project, dirty=dirty, branches=branches)

    async def open_workspace(self, session: str, base: Base | None, snapshot: Snapshot | None) -> None:
        if self.environment:
            await self._mark_opening(session)
            await self.environment.reopen(session, base, snapshot)

    async def _mark_opening(self, session: str) -> None:
        if self._store.pack_store:
            await self._store.pack_store.mark_opening(session)

    @property
    def workspace(self) -> Workspace | None:
        return self.environment.workspace if self.environment else None

    @property
    def redact(self) -> Redact:
        return self.environment.redact if self.environment else None

    @property
    def readiness(self) -> tuple[SandboxReady, ...]:
        environment = self.environment
        if environment and environment.workspace:
            return (SandboxReady(environment.workspace.enforced, environment.setup),)
        return ()

    async def situation(self, base: Base | None) -> str:
        """What a new session's model is told of where it is. A program's own harness writes all of its prompt."""
        if self.workspace is None or base is None or not isinstance(self.harness, StandardHarness):
            return ""
        origin = Origin(date=today(), branch=base.target_name, directory=self.spec.config.directory)
        return await self.harness.situation(self.workspace.sandbox, origin)

    async def prompt_on_resume(self, state: State) -> Prompt:
        """The prompt for today's settings and tools.

        The project's instructions stay as they were, though the agent may have edited a file that they import. They
        are read again only if what goes into them, or what must stay out, has changed.
        """
        before = state.own_prompt
        prompt = await self.prompt(before.situation)
        if self.spec.harness is None and _instruction_settings(self.spec.config) == _instruction_settings(state.config):
            return replace(prompt, instructions=before.instructions)
        return prompt

    async def prompt(self, situation: str) -> Prompt:
        prompt = await self.harness.prompt(self.workspace.sandbox if self.workspace else None)
        if situation:
            prompt = replace(prompt, situation=situation)
        size = prompt_bytes(prompt)
        for name, model in self._models.backends.items():
            window = model.info.context_window
            if window and size // _BYTES_PER_TOKEN + SMALLEST_OUTPUT > window:
                instructions = len(prompt.instructions.encode(errors="replace"))
                raise UsageError(
                    f"The instructions ({instructions:,} bytes, with AGENTS.md) and the system prompt and tools "
                    f"({size - instructions:,} bytes) do not fit the context window of {name} ({window:,} tokens). "
                    "Shorten them, or choose a model with a larger context window."
                )
        return prompt

    async def run(self, journal: Journal) -> Run:
        callbacks = self.callbacks
        contract = self.spec.answer_contract
        self._journal = journal
        if self._early_events:
            # A session that has just been told to stop takes no more requests into its journal.
            with suppress(SessionHalted):
                await journal.append(*self._early_events)
        if self._gate:
            self._gate.journal = journal
        fetch = self.environment.fetch if self.environment else None
        harness = self.harness
        workspace = self.workspace
        models = self._models.backends
        run = Run(
            journal=journal,
            harness=harness,
            models=models,
            workspace=workspace,
            answer_contract=contract,
            on_text=callbacks.on_text,
            prompt_user=callbacks.prompt_user,
            fetch=fetch,
            hooks=self._hooks,
        )
        run.settings = self._models.settings
        run.on_thought = callbacks.on_thought
        run.is_shutting_down = callbacks.is_shutting_down
        run.wrap = self.context.wrap_tool
        run.stores_deltas = self.context.stores_deltas
        if deps := self.context.caller.deps:
            run.deps = deps.value
        if self.context.shared_budget:
            run.requests_in_flight = self.context.shared_budget.requests_in_flight
        return run


def _instruction_settings(config: AgentConfig) -> object:
    """The settings that decide what a prompt's instructions hold."""
    restrictions = {rule for rule in config.policy.all_rules if rule.decision != "allow"}
    return config.instructions, config.contract.output, config.guest, restrictions


def today() -> str:
    """The date where the user is."""
    return time.strftime("%Y-%m-%d")


async def open_standard_harness(context: CapabilityContext, functions: Sequence[Tool]) -> StandardHarness:
    config = context.config
    capabilities = await _open_capabilities(context)
    hidden = partial(hidden_from_prompt, config.policy)
    return harness_for(config.model)(config, functions, capabilities, hidden=hidden, on_note=context.on_first_note)


async def _open_capabilities(context: CapabilityContext) -> list[Capability]:
    """The capabilities that an agent's settings call for. Each is imported only by an agent that has it."""
    config = context.config
    found = list[Capability]()
    if config.subagents and "delegate" in config.tools:
        from tackroom.harness.tools.delegation import Delegation

        found.append(Delegation({name: _subagent_description(config.team[name]) for name in config.subagents}))
    if config.skills or not {"remember", "recall", "lookup", "sql"}.isdisjoint(config.tools):
        from tackroom.sessions.assembly.retrieval import open_stores

        found += await open_stores(context)
    if config.connectors:
        from tackroom.sessions.connectors.opening import open_connectors

        found.append(await open_connectors(context))
    return found


def _subagent_description(member: AgentConfig) -> str:
    schema = member.contract.input
    if schema:
        return f"{member.description} Its task must be JSON of this schema: {json.dumps(schema)}".strip()
    return member.description
