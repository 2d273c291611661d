"""The token deltas of model requests, kept so that a reader in any process can follow a reply as it is written.

They are no part of the journal, and nothing is decided by them. A finished reply's text is read from the journal.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.journal.storage.database import Database, Transaction

DeltaKind = Literal["reasoning", "text"]


@frozen
class Delta:
    """Some of a request's text or reasoning. `stop` counts the characters of its kind, up to and with these."""

    kind: DeltaKind
    stop: int
    text: str


class Deltas:
    """The repository of deltas. A request is named by the place of its `request_started` event."""

    def __init__(self, database: Database, announce: Callable[[str], None]) -> None:
        self._database = database
        self._announce = announce

    async def add(self, session: str, request: int, deltas: Sequence[Delta]) -> None:
        await self._database.write(lambda transaction: _insert(transaction, session, request, deltas))
        self._announce(session)

    async def replace(self, session: str, request: int, deltas: Sequence[Delta]) -> None:
        """Put these in the place of all of a request's deltas."""

        def write(transaction: Transaction) -> None:
            transaction.execute("DELETE FROM deltas WHERE session = ? AND request = ?", (session, request))
            _insert(transaction, session, request, deltas)

        await self._database.write(write)

    async def after(self, session: str, request: int, kind: DeltaKind, known: int) -> str:
        """What a request has streamed of one kind, but for the first `known` characters."""
        sql = (
            "SELECT stop, content FROM deltas WHERE session = ? AND request = ? AND kind = ? AND stop > ? ORDER BY stop"
        )
        parts = []
        for stop, content in await self._database.fetch(sql, (session, request, kind, known), retry=True):
            # Rows overlap where a write landed and was then made again.
            parts.append(content.decode()[known - stop :])
            known = stop
        return "".join(parts)


def _insert(transaction: Transaction, session: str, request: int, deltas: Sequence[Delta]) -> None:
    rows = [(session, request, each.kind, each.stop, each.text.encode(errors="replace")) for each in deltas]
    transaction.executemany("INSERT INTO deltas VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows)
