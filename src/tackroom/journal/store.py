"""Where journals are kept. Many threads and processes may use one store at once."""

import json
import re
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from tackroom.core.errors import StoreError
from tackroom.journal import audit, index, ledger
from tackroom.journal.codec import Row, blob_names
from tackroom.journal.database import Database
from tackroom.journal.events import Entry, Started
from tackroom.journal.locks import DriverLocks
from tackroom.journal.state import State

_TIME = re.compile(r'"at":(\d+(?:\.\d+)?)')


class Store:
    def __init__(self, home: Path, *, in_memory: bool = False) -> None:
        self.home = home
        folder = home / "journal"
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot keep state in {home}: {error.strerror}. Give TACKROOM_HOME or store= a writable folder."
            ) from error
        self.database = Database(None if in_memory else folder / "journal.sqlite")
        self.locks = DriverLocks(folder / "locks")
        self.index = index.Index(self.database)
        self.ledger = ledger.Ledger(self.database)

    async def read(self, session: str, after: int = 0, limit: int = 2**62) -> list[Row]:
        sql = "SELECT seq, body, hash FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
        return [
            Row(seq, body, hash.hex(), self._blobs(body))
            for seq, body, hash in self.database.query(sql, (session, after, limit))
        ]

    def _blobs(self, body: str) -> dict[str, str]:
        sql = "SELECT digest, content FROM blobs WHERE digest = ?"
        return {name: text for wanted in blob_names(body) for name, text in self.database.query(sql, (wanted,))}

    async def append(self, state: State, batch: Sequence[tuple[Row, Entry]]) -> bool:
        """Write all of the batch, or none. False: another writer has taken its first place."""
        with self.database.transaction() as transaction:
            for row, entry in batch:
                if not _insert(transaction, state.id, row):
                    return False
                if isinstance(entry.event, Started):
                    index.register(transaction, state.id, entry.event)
                index.post(transaction, state, entry)
                ledger.post(transaction, state, entry)
                audit.post(transaction, state, entry)
        return True

    async def insert(self, state: State, rows: Sequence[Row]) -> None:
        """Write a whole fork. `state` is what its rows add up to."""
        with self.database.transaction() as transaction:
            if not all(_insert(transaction, state.id, row) for row in rows):
                raise StoreError(f"There is already a session {state.id}. Run the command again.")
            index.register_fork(transaction, state)
            ledger.set_budget(transaction, state.id, state.limits.budget)

    async def last_used(self, sessions: Sequence[str]) -> dict[str, float]:
        sql = "SELECT body FROM events WHERE session = ? ORDER BY seq DESC LIMIT 1"
        found = (
            (session, _TIME.search(body)) for session in sessions for (body,) in self.database.query(sql, (session,))
        )
        return {session: float(at[1]) for session, at in found if at}

    async def inherited_children(self) -> set[str]:
        """Children that a session outside their own tree names, which is a fork."""
        sql = "SELECT COALESCE(root, id), body FROM events JOIN sessions ON id = session WHERE body LIKE ?"
        roots = dict(self.database.query("SELECT id, root FROM sessions WHERE root IS NOT NULL"))
        named = self.database.query(sql, ('{"seq":%,"kind":"delegated",%',))
        children = ((root, json.loads(body)["data"].get("child")) for root, body in named)
        return {child for root, child in children if roots.get(child, root) != root}

    async def drop(self, sessions: Sequence[str]) -> None:
        """Delete journals. The index and the ledger keep their rows, so keys stay taken and costs known."""
        with self.database.transaction() as transaction:
            for sql in (
                "DELETE FROM events WHERE session = ?",
                "DELETE FROM requests WHERE session = ?",
                "DELETE FROM notices WHERE session = ?",
                "UPDATE served SET pruned = 1, todo = NULL WHERE id = ?",
                "DELETE FROM purses WHERE id = ?",
                "UPDATE sessions SET status = 'pruned', wake_at = NULL WHERE id = ?",
            ):
                transaction.executemany(sql, [(session,) for session in sessions])

    async def drop_unused_blobs(self) -> None:
        with self.database.transaction() as transaction:
            bodies = transaction.execute("SELECT body FROM events WHERE body LIKE '%]}'")
            used = {name for (body,) in bodies for name in blob_names(body)}
            unused = [row for row in transaction.execute("SELECT digest FROM blobs").fetchall() if row[0] not in used]
            transaction.executemany("DELETE FROM blobs WHERE digest = ?", unused)
        self.database.query("VACUUM")
        self.database.query("PRAGMA wal_checkpoint(TRUNCATE)")

    async def sync(self) -> None:
        """Return once all that was appended would survive a power cut."""
        await self.database.sync()

    def close(self) -> None:
        self.database.close()


def _insert(transaction: sqlite3.Connection, session: str, row: Row) -> bool:
    values = (session, row.seq, row.body, bytes.fromhex(row.hash))
    if not transaction.execute("INSERT INTO events VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", values).rowcount:
        return False
    if row.blobs:
        transaction.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", row.blobs.items())
    return True
