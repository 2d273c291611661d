"""`Store`: where journals are kept. Many threads and processes may use one store at once."""

import asyncio
import json
import re
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

from tackroom.core.errors import StoreError
from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base
from tackroom.journal.codec import Row, blob_names
from tackroom.journal.events import Entry, Event
from tackroom.journal.state.session import State
from tackroom.journal.storage import audit, index, ledger
from tackroom.journal.storage.database import Database, Locks, Transaction, placeholders
from tackroom.journal.storage.deltas import Deltas
from tackroom.journal.storage.locks import DriverLocks
from tackroom.journal.storage.search import SearchIndex
from tackroom.journal.storage.sqlite import Sqlite

T = TypeVar("T")
_TIME = re.compile(r'"at":(\d+(?:\.\d+)?)')
_BLOBS_IN_A_QUERY = 500


class HistoryPruned(StoreError):
    """The history that a pack builds on was pruned after the pack was made. Packing again stores it anew."""


@frozen
class Pack:
    """One part of a git pack: a row of the table `packs`. `shelf` names the series of packs that it belongs to."""

    shelf: str
    ref: str
    tip: str
    part: int
    shallow: str
    content: bytes
    # The commits of a project's history that it leaves out, each with its shelf.
    builds_on: tuple[tuple[str, str], ...] = ()

    def put(self, transaction: Transaction) -> bool:
        sql = "INSERT INTO packs (shelf, ref, tip, part, shallow, content) VALUES (?, ?, ?, ?, ?, ?)"
        row = (self.shelf, self.ref, self.tip, self.part, self.shallow, self.content)
        is_new = bool(transaction.execute(f"{sql} ON CONFLICT DO NOTHING", row).rowcount)
        # After the insert, which has waited for a prune that was under way, and holds off the next until the commit.
        for shelf, tip in self.builds_on:
            sql = "SELECT 1 FROM packs WHERE shelf = ? AND ref = ? AND tip = ? AND part = 0"
            if not transaction.execute(sql, (shelf, f"refs/bases/{tip}", tip)).fetchall():
                raise HistoryPruned("The project's history was pruned just now. Try again.")
        return is_new


