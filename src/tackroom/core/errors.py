"""Errors, named for who must act. Each message gives the cause and the fix, and is shown without a traceback."""

from collections.abc import Callable, Iterable
from typing import Literal

from tackroom.core.frozen import frozen


@frozen
class Hint:
    """A command that would put an error right, such as `Hint("Go on with", "resume 1a2b3c4d")`.

    `command` is what follows `tackroom`. Each front end writes it as its user would type it.
    """

    lead: str
    command: str


def as_shell_command(command: str) -> str:
    return f"tackroom {command}"


class TackroomError(Exception):
    """The base of all errors that a person can put right."""

    def __init__(self, message: object = "", *hints: Hint) -> None:
        super().__init__(message)
        self.message = str(message)
        self.hints = hints

    def __str__(self) -> str:
        return self.describe(as_shell_command)

    def describe(self, spell: Callable[[str], str]) -> str:
        """The message and its hints, with each command as `spell` writes it."""
        hints = "\n".join(f"{hint.lead}: {spell(hint.command)}" for hint in self.hints)
        if not hints:
            return self.message
        # After a list or a program's output, the hints begin a line of their own.
        separator = "\n" if "\n" in self.message else " "
        return f"{self.message}{separator}{hints}"


class UsageError(TackroomError):
    """A flag, manifest, model name or input is wrong. Nothing was spent."""


class SandboxError(TackroomError):
    """The sandbox cannot start, or has died."""


class GuestError(TackroomError):
    """A guest is missing, has crashed or has gone silent. Its changes so far are kept."""


class GitError(TackroomError):
    """Git could not do what was asked. The user's repository is as it was."""


class StoreError(TackroomError):
    """The journal cannot be read or written."""


class StoreUnavailable(StoreError):
    """The database cannot be reached, or gave up on a transaction. A commit that was under way may have landed."""


class KeyConflict(UsageError):
    """An idempotency key was used before, for another request."""


class ChangeMoved(UsageError):
    """A review action does not fit the change as it is now: its state, or its commit. Nothing was done."""


class DepsMismatch(UsageError):
    """A session would go on with other `deps` than it began with. Nothing was run, and it still waits."""


class OtherContext(UsageError):
    """A key or an id names a session that has another context, so it is somebody else's."""


class SessionQueued(UsageError):
    """The session is in the job queue, and no worker or server has begun it."""

    def __init__(self, session: str) -> None:
        super().__init__(
            f"Session {session} has not begun.",
            Hint("See why with", f"show {session}"),
            Hint("Drop it with", f"cancel {session}"),
        )
        self.session = session


class SessionBusy(TackroomError):
    """Another process is driving this session."""


class AlreadyAnswered(TackroomError):
    """The item no longer waits: it was answered, it expired, or its session was cancelled."""


ModelFault = Literal["transient", "rate_limit", "overloaded", "auth", "billing", "overflow", "request"]


class ModelError(TackroomError):
    """One attempt at a model request failed.

    `billable` is false only where the provider is known to have done no work: it refused with an error status,
    reported an error before any output, or was never reached. Any other failed attempt counts against a budget at its
    reservation. `repaired` says that the backend has changed the request, so that the next attempt can go at once.
    """

    def __init__(
        self,
        message: str,
        fault: ModelFault,
        *,
        retry_after: float | None = None,
        billable: bool = False,
        repaired: bool = False,
    ) -> None:
        super().__init__(message)
        self.fault: ModelFault = fault
        self.retry_after = retry_after
        self.billable = billable
        self.repaired = repaired

    @property
    def retryable(self) -> bool:
        return self.fault in ("transient", "rate_limit", "overloaded")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest known word, or else all of them."""
    import difflib

    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"The choices are: {', '.join(choices)}." if choices else "There are none to choose from."


def require_types(**given: tuple[object, type | tuple[type, ...]]) -> None:
    """Check the types of values that a program passes in, which would otherwise fail far from the mistake."""
    for name, (value, kinds) in given.items():
        if not isinstance(value, kinds):
            wanted = kinds[0] if isinstance(kinds, tuple) else kinds
            raise UsageError(f"`{name}` must be of the type {wanted.__name__}, and {value!r} is not.")
