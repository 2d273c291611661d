import asyncio
import base64
import contextlib
import io
import random
import tarfile
from pathlib import Path


async def sh(sandbox, command):
    """The output of a command that must succeed. Takes a workspace or a sandbox."""
    result = await getattr(sandbox, "sandbox", sandbox).run(command, timeout=60, keep=1 << 20)
    assert result.exit_code == 0, result
    return result.output.head


async def step(workspace, command):
    """The snapshot after a command that changes files."""
    await sh(workspace, command)
    snapshot, _ = await workspace.snapshot(command)
    return snapshot


async def archive_of(sandbox, skip=(".git",)):
    excluded = " ".join(f"--exclude={name}" for name in skip)
    packed = await sh(sandbox, f"tar -c --hard-dereference {excluded} . | base64")
    return tarfile.open(fileobj=io.BytesIO(base64.b64decode(packed)))


async def seen(sandbox, skip=(".git",)):
    """The project's files as commands see them, in the form of `repos.contents`."""
    found = {}
    with await archive_of(sandbox, skip) as archive:
        for member in archive:
            name = member.name.removeprefix("./")
            if member.issym():
                found[name] = ("link", member.linkname)
            elif member.isfile():
                content = archive.extractfile(member).read()
                found[name] = ("program", content) if member.mode & 0o100 else content
    return found


def unique_sleep():
    """A command that no other test runs, so that its processes can be counted from outside."""
    return f"sleep 3000.{random.SystemRandom().randrange(10**9)}"


def running(command):
    count = 0
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            count += path.read_bytes().split(b"\0")[:-1] == command.encode().split()
    return count


async def until(condition):
    """The suite's timeout ends a wait for what never comes."""
    while not condition():
        await asyncio.sleep(0.02)


class FakeListener:
    def __init__(self, serve, ports=(8000,), environment=None, files=None):
        self.serve, self.ports, self.environment, self.files = serve, ports, environment or {}, files or {}


async def echo(port, stream):
    while data := await stream.read():
        await stream.write(data)
    await stream.write(b"bye")