async def repacking_if_pruned(pack_and_write: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(HistoryPruned):
            return await pack_and_write()


class SnapshotPackStore(Protocol):
    """How the commits that events name get into a shared store, and out of it."""

    async def pack(self, state: State, events: Sequence[Event]) -> list[Pack]: ...

    async def restore(self, root: str, base: Base) -> None: ...

    async def mark_opening(self, session: str) -> None: ...


class Store:
    """A database of journals, with its index, its ledger and its session locks."""

    def __init__(self, home: Path, *, in_memory: bool = False, shared: tuple[Database, Locks] | None = None) -> None:
        self.home = home
        directory = home / "journal"
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            directory.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot keep state in {home}: {error.strerror}. Give TACKROOM_HOME or store= a writable directory."
            ) from error
        locks = DriverLocks(directory / "locks")
        path = None if in_memory else directory / "journal.sqlite"
        parts: tuple[Database, Locks] = shared or (Sqlite(path, locks.all_held), locks)
        self.database, self.locks = parts
        self.shared = self.database if shared else None
        self.index = index.Index(self.database)
        self.ledger = ledger.Ledger(self.database)
        self.search = SearchIndex(self.database)
        self.deltas = Deltas(self.database, self._announce)
        self.pack_store: SnapshotPackStore | None = None
        # By session: the watchers in this process, which need not wait for their next look at the database.
        self._watchers: dict[str, tuple[Callable[[], None], ...]] = {}
        # They share one listener, or each token of each session would call on the watchers of all the others.
        self._listening = ExitStack()
        self._changing_watchers = threading.Lock()

    async def read(self, session: str, after: int = 0, limit: int = 2**62) -> list[Row]:
        def rows() -> list[Row]:
            sql = "SELECT seq, body, hash FROM events WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?"
            return self._with_blobs(self.database.query(sql, (session, after, limit)))

        return await self.database.run_with_retry(rows)

    async def read_each(self, after: Mapping[str, int]) -> list[tuple[str, Row]]:
        """The rows of a page of sessions, each after its own place, in one query."""

        def rows() -> list[tuple[str, Row]]:
            condition = " OR ".join(["session = ? AND seq > ?"] * len(after))
            sql = f"SELECT session, seq, body, hash FROM events WHERE {condition} ORDER BY session, seq"
            found = self.database.query(sql, [value for pair in after.items() for value in pair])
            return list(zip([row[0] for row in found], self._with_blobs([row[1:] for row in found]), strict=True))

        return await self.database.run_with_retry(rows) if after else []

    def _with_blobs(self, found: Sequence[tuple[int, str, bytes]]) -> list[Row]:
        named = [blob_names(body) for _, body, _ in found]
        blobs = self._blobs([name for names in named for name in names])
        return [
            Row(seq, body, hash.hex(), {name: blobs[name] for name in names if name in blobs})
            for (seq, body, hash), names in zip(found, named, strict=True)
        ]

    def _blobs(self, names: list[str]) -> dict[str, str]:
        found = []
        for start in range(0, len(names), _BLOBS_IN_A_QUERY):
            wanted = names[start : start + _BLOBS_IN_A_QUERY]
            sql = f"SELECT digest, content FROM blobs WHERE digest IN ({placeholders(wanted)})"
            found += self.database.query(sql, wanted)
        return {name: content.decode(errors="replace") for name, content in found if isinstance(content, bytes)}

    async def append(self, state: State, batch: Sequence[tuple[Row, Entry]]) -> bool:
        """Write all of the batch, or none. False: another writer has taken its first place."""
        return await repacking_if_pruned(lambda: self._append(state, batch))

    async def _append(self, state: State, batch: Sequence[tuple[Row, Entry]]) -> bool:
        packs = await self.pack_store.pack(state, [each.event for _, each in batch]) if self.pack_store else []
        attempts = 0

        def write() -> bool:
            nonlocal attempts
            attempts += 1
            with self.database.transaction() as transaction:
                self.locks.fence(transaction)
                for row, entry in batch:
                    if not _insert(transaction, state.id, row):
                        # The attempt before may have landed, with only its answer lost.
                        return attempts > 1 and _is_there(transaction, state.id, row)
                    index.post(transaction, state, entry)
                    ledger.post(transaction, state, entry)
                    audit.post(transaction, state, entry)
                for pack in packs:
                    pack.put(transaction)
            return True

        is_written = await self.database.run_with_retry(write)
        self._announce(state.id)
        return is_written

    async def insert(self, state: State, rows: Sequence[Row]) -> None:
        """Write a whole fork. `state` is what its rows add up to."""
        await repacking_if_pruned(lambda: self._insert_fork(state, rows))

    async def _insert_fork(self, state: State, rows: Sequence[Row]) -> None:
        packs = await self.pack_store.pack(state, [state.forked]) if self.pack_store and state.forked else []

        def write(transaction: Transaction) -> None:
            if not all(_insert(transaction, state.id, row) for row in rows):
                raise StoreError(f"There is already a session {state.id}. Run the command again.")
            index.register_fork(transaction, state)
            ledger.set_budget(transaction, state.id, state.limits.budget)
            for pack in packs:
                pack.put(transaction)

        await self.database.write(write)

    async def restore(self, state: State) -> None:
        """Make sure that this machine has the session's snapshots."""
        if self.pack_store and state.base:
            await self.pack_store.restore((*state.ancestors, state.id)[0], state.base)

    @contextmanager
    def watching(self, session: str) -> Iterator[Callable[[], Awaitable[None]]]:
        """Give a way to wait until the session may have news. None is missed between two waits."""
        loop = asyncio.get_running_loop()
        news = asyncio.Event()

        def on_news() -> None:
            loop.call_soon_threadsafe(news.set)

        async def wait() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), self.database.poll_seconds)
            news.clear()

        with self._changing_watchers:
            is_first = not self._watchers
            self._watchers[session] = (*self._watchers.get(session, ()), on_news)
            if is_first:
                self._listening.enter_context(self.database.listen(self._announce))
        try:
            yield wait
        finally:
            with self._changing_watchers:
                self._watchers[session] = tuple(each for each in self._watchers[session] if each is not on_news)
                if not self._watchers[session]:
                    del self._watchers[session]
                if not self._watchers:
                    self._listening.close()

    def _announce(self, session: str) -> None:
        """Wake a session's watchers. With no name, as after a lost connection, any session may have news."""
        for name in [session] if session else list(self._watchers):
            for on_news in self._watchers.get(name, ()):
                # A watcher's event loop may have closed just now.
                with suppress(RuntimeError):
                    on_news()

    async def last_used(self, sessions: Sequence[str]) -> dict[str, float]:
        """The time of each session's last event."""

        def read() -> dict[str, float]:
            sql = "SELECT body FROM events WHERE session = ? ORDER BY seq DESC LIMIT 1"
            times = {}
            for session in sessions:
                for (body,) in self.database.query(sql, (session,)):
                    if found := _TIME.search(body):
                        times[session] = float(found[1])
            return times

        return await self.database.run(read)

    async def inherited_children(self) -> set[str]:
        """Children that a session outside their own tree names, which is a fork."""
        found = await self.database.fetch(
            "SELECT child FROM delegations JOIN sessions AS parent ON parent.id = session "
            "JOIN sessions AS own ON own.id = child WHERE own.root <> COALESCE(parent.root, parent.id)"
        )
        return {child for (child,) in found}

    async def drop(self, sessions: Sequence[str]) -> None:
        """Delete journals. The index and the ledger keep their rows, so keys stay taken and costs known."""

        def delete(transaction: Transaction) -> None:
            for sql in (
                "DELETE FROM events WHERE session = ?",
                "DELETE FROM delegations WHERE session = ?",
                "DELETE FROM requests WHERE session = ?",
                "DELETE FROM contexts WHERE session = ?",
                "DELETE FROM deltas WHERE session = ?",
                "DELETE FROM packs WHERE shelf LIKE ? || ' %'",
                "DELETE FROM drivers WHERE session = ? AND holder IS NULL",
                "DELETE FROM notices WHERE session = ?",
                "DELETE FROM jobs WHERE session = ?",
                "DELETE FROM viewed_files WHERE session = ?",
                "UPDATE served SET pruned = 1 WHERE id = ?",
                "DELETE FROM purses WHERE id = ?",
                "UPDATE sessions SET status = 'pruned', wake_at = NULL, unindexed = NULL WHERE id = ?",
                # After the mark has gone, so that an indexer that is under way puts no words back.
                "DELETE FROM searchable WHERE session = ?",
            ):
                transaction.executemany(sql, [(session,) for session in sessions])

        await self.database.write(delete)

    async def drop_unused_blobs(self) -> None:
        def delete(transaction: Transaction) -> None:
            # An append that finds its blob already there must not lose it.
            self.database.exclude_writers(transaction, "blobs")
            named = transaction.execute("SELECT blob_names FROM events WHERE blob_names <> ''")
            used = {name for (names,) in named for name in names.split()}
            unused = [row for row in transaction.execute("SELECT digest FROM blobs").fetchall() if row[0] not in used]
            transaction.executemany("DELETE FROM blobs WHERE digest = ?", unused)

        await self.database.write(delete)
        await self.database.run(self.database.compact)

    async def format(self) -> int:
        """The number of the last migration that the database has had."""
        ((number,),) = await self.database.fetch("SELECT MAX(version) FROM migrations")
        return int(number)

    async def sync(self) -> None:
        """Return once all that was appended would survive a power cut."""
        await self.database.sync()

    def close(self) -> None:
        self.database.close()


def _insert(transaction: Transaction, session: str, row: Row) -> bool:
    values = (session, row.seq, row.body, bytes.fromhex(row.hash), " ".join(row.blobs))
    if not transaction.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", values).rowcount:
        return False
    if row.blobs:
        blobs = [(name, text.encode()) for name, text in row.blobs.items()]
        transaction.executemany("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", blobs)
    if row.is_a("delegated"):
        child = json.loads(row.body)["data"]["child"]
        transaction.execute("INSERT INTO delegations VALUES (?, ?) ON CONFLICT DO NOTHING", (session, child))
    return True


def _is_there(transaction: Transaction, session: str, row: Row) -> bool:
    sql = "SELECT 1 FROM events WHERE session = ? AND seq = ? AND hash = ?"
    return bool(transaction.execute(sql, (session, row.seq, bytes.fromhex(row.hash))).fetchall())
