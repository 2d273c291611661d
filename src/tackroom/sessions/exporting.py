"""A session in a format for elsewhere."""

from collections.abc import Iterable

from tackroom.journal.bundle import lines_of
from tackroom.journal.store import Store
from tackroom.record.record import Record


async def exported(store: Store, record: Record, form: str) -> Iterable[bytes]:
    if form == "jsonl":
        return lines_of(record.chains)
    raise NotImplementedError
