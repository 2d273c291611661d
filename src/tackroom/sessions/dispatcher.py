"""`Dispatcher`: where a session is driven, which a front end chooses once.

`runner.InlineDispatcher` drives it in this process. `fleet.submit.QueuedDispatcher` queues a job for a fleet's workers,
and follows the session. Nothing below a dispatcher knows which of them is in use.
"""

from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Any, Protocol

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.children import Lineage
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.util.ids import new_session_id
from tackroom.core.workspace import DEFAULT_BRANCHES, Base, BranchOptions
from tackroom.journal.events import UserSaid
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
from tackroom.sessions.result import Result

if TYPE_CHECKING:
    from tackroom.steps.run import Run


@frozen
class ProjectFiles:
    """The session starts from its project's HEAD, or with `dirty` from the uncommitted work too."""

    dirty: bool = False
    branches: BranchOptions = DEFAULT_BRANCHES


@frozen
class JobInput:
    """The session starts from the files that came with a queued job."""

    base: Base | None


@frozen
class ParentLink:
    """The session is a child: it starts from its parent's files, and its parent's run drives it."""

    lineage: Lineage
    parent: "Run"


WorkspaceSource = ProjectFiles | JobInput | ParentLink


@frozen
class NewSession:
    """A session to create and drive. Its spec has the user's overrides applied."""

    _: KW_ONLY
    spec: AgentSpec
    message: UserSaid
    id: str = field(default_factory=new_session_id)
    key: str | None = None
    # Earlier messages of a conversation that began elsewhere.
    history: tuple[Message, ...] = ()
    source: WorkspaceSource = field(default_factory=ProjectFiles)
    context: RunContext = field(default_factory=RunContext)
    # The queued job that this carries out, and that is removed from the queue as the session starts.
    job_id: str | None = None


@frozen
class Resumption:
    """A session to go on with. With no spec, it is assembled from its journal alone."""

    _: KW_ONLY
    session: str
    message: UserSaid | None = None
    spec: AgentSpec | None = None
    overrides: Overrides = NO_OVERRIDES
    context: RunContext = field(default_factory=RunContext)
    # Leave a session alone that was cancelled, paused or has failed. Only a person resumes those.
    only_if_due: bool = False
    parent_link: ParentLink | None = None
    # The queued job that this carries out, and that is removed from the queue as the session resumes.
    job_id: str | None = None


class Dispatcher(Protocol):
    """Drives a session, here or elsewhere. Both methods return once the session has ended or waits."""

    async def start(self, new: NewSession, callbacks: RunCallbacks) -> Result[Any]:
        """Create and drive a session. Raises `KeyTaken` if a session has the key already."""

    async def resume(self, request: Resumption, callbacks: RunCallbacks) -> Result[Any]:
        """Go on with a session. Raises `SessionBusy` if it cannot be driven or followed now."""
