"""The host's end of the pipe, against a supervisor that misbehaves, and the real one on an old Python."""

import glob
import os
import shutil
import sys

import pytest

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.sandbox import Match, SearchResult
from tackroom.runtime.backends.unconfined import Unconfined
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.sandbox.process import launch
from tackroom.runtime.supervisor import wire
from tests.runtime.helpers import sh

# Answers the greeting, and then the first request with the bytes that it was given.
IMPOSTOR = """
import struct, sys
def request():
    _, fields, payload = struct.unpack("!III", sys.stdin.buffer.read(12))
    sys.stdin.buffer.read(fields + payload)
sys.stdin.buffer.read(int(sys.argv[2]))
for reply in (struct.pack("!III", 1, 2, 0) + b"{}", bytes.fromhex(sys.argv[1])):
    request()
    sys.stdout.buffer.write(reply)
    sys.stdout.flush()
sys.stdin.buffer.read()
"""


class Launching(Unconfined):
    def __init__(self, command):
        self.command = command

    async def start(self, spec, arguments):
        return await launch(self.command(arguments), {"PATH": "/usr/bin:/bin"}, str)


@pytest.mark.parametrize(
    "reply",
    [
        wire.encode(99, {}),
        wire.HEADER.pack(2, 2**32 - 1, 0),
        wire.HEADER.pack(2, 2, 2**31) + b"{}",
        wire.HEADER.pack(2, 2, 0) + b"[]",
        wire.HEADER.pack(2, 2, 0) + b"\xff\xfe",
        wire.HEADER.pack(2, 20_000, 0) + b"[" * 20_000,
        wire.encode(2, {"head": "all", "omitted": 0, "saved_bytes": 0, "timed_out": False}),
    ],
    ids=["unasked", "huge fields", "huge payload", "no object", "no JSON", "deep", "wrong type"],
)
async def test_a_malformed_reply_ends_the_sandbox(tmp_path, reply):
    backend = Launching(lambda arguments: [sys.executable, "-c", IMPOSTOR, reply.hex(), arguments[-1]])
    sandbox = RunningSandbox(backend, SandboxSpec(tmp_path, tmp_path, tmp_path))
    with pytest.raises(SandboxError, match="it sent a malformed reply"):
        await sandbox.run("true", timeout=60, keep=100)
    await sandbox.close()


async def test_a_supervisor_that_dies_is_an_error_once_and_then_starts_again(tmp_path):
    sandbox = RunningSandbox(Unconfined(), SandboxSpec(tmp_path, tmp_path, tmp_path / "state"))
    with pytest.raises(SandboxError, match="its supervisor has gone"):
        await sandbox.run("kill -9 $PPID", timeout=60, keep=100)
    assert await sh(sandbox, "echo again") == "again\n"
    await sandbox.close()


async def test_the_supervisor_runs_on_the_oldest_python_at_hand(tmp_path):
    pyenv = (shutil.which("pyenv") or "/").removesuffix("bin/pyenv")
    old = [*glob.glob(f"{pyenv}versions/3.8*/bin/python3"), *glob.glob("/usr/bin/python3.[89]"), sys.executable]
    backend = Launching(lambda arguments: [os.path.realpath(old[0]), *arguments])
    sandbox = RunningSandbox(backend, SandboxSpec(tmp_path, tmp_path, tmp_path))
    await sandbox.write("a.txt", b"hello\n")
    assert await sh(sandbox, "cat a.txt") == "hello\n"
    assert await sandbox.search("h", path=".", glob="*.txt", limit=5) == SearchResult((Match("a.txt", 1, "hello"),))
    assert (await sandbox.run("sleep 60", timeout=0.1, keep=10)).timed_out
    await sandbox.close()
