"""The errors of a forge. No message holds a token."""

from tackroom.core.errors import Hint, TackroomError


class ForgeError(TackroomError):
    """The forge refused a request. `status` is its HTTP status, if there was one."""

    def __init__(self, message: str, *hints: Hint, status: int | None = None) -> None:
        super().__init__(message, *hints)
        self.status = status


class ForgeUnavailable(ForgeError):
    """The forge cannot be reached, or asks for a pause of `retry_after` seconds. A write may have landed."""

    def __init__(self, message: str, *, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, status=status)
        self.retry_after = retry_after
