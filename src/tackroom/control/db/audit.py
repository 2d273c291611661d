"""Searching the audit log, and entries that go with no change. `journal/storage/audit.py` has its format."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

from tackroom.control.db.base import Repository
from tackroom.core.frozen import frozen
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import placeholders

_AT_A_TIME = 2000


class AuditRow(NamedTuple):
    """An entry's place, its body as it was hashed, its hash, and the copies of its fields that searches go by."""

    seq: int
    body: str
    hash: str
    day: str
    actor: str
    action: str
    project: str
    session: str


@frozen
class AuditQuery:
    """A search of the audit log."""

    _: KW_ONLY
    # Names match in any case.
    project: str | None = None
    session: str | None = None
    # With no kind before it, it is the start of a name: `ana` finds person:ana@example.com.
    actor: str | None = None
    # It matches by its start, so `answer` finds every answer.
    action: str | None = None
    # It is looked for anywhere, in any case.
    text: str | None = None
    # UTC days, and both count.
    since: str | None = None
    until: str | None = None


class AuditRepository(Repository):
    """A search gives batches of rows, so that one of a long log holds up nothing. With `projects`, only theirs."""

    async def record(self, actor: str, action: str, project: str = "", session: str = "", **detail: Any) -> None:
        """Add an entry. It is on disk when this returns."""
        await self._database.write(
            lambda transaction: audit.write(transaction, actor, action, project, session, **detail)
        )
        await self._store.sync()

    async def length(self) -> int:
        ((last,),) = await self._database.fetch("SELECT COALESCE(MAX(seq), 0) FROM audit")
        return int(last)

    async def sessions_with_standing_approvals(self, actor: str) -> list[str]:
        """The sessions in which this principal has ever approved a call for the whole session."""
        sql = "SELECT DISTINCT session FROM audit WHERE actor = ? AND action = 'answer.approved' AND body LIKE ?"
        return [session for (session,) in await self._database.fetch(sql, (actor, '%"standing":"session"%'))]

    async def oldest_first(self, query: AuditQuery, projects: Sequence[str] | None) -> AsyncIterator[list[AuditRow]]:
        for first in range(1, await self.length() + 1, _AT_A_TIME):
            yield await self._batch(query, projects, first, first + _AT_A_TIME - 1)

    async def newest_first(
        self, query: AuditQuery, projects: Sequence[str] | None, before: int | None
    ) -> AsyncIterator[list[AuditRow]]:
        newest = await self.length()
        if before is not None:
            newest = min(newest, before - 1)
        for last in range(newest, 0, -_AT_A_TIME):
            # The chain begins at 1, so a row before that is no entry.
            yield (await self._batch(query, projects, max(last - _AT_A_TIME + 1, 1), last))[::-1]

    async def _batch(self, query: AuditQuery, projects: Sequence[str] | None, first: int, last: int) -> list[AuditRow]:
        text = query.text and json.dumps(query.text, ensure_ascii=False)[1:-1]
        filters = {
            "project = ?": query.project and query.project.lower(),
            "session = ?": query.session and query.session.lower(),
            r"':' || LOWER(actor) LIKE ? ESCAPE '\'": query.actor and _actor_pattern(query.actor.lower()),
            r"action LIKE ? ESCAPE '\'": query.action and f"{_escaped(query.action.lower())}%",
            r"LOWER(body) LIKE LOWER(?) ESCAPE '\'": text and f"%{_escaped(text)}%",
            "day >= ?": query.since,
            "day <= ?": query.until,
        }
        used = {condition: value for condition, value in filters.items() if value}
        conditions = ["seq BETWEEN ? AND ?", *used]
        parameters = [first, last, *used.values()]
        if projects is not None:
            conditions.append(f"project IN ({placeholders(projects)})")
            parameters += projects
        # SQLite is read in place, so other tasks get their turn here.
        await asyncio.sleep(0)
        sql = f"SELECT {', '.join(AuditRow._fields)} FROM audit WHERE {' AND '.join(conditions)} ORDER BY seq"
        return [AuditRow(*row) for row in await self._database.fetch(sql, parameters)]


def _actor_pattern(actor: str) -> str:
    """A pattern for an actor with a colon before it."""
    return f":{_escaped(actor)}" if ":" in actor else f"%:{_escaped(actor)}%"


def _escaped(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)
