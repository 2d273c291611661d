"""Copying a local store into an empty PostgreSQL database, and checking the copy. The original is not changed."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tackroom.core.config.agent import project_key
from tackroom.core.errors import StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage.database import Database, Transaction
from tackroom.journal.storage.store import Store
from tackroom.retrieval.knowledge.storage import Collection, collections
from tackroom.retrieval.memory.storage import MemoryStore
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git.project import Project, with_family
from tackroom.sessions.storage import knowledge as shared_knowledge
from tackroom.sessions.storage import memory as shared_memory
from tackroom.sessions.storage.snapshot_packs import DatabasePackStore, named_by

# Each table that a local store fills, with its key. A session's row must be there before its events.
_TABLES = {
    "sessions": "number",
    "served": "number",
    "jobs": "session",
    "events": "session, seq",
    "delegations": "session, child",
    "blobs": "digest",
    "requests": "id",
    "searchable": "number",
    "contexts": "term, session",
    "deltas": "session, request, kind, stop",
    "standing_approvals": "project, agent, scope, definition",
    "ledger": "session, day, model",
    "purses": "id",
    "audit": "seq",
    "principals": "id",
    "members": "member, team",
    "grants": "id",
    "tokens": "id",
    "removals": "principal",
    "projects": "name",
    "secrets": "project, name",
    "schedules": "project, name",
    "firings": "project, name, key",
    "deliveries": "project, key",
    "forges": "project",
    "forge_work": "project, subject",
    "forge_requests": "project, issue, id",
    "notices": "session, seq, webhook",
    "submissions": "key",
    "switches": "name",
    "viewed_files": "session, person, since, file",
}
_AT_A_TIME = 200


@frozen
class Copied:
    """How much was copied. `rows` is by table."""

    rows: dict[str, int]
    memories: int
    collections: int


async def copy_store(source: Store, target: Store, verifier: Store) -> Copied:
    """Copy everything. `verifier` is the target again with an empty directory, into which the copy is unpacked."""
    in_use = "SELECT 1 FROM sessions UNION ALL SELECT 1 FROM audit UNION ALL SELECT 1 FROM memories LIMIT 1"
    if await target.database.fetch(in_use):
        raise UsageError("The database is already in use. A store can be copied only into an empty one.")
    listed = await source.database.fetch("SELECT id FROM sessions WHERE status <> 'pruned' ORDER BY number")
    sessions = [name for (name,) in listed]
    if await source.locks.is_held("server"):
        raise UsageError("A server is running. Stop it, then copy.")
    if running := await source.locks.held_among(sessions):
        raise UsageError(f"Session {min(running)} is running. Stop it, then copy.")
    for session in sessions:
        await _copy_snapshots(source, target.database, session)
    memory = MemoryStore(source.home)
    known = collections(source.home)
    memories = memory.newest()[::-1]
    renamed = {project: _as_shared(project) for project in {each.project for each in memories}}
    memories = [replace(each, project=renamed[each.project]) for each in memories]

    def copy(transaction: Transaction) -> dict[str, int]:
        transaction.execute("DELETE FROM switches")
        for table in _TABLES:
            _copy_table(source.database, transaction, table)
        transaction.execute(
            "DELETE FROM wakes WHERE session IN (SELECT id FROM sessions WHERE status = 'finished') "
            "AND session NOT IN (SELECT session FROM jobs)"
        )
        shared_memory.insert(transaction, memories)
        transaction.executemany("INSERT INTO memory_operations VALUES (?)", zip(memory.operations()))
        for collection in known:
            shared_knowledge.upload(transaction, collection.path)
        # Until the commit no worker sees any of it, so nothing can have changed it.
        return {table: _compared(source.database, transaction, table) for table in _TABLES}

    rows = await target.database.write(copy)
    for session in sessions:
        await verifier.restore((await Journal.open(verifier, session)).state)
    copies = collections(await off_loop(lambda: shared_knowledge.copies_in(verifier.home, verifier.database)))
    if [_digest(each) for each in copies] != [_digest(each) for each in known]:
        raise StoreError("A knowledge collection differs from its copy. Empty the database, and copy again.")
    return Copied(rows, len(memories), len(known))


def _as_shared(project: str) -> str:
    if not (project.startswith("/") and Path(project, ".git").exists()):
        return project
    return project_key(project, with_family(Project(Path(project), is_repository=True)).identity)


async def _copy_snapshots(source: Store, database: Database, session: str) -> None:
    events: list[e.Event] = []
    state = (await Journal.open(source, session, lambda entry, _: events.append(entry.event))).state
    base = state.base
    # A snapshot has those before it as its ancestors, so the last under each name is enough.
    named = dict(each for event in events for each in named_by(state, event))
    if not (base and named):
        return
    root = (*state.ancestors, session)[0]
    packs = await off_loop(
        lambda: DatabasePackStore(source.home, database).packs_of(root, session, base, [*named.items()])
    )

    def put(transaction: Transaction) -> None:
        for pack in packs:
            pack.put(transaction)

    await database.write(put)


def _pages(read: Callable[[str, list[Any]], list[Any]], table: str) -> Iterator[list[Any]]:
    key = _TABLES[table]
    last = list[Any]()
    width = key.count(",") + 1
    order = ", ".join(str(column + 1) for column in range(width))
    while True:
        after = f"WHERE ({key}) > ({', '.join('?' * width)})" if last else ""
        sql = f"SELECT {key}, {table}.* FROM {table} {after} ORDER BY {order} LIMIT {_AT_A_TIME}"
        if not (page := read(sql, last)):
            return
        last = list(page[-1][:width])
        yield [row[width:] for row in page]


def _copy_table(source: Database, transaction: Transaction, table: str) -> None:
    for page in _pages(source.query, table):
        transaction.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(page[0]))})", page)
    if _TABLES[table] == "number":
        transaction.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), MAX(number)) FROM {table}")


def _compared(source: Database, transaction: Transaction, table: str) -> int:
    copies = _pages(lambda sql, given: transaction.execute(sql, given).fetchall(), table)
    count = 0
    for page in _pages(source.query, table):
        if page != next(copies, None):
            raise StoreError(f"The table {table} differs from its copy, so nothing was copied. Is the store in use?")
        count += len(page)
    return count


def _digest(collection: Collection) -> tuple[str, str]:
    with collection.path.open("rb") as file:
        return collection.path.name, hashlib.file_digest(file, "sha256").hexdigest()
