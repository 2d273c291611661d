"""`Database`: what a store needs of SQLite and of PostgreSQL, which share one set of SQL.

Shared SQL has `?` for its parameters, and uses only what both have.

`query` and `transaction` block. Async code calls `fetch`, `write` or `run`, which on PostgreSQL work on a thread, so
that a slow query holds up nothing else. SQLite is called in place, since that is quicker than a trip to a thread.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Literal, Protocol, TypeVar

from tackroom.core.errors import StoreUnavailable

T = TypeVar("T")
Dialect = Literal["sqlite", "postgresql"]
# How long to wait for a database that is restarting, so that a result in hand is not lost.
RETRY_SECONDS = 60


class Rows(Protocol):
    """The result of a statement."""

    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Transaction(Protocol):
    """An open transaction."""

    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


class Locks(Protocol):
    """The locks that give each session one driver."""

    def hold(self, session: str) -> AbstractAsyncContextManager[None]:
        """Take the session's lock. Raises `SessionBusy` if it has a driver."""

    async def is_held(self, session: str) -> bool: ...

    async def held_among(self, sessions: Sequence[str]) -> set[str]: ...

    def fence(self, transaction: Transaction) -> None:
        """Raise if this task runs a session that has since been given to another."""


class Database(Protocol):
    """A connection to SQLite, or a pool of connections to PostgreSQL."""

    dialect: Dialect
    # How long a watcher may rely on `listen` alone.
    poll_seconds: float

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def transaction(self) -> AbstractContextManager[Transaction]: ...

    async def run(self, work: Callable[[], T]) -> T:
        """Do blocking database work once, without holding up the event loop."""

    async def run_with_retry(self, work: Callable[[], T]) -> T:
        """As `run`, and again while the database is unavailable.

        The work must bear repeating, since a commit may land and only its answer be lost.
        """

    async def fetch(self, sql: str, parameters: Sequence[Any] = (), *, retry: bool = False) -> list[Any]:
        """The rows of one statement."""
        run = self.run_with_retry if retry else self.run
        return await run(lambda: self.query(sql, parameters))

    async def write(self, work: Callable[[Transaction], T], *, retry: bool = False) -> T:
        """Do the work in one transaction, which is rolled back if it raises."""

        def in_transaction() -> T:
            with self.transaction() as transaction:
                return work(transaction)

        run = self.run_with_retry if retry else self.run
        return await run(in_transaction)

    def listen(self, on_news: Callable[[str], None]) -> AbstractContextManager[None]:
        """Subscribe to changes. `on_news` is called on any thread, with a session's id, or with "" for any session."""

    def may_have_news(self, session: str, after: int) -> bool:
        """Whether a driver should read its session again. It makes no query."""

    async def sync(self) -> None:
        """Return once all that was committed would survive a power cut."""

    def exclude_writers(self, transaction: Transaction, table: str) -> None:
        """Keep others from writing to the table until the transaction ends."""

    def compact(self) -> None: ...

    def close(self) -> None: ...


async def retry_while_unavailable(work: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + RETRY_SECONDS
    while True:
        try:
            return await work()
        except StoreUnavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.3)


def placeholders(values: Sequence[object]) -> str:
    """The inside of `IN (...)` for these values. With none, it matches nothing."""
    return ", ".join("?" * len(values)) or "NULL"


def prefix_range(prefix: str) -> tuple[str, str]:
    """The bounds of the ids that start with `prefix`, for `id >= ? AND id < ?`."""
    return prefix, prefix + "~"
