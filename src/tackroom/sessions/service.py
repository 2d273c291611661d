"""`SessionService`: the commands and queries on sessions, which every front end calls.

`local_service.LocalSessionService` carries them out on a store. `client.service.RemoteSessionService` sends them to a
server, where `control.sessions` authorises each and calls the local one.
"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.change_state import ChangeStatus
from tackroom.core.frozen import frozen
from tackroom.core.messages import Message
from tackroom.core.workspace import DEFAULT_BRANCHES, BranchOptions, FileChange
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Listener
from tackroom.journal.search import NO_FILTER, SessionFilter
from tackroom.journal.state.session import State
from tackroom.journal.storage.ledger import Spend
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Pending, Result

if TYPE_CHECKING:
    from tackroom.record.record import Record
    from tackroom.sessions.assembly.spec import RunCallbacks
    from tackroom.sessions.review.edited_tests import EditedTests

CostGrouping = Literal["session", "agent", "model", "day", "project", "person"]


@frozen
class StartRequest:
    """A request for a new session."""

    message: UserSaid
    _: KW_ONLY
    # A value for an agent that has an input schema.
    input: Any = None
    overrides: Overrides = NO_OVERRIDES
    # An idempotency key.
    key: str | None = None
    # Start from the project's uncommitted work too.
    dirty: bool = False
    # The revision to start from, and the name of the change's branch.
    branches: BranchOptions = DEFAULT_BRANCHES
    # Earlier messages of a conversation that began elsewhere.
    history: tuple[Message, ...] = ()
    # The id to give it, for a front end that must name a session before it exists.
    session: str | None = None
    # The address of an issue that is the task. `message` then adds to that, and may be empty.
    issue: str | None = None


@frozen
class Change:
    """A session's change, for review. A server cuts a very long diff off, and it is then not `whole`."""

    result: Result[Any]
    state: State
    files: tuple[FileChange, ...]
    diff: bytes
    status: ChangeStatus
    whole: bool = True

    @property
    def commit(self) -> str | None:
        """The commit that is shown, which a review action can name."""
        return self.status.commit


class SessionService(Protocol):
    """The commands and queries on sessions.

    A `name` is what a user typed, such as the start of an id or `last`. A `session` is what `find` made of it. A
    service refuses what it cannot honour, with the reason. It ignores nothing.
    """

    @property
    def is_remote(self) -> bool:
        """Whether it is a server, which goes on with a session by itself and merges only a named commit."""

    # Running a session. Each of these returns once it has ended or waits.

    async def start(self, request: StartRequest, callbacks: "RunCallbacks") -> Result[Any]:
        """Start a session. With a used key, resume that one, follow it if it is running, or return its result."""

    async def resume(
        self,
        session: str,
        callbacks: "RunCallbacks",
        message: str | UserSaid | None = None,
        overrides: Overrides = NO_OVERRIDES,
    ) -> Result[Any]:
        """Go on after a crash, an answer or a pause, or with a follow-up."""

    async def resume_after_answer(self, session: str, callbacks: "RunCallbacks") -> Result[Any]:
        """Resume, passing the callbacks all that followed the latest answer, also if a server has gone on."""

    async def revise(
        self, session: str, callbacks: "RunCallbacks", text: str, *, commit: str | None = None
    ) -> Result[Any]:
        """Send a change back with a comment. It first takes in its target and any commits of a person's."""

    async def update(
        self,
        session: str,
        callbacks: "RunCallbacks",
        *,
        commit: str | None = None,
        base: str | None = None,
        dirty: bool = False,
        with_request: bool = False,
    ) -> Result[Any]:
        """Take in the target and a person's commits, and check again. The agent gets conflicts and new failures.

        `base` names a new target. With `dirty`, the user's uncommitted work comes in too. `with_request` has a change
        that has a pull request take in all that is new there, and push and reply. A server does that by itself.
        """

    # Commands. Each is an event, on disk before it returns.

    async def send(self, session: str, message: str | UserSaid) -> Result[Any]:
        """Leave a message, which the model reads before its next reply."""

    async def answer(self, item: str, response: UserResponse) -> Result[Any] | None:
        """Answer a pending item. Gives the session, to whoever may view it."""

    async def cancel(self, session: str) -> Result[Any]: ...

    # Queries.

    async def find(self, name: str) -> str: ...

    async def get(self, session: str) -> Result[Any]: ...

    async def get_state(self, session: str) -> State | None:
        """The session's state, or None if this service has not seen its events."""

    async def is_read_only(self, session: str) -> bool: ...

    async def why_not_resumable(self, session: str) -> str | None:
        """Why this service cannot go on with the session, if so."""

    async def describe(self, name: str) -> Result[Any]:
        """The result to show. Unlike `get`, it also finds a record that is only in git or in a file."""

    async def describe_with_record(self, name: str) -> "tuple[Result[Any], Record | None]":
        """The result to show and the record. A session that a server has not begun has no record."""

    async def get_record(self, name: str) -> "Record": ...

    async def export(self, name: str, form: str) -> Iterable[bytes]: ...

    async def follow_events(self, session: str, listener: Listener) -> None:
        """Pass every event to the listener, from the first until the session stops."""

    async def list_sessions(
        self,
        limit: int,
        before: str | None,
        *,
        with_changes: bool,
        context: str | None = None,
        wanted: SessionFilter = NO_FILTER,
    ) -> list[Result[Any]]:
        """The newest sessions that fit. With `context`, which is JSON, only those whose context matches it."""

    async def list_pending(
        self, limit: int | None, before: str | None, context: str | None = None
    ) -> list[tuple[Pending, str | None]]:
        """Each item, and why the user may not answer it, if so."""

    async def list_costs(self, by: CostGrouping, since: str) -> list[Spend]: ...

    # Review. A decision returns the text that confirms it. Given the `commit` that was seen, an action raises
    # `ChangeMoved` if the change is another by now. `core.change_state.ACTIONS` says what each state allows.

    async def get_change(self, session: str, *, as_patch: bool = False, since: int | None = None) -> Change:
        """The change as a merge would make it, or what is new `since` one of its rounds."""

    async def check(self, session: str, *, commit: str | None = None, on_note: Callable[[str], None] = ...) -> Change:
        """Run the checks on the tree that a merge would give, and return the change with its new status."""

    async def edits_to_accept(self, session: str) -> "EditedTests | None":
        """The edits to tests that a person must be shown before a merge, if any."""

    async def merge(
        self,
        session: str,
        *,
        commit: str | None = None,
        force: bool = False,
        run_hooks: bool | None = None,
        accepted: "EditedTests | None" = None,
        squash: bool = False,
        message: str | None = None,
        on_note: Callable[[str], None] = ...,
    ) -> str:
        """Merge the change. Where its target has moved, the merged tree must pass the checks first."""

    async def reject(self, session: str, reason: str, *, commit: str | None = None) -> str: ...

    async def reopen(self, session: str, *, commit: str | None = None) -> str:
        """Take a rejection back."""
