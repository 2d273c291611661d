"""Why a request was not carried out."""

from tackroom.core.errors import Hint, TackroomError


class NotFound(TackroomError):
    """There is no such thing."""


class Conflict(TackroomError):
    """The request conflicts with the present state."""


class QueueFull(TackroomError):
    """There is no room for the request now. It can be sent again later."""


class Forbidden(TackroomError):
    """A right, a policy or a guard says no. Each is recorded in the audit log."""

    def __init__(self, message: str, project: str = "", session: str = "", *, hints: tuple[Hint, ...] = ()) -> None:
        super().__init__(message, *hints)
        self.project = project
        self.session = session


class Unauthenticated(Forbidden):
    """A token, a link or a signature is wrong."""


class Hidden(Forbidden):
    """The thing exists, and the caller must not learn that. They are answered exactly as if it did not."""


class Blocked(Forbidden):
    """The caller has the right, and yet a guard holds, such as a check before a merge."""
