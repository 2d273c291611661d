"""One `tackroom serve` with many running sessions, a watcher on each, and many more that wait. The model is scripted.

Each running session has a real sandbox. The waiting ones are copies of one real session's events under new ids, since
starting each would take most of an hour. Each has a task of its own, to search for. A sample of them is approved, and
must finish.

With `--goal` it measures only how much slower the lists are on PostgreSQL while sessions run, as `goals.py` does.
"""

import argparse
import asyncio
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import accumulate
from pathlib import Path
from statistics import median, quantiles

import aiohttp
from fixtures import copies, make_repository
from goal import Goal, print_goals
from report import print_table

sys.path.insert(0, str(Path(__file__).parents[1]))

from tackroom.journal.storage.store import Store
from tackroom.testing import call, reply, say, shell, write_script
from tests.support import engines, servers

MANIFEST = """
version: 1
agents:
  busy: {model: "scripted:busy.json", permissions: RULES}
  asking: {model: "scripted:asking.json", permissions: {ask: [shell]}}
"""
WRITE_EVERY, SAMPLE = 10, 20
LISTS = ["/sessions", "/sessions?only=waiting", "/pending"]
# For the goal. Fifteen of each list's requests lie above its 95th percentile.
RUNNING, WAITING, REQUESTS, REPLY_SECONDS = 200, 51, 300, 5
# A machine that is overloaded gets fewer requests.
LONGEST_SECONDS = 60
# Made-up words, of which the n-th is 1/n as common as the first, as in a real language.
WORDS = [hashlib.sha256(bytes(rank)).hexdigest()[: 4 + rank % 6] for rank in range(20_000)]
FREQUENCIES = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
TASK_WORDS = 300
SEARCHES = {
    "No search": "",
    "A word that all have": f"q={WORDS[0]}",
    "A word that few have": f"q={WORDS[-1]}",
    "One letter": "q=a",
    "A phrase of common words": f'q="{WORDS[5]} {WORDS[6]}"',
    "Two words and three filters": f"q={WORDS[9]}+{WORDS[99]}&status=waiting&person=adm&since=2020-01-01",
    "A common word, and a status that none has": f"q={WORDS[0]}&status=failed",
}


def make_project(folder: Path, steps: int, seconds: float, gate=None) -> None:
    """With a `gate`, which is a server, a busy session first waits for its answer."""
    folder.mkdir()
    rules = {"allow": [f"net({gate.place})"]} if gate else {}
    (folder / "tackroom.yaml").write_text(MANIFEST.replace("RULES", json.dumps(rules)))
    first = [call("shell", command=f"curl -s {gate.url}", timeout=600)] if gate else []
    (folder / "notes.txt").write_text("".join(f"Line {line}\n" for line in range(steps + 1)))
    calls = [
        call("read", path="notes.txt", offset=step, limit=1) if step % WRITE_EVERY else shell(f"echo {step} >> log")
        for step in range(1, steps + 1)
    ]
    replies = [reply(each, text="Next.", delay=seconds) for each in calls]
    write_script(folder / "busy.json", [*first, *replies, say("Done.")])
    write_script(folder / "asking.json", [shell("echo approved > log"), say("Done.")])
    make_repository(folder, {})


async def copy_waiting(home: Path, original: str, count: int) -> None:
    store, columns = Store(home), "project, agent, starter, request, created"
    chance = random.Random(1)

    def task() -> str:
        return " ".join(chance.choices(WORDS, cum_weights=FREQUENCIES, k=TASK_WORDS))

    async for session in copies(store, original, count, task):
        store.database.query(
            f"INSERT INTO served (id, {columns}) SELECT ?, {columns} FROM served WHERE id = ?", (session, original)
        )
    store.close()


class Api:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self.http = http

    async def __call__(self, method: str, path: str, **body: object) -> dict:
        async with self.http.request(method, f"/v1{path}", json=body or None) as answer:
            assert answer.ok, await answer.text()
            return await answer.json()

    async def start(self, agent: str) -> str:
        return (await self("POST", "/sessions", project="shop", agent=agent, task="Do it"))["session"]

    async def watch(self, session: str, begun: set[str]) -> tuple[list[int], list[float], dict]:
        """The ids of its events, how late each came, and the result."""
        ids, delays, kind = [], [], b""
        async with self.http.get(f"/v1/sessions/{session}/events") as stream:
            async for line in stream.content:
                name, _, value = line.strip().partition(b": ")
                kind = value if name == b"event" else kind
                if name == b"data" and kind == b"entry":
                    ids.append((entry := json.loads(value))["seq"])
                    delays.append(time.time() - entry["at"])
                    begun.add(session)
                elif name == b"data" and kind == b"rest":
                    return ids, delays, json.loads(value)
        raise AssertionError(f"the stream of {session} broke off")

    async def timed(self, paths: list[str], done, pause: float = 0.1) -> dict[str, list[float]]:
        times = {path: [] for path in paths}
        while not done(len(times[paths[0]])):
            for path in paths:
                began = time.perf_counter()
                await self("GET", path)
                times[path].append((time.perf_counter() - began) * 1000)
                await asyncio.sleep(pause)
        return times

    async def everything(self, path: str) -> list[dict]:
        items, page = [], {"next": ""}
        while page["next"] is not None:
            page = await self("GET", f"{path}?limit=500" + f"&before={page['next']}" * bool(page["next"]))
            items += page["items"]
        return items


