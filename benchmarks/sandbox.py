"""What the runtime costs: starting a sandbox, a command in it, a download through its proxy, and a cached setup.

With the variables that `.ci/containers` prints, containers are measured too.
"""

import asyncio
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

from fixtures import make_repository
from goal import Goal, print_goals
from peers import bare_environment, sandbox_runtime, tackroom_command

from tackroom import Sandbox

DOWNLOAD_BYTES = 200_000_000
# Like the one that `init` writes, without its `setup`. The rule with a method makes the proxy set up a TLS authority.
MANIFEST = """\
version: 1
agents:
  coder:
    permissions:
      allow: ["net(GET packages.example.com)"]
    limits: {steps: 200, time: 1h}
    contract: {checks: ["pytest -q"]}
"""
Measure = Callable[[], Awaitable[float]]


async def program(*command: str) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


async def execute(*flags: str) -> float:
    return await program(tackroom_command(), "exec", *flags, "--", "true")


async def first_command(**settings: object) -> float:
    """From nothing to the end of a first command: the clone, any setup, the sandbox and the command."""
    began = time.perf_counter()
    async with Sandbox(".", **settings) as sandbox:
        assert (await sandbox.arun("true")).exit_code == 0
        return time.perf_counter() - began


async def command(sandbox: Sandbox, line: str) -> float:
    began = time.perf_counter()
    done = await sandbox.arun(line)
    assert done.exit_code == 0, done.output
    return time.perf_counter() - began


async def compare(
    title: str, ours: Measure, beside: str, theirs: Measure, runs: int, reach: float | None = None
) -> Goal:
    """They take turns, after one round that fills the caches."""
    pairs = [(await ours() * 1000, await theirs() * 1000) for _ in range(runs + 1)][1:]
    mine, other = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
    return Goal(f"{title}, ms", mine, beside, other, reach)


async def downloads(folder: Path, runs: int) -> list[Goal]:
    with open(folder / "large", "wb") as file:
        file.truncate(DOWNLOAD_BYTES)
    serve = [sys.executable, "-u", "-m", "http.server", "--bind", "127.0.0.1", "--directory", str(folder), "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            place = f"127.0.0.1:{server.stdout.readline().split(' port ')[1].split()[0]}"
            curl = ["curl", "-sf", "-o", "/dev/null", f"http://{place}/large"]
            secret = {"TOKEN": {"command": "echo made-up-token-5f2c9a7e41", "hosts": [place]}}
            rows = []
            for title, secrets in (("200 MB through a tunnel", None), ("200 MB, parsed and scrubbed", secret)):
                async with Sandbox(permissions={"allow": [f"net({place})"]}, secrets=secrets) as sandbox:
                    await command(sandbox, f"curl -sfI http://{place}/large")
                    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
                    through = partial(command, sandbox, " ".join(curl))
                    rows.append(await compare(title, through, "direct", partial(program, *curl), runs))
                    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
                    print(f"{title}: peak memory grew by {growth:.1f} MiB", file=sys.stderr)
            return rows
        finally:
            server.kill()


async def rows_in_project(runs: int, folder: Path, image: str | None, srt: str | None) -> list[Goal]:
    rows = []
    if srt:
        peer = partial(program, srt, "true")
        configured = make_repository(folder / "configured", {"tackroom.yaml": MANIFEST})
        await execute("--trust", "--repo", str(configured))
        with_manifest = partial(execute, "--repo", str(configured))
        rows.append(
            await compare("`tackroom exec -- true`, with a manifest", with_manifest, "`srt true`", peer, runs, 0.75)
        )
        rows.append(await compare("The same, with none", execute, "`srt true`", peer, runs))
    bash = partial(program, "bash", "-c", "true")
    async with Sandbox(".") as sandbox:
        live = partial(command, sandbox, "true")
        rows.append(await compare("A command in a live sandbox", live, "`bash -c true`", bash, runs * 40, 2))
    if image and shutil.which("podman"):
        run = ("podman", "--url", os.environ["DOCKER_HOST"], "run", "--rm", "--network=none", image, "true")
        # This installation has the `docker` extra.
        container = partial(program, sys.executable, "-m", "tackroom", "exec", "--image", image, "--", "true")
        rows.append(await compare("`exec` in a new container", container, "`podman run`", partial(program, *run), runs))
        async with Sandbox(".", runtime={"image": image}) as sandbox:
            live = partial(command, sandbox, "true")
            rows.append(await compare("A command in a live container", live, "`bash -c true`", bash, runs * 40))
    cached = partial(first_command, runtime={"setup": [f"{sys._base_executable} -m venv .venv"]})
    rows.append(await compare("A new `Sandbox` with a cached `setup`", cached, "with none", first_command, runs))
    return rows + await downloads(folder, runs)


async def measure(runs: int) -> list[Goal]:
    tackroom_command()  # Installed while the machine's own settings for that are in reach.
    srt, image = sandbox_runtime(), os.environ.get("TACKROOM_TEST_IMAGE")
    if srt is None:
        print("Without npm, socat and ripgrep, the rows beside srt are left out.", file=sys.stderr)
    engine = os.environ.get("TACKROOM_TEST_DOCKER_HOST") or os.environ.get("DOCKER_HOST", "")
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, bare_environment(home) | {"DOCKER_HOST": engine}, clear=True),
        chdir(make_repository(Path(home, "project"), {"README": "A project of one file.\n"})),
    ):
        return await rows_in_project(runs, Path(home), image, srt)


if __name__ == "__main__":
    print_goals(asyncio.run(measure(7)))
