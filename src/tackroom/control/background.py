"""A server's background tasks, which run beside the requests."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from tackroom.control import admin, notifications
from tackroom.control.auth import oidc
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.organisation import read_organisation
from tackroom.control.scheduling import triggers
from tackroom.control.scheduling.scheduler import drain, schedule
from tackroom.core.errors import SessionBusy, StoreError, UsageError

_AGAIN_SECONDS = 2
BackgroundTask = Callable[[ControlPlane], Awaitable[None]]


@asynccontextmanager
async def running(plane: ControlPlane, policy: Path | None, oidc_max_age: float) -> AsyncIterator[None]:
    """With no file, the policy that was last adopted holds."""
    organisation = read_organisation(policy) if policy else None
    loop = asyncio.get_running_loop()
    # A server that lacks its key must fail now, and not at its first secret.
    plane.keys.derived("a trial")
    # Every session's git work has a thread, so that a request never waits behind them.
    loop.set_default_executor(ThreadPoolExecutor(plane.concurrency + 16))
    task_functions: list[BackgroundTask] = [triggers.keep_fetching, triggers.keep_time, notifications.keep_sending]
    task_functions.append(partial(oidc.keep_expiring, max_age=oidc_max_age))
    task_functions += [partial(admin.follow_policy, path=policy)] if policy else []
    async with AsyncExitStack() as stack:
        if plane.check_workers:
            task_functions.append(admin.follow_stored_policy)
            if note := await plane.check_workers("default"):
                log.warning("%s", note)
        else:
            task_functions.append(schedule)
            try:
                await stack.enter_async_context(plane.store.locks.hold("server"))
            except SessionBusy:
                raise UsageError("Another server uses this store. Stop it, or set another TACKROOM_HOME.") from None

        def heard(session: str) -> None:
            loop.call_soon_threadsafe(plane.notify_watchers, session)

        stack.enter_context(plane.store.database.listen(heard))
        admin.recall_policy(plane)
        await admin.adopt(plane, organisation or plane.organisation)
        tasks = [asyncio.create_task(_kept_up(plane, task_function)) for task_function in task_functions]
        try:
            yield
        finally:
            await drain(plane, 0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await plane.store.sync()


async def _kept_up(plane: ControlPlane, task_function: BackgroundTask) -> None:
    """A full disk or a bug must not end a chore for good while the server goes on answering."""
    while not plane.draining:
        try:
            try:
                await task_function(plane)
            except* StoreError as errors:
                log.error("a chore waits for the store: %s", errors.exceptions[0])
        except Exception:
            log.exception("a chore failed, and starts again")
        await asyncio.sleep(_AGAIN_SECONDS)
