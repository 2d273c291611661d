import os

import pytest

from tackroom.core.backend import Layer
from tackroom.core.errors import SandboxError
from tackroom.testing.conformance.base import attempt, fill, output
from tests.support.repos import contents

# Only the file sync agent has the volume's path as an argument.
_KILL_SYNC_AGENT = (
    "for pid in $(cd /proc; echo [0-9]*); do grep -sqzx '/sandbo[x]' /proc/$pid/cmdline && kill -9 $pid && echo; done"
)


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.iterdir()}


async def test_only_what_changed_is_copied_back_even_after_the_sync_agent_is_killed(rig):
    spec = rig.spec()
    fill(spec.files, {f"{number}.txt": "text" for number in range(50)})
    before = identities(spec.files)
    sandbox = await rig.sandbox(spec)
    await output(sandbox, "echo new >7.txt")
    await sandbox.pull()
    assert (await attempt(sandbox, f"rm 8.txt; echo new >9.txt; {_KILL_SYNC_AGENT}")).output.head == "\n"
    await sandbox.pull()
    after = identities(spec.files)
    assert {name for name in before if before[name] != after.get(name)} == {"7.txt", "8.txt", "9.txt"}
    assert [(spec.files / name).read_text() for name in ("7.txt", "9.txt")] == ["new\n", "new\n"]


async def test_modes_times_and_names_that_are_not_text_cross_both_ways(rig):
    spec = rig.spec()
    fill(spec.files, {os.fsdecode(b"\xff"): "in"})
    os.utime(spec.files / "calc.py", (1e9, 1e9))
    sandbox = await rig.sandbox(spec)
    assert await output(sandbox, "stat -c %Y calc.py; mv $'\\xff' $'\\xfe'") == "1000000000\n"
    await output(sandbox, "mkdir d; touch -d @5 d/a; ln d/a b; chmod 6750 b; echo x >c; chmod 0 c d")
    await sandbox.pull()
    assert contents(spec.files) == {
        "calc.py": b"VALUE = 1\n",
        os.fsdecode(b"\xfe"): b"in",
        "d/a": ("program", b""),
        "b": ("program", b""),
        "c": b"x\n",
    }
    status = (spec.files / "d/a").stat()
    assert (status.st_mode & 0o7777, status.st_mtime, status.st_nlink) == (0o750, 5, 1)


async def test_everything_brings_the_layers_too(rig):
    spec = rig.spec(layers=(Layer(fill(rig.store / "layer", {"a": "1"}), "deps"),))
    sandbox = await rig.sandbox(spec)
    await output(sandbox, "printf 2 >deps/b")
    for everything in (True, False):
        await sandbox.pull(everything=everything)
        assert contents(spec.files / "deps") == {"a": b"1", "b": b"2"}


async def test_a_file_past_the_limit_is_named_and_nothing_is_copied_until_it_has_gone(rig):
    spec = rig.spec()
    sandbox = await rig.sandbox(spec)
    await output(sandbox, "printf 2 >calc.py; truncate -s 20G sparse")
    with pytest.raises(SandboxError, match="'sparse' takes the new files past"):
        await sandbox.pull()
    assert contents(spec.files) == {"calc.py": b"VALUE = 1\n"}
    await output(sandbox, "rm sparse")
    await sandbox.pull()
    assert contents(spec.files) == {"calc.py": b"2"}


async def test_the_host_catches_up_with_a_job_that_wrote_during_pulls(rig):
    spec = rig.spec()
    sandbox = await rig.sandbox(spec)
    churn = "mkdir -p d/e; seq 9999 >d/e/f; rm -r d; echo >d; rm d; ln -s /etc d; rm d"
    job = await sandbox.start_job(f"until [ -e stop ]; do {churn}; done; mkdir d; printf end >d/e")
    for _ in range(100):
        await sandbox.pull()
    await sandbox.write("stop", b"")
    await sandbox.poll_job(job, wait=60, keep=100)
    await sandbox.pull()
    assert contents(spec.files) == {"calc.py": b"VALUE = 1\n", "stop": b"", "d/e": b"end"}
