"""Conformance tests of mounts and limits. Each command that tries a limit stops by itself soon after passing it."""

import contextlib

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Mount, Resources
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.testing.conformance.base import ConformanceBase, Rig, attempt, fill, output

_FORKS = """python3 -c '
import os, time
children = []
try:
    while len(children) < 100:
        children.append(os.fork() or time.sleep(60) or os._exit(0))
finally:
    for child in children:
        os.kill(child, 9)
        os.waitpid(child, 0)
'"""
_SHARE_OF_A_CPU = """python3 -c '
import time
began, spent = time.monotonic(), time.process_time()
while time.process_time() < spent + 0.5:
    pass
print(0.5 / (time.monotonic() - began))
'"""


def _counted(sandbox: RunningSandbox, limit: str) -> bool:
    """Return whether breaches of a limit are counted. The limit must be listed.

    An rlimit keeps no count of its breaches, so those cannot be told from other failures.
    """
    (enforcement,) = (entry for entry in sandbox.enforced if entry.name == limit)
    return "rlimit" not in enforcement.by.lower()


class Granted(ConformanceBase):
    """Tests of mounts and resource limits."""

    async def test_a_mount_is_read_only_unless_it_says_otherwise(self, rig: Rig) -> None:
        data = fill(rig.folder / "data", {"rows": "1\n"})
        out = fill(rig.folder / "out", {})
        spec = rig.granted(mounts=(Mount(str(data), "/mnt/data"), Mount(str(out), "/mnt/out", writable=True)))
        sandbox = await self.start_unless_refused(rig, "mounts", spec)
        await output(sandbox, "cp /mnt/data/rows /mnt/out/copy")
        assert (await attempt(sandbox, "echo 2 >/mnt/data/rows")).exit_code == 1
        assert ((data / "rows").read_text(), (out / "copy").read_text()) == ("1\n", "1\n")

    async def test_a_mount_never_shows_what_is_hidden(self, rig: Rig) -> None:
        fill(rig.store, {"journal": ""})
        for source, path in ((rig.folder, "store/journal"), (rig.store, "journal")):
            # To refuse the mount is as good as to cover the directory.
            with contextlib.suppress(SandboxError):
                sandbox = await rig.sandbox(rig.granted(mounts=(Mount(str(source), "/mnt/all"),)))
                await output(sandbox, f"[ ! -e /mnt/all/{path} ]")

    async def test_a_command_that_takes_too_much_memory_is_stopped_and_the_next_runs(self, rig: Rig) -> None:
        sandbox = await self.start_unless_refused(rig, "memory", rig.granted(resources=Resources(memory=128 << 20)))
        result = await attempt(sandbox, "python3 -c 'b\"x\" * (400 << 20)'")
        assert result.exit_code != 0
        assert result.limit == "memory" or not _counted(sandbox, "memory")
        after = await attempt(sandbox, "python3 -c 'b\"x\" * (16 << 20)'")
        assert (after.exit_code, after.limit) == (0, None)

    async def test_a_command_that_starts_too_many_processes_is_stopped_and_the_next_runs(self, rig: Rig) -> None:
        sandbox = await self.start_unless_refused(rig, "processes", rig.granted(resources=Resources(processes=40)))
        result = await attempt(sandbox, _FORKS)
        assert "BlockingIOError" in result.output.head
        assert result.limit == "processes" or not _counted(sandbox, "processes")
        after = await attempt(sandbox, "echo on | cat")
        assert (after.exit_code, after.limit) == (0, None)

    async def test_a_busy_command_gets_no_more_than_its_share_of_a_cpu(self, rig: Rig) -> None:
        sandbox = await self.start_unless_refused(rig, "cpus", rig.granted(resources=Resources(cpus=0.25)))
        assert "cpus" in [entry.name for entry in sandbox.enforced]
        # A busy machine can only make the share smaller.
        assert float(await output(sandbox, _SHARE_OF_A_CPU)) < 0.5
