"""Putting the parts together: from an agent's settings to a `Run` that a driver can work with."""

import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tackroom.contract.answer import AnswerContract
from tackroom.core.config import AgentConfig, Limits
from tackroom.core.errors import UsageError
from tackroom.core.harness import Harness
from tackroom.core.model import Model, ModelBackend, Prompt
from tackroom.core.tool import Tool
from tackroom.core.workspace import Base, Workspace
from tackroom.harness.standard import StandardHarness
from tackroom.journal.log import Journal, Listener
from tackroom.journal.state import State
from tackroom.models import open_model
from tackroom.steps.metering import SMALLEST_OUTPUT, prompt_bytes
from tackroom.steps.run import Run

if TYPE_CHECKING:
    from tackroom.runtime.project import Project

# Text is seldom denser than this, so a prompt that fails the test below would surely be refused.
_BYTES_PER_TOKEN = 5


@dataclass(frozen=True)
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

    @property
    def owner(self) -> tuple[str, str]:
        return str(self.project.root) if self.project else "", self.config.name


@dataclass(frozen=True)
class Watch:
    """How a front end follows a session that it drives.

    With `cancel_with_task`, cancelling the driving task cancels the session. Otherwise it is left interrupted.
    """

    on_entry: Listener | None = None
    on_text: Callable[[str], None] = lambda _: None
    on_note: Callable[[str], None] = lambda _: None
    attend: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    progress: bool = False
    cancel_with_task: bool = True


class Assembly(AsyncExitStack):
    """The parts of one stretch of driving. Leaving it closes them all, so a waiting session holds no process."""

    def __init__(self, home: Path, recipe: Recipe, watch: Watch) -> None:
        super().__init__()
        self._home, self._recipe, self._watch = home, recipe, watch
        self.harness: Harness = StandardHarness(recipe.config, recipe.tools)
        self.models: dict[str, ModelBackend] = {}
        self.workspace: Workspace | None = None

    def open_models(self, first: str, limits: Limits) -> None:
        config = self._recipe.config
        for name in dict.fromkeys((first, *config.fallback)):
            given = self._recipe.models.get(name, Model(name))
            if isinstance(given, Model):
                given = open_model(given, config.providers, os.environ, progress=self._watch.progress)
                self.push_async_callback(given.close)
            if limits.budget is not None and given.info.price is None:
                raise UsageError(
                    f"A budget cannot hold for {name}, whose price is unknown. State it in USD per million tokens: "
                    "`price: {input: 0.20, output: 0.60}` on a provider in tackroom.yaml, or "
                    "Model(..., price=Price(0.20, 0.60)) in Python."
                )
            self.models[name] = given

    async def create_workspace(self, session: str, *, dirty: bool) -> Base | None:
        project, sandbox = self._recipe.project, self._recipe.config.sandbox
        if sandbox is None:
            return None
        from tackroom.sessions.workspaces import missing_programs, new_workspace

        workspace, notes = await new_workspace(self._home, session, project, sandbox, dirty=dirty)
        self.workspace = workspace
        self.push_async_callback(workspace.close)
        for note in notes:
            self._watch.on_note(note)
        await workspace.start()
        for note in await missing_programs(self._recipe.config.contract.checks, workspace.sandbox):
            self._watch.on_note(note)
        return workspace.base

    async def reopen_workspace(self, state: State) -> None:
        base, sandbox = state.started.base, self._recipe.config.sandbox
        if base is None or state.snapshot is None or sandbox is None:
            return
        from tackroom.runtime.backends import backend_named
        from tackroom.runtime.workspace import open_workspace

        workspace = await open_workspace(self._home, state.id, base, state.snapshot, backend_named(sandbox))
        self.workspace = workspace
        self.push_async_callback(workspace.close)
        await workspace.start()

    async def prompt(self) -> Prompt:
        prompt = await self.harness.prompt(self.workspace.sandbox if self.workspace else None)
        size = prompt_bytes(prompt)
        for name, model in self.models.items():
            window = model.info.context_window
            if window and size // _BYTES_PER_TOKEN + SMALLEST_OUTPUT > window:
                instructions = len(prompt.instructions.encode(errors="replace"))
                raise UsageError(
                    f"The instructions ({instructions:,} bytes, with AGENTS.md) and the system prompt and tools "
                    f"({size - instructions:,} bytes) do not fit the window of {name} ({window:,} tokens). "
                    "Shorten them, or choose a model with a larger window."
                )
        return prompt

    def run(self, journal: Journal) -> Run:
        watch, contract = self._watch, self._recipe.answer_contract
        return Run(journal, self.harness, self.models, self.workspace, contract, watch.on_text, watch.attend)
