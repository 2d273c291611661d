"""What every `with_*.py` runs. Its arguments are the server's address, the number of sessions and the steps of each."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

URL, SESSIONS, STEPS = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
INSTRUCTIONS = "Look things up."
# Far enough that no client's own limit on turns ends a run.
LIMIT = 10 * STEPS


async def look_up(n: int) -> str:
    """Look up a record."""
    return f"{n:8}".ljust(1024, "x")


def openai_transport() -> Any:
    """The OpenAI SDK advises aiohttp for concurrency. One session keeps the default, which starts sooner."""
    from openai import DefaultAioHttpClient

    return DefaultAioHttpClient() if SESSIONS > 1 else None


async def drive(run: Callable[[str], Awaitable[object]]) -> None:
    """`run` takes a session's name, which is also its task. Many sessions are timed, after one that loads all code."""
    assert await run("first") == "Done."
    if SESSIONS > 1:
        began = time.monotonic()
        answers = await asyncio.gather(*(run(f"session-{n}") for n in range(SESSIONS)))
        print(time.monotonic() - began)
        assert set(answers) == {"Done."}, set(answers)
