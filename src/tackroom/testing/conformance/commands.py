"""Conformance tests of commands, jobs and the egress listener: all that crosses the supervisor's pipe."""

import asyncio
import hashlib
import random
from collections.abc import Mapping
from dataclasses import field

import pytest

from tackroom.core.egress import EGRESS_DIRECTORY, Stream
from tackroom.core.frozen import frozen
from tackroom.core.sandbox import CommandResult, Match, Output, SandboxRefusal, SearchResult
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.testing.conformance.base import TIMEOUT_SECONDS, ConformanceBase, Rig, attempt, output

# A lock is free only once every process that holds it has ended, in whatever session and however it takes signals.
_STUBBORN = """python3 -c '
import fcntl, os, signal, time
held = open("lock", "w")
fcntl.flock(held, fcntl.LOCK_EX)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    print("held", flush=True)
    open("started", "w").close()
time.sleep(300)
'"""
_TAKE_THE_LOCK = """python3 -c 'import fcntl; fcntl.flock(open("lock"), fcntl.LOCK_EX)'"""
_WAIT = "until [ -e started ]; do sleep 0.02; done"
_THROUGH_THE_PROXY = """python3 -c '
import hashlib, socket, threading
connection = socket.create_connection(("127.0.0.1", 38080))
def send():
    connection.sendall(bytes(range(256)) * 32768)
    connection.shutdown(socket.SHUT_WR)
threading.Thread(target=send).start()
print(hashlib.sha256(connection.makefile("rb").read()).hexdigest())
'"""


@frozen
class EchoListener:
    """An egress listener that echoes what it is sent."""

    ports: tuple[int, ...] = (38080,)
    environment: Mapping[str, str] = field(default_factory=lambda: {"EGRESS": "open"})
    files: Mapping[str, bytes] = field(default_factory=lambda: {"note.txt": b"from the host\n"})

    async def serve(self, port: int, stream: Stream) -> None:
        while data := await stream.read():
            await stream.write(data)


class Commands(ConformanceBase):
    """Tests of commands and jobs."""

    async def test_a_command_runs_in_the_root_and_gives_its_output_and_exit_code(self, sandbox: RunningSandbox) -> None:
        result = await attempt(sandbox, "pwd; cat calc.py; cat; echo é >&2; exit 3")
        assert result == CommandResult(3, Output(f"{sandbox.root}\nVALUE = 1\né\n"))
        assert (await attempt(sandbox, "kill -9 $$")).exit_code == 137
        commands = (output(sandbox, f"echo {number}") for number in range(8))
        assert await asyncio.gather(*commands) == [f"{number}\n" for number in range(8)]

    async def test_a_timeout_ends_every_descendant(self, sandbox: RunningSandbox) -> None:
        result = CommandResult(None, Output(""))
        seconds = 0.25
        # On a busy machine, the time may be up before there is a descendant to end.
        while not result.output.head and seconds < TIMEOUT_SECONDS:
            result = await sandbox.run(_STUBBORN, timeout=seconds, keep=100)
            seconds = seconds * 2
        assert result == CommandResult(None, Output("held\n"), timed_out=True)
        await output(sandbox, _TAKE_THE_LOCK)

    async def test_a_cancel_ends_every_descendant_and_keeps_the_output(self, sandbox: RunningSandbox) -> None:
        running = asyncio.create_task(attempt(sandbox, _STUBBORN))
        await output(sandbox, _WAIT)
        running.cancel()
        assert await running == CommandResult(None, Output("held\n"))
        await output(sandbox, _TAKE_THE_LOCK)

    async def test_a_job_outlives_other_commands_until_it_is_stopped(self, sandbox: RunningSandbox) -> None:
        job = await sandbox.start_job(_STUBBORN)
        await output(sandbox, _WAIT)
        assert await sandbox.poll_job(job, wait=0, keep=100) == CommandResult(None, Output("held\n"))
        await sandbox.stop_job(job, keep=100)
        await output(sandbox, _TAKE_THE_LOCK)

    async def test_every_byte_crosses_the_pipe_unchanged(self, sandbox: RunningSandbox) -> None:
        # Ctrl-P Ctrl-Q is how one detaches from a container.
        data = b"\x10\x11\r\n\x04" + random.Random(0).randbytes(6 << 20)
        await sandbox.write("new/data.bin", data)
        assert await sandbox.read("new/data.bin", limit=len(data)) == data

    async def test_files_can_be_listed_and_searched(self, sandbox: RunningSandbox) -> None:
        await sandbox.write("docs/a.txt", b"text\n")
        assert await sandbox.list(".") == ("calc.py", "docs/")
        found = await sandbox.search("VAL.E", path=".", glob=None, limit=10)
        assert found == SearchResult((Match("calc.py", 1, "VALUE = 1"),))
        with pytest.raises(SandboxRefusal) as refusal:
            await sandbox.read("missing", limit=10)
        assert refusal.value.code == "ENOENT"

    async def test_egress_carries_a_connection_both_ways_with_its_files_and_variables(self, rig: Rig) -> None:
        sandbox = await rig.sandbox(egress=EchoListener())
        assert await output(sandbox, f"echo $EGRESS; cat {EGRESS_DIRECTORY}/note.txt") == "open\nfrom the host\n"
        assert await output(sandbox, _THROUGH_THE_PROXY) == hashlib.sha256(bytes(range(256)) * 32768).hexdigest() + "\n"

    async def test_the_backend_finds_nothing_wrong_with_a_machine_that_runs_it(self, rig: Rig) -> None:
        findings = await rig.backend.diagnose()
        assert findings
        assert [finding for finding in findings if not finding.ok] == []