async def measure_search(api: Api) -> list[list[str]]:
    """Each request of a search asks for another page, so few of its sessions are in the server's cache of results."""
    await api("GET", "/sessions?q=index")
    every = [each["session"] for each in await api.everything("/sessions")]
    chance = random.Random(1)
    rows = []
    for name, query in SEARCHES.items():
        times = []
        for before in ["", *(f"&before={session}" for session in chance.sample(every, 39))]:
            began = time.perf_counter()
            await api("GET", f"/sessions?{query}{before}")
            times.append((time.perf_counter() - began) * 1000)
        found = len((await api("GET", f"/sessions?{query}"))["items"])
        rows.append([name, found, times])
    plain = median(rows[0][2])
    return [[name, str(found), percentiles(times), f"{median(times) / plain:.2f}"] for name, found, times in rows]


def percentiles(values: list[float]) -> str:
    return f"{median(values):.0f} / {quantiles(values, n=20)[-1]:.0f}"


@contextmanager
def serving(folder: Path, running: int, variables: dict[str, str]) -> Iterator[tuple[dict, int]]:
    """A server with room for that many sessions: what it says when it starts, and its process's id."""
    room = [word for flag in ("--concurrency", "--streams") for word in (flag, str(running))]
    command = [sys.executable, "-m", "tackroom", "serve", "--json", "--port", "0", "--rate", "1000", *room]
    environment = {name: os.environ[name] for name in ("PATH", "TACKROOM_BWRAP") if name in os.environ}
    environment |= {"HOME": str(folder), "TACKROOM_HOME": f"{folder}/home", **variables}
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            yield json.loads(server.stdout.readline()), server.pid
        finally:
            server.terminate()


@asynccontextmanager
async def as_admin(folder: Path, said: dict) -> AsyncIterator[Api]:
    patient = {"connector": aiohttp.TCPConnector(limit=0), "timeout": aiohttp.ClientTimeout()}
    async with aiohttp.ClientSession(said["url"], **patient) as http:
        async with http.post("/sign-in/token", json={"link": said["admin_link"]}) as answer:
            http.headers["Authorization"] = f"Bearer {(await answer.json())['secret']}"
        api = Api(http)
        await api("PUT", "/projects/shop", source=str(folder / "shop"))
        yield api


async def measure(runs: int, *, alone: bool = False) -> list[Goal]:
    """The lists' 95th percentiles on PostgreSQL. That is one run's, since it takes minutes.

    A worker on the same machine runs the sessions, or with `alone` the server itself.
    """
    if missing := [name for name in ("initdb", "postgres", "temporal") if not engines.find_program(name)]:
        print(f"The server's lists are skipped, since {missing[0]} is missing. Run .ci/engines.", file=sys.stderr)
        return []
    arrived, all_there = [], threading.Event()

    def gate(seen, _):
        """Hold each session until all have started, and then let them go evenly."""
        arrived.append(seen)
        all_there.wait()
        time.sleep(random.uniform(0, REPLY_SECONDS))
        return 200, {}, b""

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fleet = stack.enter_context(engines.running_fleet(folder))
        outside = stack.enter_context(servers.serving(gate))
        make_project(folder / "shop", 200, REPLY_SECONDS, gate=outside)
        variables = dict(fleet.variables)
        if alone:
            del variables["TACKROOM_TEMPORAL_ADDRESS"]
        else:
            fleet.worker("--concurrency", str(RUNNING), "--heartbeat", "10s")
        said, _ = stack.enter_context(serving(folder, RUNNING, variables))
        stack.callback(all_there.set)
        async with as_admin(folder, said) as api:
            await api("PUT", "/projects/shop/trust", grants=(await api("GET", "/projects/shop"))["untrusted"])
            await asyncio.gather(*[api.watch(await api.start("asking"), set()) for _ in range(WAITING)])
            await api("GET", "/sessions?q=index")
            # Until the last of their sandboxes has closed.
            await asyncio.sleep(REPLY_SECONDS)
            idle = await api.timed(LISTS, lambda made: made >= REQUESTS, pause=0.01)
            deadline = time.monotonic() + 600
            for started in range(1, RUNNING + 1):
                await api.start("busy")
                while len(arrived) < (started if started == RUNNING else started - 8):
                    assert time.monotonic() < deadline, f"only {len(arrived)} sessions started"
                    await asyncio.sleep(0.05)
            print(f"{RUNNING} sessions have started", file=sys.stderr)
            all_there.set()
            await asyncio.sleep(2 * REPLY_SECONDS)
            late = time.monotonic() + LONGEST_SECONDS
            loaded = await api.timed(LISTS, lambda made: made >= REQUESTS or time.monotonic() > late, pause=0.02)
            assert engines.sql(fleet.url, "SELECT COUNT(*) FROM sessions WHERE status = 'running'") == [(RUNNING,)]
    for path in LISTS:
        print(
            f"{path}: {percentiles(idle[path])} idle, {percentiles(loaded[path])} in {len(loaded[path])} busy",
            file=sys.stderr,
        )
    return [
        Goal(
            f"`{path}` on PostgreSQL with {RUNNING} running, 95th percentile, ms",
            [quantiles(loaded[path], n=20)[-1]],
            "The same when idle",
            [quantiles(idle[path], n=20)[-1]],
            reach=3,
        )
        for path in LISTS
    ]


