"""The one shape of an error, and the status that each kind has."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from tackroom.control.errors import Blocked, Conflict, Forbidden, Hidden, NotFound, Unauthenticated
from tackroom.core.errors import (
    AlreadyAnswered,
    ChangeMoved,
    GitError,
    KeyConflict,
    SandboxError,
    SessionBusy,
    StoreError,
    TackroomError,
    UsageError,
)
from tackroom.core.frozen import frozen
from tackroom.core.util.text import describe_errors

Code = Literal[
    "invalid",
    "unauthenticated",
    "forbidden",
    "not_found",
    "wrong_method",
    "too_slow",
    "conflict",
    "blocked",
    "too_large",
    "too_many",
    "internal",
    "unavailable",
]
STATUSES: dict[Code, int] = {
    "invalid": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not_found": 404,
    "wrong_method": 405,
    "too_slow": 408,
    "conflict": 409,
    "blocked": 409,
    "too_large": 413,
    "too_many": 429,
    "internal": 500,
    "unavailable": 503,
}
# The first that fits holds.
_CODES: tuple[tuple[tuple[type[Exception], ...], Code], ...] = (
    ((Unauthenticated,), "unauthenticated"),
    ((Hidden, NotFound), "not_found"),
    ((Blocked,), "blocked"),
    ((Forbidden,), "forbidden"),
    ((Conflict, ChangeMoved, KeyConflict, AlreadyAnswered, SessionBusy, GitError, SandboxError), "conflict"),
    ((UsageError,), "invalid"),
    ((StoreError,), "unavailable"),
)


@dataclass
class Problem(Exception):
    """Why a request was not carried out."""

    code: Code
    message: str
    # Where the message ends in commands to run: the part before those, and each of them.
    cause: str | None = None
    hints: list[dict[str, str]] = field(default_factory=list)

    @property
    def status(self) -> int:
        return STATUSES[self.code]

    @property
    def headers(self) -> dict[str, str]:
        return {"unauthenticated": {"WWW-Authenticate": "Bearer"}, "too_many": {"Retry-After": "1"}}.get(self.code, {})

    def response(self) -> JSONResponse:
        return JSONResponse(
            {"error": {name: value for name, value in asdict(self).items() if value}}, self.status, self.headers
        )


@frozen
class ErrorBody:
    error: Problem


def problem_of(error: Exception) -> Problem:
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        return Problem("invalid", describe_errors(error.errors()))
    if isinstance(error, HTTPException):
        code: Code = next((code for code, status in STATUSES.items() if status == error.status_code), "invalid")
        return Problem(code, "There is nothing at this address." if code == "not_found" else f"{error.detail}.")
    for kinds, code in _CODES:
        if isinstance(error, kinds):
            problem = Problem(code, _encodable(str(error)))
            if isinstance(error, TackroomError) and error.hints:
                problem.cause = _encodable(error.message)
                problem.hints = [{"lead": hint.lead, "command": _encodable(hint.command)} for hint in error.hints]
            return problem
    return Problem("internal", "tackroom has a bug. The server's log says where. Please report it.")


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
