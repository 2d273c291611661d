import asyncio
import os
import pty

import pytest

from tackroom.core.errors import UsageError
from tests.runtime.helpers import running, sh, unique_sleep, until


@pytest.fixture
def null():
    with open(os.devnull, "r+b") as file:
        yield file.fileno()


async def through_files(workspace, folder, argv, data=b""):
    (folder / "in").write_bytes(data)
    with open(folder / "in") as stdin, open(folder / "out", "w") as stdout, open(folder / "err", "w") as stderr:
        code = await workspace.attach(argv, stdin=stdin.fileno(), stdout=stdout.fileno(), stderr=stderr.fileno())
    return code, (folder / "out").read_bytes(), (folder / "err").read_bytes()


@pytest.mark.parametrize("backend", ["bwrap", "none"])
async def test_the_three_streams_stay_apart_and_exact_past_every_cap(workspaces, repository, tmp_path, backend):
    workspace, data = await workspaces.create(repository, backend=backend), os.urandom(20 << 20)
    argv = ["sh", "-c", 'cat; cat calc.py >&2; printf %s "$0" >&2; exit 7', "a $b *"]
    assert await through_files(workspace, tmp_path, argv, data) == (7, data, b"VALUE = 1\na $b *")


async def test_a_program_that_cannot_start_gives_a_shells_codes(workspaces, repository, tmp_path):
    workspace = await workspaces.create(repository)
    assert await through_files(workspace, tmp_path, ["nope"]) == (127, b"", b"nope: not found in the sandbox\n")
    assert await through_files(workspace, tmp_path, ["./calc.py"]) == (126, b"", b"./calc.py: Permission denied\n")
    with pytest.raises(UsageError, match="needs a program"):
        await through_files(workspace, tmp_path, [])


async def test_it_returns_when_the_program_exits_whatever_is_left_behind(workspaces, repository, tmp_path):
    argv = ["sh", "-c", f"{unique_sleep()} & echo hi"]
    assert await through_files(await workspaces.create(repository), tmp_path, argv, bytes(4 << 20)) == (0, b"hi\n", b"")


async def test_a_reader_that_goes_away_ends_the_writer(workspaces, repository, null):
    workspace, (source, sink) = await workspaces.create(repository), os.pipe()
    attached = asyncio.create_task(workspace.attach(["yes"], stdin=null, stdout=sink, stderr=sink))
    assert await asyncio.to_thread(os.read, source, 4) == b"y\ny\n"
    assert await sh(workspace, "echo alive") == "alive\n"
    os.close(source)
    assert (await attached, os.get_blocking(sink)) == (141, True)
    os.close(sink)


async def test_a_terminal_works_and_cancelling_ends_the_program(workspaces, repository):
    workspace, sleep, (ours, theirs) = await workspaces.create(repository), unique_sleep(), pty.openpty()
    argv = ["sh", "-c", f"read line; echo got $line; {sleep}"]
    attached = asyncio.create_task(workspace.attach(argv, stdin=theirs, stdout=theirs, stderr=theirs))
    os.write(ours, b"hi\n")
    seen = b""
    while b"got hi" not in seen:
        seen += await asyncio.to_thread(os.read, ours, 100)
    await until(lambda: running(sleep))
    attached.cancel()
    with pytest.raises(asyncio.CancelledError):
        await attached
    await until(lambda: not running(sleep))
    os.close(ours)
    os.close(theirs)
