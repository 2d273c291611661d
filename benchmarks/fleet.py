"""Many sessions on three workers, of which one is killed again and again. The model is scripted.

Each session has a real sandbox. It writes a line, makes one request to a counter outside, and writes another line. A
request that a kill leaves unknown is settled as a person would, by looking at the counter.
"""

import argparse
import asyncio
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

from report import print_table

sys.path.insert(0, str(Path(__file__).parents[1]))

from tackroom.core.config.agent import DEFAULT_TOOLS, AgentConfig, PolicyConfig
from tackroom.core.config.rules import Rule
from tackroom.fleet.submit import QueuedDispatcher
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.runtime.git.project import find_project
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.opening import open_store
from tackroom.sessions.review.changes import change_request
from tackroom.sessions.service import StartRequest
from tackroom.testing import ScriptedReply, call, say, shell, write_script
from tests.support.engines import running_fleet, sql
from tests.support.repos import make_repository
from tests.support.servers import serving

WORKERS, READS = 3, 6


def script_for(folder: Path, url: str, number: int) -> str:
    reads = [call("read", path="notes.txt", offset=line + 1, limit=1) for line in range(READS)]
    replies: list[ScriptedReply] = [
        shell("echo one >> log"),
        *reads,
        shell(f"curl -s {url}/{number}"),
        shell("echo two >> log"),
    ]
    return write_script(folder / f"{number}.json", [*replies, say("Done.")])


def processor_seconds(parent: int) -> float:
    """Of a process, its children that have ended, and those that live."""
    total = 0
    for pid in (parent, *map(int, Path(f"/proc/{parent}/task/{parent}/children").read_text().split())):
        try:
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        except OSError:
            continue
        total += sum(map(int, fields[11:15]))
    return total / os.sysconf("SC_CLK_TCK")


async def measure(folder: Path, fleet, outside, asked: argparse.Namespace) -> None:
    project = find_project(make_repository(folder / "project", {"notes.txt": "line\n" * READS}))
    store, flags = open_store(folder / "home", fleet.url), ("--concurrency", str(asked.concurrency))
    service = LocalSessionService(store, dispatcher=QueuedDispatcher(store, lambda _: asyncio.sleep(0)))
    policy = PolicyConfig((Rule("allow", f"net({outside.place})", "the benchmark"),))
    config, kills, settled = AgentConfig("", tools=DEFAULT_TOOLS, sandbox="bwrap", policy=policy), [], Counter()
    workers = [await asyncio.to_thread(fleet.worker, *flags) for _ in range(WORKERS)]
    room = asyncio.Semaphore(2 * WORKERS * asked.concurrency)

    async def one(number: int) -> str:
        async with room:
            spec = AgentSpec(replace(config, model=script_for(folder, outside.url, number)), project)
            result = await service.for_agent(spec).start(StartRequest(user_message("Do it")), RunCallbacks())
            while result.status == "waiting":
                # The last command is unknown too, if the request's connection was still open at its snapshot.
                is_request = result.pending[0].arguments["command"].startswith("curl")
                landed = is_request and any(seen.path == f"/{number}" for seen in outside.seen)
                outcome = "done" if landed else "retry"
                settled[outcome if is_request else "command"] += 1
                await service.answer(result.pending[0].id, UserResponse(outcome))
                result = await service.resume(result.session, RunCallbacks())
            assert result.status == "finished", result
            return result.session

    async def keep_killing() -> None:
        for place in itertools.cycle(range(WORKERS)):
            await asyncio.sleep(asked.kill_every)
            workers[place].kill()
            kills.append(time.time())
            workers[place] = await asyncio.to_thread(fleet.worker, *flags)

    def database() -> list[float]:
        ((active, wal),) = sql(
            fleet.url,
            "SELECT active_time, pg_current_wal_lsn() - '0/0' FROM pg_stat_database WHERE datname = current_database()",
        )
        return [
            active,
            float(wal),
            processor_seconds(fleet.postgres.process.pid),
            processor_seconds(fleet.temporal.process.pid),
        ]

    before, began, killing = database(), time.monotonic(), asyncio.create_task(keep_killing())
    sessions = await asyncio.gather(*map(one, range(asked.sessions)))
    seconds = time.monotonic() - began
    killing.cancel()
    active, wal, postgres, temporal = (now - then for now, then in zip(database(), before, strict=True))

    steps, appends, gaps, undone, wrong = 0, 0, [], 0, []
    counted = Counter(seen.path for seen in outside.seen)
    for number, session in enumerate(sessions):
        entries = []
        state = (await Journal.open(store, session, lambda entry, _, entries=entries: entries.append(entry))).state
        steps, appends = steps + state.steps, appends + len(entries)
        for last, entry in itertools.pairwise(entries):
            if isinstance(entry.event, e.Resumed) and not isinstance(last.event, e.Answered | e.Stopped):
                gaps.append(entry.at - max(at for at in kills if at < entry.at - 5))
        # A command that was put back is not run again by a script, as it would be by a model.
        ran = {
            name: state.call_history.past[f"call{place:05d}"].outcome != "undone"
            for name, place in (("one", 1), ("request", READS + 2), ("two", READS + 3))
        }
        undone += not all(ran.values())
        lines = [line[1:] for line in (await (await change_request(store, state)).diff()).decode().splitlines()[6:]]
        if lines != [name for name in ("one", "two") if ran[name]] or counted[f"/{number}"] != ran["request"]:
            wrong.append(session)
            print(session, lines, counted[f"/{number}"], *(entry.event for entry in entries[1:]), sep="\n")
    ((stored,),) = sql(
        fleet.url,
        "SELECT SUM(pg_total_relation_size(oid)) FROM pg_class "
        "WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace",
    )
    rows = {
        "Sessions finished, of those handed over": f"{len(sessions):,} of {asked.sessions:,}",
        "Sessions with a write or a request missing, or doubled": len(wrong),
        "Workers killed": len(kills),
        "Sessions taken over": len(gaps),
        "From a kill until its session goes on, s: median / slowest": f"{median(gaps):.1f} / {max(gaps):.1f}"
        if gaps
        else "",
        "Commands put back": undone,
        "Unknown requests settled as done, and as retry": f"{settled['done']} and {settled['retry']}",
        "Unknown commands that made no request, settled as retry": settled["command"],
        "Steps, and events": f"{steps:,} and {appends:,}",
        "Steps per second": f"{steps / seconds:.1f}",
        "PostgreSQL, busy per step, ms": f"{active / steps:.1f}",
        "PostgreSQL, processor per step, ms": f"{1000 * postgres / steps:.1f}",
        "PostgreSQL, KB a step: logged, and kept": f"{wal / steps / 1000:.1f} and {stored / steps / 1000:.1f}",
        "Temporal, processor per session, ms": f"{1000 * temporal / len(sessions):.0f}",
    }
    print_table(["", "In one run"], [[name, str(value)] for name, value in rows.items()])
    store.close()
    assert not wrong, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=4, help="Of each worker.")
    parser.add_argument("--kill-every", type=float, default=45, metavar="SECONDS")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, running_fleet(Path(name)) as fleet, serving() as outside:
        asyncio.run(measure(Path(name), fleet, outside, asked))


if __name__ == "__main__":
    main()
