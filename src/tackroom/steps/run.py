"""`Run`: all that the driver works with, from a start or a resume until the session stops."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tackroom.contract.answer import AnswerContract
from tackroom.core.children import Children
from tackroom.core.config.agent import NO_SANDBOX
from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.egress import Fetched
from tackroom.core.harness import Harness
from tackroom.core.hooks import Hook, HookConfig
from tackroom.core.model import ModelBackend
from tackroom.core.tool import Tool
from tackroom.core.workspace import Workspace
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State


@dataclass
class Run:
    """A session's journal, harness, models and workspace, assembled for one run of the driver."""

    journal: Journal
    harness: Harness
    models: Mapping[str, ModelBackend] = field(default_factory=dict)
    workspace: Workspace | None = None
    answer_contract: AnswerContract = field(default_factory=AnswerContract)
    on_text: Callable[[str], None] = lambda _: None
    # Prompts a person who is present with the pending items, and returns whether they answered any.
    prompt_user: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    fetch: Callable[[str, str], Coroutine[Any, Any, Fetched]] | None = None
    hooks: Sequence[tuple[HookConfig, Hook]] = ()
    children: Children | None = None
    on_thought: Callable[[str], None] | None = None
    # Whether replies are stored as they stream, for readers that are not this run's own front end.
    stores_deltas: bool = False
    # What a program's tools are given.
    deps: object = field(default=None, repr=False)
    # Ends what the picker keeps alive between its steps, before a stop is recorded.
    release: Callable[[], Coroutine[Any, Any, None]] | None = None
    # Gives what runs in a tool's place, such as a test's mock.
    wrap: Callable[[Tool], Tool] = lambda tool: tool
    # Says that this process is shutting down, so that no more work is begun.
    is_shutting_down: Callable[[], bool] = lambda: False
    # The requests that the whole tree has in flight. Each is set once it has settled.
    requests_in_flight: set[asyncio.Event] = field(default_factory=set)
    # By model: an output cap and a context window below its own, for a server that would not take those.
    output_caps: dict[str, int] = field(default_factory=dict)
    windows: dict[str, int] = field(default_factory=dict)
    # By model. A guest's has none.
    settings: Mapping[str, ModelSettings] = field(default_factory=dict)
    # By model: the size in tokens that the last compaction left.
    compacted_to: dict[str, int] = field(default_factory=dict)

    @property
    def state(self) -> State:
        return self.journal.state

    @property
    def sandboxed(self) -> bool:
        return self.state.config.sandbox != NO_SANDBOX

    @property
    def model(self) -> str:
        return self.state.requests.fallback or self.state.model

    @property
    def window(self) -> int | None:
        backend = self.models.get(self.model)
        return self.windows.get(self.model) or (backend.info.context_window if backend else None)

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {tool.spec.name: self.wrap(tool) for tool in self.harness.tools}
