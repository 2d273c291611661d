"""Each greedy command here is bounded, so that a limit which fails harms nothing."""

import asyncio
import re
import shlex
import sys
from pathlib import Path

import pytest

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.core.sandbox import SandboxRefusal
from tackroom.runtime.backends import backend_named
from tackroom.runtime.sandbox import cgroups
from tackroom.runtime.sandbox.cgroups import CgroupParent
from tests.runtime.helpers import running, sh, unique_sleep, until
from tests.support.environment import require
from tests.support.repos import write_files

MIB = 1 << 20


@pytest.fixture
def limited(workspaces, repository):
    async def create(backend="bwrap", **resources):
        details = {found.name: found.detail for found in await backend_named("none").diagnose()}
        for name in resources.keys() - {"disk"}:
            if "Enforced by cgroup" not in details[f"{name} limit"]:
                require(False, "control groups, which this user is not given")
        return await workspaces.create(repository, backend=backend, grants=Grants(resources=Resources(**resources)))

    return create


async def run(workspace, command):
    return await workspace.sandbox.run(command, timeout=120, keep=1000)


async def test_a_command_that_takes_too_much_memory_is_killed_and_the_sandbox_lives(limited):
    workspace = await limited(memory=96 * MIB)
    # What is not on disk yet counts as memory, and Linux 6.12 may kill a writer before it has flushed any.
    await sh(workspace, "dd if=/dev/zero of=/tmp/more-than-memory bs=20M count=6 oflag=dsync status=none")
    one = await run(workspace, "python3 -c 'b\"x\" * (400 << 20)'")
    many = await run(
        workspace, "for _ in {1..60}; do { head -c 4M /dev/zero; sleep 2; } | tail > /dev/null & done; wait"
    )
    assert (one.exit_code, one.limit, many.limit) == (137, "memory", "memory")
    await sh(workspace, "sleep 0.1; ls /tmp/more-than-memory")
    assert (await run(workspace, "false")).limit is None


async def test_a_burst_of_processes_is_stopped_and_the_next_command_has_room(limited):
    workspace, sleep = await limited(processes=20), unique_sleep()
    idle = unique_sleep()
    job = await workspace.sandbox.start_job(f"touch /tmp/mark; {idle}")
    # The burst would leave the job no room for its own processes, so those come first.
    await until(lambda: running(idle))
    stuck = await run(workspace, f"for _ in {{1..60}}; do setsid {sleep} & done")
    leave = f"import subprocess; [subprocess.Popen({sleep.split()}, start_new_session=True) for _ in range(60)]"
    left = await run(workspace, f"python3 -c {shlex.quote(leave)}")
    assert (stuck.exit_code, stuck.limit, left.limit) == (None, "processes", "processes")
    await until(lambda: not running(sleep))
    assert await sh(workspace, "ls /tmp/mark | cat") == "/tmp/mark\n"
    assert (await workspace.sandbox.poll_job(job, wait=0, keep=9)).exit_code is None


async def test_the_cpu_limit_throttles_and_the_groups_go_with_the_sandbox(limited):
    workspace, sleep = await limited(cpus=0.5, memory=256 * MIB, processes=50, disk=1 << 30), unique_sleep()
    await workspace.sandbox.start_job(sleep)
    await until(lambda: running(sleep))
    places = groups_of(sleep)
    assert [(found.name, found.value) for found in workspace.enforced] == [
        *(("memory", "256 MiB"), ("processes", "50"), ("cpus", "0.5"), ("seccomp", "on"), ("user namespaces", "off")),
        *(("disk", "1 GiB"), ("output", "16 MiB of each command")),
    ]
    quota = places["cpus"].directory / ("cpu.max" if places["cpus"].version == 2 else "cpu.cfs_quota_us")
    assert quota.read_text().split()[0] == "50000"
    await workspace.sandbox.start_job("for _ in {1..4}; do timeout 60 sh -c 'while :; do :; done' & done; wait")
    await until(lambda: re.search(r"^nr_throttled [1-9]", (quota.parent / "cpu.stat").read_text(), re.MULTILINE))
    await workspace.close()
    await until(lambda: not places["cpus"].directory.exists() and not places["memory"].directory.exists())


def groups_of(command):
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if (path / "cmdline").read_text().split("\0")[:-1] == command.split():
                return cgroups.groups_of(path.name)
        except (OSError, ValueError):
            continue
    raise AssertionError(f"{command} is not running")


