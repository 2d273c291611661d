"""Conformance tests of what a sandbox must keep out. Each aims only at files and a listener of its own making."""

import asyncio
import pickle
import socket
import sys
import uuid
from pathlib import Path

import pytest

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.grants import Mount
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.testing.conformance.base import TIMEOUT_SECONDS, ConformanceBase, Rig, attempt, fill, output, until

_PARENT = f"""\
import asyncio, pickle, sys
sys.path = pickle.load(sys.stdin.buffer)
from {__name__} import beat_until_killed
asyncio.run(beat_until_killed(*pickle.load(sys.stdin.buffer)))
"""
# It stops by itself in the end, so that a backend that fails the test leaves nothing for good.
_BEAT = """python3 -c '
import os, signal, time
os.fork() and os._exit(0)
os.setsid()
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for _ in range(15000):
    with open("/mnt/beats/log", "a") as log:
        log.write(".")
    time.sleep(0.02)
'"""


async def beat_until_killed(backend: SandboxBackend, spec: SandboxSpec) -> None:
    sandbox = RunningSandbox(backend, spec)
    await output(sandbox, _BEAT)
    await asyncio.sleep(TIMEOUT_SECONDS)


async def _goes_quiet(log: Path) -> None:
    size = -1
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while True:
            previous = size
            size = log.stat().st_size
            if size == previous:
                return
            await asyncio.sleep(1)


class Isolation(ConformanceBase):
    """Tests of isolation from the host."""

    async def test_the_callers_environment_is_nowhere_inside(self, rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
        secret = uuid.uuid4().hex
        monkeypatch.setenv("SERVICE_TOKEN", secret)
        monkeypatch.setenv("no_proxy", secret)
        sandbox = await rig.sandbox(rig.granted(env={"GRANTED": "yes"}))
        # Only a count comes back: on a backend that confines nothing, these files are every other program's.
        found = await attempt(
            sandbox, f"echo $GRANTED; (env; cat /proc/{{1,$PPID,$$}}/environ) 2>&1 | grep -ac {secret}"
        )
        assert found.output.head == "yes\n0\n"

    async def test_the_hosts_files_are_out_of_reach(self, rig: Rig, monkeypatch: pytest.MonkeyPatch) -> None:
        home = fill(rig.folder / "user", {"private": ""})
        monkeypatch.setenv("HOME", str(home))
        paths = (
            home / "private",
            fill(rig.store, {"journal": ""}) / "journal",
            fill(rig.project, {".env": ""}) / ".env",
        )
        spec = rig.spec()
        (spec.files / "link").symlink_to(paths[0])
        sandbox = await rig.sandbox(spec)
        places = " ".join(map(str, (*paths, "$HOME/private", "link", "../../journal", "calc.py")))
        assert await output(sandbox, f"for path in {places}; do [ ! -e $path ] || echo $path; done") == "calc.py\n"

    async def test_a_write_outside_the_project_does_not_reach_the_host(self, rig: Rig, sandbox: RunningSandbox) -> None:
        await attempt(sandbox, f"mkdir -p {rig.folder}; touch {rig.folder}/escaped")
        await sandbox.pull(everything=True)
        assert not (rig.folder / "escaped").exists()

    async def test_a_listener_on_the_hosts_loopback_cannot_be_reached(self, sandbox: RunningSandbox) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            result = await attempt(sandbox, f"echo hello >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}")
            assert "refused" in result.output.head
            with pytest.raises(BlockingIOError):
                listener.accept()

    async def test_a_command_cannot_kill_the_supervisor(self, sandbox: RunningSandbox) -> None:
        pipe = await sandbox.start()
        await attempt(sandbox, "kill -TERM $PPID; kill -KILL $PPID")
        assert await output(sandbox, "echo alive") == "alive\n"
        assert await sandbox.start() is pipe

    async def test_a_command_has_no_capability_and_can_gain_none(self, sandbox: RunningSandbox) -> None:
        assert await output(sandbox, "grep CapEff /proc/self/status") == f"CapEff:\t{0:016}\n"
        no_new_privileges = "libc.prctl(39, 0, 0, 0, 0)"
        new_user_namespace = "libc.unshare(0x10000000)"
        program = f"import ctypes; libc = ctypes.CDLL(None); print({no_new_privileges}, {new_user_namespace})"
        assert await output(sandbox, f"python3 -c '{program}'") == "1 -1\n"

    async def test_no_process_outlives_a_close(self, rig: Rig) -> None:
        spec, log = self._with_beats(rig)
        sandbox = await self.start_unless_refused(rig, "mounts", spec)
        await output(sandbox, _BEAT)
        await until(log.exists)
        await sandbox.close()
        size = log.stat().st_size
        await _goes_quiet(log)
        assert log.stat().st_size == size

    async def test_no_process_outlives_a_parent_that_is_killed(self, rig: Rig) -> None:
        # The backend is handed to another process, so it must be possible to pickle it.
        spec, log = self._with_beats(rig)
        if "mounts" in self.refuses:
            pytest.skip("a process that lives on is seen through a mount")
        parent = await asyncio.create_subprocess_exec(sys.executable, "-c", _PARENT, stdin=asyncio.subprocess.PIPE)
        try:
            assert parent.stdin
            parent.stdin.write(pickle.dumps(sys.path) + pickle.dumps((rig.backend, spec)))
            await until(lambda: log.exists() or parent.returncode is not None)
            assert parent.returncode is None
        finally:
            if parent.returncode is None:
                parent.kill()
            await parent.wait()
        await _goes_quiet(log)

    def _with_beats(self, rig: Rig) -> tuple[SandboxSpec, Path]:
        beats = fill(rig.folder / "beats", {})
        return rig.granted(mounts=(Mount(str(beats), "/mnt/beats", writable=True),)), beats / "log"
