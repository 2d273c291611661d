"""The cost of the loop: a scripted chat-completions server asks for sequential calls of a tool that returns 1 KB.

Each run is a new process, and the clients take turns. The server reads the client's CPU time at each request, so
start-up and shut-down are not in the cost of a step.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from aiohttp import web
from peers import bare_environment, python_of
from report import print_table, spread

CLIENTS = Path(__file__).with_name("clients")
MEASURES = ["Start to first request, s", "CPU per step, ms", "Peak memory, MiB"]


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads. Linux numbers another process's CPU clock in this way."""
    return time.clock_gettime((~pid << 3) | 2)


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def reply_to(step: int, steps: int, *, stream: bool) -> web.Response:
    call = {"id": f"c{step}", "type": "function", "function": {"name": "look_up", "arguments": f'{{"n": {step}}}'}}
    last = step > steps
    message = {"role": "assistant"} | ({"content": "Done."} if last else {"tool_calls": [call | {"index": 0}]})
    usage = {"prompt_tokens": 300 * step, "completion_tokens": 10, "total_tokens": 300 * step + 10}
    choice = {"index": 0, "finish_reason": "stop" if last else "tool_calls", "delta" if stream else "message": message}
    body = {"id": "r", "created": 0, "model": "scripted", "choices": [choice], "usage": usage}
    if stream:
        chunk = json.dumps(body | {"object": "chat.completion.chunk"})
        return web.Response(text=f"data: {chunk}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
    return web.json_response(body | {"object": "chat.completion"})


async def measure(python: str, client: str, steps: int) -> list[float]:
    seen: list[tuple[float, float, float]] = []

    async def complete(request: web.Request) -> web.Response:
        seen.append((time.monotonic(), cpu_seconds(process.pid), peak_mebibytes(process.pid)))
        body = await request.json()
        results = sum(message["role"] == "tool" and len(message["content"]) == 1024 for message in body["messages"])
        assert results == len(seen) - 1, "the client did not send its whole history"
        return reply_to(len(seen), steps, stream=body.get("stream", False))

    app = web.Application(client_max_size=2**28)
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    with tempfile.TemporaryDirectory() as home:
        began = time.monotonic()
        process = await asyncio.create_subprocess_exec(
            python, CLIENTS / client, url, str(steps + 1), cwd=home, env=bare_environment(home)
        )
        assert await process.wait() == 0 and len(seen) == steps + 1, f"{client} did not finish"
    await runner.cleanup()
    return [seen[0][0] - began, (seen[-1][1] - seen[0][1]) / steps * 1000, seen[-1][2]]


async def main(steps: int, runs: int) -> None:
    clients = {
        "tackroom": (sys.executable, "with_tackroom.py"),
        "openai-agents": (python_of("openai-agents"), "with_openai_agents.py"),
    }
    samples: dict[str, list[list[float]]] = {name: [] for name in clients}
    for client in clients.values():
        await measure(*client, steps=2)  # To fill the caches of bytecode and files.
    for _ in range(runs):
        for name, client in clients.items():
            samples[name].append(await measure(*client, steps))
    ours, theirs = ([list(column) for column in zip(*samples[name], strict=True)] for name in clients)
    rows = [
        [title, spread(mine), spread(other), f"{median(mine) / median(other):.2f}"]
        for title, mine, other in zip(MEASURES, ours, theirs, strict=True)
    ]
    print_table(["", *clients, "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--runs", type=int, default=5)
    asyncio.run(main(**vars(parser.parse_args())))
