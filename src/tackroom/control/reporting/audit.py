"""Reading the audit. `journal/storage/audit.py` writes it."""

import asyncio
import csv
import io
import json
import re
from collections.abc import AsyncIterator
from typing import Any, Literal

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.errors import Forbidden, Unauthenticated
from tackroom.control.paging import Paged, cut
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen
from tackroom.core.util.text import inert
from tackroom.journal.storage.audit import chained
from tackroom.sessions.result import timestamp

_AT_A_TIME = 2000
_COLUMNS = ("seq", "at", "actor", "action", "project", "session", "detail", "hash")


@frozen
class AuditEntry:
    seq: int
    at: str
    actor: str
    action: str
    project: str
    session: str
    detail: dict[str, Any]
    hash: str


@frozen
class AuditQuery:
    """`action` matches by its start, so `answer` finds every answer. `text` is looked for anywhere, in any case.

    `since` and `until` are UTC days, and both count.
    """

    project: str | None = None
    session: str | None = None
    actor: str | None = None
    action: str | None = None
    text: str | None = None
    since: str | None = None
    until: str | None = None


@frozen
class ChainStatus:
    """Keep `head` elsewhere: whoever can write the store could make a whole new chain, but not one with that hash."""

    intact: bool
    entries: int
    head: str
    first_bad: int | None = None


async def refusal(plane: ControlPlane, actor: str, error: Forbidden, request: str) -> None:
    action = "refused.sign_in" if isinstance(error, Unauthenticated) else "refused.request"
    await plane.note(actor, action, error.project, error.session, request=request, why=str(error))


def _condition(caller: Caller, search: AuditQuery) -> tuple[str, list[str]]:
    """A viewer of a whole project reads its entries, and a viewer of the whole server reads all."""
    projects = sorted(scope for scope in caller.visible if "/" not in scope)
    if not projects:
        caller.require("viewer", EVERYTHING)
    text = search.text and json.dumps(search.text, ensure_ascii=False)[1:-1]
    given = {
        "project = ?": search.project,
        "session = ?": search.session,
        "actor = ?": search.actor,
        r"action LIKE ? ESCAPE '\'": search.action and f"{_literally(search.action)}%",
        r"LOWER(body) LIKE LOWER(?) ESCAPE '\'": text and f"%{_literally(text)}%",
        "day >= ?": search.since,
        "day <= ?": search.until,
    }
    used = {clause: value for clause, value in given.items() if value}
    if EVERYTHING in projects:
        return " AND ".join(["1 = 1", *used]), [*used.values()]
    theirs = f"project IN ({', '.join('?' * len(projects))})"
    return " AND ".join([theirs, *used]), [*projects, *used.values()]


def _literally(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)


def _entry(body: str, hash: str) -> AuditEntry:
    fields = json.loads(body)
    return AuditEntry(**fields | {"at": timestamp(fields["at"])}, hash=hash)


async def _scan(
    plane: ControlPlane, where: str, parameters: list[str], start: int, step: int
) -> AsyncIterator[list[Any]]:
    """From `start` up or down, a stretch at a time, so that a search of a long audit stalls nothing."""
    last = plane.query("SELECT COALESCE(MAX(seq), 0) FROM audit")[0][0]
    order = "ASC" if step > 0 else "DESC"
    sql = f"SELECT seq, body, hash FROM audit WHERE seq BETWEEN ? AND ? AND {where} ORDER BY seq {order}"
    for near in range(start, last + 1, _AT_A_TIME) if step > 0 else range(min(start, last), 0, -_AT_A_TIME):
        far = near + step * (_AT_A_TIME - 1)
        yield plane.query(sql, (min(near, far), max(near, far), *parameters))
        await asyncio.sleep(0)


async def listed(
    plane: ControlPlane, caller: Caller, search: AuditQuery, limit: int, before: int | None
) -> Paged[AuditEntry]:
    """Newest first."""
    found = list[AuditEntry]()
    async for rows in _scan(plane, *_condition(caller, search), 2**62 if before is None else before - 1, -1):
        found += [_entry(body, hash) for _, body, hash in rows[: limit + 1]]
        if len(found) > limit:
            break
    return cut(found, limit, lambda entry: str(entry.seq))


def exported(
    plane: ControlPlane, caller: Caller, search: AuditQuery, form: Literal["jsonl", "csv"]
) -> AsyncIterator[str]:
    """Oldest first. A line of JSON has the body as it was hashed, so a whole export verifies anywhere."""
    where, parameters = _condition(caller, search)

    async def pieces() -> AsyncIterator[str]:
        if form == "csv":
            yield ",".join(_COLUMNS) + "\r\n"
        async for rows in _scan(plane, where, parameters, 1, 1):
            if form == "jsonl":
                yield "".join(f'{{"hash":"{hash}","entry":{body}}}\n' for _, body, hash in rows)
            else:
                csv.writer(text := io.StringIO()).writerows(_cells(_entry(body, hash)) for _, body, hash in rows)
                yield text.getvalue()

    return pieces()


def _cells(entry: AuditEntry) -> list[str]:
    values = (getattr(entry, column) for column in _COLUMNS)
    return [inert(json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)) for value in values]


async def verify(plane: ControlPlane, caller: Caller) -> ChainStatus:
    caller.require("viewer", EVERYTHING)
    count = 0
    head = ""
    async for rows in _scan(plane, "1 = 1", [], 1, 1):
        for seq, body, hash in rows:
            if seq != count + 1 or chained(head, body) != hash:
                return ChainStatus(False, count, head, count + 1)
            count = seq
            head = hash
    return ChainStatus(True, count, head)