async def measure_at_scale(folder: Path, said: dict, server: int, asked: argparse.Namespace) -> None:
    async with as_admin(folder, said) as api:
        for _ in range(50):
            await api.watch(original := await api.start("asking"), set())
        phases = {"50 wait, none runs": await api.timed(LISTS, lambda count: count >= 40)}
        await asyncio.to_thread(asyncio.run, copy_waiting(folder / "home", original, asked.waiting - 50))
        searches = await measure_search(api)

        begun, sessions = set(), await asyncio.gather(*(api.start("busy") for _ in range(asked.running)))
        watchers = [asyncio.create_task(api.watch(session, begun)) for session in sessions]
        phases[f"{asked.waiting:,} wait, {asked.running} start at once"] = await api.timed(
            LISTS, lambda _: len(begun) == asked.running
        )
        full = time.monotonic()
        loaded = await api.timed(LISTS, lambda count: any(watcher.done() for watcher in watchers))
        held = time.monotonic() - full
        phases[f"{asked.waiting:,} wait, {asked.running} run and are watched"] = loaded
        watched = await asyncio.gather(*watchers)

        store, log = (
            Store(folder / "home"),
            "".join(f"+{step}\n" for step in range(WRITE_EVERY, asked.steps + 1, WRITE_EVERY)),
        )
        for session, (ids, _, result) in zip(sessions, watched, strict=True):
            assert ids == [row.seq for row in await store.read(session)], f"the watcher of {session} missed events"
            assert (result["status"], result["steps"]) == ("finished", asked.steps + 1), result
            assert (await api("GET", f"/changes/{session}"))["diff"].endswith("@@\n" + log)
        pending = await api.everything("/pending")
        assert len({item["session"] for item in pending}) == len(pending) == asked.waiting
        for item in random.Random(1).sample(pending, SAMPLE):
            await api("POST", f"/pending/{item['id']}/answer", answer="approved")
            assert (await api.watch(item["session"], set()))[2]["changed_files"] == ["log"]
        assert (await api("GET", "/audit/chain"))["intact"]

    rows = [[name, str(len(times[LISTS[0]])), *map(percentiles, times.values())] for name, times in phases.items()]
    print_table(["Sessions", "Requests", *(f"`{path}`, ms: median / 95th" for path in LISTS)], rows)
    print_table([f"Among {asked.waiting:,} sessions", "On the first page", "ms: median / 95th", "Ratio"], searches)
    delays = [delay * 1000 for _, each, _ in watched for delay in each]
    peak = Path(f"/proc/{server}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"All {asked.running} ran together for {held:.0f} s. Nothing was lost.")
    print(f"{len(delays):,} events reached their watchers in {percentiles(delays)} ms (median / 95th).")
    print(f"The server's own peak memory was {int(peak) >> 10} MiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--running", type=int, default=200)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=5, help="How long the scripted model takes over each reply.")
    parser.add_argument("--goal", action="store_true", help="Measure only the lists on PostgreSQL.")
    parser.add_argument("--alone", action="store_true", help="For --goal: the server runs the sessions itself.")
    asked = parser.parse_args()
    if asked.goal:
        print_goals(asyncio.run(measure(1, alone=asked.alone)))
        return
    with tempfile.TemporaryDirectory() as name, serving(Path(name), asked.running, {}) as (said, server):
        make_project(Path(name, "shop"), asked.steps, asked.seconds)
        asyncio.run(measure_at_scale(Path(name), said, server, asked))


if __name__ == "__main__":
    main()
