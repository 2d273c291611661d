"""The cost of the loop: a scripted chat-completions server asks for sequential calls of a tool that returns 1 KB.

Each run is a new process, and the clients take turns. With one long session, the server reads the client's CPU time at
each request, so start-up and shut-down are not in the cost of a step. With many short sessions at once, the client
times them, and a run counts only if the server was idle for a good part of that time.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median

from completions import Message, serving, text_of, tool_call
from goal import Goal, print_goals
from peers import CLIENTS, start_client
from report import print_table, spread

from tackroom.runtime.open_file_limit import allow_many_files

STEPS = 200
SESSIONS, STEPS_EACH = 500, 5
# A round of these takes the peers minutes.
MOST_RUNS_OF_MANY = 3
THROUGHPUT = f"Steps per second, {SESSIONS} sessions at once"
# Each with the ratio to reach.
MEASURES = {"Start to first request, s": 0.3, "CPU per step, ms": 0.12, "Peak memory, MiB": 0.7, THROUGHPUT: 5}
BUSIEST_SERVER = 0.7

Samples = dict[str, list[float]]


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads. Linux numbers another process's CPU clock in this way."""
    return time.clock_gettime((~pid << 3) | 2)


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


async def play(client: str, sessions: int, calls: int, on_request: Callable[[int], None]) -> bytes:
    """Run a client to its end and give what it printed. `on_request` gets its process id."""
    requests: Counter[str] = Counter()

    def script(messages: list[Message]) -> list[Message]:
        on_request(process.pid)
        session = next(text_of(message) for message in messages if message["role"] == "user")
        done = sum(message["role"] == "tool" and len(text_of(message)) == 1024 for message in messages)
        assert done == requests[session], f"{client} did not send its whole history, once for each step"
        requests[session] += 1
        return [tool_call(f"c{done}", "look_up", n=done)] if done < calls else []

    with tempfile.TemporaryDirectory() as home:
        async with serving(script) as url:
            process = await start_client("with", client, home, url, str(sessions), str(calls + 1))
            printed, _ = await process.communicate()
    assert process.returncode == 0 and set(requests.values()) == {calls + 1}, f"{client} did not finish"
    return printed


async def measure_one_session(client: str, steps: int) -> list[float]:
    seen: list[tuple[float, float, float]] = []
    began = time.monotonic()
    await play(client, 1, steps, lambda pid: seen.append((time.monotonic(), cpu_seconds(pid), peak_mebibytes(pid))))
    return [seen[0][0] - began, (seen[-1][1] - seen[0][1]) / steps * 1000, seen[-1][2]]


async def measure_many_sessions(client: str) -> float:
    """A step is one reply of the model, so each session makes one call fewer than it has steps."""
    server_cpu: list[float] = []
    seconds = float(await play(client, SESSIONS, STEPS_EACH - 1, lambda _: server_cpu.append(time.process_time())))
    busy = (server_cpu[-1] - server_cpu[0]) / seconds
    print(f"{client}: {SESSIONS} sessions in {seconds:.1f} s, with the server {busy:.0%} busy", file=sys.stderr)
    assert busy < BUSIEST_SERVER, f"the scripted server may have held {client} back"
    return SESSIONS * STEPS_EACH / seconds


async def measure_all(steps: int, runs: int) -> dict[str, Samples]:
    """By measure, then by client, a figure for each run."""
    # Some clients open several files for each session, and the usual soft limit is 1,024.
    allow_many_files()
    for client in CLIENTS:
        await measure_one_session(client, steps=2)  # To install it, and fill the caches of bytecode and files.
    results: dict[str, Samples] = {measure: {client: [] for client in CLIENTS} for measure in MEASURES}
    for run in range(runs):
        for client in CLIENTS:
            figures = await measure_one_session(client, steps)
            figures += [await measure_many_sessions(client)] if run < MOST_RUNS_OF_MANY else []
            for measure, figure in zip(MEASURES, figures, strict=False):
                results[measure][client].append(figure)
    return results


def goal_of(measure: str, samples: Samples) -> Goal:
    """Beside the peer that is best at this measure."""
    best = max if measure == THROUGHPUT else min
    peer = best((client for client in samples if client != "tackroom"), key=lambda client: median(samples[client]))
    return Goal(measure, samples["tackroom"], peer, samples[peer], MEASURES[measure], at_least=best is max)


def goals_of(results: dict[str, Samples]) -> list[Goal]:
    """Also prints every peer's figures."""
    print_table(["", *results], [[client, *(spread(each[client]) for each in results.values())] for client in CLIENTS])
    return [goal_of(*result) for result in results.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--runs", type=int, default=5)
    print_goals(goals_of(asyncio.run(measure_all(**vars(parser.parse_args())))))
