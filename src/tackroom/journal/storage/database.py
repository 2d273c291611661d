"""What a store needs of SQLite and of PostgreSQL, which share one set of SQL and of numbered migrations.

Shared SQL has `?` for its parameters, and uses only what both have. Beside `0002_control.sql` there may be a
`0002_control.sqlite.sql` or a `0002_control.postgresql.sql`, for what only one of them can say.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from tackroom.core.errors import StoreError, StoreUnavailable

T = TypeVar("T")
Dialect = Literal["sqlite", "postgresql"]
# How long to wait for a database that is restarting, so that a result in hand is not lost.
RETRY_SECONDS = 60
_MIGRATIONS = Path(__file__).with_name("migrations")


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Transaction(Protocol):
    def execute(self, sql: str, parameters: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


class Locks(Protocol):
    def hold(self, session: str) -> AbstractAsyncContextManager[None]:
        """Raises `SessionBusy` if it has a driver."""

    def is_held(self, session: str) -> bool: ...

    def fence(self, transaction: Transaction) -> None:
        """Raises if this task drives a session that has since been given to another."""


class Database(Protocol):
    """`poll_seconds` is how long a watcher may rely on `listen` alone."""

    poll_seconds: float

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def transaction(self) -> AbstractContextManager[Transaction]: ...

    async def run_with_retry(self, work: Callable[[], T]) -> T:
        """Do it without holding up the event loop, and again if the database was away. It must bear repeating."""

    def listen(self, heard: Callable[[str], None]) -> AbstractContextManager[None]:
        """`heard` may be called, on any thread, with the id of a session that has news, or with "" for any."""

    def may_have_news(self, session: str, after: int) -> bool:
        """For a driver's look at its own session, which should cost nothing while nothing happens."""

    async def sync(self) -> None:
        """Return once all that was committed would survive a power cut."""

    def exclude_writers(self, transaction: Transaction, table: str) -> None:
        """Until the transaction ends."""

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


def migrations(dialect: Dialect, version: int, label: str) -> list[tuple[int, str]]:
    """Those after `version`, each with its number."""
    shared = sorted(path for path in _MIGRATIONS.glob("*.sql") if len(path.suffixes) == 1)
    if version > len(shared):
        raise StoreError(
            f"{label} has format {version}, and this tackroom reads up to {len(shared)}. "
            "Upgrade tackroom to open it. It is left as it is."
        )
    return [
        (number, "".join(each.read_text() for each in (path, path.with_suffix(f".{dialect}.sql")) if each.exists()))
        for number, path in enumerate(shared[version:], start=version + 1)
    ]
