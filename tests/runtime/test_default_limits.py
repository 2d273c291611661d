"""A default is a share of what tackroom itself has, so these tests give tackroom very little.

That outer bound, a control group or a small file system, also holds each greedy command if a default fails. Each
command ends by itself too.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tackroom.core.grants import Resources
from tackroom.runtime.sandbox import default_limits
from tackroom.runtime.sandbox.limits import ResourceLimiter
from tests.support.command import tackroom
from tests.support.environment import require
from tests.support.repos import make_repository

MIB = 1 << 20
DRIVER = """
import asyncio, json, pathlib, sys
from tackroom.core import backend, grants
from tackroom.runtime import backends
from tackroom.runtime.sandbox.handle import RunningSandbox

async def main(folder, kind, lifted, *commands):
    (folder / "files").mkdir()
    granted = grants.Grants(resources=grants.Resources(lifted=tuple(lifted.split())))
    spec = backend.SandboxSpec(folder / "files", folder / "files", folder / "state", grants=granted)
    box = RunningSandbox(backends.backend_named(kind), spec)
    results = [await box.run(command.replace("OUTSIDE", str(folder)), timeout=120, keep=1000) for command in commands]
    await box.close()
    print(json.dumps([[result.exit_code, result.limit] for result in results]))

asyncio.run(main(pathlib.Path(sys.argv[1]), *sys.argv[2:]))
"""
FORKS = "grow() { if (( $1 )); then grow $(($1 - 1)) & grow $(($1 - 1)) & wait; else sleep 20; fi; }; grow 8"
WRITES = "for n in {1..75}; do head -c 10M /dev/zero > %s/junk$n || exit; sleep 0.03; done"


def drive(prefix, folder, *commands, backend="bwrap", lifted=""):
    require(shutil.which("bwrap"), "bubblewrap")
    command = [*prefix, sys.executable, "-c", DRIVER, folder, backend, lifted, *commands]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [tuple(result) for result in json.loads(done.stdout)]


@pytest.fixture
def small_machine():
    """The start of a command that has 400 MiB and 120 processes."""
    by_default = ResourceLimiter(Resources(), user_namespace=False)
    by_default.release()
    require(by_default.enforced and not by_default.obstacles, "control groups, which this user is not given")
    limits = ResourceLimiter(Resources(memory=400 * MIB, processes=120), user_namespace=False)
    # A systemd scope starts its command with no environment.
    yield [*limits.outer, "/usr/bin/env", *(f"{name}={value}" for name, value in os.environ.items())]
    limits.release()


@pytest.fixture
def small_disk(tmp_path):
    """The start of a command for which `tmp_path` is a file system of 800 MiB."""
    mounts = ["--dev-bind", "/", "/", "--size", str(800 * MIB), "--tmpfs", tmp_path]
    return ["bwrap", "--unshare-user", *mounts, "--"]


@pytest.mark.parametrize("backend", ["bwrap", "none"])
def test_a_command_that_keeps_forking_is_stopped_and_the_next_has_room(small_machine, tmp_path, backend):
    stopped, after = drive(small_machine, tmp_path, FORKS, "true | true", backend=backend)
    assert (stopped[1], after) == ("processes", (0, None))


def test_memory_has_a_default_that_reserved_space_and_files_in_tmp_do_not_count_towards(small_machine, tmp_path):
    takes = "python3 -c 'b\"x\" * (330 << 20)'"
    # As a sanitizer does. 0x4000 is MAP_NORESERVE.
    reserves = "python3 -c 'import mmap; mmap.mmap(-1, 1 << 37, mmap.MAP_PRIVATE | 0x4000)'"
    stores = "for place in /tmp /dev/shm ~; do head -c 150M /dev/zero > $place/junk || exit; sync $place/junk; done"
    assert drive(small_machine, tmp_path, takes, reserves, stores) == [(137, "memory"), (0, None), (0, None)]
    assert not list(tmp_path.rglob("junk"))


def test_a_lifted_default_does_not_hold(small_machine, tmp_path):
    takes = "python3 -c 'b\"x\" * (320 << 20)'"
    starts = "for _ in {1..100}; do sleep 2 & done; wait"
    assert drive(small_machine, tmp_path, takes, starts, lifted="memory processes") == [(0, None), (0, None)]


@pytest.mark.parametrize(
    "fills",
    [
        WRITES % "/tmp",
        WRITES % ".",
        "exec 5> /tmp/junk; rm /tmp/junk; head -c 750M /dev/zero >&5",
    ],
    ids=["tmp", "project", "deleted"],
)
def test_a_command_that_fills_the_disk_is_stopped_and_the_next_can_clean_up(small_disk, tmp_path, fills):
    # The kernel frees a killed command's deleted files a moment later.
    cleans = "rm -f junk* /tmp/junk*; until (( $(stat -f -c '%a * %S' .) > 700 << 20 )); do sleep 0.05; done"
    results = drive(small_disk, tmp_path, f"{fills}; sleep 20", cleans, "head -c 300M /dev/zero > a")
    assert results == [(None, "disk"), (0, None), (0, None)]


def test_the_disk_may_be_filled_where_the_default_is_lifted(small_disk, tmp_path):
    assert drive(small_disk, tmp_path, "head -c 750M /dev/zero > junk; sleep 0.3", lifted="disk") == [(0, None)]


def test_a_sandbox_that_writes_little_goes_on_when_something_else_fills_the_disk(small_disk, tmp_path):
    # With no sandbox, a command can write outside its own folders, as another program would.
    command = "head -c 750M /dev/zero > OUTSIDE/other; head -c 5M /dev/zero > own; sleep 0.3"
    assert drive(small_disk, tmp_path, command, backend="none") == [(0, None)]


async def test_no_folder_that_a_command_can_write_is_in_memory_and_the_kernel_kills_commands_first(
    workspaces, repository
):
    workspace = await workspaces.create(repository)
    command = "awk '$3 == \"tmpfs\" && $4 ~ /^rw/' /proc/mounts | grep -v ' /dev/'; cat /proc/self/oom_score_adj"
    assert (await workspace.sandbox.run(command, timeout=60, keep=1000)).output.head == "1000\n"


def test_the_defaults_grow_with_the_machine():
    assert default_limits.for_machine(8 << 30, 2) == Resources(memory=6 << 30, processes=4096)
    assert default_limits.for_machine(256 << 30, 64) == Resources(memory=192 << 30, processes=16384)


def test_a_repository_lifts_or_raises_a_default_only_with_trust_and_doctor_tells_of_it(tmp_path):
    runtime = "{memory: unlimited, disk: unlimited, processes: 900000}"
    project = make_repository(
        tmp_path / "project", {"tackroom.yaml": f"version: 1\nagents: {{a: {{runtime: {runtime}}}}}"}
    )
    assert "trust" in tackroom(project, "exec", "--", "true").err
    listed = tackroom(project, "trust", "--yes", code=0).out
    for grant in ("no limit on memory", "no limit on disk", "raise the limit on processes to 900000"):
        assert grant in listed
    told = " ".join(tackroom(project, "doctor").out.split())
    assert "memory: unlimited, processes: 900000, disk: unlimited" in told


def test_doctor_names_the_defaults_that_a_sandbox_gets(tmp_path, small_machine):
    project = make_repository(tmp_path / "project")
    command = [*small_machine, "COLUMNS=200", sys.executable, "-m", "tackroom", "doctor"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    for default in ("300 MiB", "92", "256 MiB once the disk is nearly full"):
        assert f"In force: {default} (default)" in done.stdout
