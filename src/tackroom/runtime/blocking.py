"""Running blocking git and disk work in a thread, off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from tackroom.core.errors import GitError

T = TypeVar("T")


async def off_loop(
    work: Callable[[], T], on_cancel: Callable[[], None] = lambda: None, executor: Executor | None = None
) -> T:
    """Run `work` in a thread, and return its result.

    A thread cannot be stopped, so a cancellation waits for it, and what follows never overlaps it.
    """
    running = asyncio.get_running_loop().run_in_executor(executor, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        on_cancel()
        await asyncio.gather(running, return_exceptions=True)
        raise
    except OSError as error:
        raise GitError(f"The files cannot be read or written: {error}. Check free space and permissions.") from error
