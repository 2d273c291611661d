"""A control plane's life: its chores run beside the requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from tackroom.control import notices, oversight, triggers
from tackroom.control.organisation import Organisation, read_organisation
from tackroom.control.plane import Plane, log
from tackroom.control.scheduler import Scheduler, drain
from tackroom.core.errors import SessionBusy, UsageError

_AGAIN_SECONDS = 5


@asynccontextmanager
async def running(plane: Plane, policy: Path | None) -> AsyncIterator[None]:
    organisation = read_organisation(policy) if policy else Organisation()
    # Every session's git work has a thread, so that a request never waits behind them.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(plane.concurrency + 16))
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(plane.store.locks.hold("server"))
        except SessionBusy:
            raise UsageError(
                f"Another server uses {plane.store.home}. Stop it, or set another TACKROOM_HOME."
            ) from None
        await oversight.adopt(plane, organisation)
        chores: list[Callable[[], Awaitable[None]]] = [Scheduler(plane).run]
        chores += [
            partial(chore, plane) for chore in (triggers.keep_fetching, triggers.keep_time, notices.keep_sending)
        ]
        chores += [partial(oversight.follow_policy, plane, policy)] if policy else []
        tasks = [asyncio.create_task(_kept_up(plane, chore)) for chore in chores]
        try:
            yield
        finally:
            await drain(plane, 0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await plane.store.sync()


async def _kept_up(plane: Plane, chore: Callable[[], Awaitable[None]]) -> None:
    """A full disk or a bug must not end a chore for good while the server goes on answering."""
    while not plane.draining:
        try:
            await chore()
        except Exception:
            log.exception("a chore failed, and starts again")
            await asyncio.sleep(_AGAIN_SECONDS)