DRIVER = """
import asyncio, pathlib, sys
from tackroom.core import backend, grants
from tackroom.runtime.backends.bubblewrap.backend import Bubblewrap
from tackroom.runtime.sandbox.handle import RunningSandbox
folder, limits = pathlib.Path(sys.argv[1]), grants.Grants(resources=grants.Resources(processes=20))
spec = backend.SandboxSpec(folder, folder, folder / "state", grants=limits)
asyncio.run(RunningSandbox(Bubblewrap(), spec).run(sys.argv[2], timeout=600, keep=9))
"""


async def test_a_group_that_a_killed_tackroom_left_is_removed_by_the_next(limited, tmp_path):
    workspace, sleep = await limited(processes=20), unique_sleep()
    driver = await asyncio.create_subprocess_exec(sys.executable, "-c", DRIVER, write_files(tmp_path / "a", {}), sleep)
    await until(lambda: running(sleep))
    left = groups_of(sleep)["processes"].directory
    driver.kill()
    await driver.wait()
    await until(lambda: not left.exists() or not cgroups._text(left / "cgroup.procs"))
    await workspace.start()
    assert not left.exists()


@pytest.mark.parametrize(
    ("backend", "place"),
    [("bwrap", "."), ("bwrap", "/tmp"), ("bwrap", "~"), ("bwrap", "node_modules"), ("none", "$TMPDIR")],
)
async def test_a_command_that_fills_the_disk_is_stopped_and_can_be_cleaned_up(limited, repository, backend, place):
    write_files(repository, {"node_modules/large": bytes(10 * MIB)})
    workspace = await limited(backend, disk=8 * MIB)
    assert (await run(workspace, f"head -c 4M /dev/zero > {place}/junk; sleep 0.2")).limit is None
    filled = await run(workspace, f"for n in {{1..20}}; do head -c 1M /dev/zero > {place}/junk$n; done; sleep 600")
    assert (filled.exit_code, filled.timed_out, filled.limit) == (None, False, "disk")
    with pytest.raises(SandboxRefusal, match="disk limit"):
        await workspace.sandbox.write("more", bytes(2 * MIB))
    cleaned = await run(workspace, f"sleep 0.2; rm {place}/junk*")
    assert (cleaned.exit_code, cleaned.limit) == (0, None)
    await workspace.sandbox.write("more", bytes(2 * MIB))


async def test_one_file_cannot_pass_the_disk_limit_and_a_restart_forgives_nothing(limited):
    workspace = await limited(disk=8 * MIB)
    assert (await run(workspace, "head -c 50M /dev/zero > junk")).limit == "disk"
    assert await sh(workspace, "stat -c %s junk; truncate -s 6M junk") == f"{8 * MIB}\n"
    await workspace.close()
    assert (await run(workspace, "head -c 4M /dev/zero > more; sleep 600")).limit == "disk"


async def test_a_limit_that_no_command_could_live_with_stops_the_start(workspaces, repository):
    workspace = await workspaces.create(repository, grants=Grants(resources=Resources(memory=1000)))
    with pytest.raises(SandboxError, match="Set 32 MiB or more"):
        await workspace.start()


async def test_with_every_limit_lifted_the_guards_are_still_in_force(workspaces, repository):
    lifted = Resources(lifted=("memory", "processes", "disk"))
    workspace = await workspaces.create(repository, grants=Grants(resources=lifted))
    await workspace.start()
    assert workspace.enforced == (
        Enforcement("seccomp", "on", "bwrap"),
        Enforcement("user namespaces", "off", "seccomp"),
        Enforcement("output", "16 MiB of each command", "supervisor"),
    )


@pytest.mark.parametrize(
    ("membership", "mounts", "expected"),
    [
        (
            "0::/user.slice/a.scope",
            "1 2 0:3 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate",
            dict.fromkeys(cgroups.CONTROLLERS, CgroupParent(Path("/sys/fs/cgroup/user.slice/a.scope"), 2)),
        ),
        (
            "2:cpu,cpuacct:/box/in\n1:memory:/elsewhere\n0::/../out",
            "1 2 0:3 /box /cpu rw - cgroup cgroup rw,cpu,cpuacct\n1 2 0:4 /box /memory rw - cgroup cgroup rw,memory\n"
            "1 2 0:5 / /unified rw - cgroup2 cgroup2 rw",
            {"cpus": CgroupParent(Path("/cpu/in"), 1)},
        ),
    ],
)
def test_only_groups_that_the_process_is_in_and_can_see_are_found(membership, mounts, expected):
    assert cgroups.places(membership, mounts) == expected
