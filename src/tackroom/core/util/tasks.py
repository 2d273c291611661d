"""Helpers for cancelling asyncio tasks."""

import asyncio
from typing import Any


async def cancel_and_wait(*tasks: asyncio.Future[Any]) -> None:
    """Cancel the tasks and wait for them. What they raise is dropped, so take any result that matters first."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def raise_if_cancelled() -> None:
    """Raise if the current task is being cancelled.

    A sandbox's command that is cancelled returns what it has printed, which must not pass for its result.
    """
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError
