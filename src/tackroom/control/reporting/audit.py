"""Reading the audit log. `journal/storage/audit.py` writes it."""

import csv
import io
import json
from collections.abc import AsyncIterator
from typing import Any, Literal

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.db.audit import AuditQuery, AuditRow
from tackroom.control.errors import Forbidden, Unauthenticated
from tackroom.control.paging import Paged, first_page
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen
from tackroom.core.util.text import inert
from tackroom.journal.storage.audit import entry_hash
from tackroom.journal.storage.ledger import day_of
from tackroom.sessions.result import timestamp

_COLUMNS = ("seq", "at", "actor", "action", "project", "session", "detail", "hash")


@frozen
class AuditEntry:
    """An entry of the audit log."""

    seq: int
    at: str
    actor: str
    action: str
    project: str
    session: str
    detail: dict[str, Any]
    hash: str


@frozen
class ChainStatus:
    """Whether the audit log's hash chain is whole.

    Keep `head` elsewhere: whoever can write the store could make a whole new chain, but not one with that hash.
    """

    intact: bool
    entries: int
    head: str
    first_bad: int | None = None


async def record_refusal(plane: ControlPlane, actor: str, error: Forbidden, request: str) -> None:
    action = "refused.sign_in" if isinstance(error, Unauthenticated) else "refused.request"
    await plane.db.audit.record(actor, action, error.project, error.session, request=request, why=str(error))


def _readable_projects(caller: Caller) -> list[str] | None:
    """The projects whose entries the caller may read, which are those that they view whole. None: all entries."""
    projects = sorted(scope for scope in caller.visible if "/" not in scope)
    if not projects:
        caller.require("viewer", EVERYTHING)
    return None if EVERYTHING in projects else projects


def _entry(row: AuditRow) -> AuditEntry:
    fields = json.loads(row.body)
    return AuditEntry(**fields | {"at": timestamp(fields["at"])}, hash=row.hash)


async def listed(
    plane: ControlPlane, caller: Caller, query: AuditQuery, limit: int, before: int | None
) -> Paged[AuditEntry]:
    """A page of the entries that fit, newest first."""
    found = list[AuditEntry]()
    async for rows in plane.db.audit.newest_first(query, _readable_projects(caller), before):
        found += map(_entry, rows[: limit + 1])
        if len(found) > limit:
            break
    return first_page(found, limit, lambda entry: str(entry.seq))


def exported(
    plane: ControlPlane, caller: Caller, query: AuditQuery, form: Literal["jsonl", "csv"]
) -> AsyncIterator[str]:
    """The entries that fit, oldest first. JSON has each body as it was hashed, so a whole export verifies anywhere."""
    projects = _readable_projects(caller)

    async def pieces() -> AsyncIterator[str]:
        if form == "csv":
            yield ",".join(_COLUMNS) + "\r\n"
        async for rows in plane.db.audit.oldest_first(query, projects):
            if form == "jsonl":
                yield "".join(f'{{"hash":"{row.hash}","entry":{row.body}}}\n' for row in rows)
            else:
                text = io.StringIO()
                csv.writer(text).writerows(_cells(_entry(row)) for row in rows)
                yield text.getvalue()

    return pieces()


def _cells(entry: AuditEntry) -> list[str]:
    values = (getattr(entry, column) for column in _COLUMNS)
    return [inert(json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)) for value in values]


async def verify(plane: ControlPlane, caller: Caller) -> ChainStatus:
    caller.require("viewer", EVERYTHING)
    count = 0
    head = ""
    async for rows in plane.db.audit.oldest_first(AuditQuery(), None):
        for row in rows:
            if row.seq != count + 1 or entry_hash(head, row.body) != row.hash or not _columns_agree(row):
                return ChainStatus(intact=False, entries=count, head=head, first_bad=count + 1)
            count = row.seq
            head = row.hash
    return ChainStatus(intact=True, entries=count, head=head)


def _columns_agree(row: AuditRow) -> bool:
    """Searches and rights go by the columns, which the hash does not cover. A changed one would hide the entry."""
    try:
        fields = json.loads(row.body)
        hashed = [day_of(fields["at"]), fields["actor"], fields["action"], fields["project"], fields["session"]]
        stored = [row.day, row.actor, row.action, row.project, row.session]
        # PostgreSQL's text cannot hold a NUL, so it is stored as the replacement character.
        return all(a.replace("\0", "\ufffd") == b.replace("\0", "\ufffd") for a, b in zip(hashed, stored, strict=True))
    except (ValueError, LookupError, TypeError, AttributeError):
        return False
