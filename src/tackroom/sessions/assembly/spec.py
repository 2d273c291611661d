"""What a session is assembled from: the agent's spec, and the front end's callbacks."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

from tackroom.contract.answer import AnswerContract
from tackroom.core.config.agent import AgentConfig
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.frozen import frozen
from tackroom.core.harness import Harness
from tackroom.core.hooks import Hook
from tackroom.core.model import Model, ModelBackend
from tackroom.core.tool import Tool
from tackroom.journal.events import Halted
from tackroom.journal.log import Listener
from tackroom.journal.state.session import State

if TYPE_CHECKING:
    from tackroom.runtime.git.project import Project
    from tackroom.workflows.engine import Code


@frozen
class SharedBudget:
    """Budgets that sessions share: purses of the ledger, and the requests that this process has in flight on them."""

    budget_accounts: tuple[str, ...]
    flights: set[asyncio.Event] = field(default_factory=set)


@frozen
class AgentSpec:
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
    team: Mapping[str, "AgentSpec"] = field(default_factory=dict)
    code: "Code | None" = None
    # Gives what runs in each tool's place, in children too.
    wrap: Callable[[Tool], Tool] = lambda tool: tool
    # Gives what runs in the place of each agent below this one.
    recast: Callable[["AgentSpec"], "AgentSpec"] = lambda spec: spec
    pool: SharedBudget | None = None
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


def ignore_note(note: str) -> None: ...


@frozen
class RunCallbacks:
    """How a front end follows a session that it drives.

    With `cancel_with_task`, cancelling the driving task cancels the session. Otherwise it is left interrupted.
    `on_child` gets the entries of its children, and theirs. Once `leaving` is true, the driver cancels itself
    between two steps, where that loses nothing. A front end that `keeps_files` expects the next message at once, and
    puts the workspace away itself.
    """

    on_entry: Listener | None = None
    on_text: Callable[[str], None] = lambda _: None
    on_note: Callable[[str], None] = ignore_note
    attend: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    progress: bool = False
    cancel_with_task: bool = True
    on_child: Listener | None = None
    on_thought: Callable[[str], None] | None = None
    leaving: Callable[[], bool] = lambda: False
    keeps_files: bool = False
