"""Running a model's SQL.

Each call gets a process of its own. SQLite's limit on memory is one for a whole process, and a single function call
can outlast its interrupts, so only there do the limits hold.
"""

import asyncio
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tackroom.core.retrieval import SqlOutcome

SECONDS = 10.0
_WORKER = Path(__file__).with_name("worker.py")


async def run_sql(query: str, pages: Sequence[str], room: int, *, seconds: float = SECONDS) -> SqlOutcome:
    if sys.platform == "win32":
        return SqlOutcome("This tool does not run on Windows, which cannot confine its process. Do without it.", True)
    library = importlib.util.find_spec("apsw")
    assert library and library.origin, "apsw is a dependency"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-I", "-S", "-B", _WORKER, Path(library.origin).parents[1]),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=_bare_environment(),
        start_new_session=True,
    )
    request = "\n".join([json.dumps({"query": query, "room": room, "seconds": seconds}), *pages])
    try:
        async with asyncio.timeout(seconds):
            output, errors = await process.communicate(request.encode())
    except TimeoutError:
        return SqlOutcome(f"Stopped after {seconds:g} s. Nothing was changed. Do less at once, or add an index.", True)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        return SqlOutcome(f"SQLite ended early ({cause}). Nothing was changed.", True)
    answer = json.loads(output)
    return SqlOutcome(answer["text"], answer["failed"], dict(answer["pages"]))


def _bare_environment() -> dict[str, str]:
    """All of the environment that the worker gets: some Pythons cannot start without it."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
