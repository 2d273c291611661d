"""Putting the parts together: from an agent's settings to a `Run` that a driver can work with."""

import asyncio
import logging
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import field
from typing import TYPE_CHECKING, Any

from tackroom.contract.answer import AnswerContract
from tackroom.core.config import AgentConfig, Limits
from tackroom.core.effort import ChosenEffort
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.harness import Harness
from tackroom.core.hooks import Hook, HookConfig
from tackroom.core.model import Model, ModelBackend, Prompt
from tackroom.core.sizes import prompt_bytes
from tackroom.core.tool import Tool
from tackroom.core.workspace import Base, Snapshot, Workspace
from tackroom.harness.base import Harness as Bare
from tackroom.harness.standard import StandardHarness
from tackroom.journal.events import Event, Halted, SandboxReady
from tackroom.journal.fold import Overtaken
from tackroom.journal.log import Journal, Listener, Redact
from tackroom.journal.state import State
from tackroom.journal.store import Store
from tackroom.loop.next_step import next_step
from tackroom.sessions.capabilities import Ground, open_capabilities
from tackroom.sessions.session_models import SessionModels
from tackroom.steps.metering import SMALLEST_OUTPUT
from tackroom.steps.plan import Picker
from tackroom.steps.run import Run

if TYPE_CHECKING:
    from tackroom.runtime.project import Project
    from tackroom.sessions.enclosure import Enclosure
    from tackroom.steps.network import SessionGate
    from tackroom.workflows.engine import Code

# Text is seldom denser than this, so a prompt that fails the test below would surely be refused.
_BYTES_PER_TOKEN = 5


@frozen
class Pool:
    """Budgets that sessions share: purses of the ledger, and the requests that this process has in flight on them."""

    purses: tuple[str, ...]
    flights: set[asyncio.Event] = field(default_factory=set)


@frozen
class Recipe:
    """An agent: the settings that go into the journal, and the parts that only this process has.

    A `live` recipe is a program's own, and replaces a session's settings on each resume. Any other was read from a
    manifest that the agent could have edited, so the session keeps what it froze at its start.
    """

    config: AgentConfig
    project: "Project | None" = None
    tools: Sequence[Tool] = ()
    answer_contract: AnswerContract = field(default_factory=AnswerContract)
    models: Mapping[str, Model | ModelBackend] = field(default_factory=dict)
    live: bool = False
    harness: Harness | None = None
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    # The program's parts of the agents in `config.team`.
    team: Mapping[str, "Recipe"] = field(default_factory=dict)
    code: "Code | None" = None
    # Gives what runs in each tool's place, in children too.
    wrap: Callable[[Tool], Tool] = lambda tool: tool
    # Gives what runs in the place of each agent below this one.
    recast: Callable[["Recipe"], "Recipe"] = lambda recipe: recipe
    pool: Pool | None = None
    # Where the keys and the secrets that the settings name are found. On a server, a project's stored secrets.
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    # This machine does not have the project. Its branch is left in the store, for whoever has it to fetch.
    away: bool = False
    # Asked once the journal says that the session runs, so that a right which was taken just before is not missed.
    objection: Callable[[], Coroutine[Any, Any, Halted | None]] | None = None
    # What a person chose in place of the agent's own: before the session began, or for the session above it.
    effort: ChosenEffort | None = None

    @property
    def owner(self) -> tuple[str, str]:
        return str(self.project.root) if self.project else "", self.config.name

    def model_called(self, name: str) -> Model | ModelBackend:
        return self.models.get(name, Model(name))


def _unheard(note: str) -> None: ...


@frozen
class Watch:
    """How a front end follows a session that it drives.

    With `cancel_with_task`, cancelling the driving task cancels the session. Otherwise it is left interrupted.
    `on_child` gets the entries of its children, and theirs. Once `leaving` is true, the driver cancels itself
    between two steps, where that loses nothing. A front end that `keeps_files` expects the next message at once, and
    puts the workspace away itself.
    """

    on_entry: Listener | None = None
    on_text: Callable[[str], None] = lambda _: None
    on_note: Callable[[str], None] = _unheard
    attend: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    progress: bool = False
    cancel_with_task: bool = True
    on_child: Listener | None = None
    on_thought: Callable[[str], None] | None = None
    leaving: Callable[[], bool] = lambda: False
    keeps_files: bool = False


