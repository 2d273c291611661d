"""All that one stretch of driving works with."""

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tackroom.contract.answer import AnswerContract
from tackroom.core.config import NO_SANDBOX
from tackroom.core.egress import Fetched
from tackroom.core.harness import Harness
from tackroom.core.model import ModelBackend
from tackroom.core.tool import Tool
from tackroom.core.workspace import Workspace
from tackroom.journal.log import Journal
from tackroom.journal.state import State


@dataclass
class Run:
    """`attend` puts what waits to a person who is present, and says whether they answered any of it."""

    journal: Journal
    harness: Harness
    models: Mapping[str, ModelBackend] = field(default_factory=dict)
    workspace: Workspace | None = None
    answer_contract: AnswerContract = field(default_factory=AnswerContract)
    on_text: Callable[[str], None] = lambda _: None
    attend: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    fetch: Callable[[str, str], Coroutine[Any, Any, Fetched]] | None = None
    # By model: a cap below its own, for a server that would not take that.
    output_caps: dict[str, int] = field(default_factory=dict)

    @property
    def state(self) -> State:
        return self.journal.state

    @property
    def sandboxed(self) -> bool:
        return self.state.config.sandbox != NO_SANDBOX

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {tool.spec.name: tool for tool in self.harness.tools}
