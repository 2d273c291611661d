"""`worker`, in a fleet: its parts put together."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tackroom.api.runnable import Runnable
from tackroom.cli import options as o
from tackroom.cli.render.output import Printer, print_json
from tackroom.control.plane import ControlPlane
from tackroom.control.scheduling.runner import run_on_worker
from tackroom.core.errors import UsageError
from tackroom.core.util.signals import on_signals
from tackroom.fleet.runner import run_submitted
from tackroom.runtime.open_file_limit import allow_many_files
from tackroom.sessions.opening import require_fleet_extra
from tackroom.sessions.storage.cache_expiry import keep_expiring

# A command that reads a session's snapshots holds no lock, and has at least this long.
_SHORTEST_EXPIRY_SECONDS = 60


def work_for_fleet(
    agents: Sequence[Runnable[Any]],
    pools: Sequence[str],
    concurrency: int,
    drain: float,
    heartbeat: float,
    cache_expiry: float,
    metrics: str | None,
    *,
    as_json: bool,
) -> None:
    require_fleet_extra("temporalio", "prometheus_client")
    from tackroom.fleet.connection import connect
    from tackroom.fleet.worker import SHORTEST_HEARTBEAT, Worker

    if not SHORTEST_HEARTBEAT.total_seconds() <= heartbeat <= 3600:
        raise UsageError("--heartbeat must be from 1s to 1h. Give such as 30s.")
    if cache_expiry < _SHORTEST_EXPIRY_SECONDS:
        raise UsageError("--cache-expiry must be 1m or more. Give such as 6h.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    allow_many_files()
    store = o.open_store()
    programs = [agent._binding.spec for agent in agents]
    pools = list(dict.fromkeys([*pools, *(spec.config.workers for spec in programs)])) or ["default"]
    plane = ControlPlane(store)

    async def run_session(session: str, is_last_try: bool) -> None:
        if row := await plane.db.sessions.get(session):
            await run_on_worker(plane, row, worker.shutdown.is_set)
        else:
            await run_submitted(store, session, programs, worker.shutdown.is_set, is_last_try)

    def announce() -> None:
        Printer(stderr=as_json).line(f"Working for {', '.join(pools)}, {concurrency} sessions at once.")
        if as_json:
            print_json({"pools": pools}, indent=None)

    async def work() -> None:
        loop = asyncio.get_running_loop()
        # With takeovers, it runs up to twice its concurrency.
        loop.set_default_executor(ThreadPoolExecutor(2 * concurrency * len(pools) + 4))
        on_signals("SIGTERM SIGINT", lambda _: worker.shutdown.set())
        expiring = asyncio.create_task(keep_expiring(store, cache_expiry))
        try:
            await worker.run(await connect(), drain, heartbeat, announce)
        finally:
            expiring.cancel()

    worker = Worker(store, run_session, pools, concurrency)
    if metrics:
        worker.metrics.serve(metrics)
    o.wait(work())
    Printer(stderr=as_json).line("Stopped. Other workers go on with what was running.")