class Assembly(AsyncExitStack):
    """The parts of one stretch of driving. Leaving it closes them all, so a waiting session holds no process."""

    def __init__(self, store: Store, recipe: Recipe, watch: Watch) -> None:
        super().__init__()
        self._store, self._recipe, self._watch = store, recipe, watch
        # That a file, a skill or a tool is left out must be heard of, also by a program with no terminal.
        self._tell = logging.getLogger("tackroom").warning if watch.on_note is _unheard else watch.on_note
        self.harness: Harness = Bare()
        self._models = SessionModels(recipe, self, progress=watch.progress)
        self.enclosure: Enclosure | None = None
        self._gate: SessionGate | None = None
        self._journal: Journal | None = None
        self._early_events: list[Event] = []
        self._hooks: Sequence[tuple[HookConfig, Hook]] = ()
        if recipe.config.sandbox is not None or "fetch" in recipe.config.tools:
            from tackroom.policy.grants import with_login_hosts
            from tackroom.sessions import enclosure
            from tackroom.steps import network

            self._gate = network.SessionGate(with_login_hosts(recipe.config))
            self.enclosure = enclosure.Enclosure(store.home, recipe.config, self._gate, self._tell, recipe.variables)
            self.enclosure.away = recipe.away
            self.push_async_callback(self.enclosure.close, keep_files=watch.keeps_files)

    async def equip(self, session: str, project: str, identity: str = "") -> None:
        """Make the harness and the hooks, once the workspace is there."""
        recipe, config = self._recipe, self._recipe.config
        if config.attempts:
            # The attempts have the tools and the hooks. Their root makes no call of its own.
            return
        base = self.enclosure.workspace.base if self.enclosure and self.enclosure.workspace else None
        ground = Ground(
            self._store.home,
            session,
            project,
            config,
            self,
            lambda: self._journal,
            self._tell,
            recipe.variables,
            self._store.shared,
            base,
            identity,
            self._early_events,
        )
        self.harness = recipe.harness or StandardHarness(config, recipe.tools, await open_capabilities(ground))
        if config.hooks:
            from tackroom.sessions.hooks import open_hooks

            self._hooks = await open_hooks(config, recipe.hooks, self.workspace, base.snapshot if base else None, self)

    def open_models(
        self, first: str, limits: Limits, effort: ChosenEffort | None, *, under_a_budget: bool = False
    ) -> None:
        self._models.open(first, effort, budgeted=limits.budget is not None or under_a_budget)

    async def picker(self, run: Run) -> Picker:
        """Who picks the steps: code, a guest, the model, or the rules for several attempts."""
        if run.state.config.attempts:
            from tackroom.steps.attempts import AttemptPicker

            return AttemptPicker()
        if self._recipe.code:
            from tackroom.workflows.next_step import CodePicker

            return CodePicker(self._recipe.code)
        if run.state.config.guest and self.enclosure:
            from tackroom.sessions.guests import host_guest

            return await host_guest(run, self.enclosure, self._models.relay, self)
        return next_step

    async def create_workspace(self, session: str, *, dirty: bool) -> Base | None:
        return await self.enclosure.create(session, self._recipe.project, dirty=dirty) if self.enclosure else None

    async def open_workspace(self, session: str, base: Base | None, snapshot: Snapshot | None) -> None:
        if self.enclosure:
            await self.enclosure.reopen(session, base, snapshot)

    @property
    def workspace(self) -> Workspace | None:
        return self.enclosure.workspace if self.enclosure else None

    @property
    def redact(self) -> Redact:
        return self.enclosure.redact if self.enclosure else None

    @property
    def readiness(self) -> tuple[SandboxReady, ...]:
        enclosure = self.enclosure
        return (
            (SandboxReady(enclosure.workspace.enforced, enclosure.setup),) if enclosure and enclosure.workspace else ()
        )

    async def prompt(self) -> Prompt:
        prompt = await self.harness.prompt(self.workspace.sandbox if self.workspace else None)
        size = prompt_bytes(prompt)
        for name, model in self._models.backends.items():
            window = model.info.context_window
            if window and size // _BYTES_PER_TOKEN + SMALLEST_OUTPUT > window:
                instructions = len(prompt.instructions.encode(errors="replace"))
                raise UsageError(
                    f"The instructions ({instructions:,} bytes, with AGENTS.md) and the system prompt and tools "
                    f"({size - instructions:,} bytes) do not fit the window of {name} ({window:,} tokens). "
                    "Shorten them, or choose a model with a larger window."
                )
        return prompt

    async def run(self, journal: Journal) -> Run:
        watch, contract = self._watch, self._recipe.answer_contract
        self._journal = journal
        if self._early_events:
            # A session that has just been told to stop takes no more requests into its journal.
            with suppress(Overtaken):
                await journal.append(*self._early_events)
        if self._gate:
            self._gate.journal = journal
        fetch = self.enclosure.fetch if self.enclosure else None
        harness, workspace = self.harness, self.workspace
        models = self._models.backends
        run = Run(journal, harness, models, workspace, contract, watch.on_text, watch.attend, fetch, self._hooks)
        run.settings = self._models.settings
        return run
