"""One session's journal, with its state kept folded.

Any process may append. An event's place is its key, so of two writers one wins; the other takes in what it missed,
checks its events against the new state, and tries again. An event is folded only once it is stored, and in the form in
which it was stored, so the live state is always the one that a new process would fold.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Self

from tackroom.core.errors import StoreError
from tackroom.journal import codec
from tackroom.journal.events import Entry, Event, Started
from tackroom.journal.state import fold
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store

# A listener gets each entry just before it is folded, so that it can still look up the call that the entry ends.
Listener = Callable[[Entry, State], object]
Redact = Callable[[str], str] | None


class Journal:
    """An open journal: it appends a session's events, and keeps `state` up to date with them."""

    def __init__(self, store: Store, session: str, row: codec.Row, listener: Listener | None) -> None:
        first = codec.decode(row, session, session)
        self.store = store
        self._salt_key = codec.salt_key_of(row)
        self.state = fold.begin(session, first)
        self.listener = listener
        # Requests are made from what is stored, so what this takes out reaches no model either.
        self.redact: Redact = None
        self.head = first
        self._lock = asyncio.Lock()
        if listener:
            listener(first, self.state)

    @classmethod
    async def create(
        cls,
        store: Store,
        session: str,
        started: Started,
        *rest: Event,
        listener: Listener | None = None,
        redact: Redact = None,
    ) -> Self:
        """Start the journal of a new session."""
        batch = _encode_batch(
            session, events=(started, *rest), seq=0, previous=session, at=_now(), redact=redact, started=started
        )
        if not await store.append(fold.begin(session, batch[0][1]), batch):
            raise StoreError(f"There is already a session {session}. Run the command again.")
        journal = cls(store, session, batch[0][0], listener)
        journal.redact = redact
        for _, entry in batch[1:]:
            journal._fold(entry)
        return journal

    @classmethod
    async def copy(cls, store: Store, session: str, entries: Sequence[Entry], last: Event) -> Self:
        """A new chain of another session's events, and one more. The copies count in no ledger and no list."""
        started = entries[0].event
        rows = list[codec.Row]()
        previous = session
        assert isinstance(started, Started)
        for seq, (at, event) in enumerate([*((each.at, each.event) for each in entries), (_now(), last)], start=1):
            rows.append(codec.encode(event, seq, at, previous, salted=_may_be_in_record(started)))
            previous = rows[-1].hash
        journal = cls.of(store, session, rows)
        await store.insert(journal.state, rows)
        return journal

    @classmethod
    async def open(cls, store: Store, session: str, listener: Listener | None = None) -> Self:
        """Read a session's journal from the store."""
        return cls.of(store, session, await store.read(session), listener)

    @classmethod
    def of(cls, store: Store, session: str, rows: Sequence[codec.Row], listener: Listener | None = None) -> Self:
        """A journal of rows that were already read."""
        if not rows:
            raise StoreError(f"Session {session} has no events: it was pruned, or the journal is damaged.")
        journal = cls(store, session, rows[0], listener)
        for row in rows[1:]:
            journal.fold_row(row)
        return journal

    def fold_row(self, row: codec.Row) -> None:
        """Fold the row that follows the head, which was already read."""
        self._fold(codec.decode(row, self.state.id, self.head.hash))

    async def catch_up(self) -> bool:
        """Fold what other writers have appended, and say whether there was any."""
        async with self._lock:
            return await self._catch_up()

    async def append(self, *events: Event, sync: bool = False, only_after: Entry | None = None) -> bool:
        """Append the events together. With `only_after`, do so only if nothing has followed that entry."""
        async with self._lock:
            while True:
                if only_after and only_after is not self.head:
                    return False
                now = _now()
                fold.check(self.state, events, now)
                batch = _encode_batch(
                    session=self.state.id,
                    events=events,
                    seq=self.head.seq,
                    previous=self.head.hash,
                    at=now,
                    redact=self.redact,
                    started=self.state.started,
                    salt_key=self._salt_key,
                )
                if await self.store.append(self.state, batch):
                    break
                await self._catch_up()
            for _, entry in batch:
                self._fold(entry)
        if sync:
            await self.store.sync()
        return True

    async def _catch_up(self) -> bool:
        rows = await self.store.read(self.state.id, self.head.seq)
        for row in rows:
            self.fold_row(row)
        return bool(rows)

    def _fold(self, entry: Entry) -> None:
        try:
            if self.listener:
                self.listener(entry, self.state)
        finally:
            fold.apply(self.state, entry)
            self.head = entry


def _may_be_in_record(started: Started) -> bool:
    """Whether its events may be in a repository's record. Their content is then kept apart, whatever `record` says."""
    return started.lineage is not None or (started.base is not None and started.base.kind != "folder")


def _now() -> float:
    return round(time.time(), 3)


def _encode_batch(
    session: str,
    events: tuple[Event, ...],
    seq: int,
    previous: str,
    at: float,
    redact: Redact,
    started: Started,
    salt_key: str = "",
) -> list[tuple[codec.Row, Entry]]:
    batch = []
    for place, event in enumerate(events, start=seq + 1):
        row = codec.encode(
            event, place, at=at, previous=previous, redact=redact, salted=_may_be_in_record(started), salt_key=salt_key
        )
        batch.append((row, codec.decode(row, session, previous)))
        previous = row.hash
    return batch
