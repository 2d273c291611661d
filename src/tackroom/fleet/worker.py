"""A worker: it runs the sessions that Temporal gives it, and hands them on when it leaves."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner
from temporalio.worker import Worker as TemporalWorker

from tackroom.core.errors import SessionBusy, UsageError
from tackroom.fleet import liveness, workflows
from tackroom.fleet.connection import queue_of
from tackroom.fleet.relay import relay, sweep
from tackroom.fleet.slots import PoolSlots
from tackroom.journal.storage.epochs import Epochs, as_scheduled
from tackroom.journal.storage.store import Store
from tackroom.runtime.workspace.lifecycle import release_workspace

_RUN_BUCKETS = (1, 10, 60, 600, 3600)


class WorkerMetrics:
    """A worker's Prometheus metrics. A run lasts until its session waits or ends."""

    def __init__(self, running: Callable[[], float]) -> None:
        registry = CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)
        Gauge("tackroom_worker_sessions", "Sessions that are running.", registry=registry).set_function(running)
        self.run_seconds = Histogram(
            "tackroom_worker_stretch_seconds", "Until a session waits or ends.", buckets=_RUN_BUCKETS, registry=registry
        )
        self.takeovers = Counter("tackroom_worker_takeovers", "Runs that another attempt left.", registry=registry)
        self.failures = Counter("tackroom_worker_failures", "Runs that must be tried again.", registry=registry)

    def serve(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        try:
            start_http_server(int(port), host.strip("[]") or "127.0.0.1", self._registry)
        except (OSError, ValueError, OverflowError) as error:
            raise UsageError(f"Cannot serve metrics at {address}: {error}. Give a free HOST:PORT.") from None


# It gets a session, and whether to give up on it if this machine cannot run it either.
RunSession = Callable[[str, bool], Awaitable[None]]
_ATTEMPTS = 4

# How long Temporal waits for a worker's activities after the worker has ended their runs.
_GRACE = timedelta(seconds=10)
# The shortest heartbeat. Temporal's client must not hold one back for longer.
SHORTEST_HEARTBEAT = timedelta(seconds=1)
# How soon to look again at a session that a program or another worker runs, in case that dies.
_LOOK_AGAIN_SECONDS = 5.0


class Worker:
    """Two Temporal workers for each pool. `run_session` must stop between two steps once `shutdown` is set."""

    def __init__(self, store: Store, run_session: RunSession, pools: Sequence[str], concurrency: int) -> None:
        self._store = store
        self._run_session = run_session
        self._pools = pools
        self._concurrency = concurrency
        assert isinstance(store.locks, Epochs)
        self._epochs = store.locks
        self._runs: dict[str, asyncio.Task[None]] = {}
        # By task queue.
        self._slots: dict[str, PoolSlots] = {}
        self.shutdown = asyncio.Event()
        self.metrics = WorkerMetrics(lambda: len(self._runs))

    async def run(
        self, client: Client, drain_seconds: float, heartbeat_seconds: float, on_ready: Callable[[], None]
    ) -> None:
        """Work until `shutdown` is set and its sessions are handed on."""
        async with AsyncExitStack() as stack:
            relaying = asyncio.create_task(relay(self._store, client, heartbeat_seconds))
            stack.callback(relaying.cancel)
            stack.callback(asyncio.create_task(sweep(self._store)).cancel)
            stack.enter_context(liveness.answering_probes(self._store.database, self._still_runs))
            workers = [worker for pool in self._pools for worker in self._workers_for(client, pool, drain_seconds)]
            running = [asyncio.create_task(worker.run()) for worker in workers]
            on_ready()
            shutdown = asyncio.create_task(self.shutdown.wait())
            ended, _ = await asyncio.wait([relaying, shutdown, *running], return_when=asyncio.FIRST_COMPLETED)
            self.shutdown.set()
            await asyncio.gather(self._drain(drain_seconds), *(worker.shutdown() for worker in workers))
            for task in ended:
                task.result()

    async def _drain(self, seconds: float) -> None:
        """Wait for the runs. What has not ended in time is cancelled, and then waited for."""
        for timeout in (seconds, None):
            if runs := list(self._runs.values()):
                for late in (await asyncio.wait(runs, timeout=timeout))[1]:
                    late.cancel()

    def _workers_for(self, client: Client, pool: str, drain_seconds: float) -> list[TemporalWorker]:
        """One for the pool's own task queue, and one for its takeovers."""
        queue = queue_of(pool)
        takeovers = workflows.takeover_queue(queue)
        slots = PoolSlots(self._concurrency)
        self._slots |= {queue: slots, takeovers: slots}
        # A frozen worker's open polls each swallow a task, which then waits for its timeout. So there are few.
        worker = partial(
            TemporalWorker,
            client,
            activities=[self._activity],
            max_concurrent_workflow_task_polls=1,
            max_heartbeat_throttle_interval=SHORTEST_HEARTBEAT,
            graceful_shutdown_timeout=timedelta(seconds=drain_seconds) + _GRACE,
            # A history is a few events long. With none kept here, no session waits for this worker after its death.
            max_cached_workflows=0,
        )
        return [
            worker(
                task_queue=queue,
                workflows=[workflows.Session],
                workflow_runner=UnsandboxedWorkflowRunner(),
                tuner=slots.tuner(for_takeovers=False),
                max_concurrent_activity_task_polls=2,
            ),
            worker(task_queue=takeovers, tuner=slots.tuner(for_takeovers=True), max_concurrent_activity_task_polls=1),
        ]

    @activity.defn(name=workflows.ACTIVITY)
    async def _activity(self, session: str) -> workflows.Outcome:
        """Run the session until it waits or ends, and say when to look at it again."""
        if not (task := await self._run_for(session)):
            return workflows.UnderWay(take_over_after=_LOOK_AGAIN_SECONDS)
        slots = self._slots[activity.info().task_queue]
        slots.attach(task)
        try:
            await _wait_with_heartbeats(task)
        except asyncio.CancelledError:
            # Temporal has given this attempt up. The run goes on, and its epoch says whether it may.
            slots.detach(task)
            raise
        if task.cancelled():
            return workflows.UnderWay(take_over_after=0)
        if isinstance(task.exception(), SessionBusy):
            return _LOOK_AGAIN_SECONDS
        if error := task.exception():
            self.metrics.failures.inc()
            raise error
        return await self._pause_for(session)

    async def _still_runs(self, session: str) -> bool:
        return session in self._runs and await self._epochs.is_ours(session)

    async def _run_for(self, session: str) -> asyncio.Task[None] | None:
        """The session's run on this worker, started if need be. None: another worker is still running it."""
        current = self._runs.get(session)
        if current and await self._epochs.is_ours(session):
            return current
        if await self._epochs.is_held(session) and await liveness.is_running_elsewhere(self._store.database, session):
            return None
        # This worker was replaced, and now gets the session again. Both runs would use one directory.
        while earlier := self._runs.get(session):
            earlier.cancel()
            await _wait_with_heartbeats(earlier)
        attempt = activity.info().attempt
        is_takeover = activity.info().task_queue not in map(queue_of, self._pools)
        self.metrics.takeovers.inc(is_takeover or attempt > 1)
        with as_scheduled():
            task = asyncio.create_task(self._run(session, attempt >= _ATTEMPTS))
        self._runs[session] = task
        task.add_done_callback(lambda _: self._runs.pop(session))
        return task

    async def _run(self, session: str, is_last_try: bool) -> None:
        with self.metrics.run_seconds.time():
            await self._run_session(session, is_last_try)
        # Its next run may be on any worker, so files kept here would only fill the disk.
        for member in await self._store.index.tree(session):
            await release_workspace(self._store.home, member)

    async def _pause_for(self, session: str) -> workflows.Outcome:
        """When to look again. The store says whether there is more to do, whatever the run itself could record."""
        index = self._store.index
        if await index.is_unfinished(session):
            return workflows.UnderWay(take_over_after=0) if self.shutdown.is_set() else 1.0
        moment = await index.wake_at(session)
        return None if moment is None else max(moment - time.time(), 1.0)


async def _wait_with_heartbeats(task: asyncio.Task[None]) -> None:
    """Wait for the task. The pace is the workflow's, which a worker with another setting may have started."""
    silence = activity.info().heartbeat_timeout or SHORTEST_HEARTBEAT
    while not (await asyncio.wait([task], timeout=silence.total_seconds() / workflows.MISSED_BEATS))[0]:
        activity.heartbeat()
