"""`Repository`: what the control plane's repositories share.

On PostgreSQL other requests run between any two awaits, as other replicas always do. So whatever a change depends on is
checked inside `_transact`, and not before it. Nothing here is retried: the caller hears at once that the store is down.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tackroom.journal.storage.database import Transaction
from tackroom.journal.storage.store import Store

T = TypeVar("T")


class Repository:
    """The base of a repository."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._database = store.database

    async def _execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Run one statement, and give how many rows it changed. It is on disk only after the next sync."""
        return await self._database.write(lambda transaction: transaction.execute(sql, parameters).rowcount)

    async def _transact(self, work: Callable[[Transaction], T]) -> T:
        """Run a change, with its checks and its audit entry, as one transaction. It is on disk when this returns.

        These take turns, so what one has checked still holds when it commits. The lock is not the audit log's, which
        an append takes last: taking that first could deadlock with one.
        """

        def in_turn(transaction: Transaction) -> T:
            transaction.execute("UPDATE switches SET value = value WHERE name = 'control'")
            return work(transaction)

        result = await self._database.write(in_turn)
        await self._store.sync()
        return result


def exists(transaction: Transaction, sql: str, *parameters: Any) -> bool:
    """Whether the query has a row."""
    return bool(transaction.execute(sql, parameters).fetchall())
