"""Where journals are kept. Many threads and processes may use one store at once."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from tackroom.core.errors import StoreError
from tackroom.journal import index, ledger
from tackroom.journal.codec import Row, blob_names
from tackroom.journal.database import Database
from tackroom.journal.events import Entry, Started
from tackroom.journal.locks import DriverLocks
from tackroom.journal.state import State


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

    async def read(self, session: str, after: int = 0) -> list[Row]:
        sql = "SELECT seq, body, hash FROM events WHERE session = ? AND seq > ? ORDER BY seq"
        return [
            Row(seq, body, hash.hex(), self._blobs(body))
            for seq, body, hash in self.database.query(sql, (session, after))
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
        return True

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
