"""Passing the outbox of wakes on to Temporal. Every worker does, and twice is harmless."""

import asyncio
import logging
import random
from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client
from temporalio.service import RPCError

from tackroom.core.errors import StoreError
from tackroom.fleet.connection import queue_of
from tackroom.fleet.storage import Wake, WakeOutbox
from tackroom.fleet.workflows import HEARTBEAT, SESSION, WAKE
from tackroom.journal.storage.store import Store

_SWEEP_SECONDS = 60
# A takeover needs a workflow task, and one that went to a frozen worker is given to another only after this long.
_WORKFLOW_TASK_TIMEOUT = timedelta(seconds=4)


async def sweep(store: Store) -> None:
    """Keep waking what is due and not running: Temporal may have lost a workflow, or the database been restored."""
    outbox = WakeOutbox(store.database)
    while True:
        with suppress(StoreError):
            await outbox.add_overdue()
        await asyncio.sleep(_SWEEP_SECONDS * random.uniform(0.5, 1.5))


async def relay(store: Store, client: Client, heartbeat_seconds: float) -> None:
    """Keep signalling the workflow of each session in the outbox, which starts it if need be."""
    outbox = WakeOutbox(store.database)

    async def deliver(wake: Wake) -> None:
        if wake.pool:
            await client.start_workflow(
                SESSION,
                wake.session,
                id=f"tackroom/{wake.session}",
                task_queue=queue_of(wake.pool),
                start_signal=WAKE,
                task_timeout=_WORKFLOW_TASK_TIMEOUT,
                memo={HEARTBEAT: heartbeat_seconds},
            )
        await outbox.remove(wake)

    with store.watching("wakes") as news:
        while True:
            try:
                pending = await outbox.pending()
                async with asyncio.TaskGroup() as group:
                    for wake in pending:
                        group.create_task(deliver(wake))
            except* (RPCError, StoreError) as errors:
                logging.getLogger("tackroom").warning("cannot wake sessions: %s", errors.exceptions[0])
                pending = []
            if not pending:
                await news()
                # Whichever worker looks first does it, and the others then find nothing.
                await asyncio.sleep(random.uniform(0, 0.05))
