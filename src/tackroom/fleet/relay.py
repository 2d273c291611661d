"""Telling Temporal of the wakes that the store's transactions have left. Every worker does, and twice is harmless."""

import asyncio
import logging
import random

from temporalio.client import Client
from temporalio.service import RPCError

from tackroom.core.errors import StoreError
from tackroom.fleet.connection import queue_of
from tackroom.fleet.workflows import SESSION, WAKE
from tackroom.journal.store import Store

_AT_ONCE = 50
_DUE = f"""
SELECT session, times, COALESCE(
    (SELECT pool FROM sessions WHERE id = session),
    (SELECT pool FROM orders WHERE orders.session = wakes.session),
    (SELECT pool FROM served WHERE id = session))
FROM wakes LIMIT {_AT_ONCE}
"""


async def relay(store: Store, client: Client) -> None:
    database = store.database

    async def tell(session: str, times: int, pool: str | None) -> None:
        if pool:
            name = f"tackroom/{session}"
            await client.start_workflow(SESSION, session, id=name, task_queue=queue_of(pool), start_signal=WAKE)
        sql = "DELETE FROM wakes WHERE session = ? AND times = ?"
        await database.patiently(lambda: database.query(sql, (session, times)))

    with store.watching("wakes") as news:
        while True:
            try:
                due = await database.patiently(lambda: database.query(_DUE))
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
