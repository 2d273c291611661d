"""What a session is assembled from: the agent's spec, its host's context, and the front end's callbacks."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, field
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
    from tackroom.core.util.fingerprint import Fingerprint
    from tackroom.runtime.git.project import Project
    from tackroom.workflows.engine import Code


# It ends the name of a model that one `resume` was given as an object, whose address and key are in no journal.
PASSED_IN = "#passed"


@frozen
class Deps:
    """What a program's tools are given. Those that were built from a context need no fingerprint."""

    value: object = field(repr=False)
    fingerprint: "Fingerprint | None"


@frozen
class DepsSource:
    """Where an agent's deps come from, if a run brings none."""

    _: KW_ONLY
    given: Deps | None = None
    # Opens the deps for a context, which is JSON.
    build: Callable[[str], AbstractAsyncContextManager[object]] | None = None
    # The program says that `given`, and what its tools hold, serve all users alike.
    are_shared: bool = False
    # By tool: what a partial, a bound method or a callable object holds.
    of_tools: "Mapping[str, Fingerprint]" = field(default_factory=dict)


@frozen
class Caller:
    """Whom a program runs a session for. `context` is canonical JSON."""

    _: KW_ONLY
    context: str | None = None
    deps: Deps | None = None


@frozen
class AgentSpec:
    """An agent's definition: the settings that go into the journal, and the parts that only this process has."""

    config: AgentConfig
    project: "Project | None" = None
    _: KW_ONLY
    tools: Sequence[Tool] = ()
    answer_contract: AnswerContract = field(default_factory=AnswerContract)
    models: Mapping[str, Model | ModelBackend] = field(default_factory=dict)
    # A program's own spec replaces a session's settings on each resume. Any other was read from a manifest that the
    # agent could have edited, so the session keeps what it froze at its start.
    live: bool = False
    harness: Harness | None = None
    hooks: Mapping[str, Hook] = field(default_factory=dict)
    # The program's parts of the agents in `config.team`.
    team: Mapping[str, "AgentSpec"] = field(default_factory=dict)
    # A workflow's function.
    code: "Code | None" = None
    # What a person chose in place of the agent's own: before the session began, or for the session above it.
    effort: ChosenEffort | None = None
    deps: DepsSource = field(default_factory=DepsSource)
    # Writes `config.instructions` for each run, from its deps.
    instructions: Callable[[object], Awaitable[str]] | None = None

    @property
    def owner(self) -> tuple[str, str]:
        return str(self.project.root) if self.project else "", self.config.name

    def model_called(self, name: str) -> Model | ModelBackend:
        return self.models.get(name, Model(name))


@frozen
class SharedBudget:
    """Budget accounts that sessions share, and the model requests that this process has in flight on them."""

    accounts: tuple[str, ...]
    requests_in_flight: set[asyncio.Event] = field(default_factory=set)


@frozen
class RunContext:
    """What a host, such as a server, a batch or an evaluation, supplies to a session and to all of its children."""

    _: KW_ONLY
    # Where the keys and the secrets that the settings name are found. On a server, a project's stored secrets.
    variables: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    shared_budget: SharedBudget | None = None
    # This machine does not have the project. Its branch is left in the store, for whoever has it to fetch.
    project_is_remote: bool = False
    # Asked of the root once its journal says that it runs, so that a right which was taken just before is not missed.
    check_admission: Callable[[], Coroutine[Any, Any, Halted | None]] | None = None
    caller: Caller = field(default_factory=Caller)
    # Whether replies are stored as they stream, so that readers in any process can follow them.
    stores_deltas: bool = False
    # Gives what runs in each tool's place.
    wrap_tool: Callable[[Tool], Tool] = lambda tool: tool
    # Gives what runs in the place of each agent below the root.
    wrap_child: Callable[[AgentSpec], AgentSpec] = lambda spec: spec


def ignore_note(note: str) -> None: ...


@frozen
class RunCallbacks:
    """How a front end follows and steers a session that it drives."""

    on_entry: Listener | None = None
    _: KW_ONLY
    # Gets the entries of the session's children, and of theirs.
    on_child: Listener | None = None
    on_text: Callable[[str], None] = lambda _: None
    on_thought: Callable[[str], None] | None = None
    on_note: Callable[[str], None] = ignore_note
    # Prompts a person who is present with the pending items, and returns whether they answered any.
    prompt_user: Callable[[State], Coroutine[Any, Any, bool]] | None = None
    # Whether a model's download may draw a progress bar.
    progress: bool = False
    # Whether cancelling the driving task cancels the session. Otherwise it is left interrupted.
    cancel_with_task: bool = True
    # Once this is true, the driver cancels itself between two steps, where that loses nothing.
    is_shutting_down: Callable[[], bool] = lambda: False
    # The front end expects the next message at once, and frees the workspace itself.
    keeps_files: bool = False

    @property
    def on_warning(self) -> Callable[[str], None]:
        """For a note that something is left out, which a program with no terminal must get too: in its log."""
        return logging.getLogger("tackroom").warning if self.on_note is ignore_note else self.on_note
