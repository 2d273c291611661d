"""Telling Temporal of the wakes that the store's transactions have left. Every worker does, and twice is harmless."""

import asyncio
import logging
import random
import time
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from tackroom.core.errors import StoreError
from tackroom.fleet.connection import queue_of
from tackroom.fleet.workflows import HEARTBEAT, SESSION, WAKE
from tackroom.journal.storage.epochs import IS_HELD
from tackroom.journal.storage.store import Store

_AT_ONCE = 50
_SWEEP_SECONDS = 60
_OVERDUE = f"""
INSERT INTO wakes (session) SELECT due FROM (
    SELECT id FROM sessions WHERE status IN ('running', 'ready', 'waiting')
    AND id IN (SELECT COALESCE(root, id) FROM sessions WHERE status IN ('running', 'ready') OR wake_at <= ?)
    UNION SELECT session FROM orders WHERE failure IS NULL
    UNION SELECT id FROM served WHERE todo IS NOT NULL
) AS found (due)
WHERE NOT EXISTS (SELECT 1 FROM drivers WHERE session = due AND {IS_HELD})
AND NOT EXISTS (SELECT 1 FROM served WHERE id = due AND held IS NOT NULL)
ON CONFLICT DO NOTHING
"""
_DUE = f"""
SELECT session, times, COALESCE(
    (SELECT pool FROM sessions WHERE id = session),
    (SELECT pool FROM orders WHERE orders.session = wakes.session),
    (SELECT pool FROM served WHERE id = session))
FROM wakes LIMIT {_AT_ONCE}
"""


async def sweep(store: Store) -> None:
    """Temporal may have lost a workflow, or the database been restored. So what is due and undriven is woken again."""
    while True:
        with suppress(StoreError):
            await store.database.run_with_retry(lambda: store.database.query(_OVERDUE, (time.time(),)))
        await asyncio.sleep(_SWEEP_SECONDS * random.uniform(0.5, 1.5))


async def relay(store: Store, client: Client, heartbeat_seconds: float) -> None:
    database = store.database

    async def tell(session: str, times: int, pool: str | None) -> None:
        if pool:
            name = f"tackroom/{session}"
            memo = {HEARTBEAT: heartbeat_seconds}
            await client.start_workflow(
                SESSION, session, id=name, task_queue=queue_of(pool), start_signal=WAKE, memo=memo
            )
        sql = "DELETE FROM wakes WHERE session = ? AND times = ?"
        await database.run_with_retry(lambda: database.query(sql, (session, times)))

    with store.watching("wakes") as news:
        while True:
            try:
                due = await database.run_with_retry(lambda: database.query(_DUE))
                async with asyncio.TaskGroup() as group:
                    for row in due:
                        group.create_task(tell(*row))
            except* (RPCError, StoreError) as errors:
                logging.getLogger("tackroom").warning("cannot wake sessions: %s", errors.exceptions[0])
                due = []
            if not due:
                await news()
                # Whichever worker looks first does it, and the others then find nothing.
                await asyncio.sleep(random.uniform(0, 0.05))
