"""A server's background tasks, which run beside the requests, and the deployment mode, which decides one of them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from tackroom.control import admin, notifications
from tackroom.control.auth import oidc
from tackroom.control.forge.worker import keep_working
from tackroom.control.plane import ControlPlane, log
from tackroom.control.policy.organisation import read_organisation
from tackroom.control.projects.old_branches import keep_deleting_old_branches
from tackroom.control.scheduling import schedules, webhooks
from tackroom.control.scheduling.scheduler import Scheduler, drain
from tackroom.control.sessions.indexing import keep_indexing
from tackroom.core.errors import SessionBusy, StoreError, UsageError
from tackroom.core.frozen import frozen
from tackroom.sessions.storage import cache_expiry

_RESTART_SECONDS = 2
BackgroundTask = Callable[[ControlPlane], Awaitable[None]]


class Deployment(Protocol):
    """Where a server's sessions run. The command chooses it once, and nothing else asks which it is."""

    async def prepare(self, plane: ControlPlane, stack: AsyncExitStack) -> None:
        """Check what the deployment needs. What it enters on the stack lasts as long as the server."""

    async def run(self, plane: ControlPlane) -> None:
        """The deployment's own background task."""


@frozen
class SingleServer:
    """The store's only server, which runs its sessions itself."""

    concurrency: int

    async def prepare(self, plane: ControlPlane, stack: AsyncExitStack) -> None:
        try:
            await stack.enter_async_context(plane.store.locks.hold("server"))
        except SessionBusy:
            raise UsageError("Another server uses this store. Stop it, or set another TACKROOM_HOME.") from None

    async def run(self, plane: ControlPlane) -> None:
        await Scheduler(plane, self.concurrency).run()


@frozen
class FleetReplica:
    """One of any number of servers, whose sessions a fleet's workers run."""

    # Given a pool's name, says what is wrong with its workers, if anything.
    check_workers: Callable[[str], Awaitable[str | None]]

    async def prepare(self, plane: ControlPlane, stack: AsyncExitStack) -> None:
        if problem := await self.check_workers("default"):
            log.warning("%s", problem)

    async def run(self, plane: ControlPlane) -> None:
        await admin.follow_stored_policy(plane)


@asynccontextmanager
async def running(
    plane: ControlPlane, deployment: Deployment, policy: Path | None, oidc_max_age: float
) -> AsyncIterator[None]:
    """Run the background tasks for the length of the block. With no policy file, the one last adopted holds."""
    organisation = read_organisation(policy) if policy else None
    loop = asyncio.get_running_loop()
    # A server that lacks its key must fail now, and not at its first secret.
    plane.keys.derived("a trial")
    functions: list[BackgroundTask] = [
        keep_indexing,
        deployment.run,
        schedules.keep_fetching,
        schedules.keep_firing,
        webhooks.keep_delivering,
        notifications.keep_sending,
        keep_working,
        keep_deleting_old_branches,
        partial(oidc.keep_expiring, max_age=oidc_max_age),
    ]
    if plane.store.shared:
        functions.append(lambda plane: cache_expiry.keep_expiring(plane.store))
    if policy:
        functions.append(partial(admin.follow_policy_file, path=policy))

    def on_news(session: str) -> None:
        loop.call_soon_threadsafe(plane.events.notify_watchers, session)

    async with AsyncExitStack() as stack:
        await deployment.prepare(plane, stack)
        stack.enter_context(plane.store.database.listen(on_news))
        await admin.load_policy(plane)
        await admin.adopt_policy(plane, organisation or plane.organisation)
        tasks = [asyncio.create_task(_supervise(plane, function)) for function in functions]
        try:
            yield
        finally:
            await drain(plane, 0)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await plane.store.sync()


async def _supervise(plane: ControlPlane, function: BackgroundTask) -> None:
    """Restart a task that fails. A full disk or a bug must not end it for good while the server goes on answering."""
    while not plane.runs.draining:
        try:
            try:
                await function(plane)
            except* StoreError as errors:
                log.error("a background task waits for the store: %s", errors.exceptions[0])
        except Exception:
            log.exception("a background task failed, and starts again")
        await asyncio.sleep(_RESTART_SECONDS)
