"""The table of served sessions, and what the scheduler has promised to do for each.

A promise is a column of the session's own row, so it can be held while a right is missing, on either database. It is
not one of `sessions/orders.py`: an order brings a command's own commit to a fleet, and that command waits for its fate.
"""

import os
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Literal

from pydantic import TypeAdapter

from tackroom.control.auth.rights import EVERYTHING, Caller, scope_of
from tackroom.control.errors import Hidden, NotFound
from tackroom.control.plane import ControlPlane
from tackroom.core.config.agent import AgentConfig
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.events import UserSaid


@frozen
class Todo:
    """With a `config`, to begin the session. Otherwise to go on with it, under these limits where they are given.

    `mark` tells it from an equal one that was asked for while this one was being done.
    """

    config: AgentConfig | None = None
    said: UserSaid | None = None
    budget: float | None = None
    steps: int | None = None
    time: float | None = None
    mark: str = field(default_factory=lambda: os.urandom(8).hex())


@frozen
class Hold:
    """Why the scheduler leaves a session alone. One that is `paused` is tried again whenever a right changes."""

    status: Literal["paused", "failed", "cancelled"]
    why: str | None = None


_TODO = TypeAdapter(Todo)
_HELD = TypeAdapter(Hold)
_COLUMNS = "number, id, project, agent, starter, key, request, created, todo, held"
HELD_FOR_A_RIGHT = """held LIKE '{"status":"paused"%'"""


@frozen
class SessionRow:
    """A row of the table. `request` is a digest of what was asked for."""

    number: int
    id: str
    project: str
    agent: str
    starter: str
    key: str | None
    request: str
    created: float
    todo_json: str | None
    held_json: str | None

    @property
    def todo(self) -> Todo | None:
        return _TODO.validate_json(self.todo_json) if self.todo_json else None

    @property
    def held(self) -> Hold | None:
        return _HELD.validate_json(self.held_json) if self.held_json else None

    @property
    def scope(self) -> str:
        return scope_of(self.project, "agent", self.agent)


def as_json(todo: Todo) -> str:
    return _TODO.dump_json(todo).decode()


async def session_rows(plane: ControlPlane, where: str, parameters: Sequence[Any], limit: int = 1) -> list[SessionRow]:
    """Newest first."""
    sql = f"SELECT {_COLUMNS} FROM served WHERE pruned = 0 AND {where} ORDER BY number DESC LIMIT ?"
    return [SessionRow(*row) for row in plane.query(sql, (*parameters, limit))]


async def row_of(plane: ControlPlane, session: str) -> SessionRow:
    """For a session that is known to be served. A child has its root's."""
    (row,) = await session_rows(plane, "id = COALESCE((SELECT root FROM sessions WHERE id = ?), ?)", (session, session))
    return row


def visible_to(caller: Caller, project: str | None = None) -> tuple[str, list[str]]:
    """A condition on `served`, and its parameters."""
    scopes = caller.visible
    clauses = ["1 = 1" if EVERYTHING in scopes else "1 = 0"]
    parameters = list[str]()
    for name, *part in (scope.split("/") for scope in sorted(scopes) if EVERYTHING not in scopes):
        # A role on a connector or a secret shows no session.
        if not part or part[0] == "agent":
            clauses.append("served.project = ? AND served.agent = ?" if part else "served.project = ?")
            parameters += [name, *part[1:]]
    only = "" if project is None else " AND served.project = ?"
    return f"({' OR '.join(clauses)}){only}", parameters + ([] if project is None else [project])


async def find_row(plane: ControlPlane, caller: Caller, name: str) -> tuple[SessionRow, str]:
    """By an id or the start of one. The ticket is the root's, and beside it is the whole id, which may be a child's."""
    (where, parameters) = visible_to(caller)
    message = f"There is no session '{name}'."
    if plane.query(
        "SELECT 1 FROM sessions JOIN served ON served.id = root WHERE sessions.id = ? AND pruned = 0", (name,)
    ):
        found = [await row_of(plane, name)]
        session = name
    else:
        found = await session_rows(plane, f"id >= ? AND id < ? AND {where}", (name, f"{name}~", *parameters), 5)
        found = found or await session_rows(plane, "id = ?", (name,))
        session = found[0].id if found else ""
    if not found or not name:
        raise NotFound(message)
    if not caller.may("viewer", found[0].scope):
        raise Hidden(message, found[0].project, session)
    if len(found) > 1:
        raise UsageError(
            f"The session '{name}' could be any of {', '.join(each.id for each in found)}. Give more of it."
        )
    return found[0], session


async def is_served(plane: ControlPlane, session: str) -> bool:
    return bool(await session_rows(plane, "id = ?", (session,)))


async def being_driven(plane: ControlPlane) -> list[tuple[str, str]]:
    """Each session that has a driver, here or on a worker, with its project."""
    sql = "SELECT id, served.project FROM sessions JOIN served USING (id) WHERE status IN ('running', 'ready')"
    return [(session, project) for session, project in plane.query(sql) if plane.store.locks.is_held(session)]


async def has_begun(plane: ControlPlane, session: str) -> bool:
    return bool(plane.query("SELECT 1 FROM sessions WHERE id = ?", (session,)))


async def hold(plane: ControlPlane, session: str, held: Hold | None) -> None:
    plane.execute("UPDATE served SET held = ? WHERE id = ?", (held and _HELD.dump_json(held).decode(), session))


async def promise(plane: ControlPlane, session: str, todo: Todo | None) -> None:
    plane.execute("UPDATE served SET todo = ?, held = NULL WHERE id = ?", (todo and as_json(todo), session))
