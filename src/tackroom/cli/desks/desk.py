"""What the session commands ask of a desk."""

from collections.abc import Callable, Coroutine, Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tackroom.core.frozen import frozen

if TYPE_CHECKING:
    from tackroom.config.load import Flags
    from tackroom.config.overrides import Changes
    from tackroom.core.workspace import FileChange
    from tackroom.journal.events import UserSaid
    from tackroom.journal.log import Listener
    from tackroom.journal.state.session import State
    from tackroom.journal.storage.ledger import Spend
    from tackroom.record.record import Record
    from tackroom.sessions.assembly.spec import RunCallbacks
    from tackroom.sessions.commands import UserResponse
    from tackroom.sessions.result import Pending, Result
    from tackroom.sessions.review.edited_tests import EditedTests

Grouping = Literal["session", "agent", "model", "day", "project", "person"]
Drive = Callable[["RunCallbacks"], Coroutine[Any, Any, "Result[Any]"]]


@frozen
class RunRequest:
    """All that `run` was given. `limits` has only the budget, the steps and the time.

    `attempts` has each attempt's model and guest, if there are several. `flags` then has those of the first.
    """

    said: "UserSaid"
    input: Any
    flags: "Flags"
    limits: "Changes"
    key: str | None
    dirty: bool
    attempts: tuple[tuple[str | None, str | None], ...] = ()
    read_only: bool = False


@frozen
class Change:
    """On a server, `commit` is what a merge must name, and a very long diff is not `whole`."""

    result: "Result[Any]"
    state: "State"
    files: "tuple[FileChange, ...]"
    diff: bytes
    commit: str | None = None
    whole: bool = True


class Desk(Protocol):
    """A `name` is what the user typed, and a `session` is what `find` made of it.

    A desk refuses what it cannot honour, with the reason. It ignores nothing.
    """

    @property
    def is_server(self) -> bool:
        """A server goes on with a session by itself, and merges only the commit that is named."""

    async def find(self, name: str) -> str: ...

    async def results(self, limit: int, before: str | None, *, with_changes: bool) -> "list[Result[Any]]": ...

    async def pending(self, limit: int, before: str | None) -> "list[tuple[Pending, str | None]]":
        """Each item, and why the user may not answer it, if so."""

    async def spends(self, by: Grouping, since: str) -> "list[Spend]": ...

    async def result(self, name: str) -> "Result[Any]": ...

    async def record(self, name: str) -> "Record": ...

    async def story(self, name: str) -> "tuple[Result[Any], Record | None]":
        """A session that a server has not begun has no record."""

    async def standing(self, session: str, known: "Result[Any] | None") -> "tuple[Result[Any], State | None]":
        """For the summary, after a `Drive`."""

    async def is_read_only(self, session: str) -> bool: ...

    async def follow(self, session: str, listener: "Listener") -> None: ...

    async def exported(self, name: str, form: str) -> Iterable[bytes]: ...

    def start(self, asked: RunRequest, note: Callable[[str], None]) -> Drive:
        """It may prompt, so it is called before anything is drawn."""

    def resume(self, session: str, said: "str | UserSaid | None", changes: "Changes") -> Drive: ...

    def revise(self, session: str, text: str) -> Drive: ...

    def after_answer(self, session: str) -> Drive: ...

    async def hindrance(self, session: str) -> str | None:
        """Why this desk cannot go on with the session, if so."""

    async def send(self, session: str, text: str) -> "Result[Any]": ...

    async def cancel(self, session: str) -> "Result[Any]": ...

    async def answer(self, item: str, reply: "UserResponse") -> "Result[Any] | None":
        """Gives the session, to whoever may view it."""

    async def change(self, session: str, *, as_patch: bool) -> Change: ...

    async def edits_to_accept(self, session: str) -> "EditedTests | None":
        """What a person must be shown before a merge, if anything."""

    async def merge(
        self, session: str, commit: str | None, *, force: bool, run_hooks: bool | None, accepted: "EditedTests | None"
    ) -> str:
        """Gives the words to confirm it with, as `reject` does."""

    async def reject(self, session: str, reason: str) -> str: ...
