"""A session in a format for elsewhere."""

import json
from collections.abc import Iterable

from tackroom.journal.bundle import lines_of
from tackroom.journal.storage.store import Store
from tackroom.record.record import Record
from tackroom.sessions.records.lookup import result_in


async def exported(store: Store, record: Record, form: str) -> Iterable[bytes]:
    if form == "jsonl":
        return lines_of(record.chains)
    if form == "atif":
        from tackroom.record.atif import trajectory

        return [json.dumps(trajectory(record), indent=2).encode() + b"\n"]
    from tackroom.record.page.overview import page_of
    from tackroom.record.page.rendering import render

    # Only this machine can tell a session that is running from one whose driver has died.
    return [render(page_of(record, (await result_in(store, record)).status)).encode()]
