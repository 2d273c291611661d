"""How costs grow: the disk and a resume with a session's steps, and the lists with the number of sessions.

The model is scripted, and in process.
"""

import asyncio
import itertools
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fixtures import copies
from goal import Goal, print_goals
from peers import bare_environment, tackroom_command

from tackroom import Agent, Limits
from tackroom.core.messages import ToolCall
from tackroom.core.model import ModelInfo, ModelRequest, Reply, Usage
from tackroom.journal.storage.store import Store
from tackroom.testing import ScriptedModel, call

SHORT, LONG = 500, 5000
FEW, MANY = 10, 10_000


async def look_up(n: int) -> str:
    """Look up a record."""
    return f"{n:8}".ljust(1024, "x")


class Endless:
    """A scripted model that asks for one more call at each step, and notes when it was first asked."""

    info = ModelInfo("scripted:endless", 4096, None, None)
    first: tuple[float, int] | None = None

    async def ask(self, request: ModelRequest, on_text: object) -> Reply:
        self.first = self.first or (time.perf_counter(), len(request.messages))
        usage = Usage(300 * request.step, 10)
        return Reply((ToolCall("look_up", json.dumps({"n": request.step})),), "end", usage)

    async def close(self) -> None: ...


def message_bytes(steps: int) -> float:
    """Of a step's call and result, with nothing around them."""
    return sum(len("look_up" + json.dumps({"n": n})) + 1024 for n in range(1, steps + 1)) / steps


def stored_bytes(home: Path) -> int:
    """The write-ahead log is a buffer of a fixed size, so it is emptied first."""
    with closing(sqlite3.connect(home / "journal/journal.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return sum(file.stat().st_size for file in home.rglob("*") if file.is_file())


async def pause_after(steps: int, home: Path) -> float:
    """Gives the bytes that each step added to a store which already had a session."""
    await Agent(Endless(), tools=[look_up], store=home, limits=Limits(steps=1)).arun("Go")
    before = stored_bytes(home)
    result = await Agent(Endless(), tools=[look_up], store=home, limits=Limits(steps=steps)).arun("Go")
    assert (result.reason, result.steps) == ("steps", steps), result
    return (stored_bytes(home) - before) / steps


async def resume_here(home: str, steps: int) -> None:
    """Prints the time from `resume` to the next request, which must hold the whole history."""
    agent = Agent(model := Endless(), tools=[look_up], store=home)
    began = time.perf_counter()
    await agent.aresume("last", "One more", limits=Limits(steps=1))
    assert model.first and model.first[1] > 2 * steps
    print(model.first[0] - began)


def resume_seconds(home: Path, steps: int) -> float:
    command = [sys.executable, __file__, str(home), str(steps)]
    return float(subprocess.check_output(command, env=bare_environment(str(home))))


async def long_sessions(folder: Path, runs: int) -> list[Goal]:
    goals, homes = [], {steps: folder / f"steps-{steps}" for steps in (SHORT, LONG)}
    for steps, home in homes.items():
        each = [await pause_after(steps, home)]
        goals.append(
            Goal(f"Disk per step at {steps:,}, bytes", each, "its messages", [message_bytes(steps)], 1.5, 1024)
        )
    rounds = [[resume_seconds(home, steps) for steps, home in homes.items()] for _ in range(runs)]
    short, long = map(list, zip(*rounds, strict=True))
    return [
        *goals,
        Goal(f"Resuming {LONG:,} steps, s", long, f"{SHORT} steps", short, LONG / SHORT),
        Goal(f"Resuming {LONG:,} steps, s", long, "two seconds", [2], 1),
    ]


async def fill(home: Path, count: int) -> str:
    """Every session has had five steps, and waits for an approval."""
    replies = [*(call("look_up", n=n) for n in range(4)), call("look_up", n=100)]
    agent = Agent(ScriptedModel(replies), tools=[look_up], store=home, permissions={"ask": ["look_up(n=100)"]})
    result = await agent.arun("Go")
    assert result.status == "waiting", result
    with closing(Store(home)) as store:
        async for _ in copies(store, result.session, count - 1):
            pass
    return result.session


def command_milliseconds(home: Path, *words: str, expect: str) -> float:
    command, began = [tackroom_command(), *words], time.perf_counter()
    said = subprocess.check_output(command, env=bare_environment(str(home)), cwd=home, text=True)
    assert expect in said, said
    return (time.perf_counter() - began) * 1000


async def many_sessions(folder: Path, runs: int) -> list[Goal]:
    homes = {count: folder / f"sessions-{count}" for count in (MANY, FEW)}
    oldest = {count: await fill(home / "tackroom", count) for count, home in homes.items()}
    goals = []
    for name, expect in (("sessions", "waiting"), ("pending", "look_up"), ("show", "look_up")):
        times: dict[int, list[float]] = {count: [] for count in homes}
        for _, (count, home) in itertools.product(range(runs), homes.items()):
            words = [name, oldest[count]] if name == "show" else [name]
            times[count].append(command_milliseconds(home, *words, expect=expect))
        goals.append(Goal(f"`{name}` with {MANY:,} sessions, ms", times[MANY], f"with {FEW}", times[FEW], 1.5))
    return goals


async def measure(runs: int) -> list[Goal]:
    with tempfile.TemporaryDirectory() as folder:
        return await long_sessions(Path(folder), runs) + await many_sessions(Path(folder), runs)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        asyncio.run(resume_here(sys.argv[1], int(sys.argv[2])))
    else:
        print_goals(asyncio.run(measure(5)))
