"""A worker: it drives the sessions that Temporal gives it, and hands them on when it leaves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from tackroom.core.errors import SessionBusy
from tackroom.fleet import workflows
from tackroom.fleet.connection import queue_of
from tackroom.fleet.metrics import Metrics
from tackroom.fleet.relay import relay
from tackroom.journal.epochs import as_scheduled
from tackroom.journal.store import Store
from tackroom.runtime.workspace import release_workspace

TakeUp = Callable[[str], Awaitable[None]]

_BEAT = timedelta(seconds=2)
# How soon to look again at a session that a program drives by itself, in case that program dies.
_LOOK_AGAIN_SECONDS = 5.0


class Worker:
    """`concurrency` is for each pool. `take_up` must stop between two steps once `leaving` is set."""

    def __init__(self, store: Store, take_up: TakeUp, pools: Sequence[str], concurrency: int) -> None:
        self._store, self._take_up, self._pools, self._concurrency = store, take_up, pools, concurrency
        self._driving: dict[str, asyncio.Task[None]] = {}
        self.leaving = asyncio.Event()
        self.metrics = Metrics(lambda: len(self._driving))

    async def run(self, client: Client, drain_seconds: float, on_ready: Callable[[], None]) -> None:
        """Until `leaving` is set and its sessions are handed on."""
        async with AsyncExitStack() as stack:
            relaying = asyncio.create_task(relay(self._store, client))
            stack.callback(relaying.cancel)
            workers = [self._worker_for(client, pool, drain_seconds) for pool in self._pools]
            running = [asyncio.create_task(worker.run()) for worker in workers]
            on_ready()
            leaving = asyncio.create_task(self.leaving.wait())
            ended, _ = await asyncio.wait([relaying, leaving, *running], return_when=asyncio.FIRST_COMPLETED)
            self.leaving.set()
            await asyncio.gather(*(worker.shutdown() for worker in workers))
            for task in ended:
                task.result()

    def _worker_for(self, client: Client, pool: str, drain_seconds: float) -> TemporalWorker:
        return TemporalWorker(
            client,
            task_queue=queue_of(pool),
            workflows=[workflows.Session],
            activities=[self._drive],
            workflow_runner=UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=_BEAT,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds),
            # A history is a few events long. With none kept here, no session waits for this worker after its death.
            max_cached_workflows=0,
        )

    @activity.defn(name=workflows.DRIVE)
    async def _drive(self, session: str) -> float | None:
        # This worker may have been given up for dead, and now gets the session again. Both would use one folder.
        while earlier := self._driving.get(session):
            earlier.cancel()
            await _beating(earlier)
        with as_scheduled():
            task = self._driving[session] = asyncio.create_task(self._stretch(session))
        task.add_done_callback(lambda _: self._driving.pop(session))
        self.metrics.takeovers.inc(activity.info().attempt > 1)
        try:
            await _beating(task)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
        if task.cancelled():
            return 0
        if isinstance(task.exception(), SessionBusy):
            return _LOOK_AGAIN_SECONDS
        if error := task.exception():
            self.metrics.failures.inc()
            raise error
        return await self._pause_for(session)

    async def _stretch(self, session: str) -> None:
        with self.metrics.stretches.time():
            await self._take_up(session)
        # Its next stretch may be on any worker, so files kept here would only fill the disk.
        for member in await self._store.index.tree(session):
            await release_workspace(self._store.home, member)

    async def _pause_for(self, session: str) -> float | None:
        """The store says whether there is more to do, whatever the stretch itself could record."""
        index = self._store.index
        if await index.is_unfinished(session):
            return 1.0
        moment = await index.wake_at(session)
        return None if moment is None else max(moment - time.time(), 1.0)


async def _beating(task: asyncio.Task[None]) -> None:
    while not (await asyncio.wait([task], timeout=_BEAT.total_seconds() / 2))[0]:
        activity.heartbeat()
