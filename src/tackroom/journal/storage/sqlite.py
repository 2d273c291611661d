"""One SQLite file: opening it, migrating it, transactions, and getting them onto the disk.

A commit reaches the operating system at once, so it survives the death of this process. It survives a power cut only
after `sync`, which flushes SQLite's write-ahead log on a thread of its own. So the event loop never waits for the disk,
and one flush serves every session that committed before it.
"""

import asyncio
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

from tackroom.core.errors import StoreError
from tackroom.core.util.durability import FULL_SYNC_PRAGMAS, sync_path
from tackroom.core.util.file_locks import locked
from tackroom.journal.storage.database import Database, Transaction
from tackroom.journal.storage.migrations import migrations_after

T = TypeVar("T")
_BUSY_SECONDS = 60
_ERRORS = (sqlite3.Error, OSError)
# Each gets its flush's error, or None.
_Waiters = list[asyncio.Future[Exception | None]]


class Sqlite(Database):
    """The database of a store on one machine."""

    dialect = "sqlite"
    poll_seconds = 0.1

    def __init__(self, path: Path | None, in_use: Callable[[], Sequence[str]] = tuple) -> None:
        """With no path, the database is in memory. `in_use` names the locks that other processes hold on the store."""
        self.path = path
        self._in_use = in_use
        self._mutex = threading.RLock()
        self._commits = 0
        self._flushed = 0
        self._flusher = ThreadPoolExecutor(1, "tackroom-sync")
        self._waiting: dict[asyncio.AbstractEventLoop, _Waiters] = {}
        try:
            self._open()
        except _ERRORS as error:
            raise self._explained(error) from error

    def _open(self) -> None:
        # SQLite does not wait for its turn to switch a new file to WAL, so openers take turns here.
        with locked(self.path.with_name("opening.lock")) if self.path else nullcontext():
            self._connection = sqlite3.connect(
                self.path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            for pragma, value in FULL_SYNC_PRAGMAS.items():
                self._connection.execute(f"PRAGMA {pragma} = {value}")
            self._migrate()
            if self.path:
                sync_path(self.path.parent)

    def _migrate(self) -> None:
        tables = {name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if tables and "migrations" not in tables:
            raise StoreError(f"{self.path} is not a tackroom journal. Move it away, or choose another TACKROOM_HOME.")
        version = self.query("SELECT COALESCE(MAX(version), 0) FROM migrations")[0][0] if tables else 0
        missing = migrations_after(version, "sqlite", str(self.path))
        if tables and missing and (held := self._in_use()):
            # An older release would fail at its next write, and lose the result of the call that it is in.
            raise StoreError(
                f"{self.path} must be migrated to this release's format, and an older tackroom is running on it "
                f"({', '.join(held[:5])}). Let that finish or stop it, then try again. The store is left as it is."
            )
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        for migration in missing:
            with self._connection:
                self._connection.executescript(
                    "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY);"
                    + migration.script
                )
                if migration.convert:
                    # One damaged byte in an event must not stop the migration, and so close the store to all others.
                    self._connection.text_factory = lambda data: data.decode(errors="replace")
                    migration.convert(self._connection)
                    self._connection.text_factory = str
                self._connection.execute("INSERT INTO migrations VALUES (?)", (migration.number,))

    def _explained(self, error: Exception) -> StoreError:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            advice = "It is damaged, and is left as it is. Restore it from a backup, or move it away."
        else:
            advice = "Check that its disk has room and that you may write there, then try again."
        return StoreError(f"Cannot use the journal {self.path}: {error}. {advice}")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            with self._mutex:
                return self._connection.execute(sql, parameters).fetchall()
        except _ERRORS as error:
            raise self._explained(error) from error

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        try:
            with self._mutex, self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
                self._commits += 1
        except _ERRORS as error:
            raise self._explained(error) from error

    async def run(self, work: Callable[[], T]) -> T:
        return work()

    async def run_with_retry(self, work: Callable[[], T]) -> T:
        return work()

    def listen(self, on_news: Callable[[str], None]) -> AbstractContextManager[None]:
        return nullcontext()

    def may_have_news(self, session: str, after: int) -> bool:
        return True

    def exclude_writers(self, transaction: Transaction, table: str) -> None:
        """Each transaction here excludes all others."""

    def compact(self) -> None:
        # The full-text index keeps deleted words until its parts are merged.
        self.query("INSERT INTO searchable_words (searchable_words) VALUES ('optimize')")
        self.query("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    async def sync(self) -> None:
        """All who ask in one turn of an event loop share one flush, and one trip to its thread."""
        if self.path is None or self._flushed == self._commits:
            return
        loop = asyncio.get_running_loop()
        if not (waiters := self._waiting.setdefault(loop, [])):
            loop.call_soon(self._send_to_flusher, loop)
        waiters.append(waiter := loop.create_future())
        if error := await waiter:
            raise self._explained(error) from error

    def _send_to_flusher(self, loop: asyncio.AbstractEventLoop) -> None:
        waiters = self._waiting.pop(loop)
        try:
            self._flusher.submit(lambda: loop.call_soon_threadsafe(_release, waiters, self._flush()))
        except RuntimeError as closed:
            _release(waiters, closed)

    def _flush(self) -> Exception | None:
        with self._mutex:
            covered = self._commits
        try:
            if covered > self._flushed:
                # SQLite holds no lock on this file, so closing our own descriptor of it releases nothing.
                sync_path(Path(f"{self.path}-wal"))
                self._flushed = covered
        except Exception as error:
            return error
        return None

    def close(self) -> None:
        self._flusher.shutdown(wait=False)
        self._connection.close()


def _release(waiters: _Waiters, error: Exception | None) -> None:
    for waiter in waiters:
        if not waiter.cancelled():
            waiter.set_result(error)
