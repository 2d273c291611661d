import os
from pathlib import Path

import pytest

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants, Mount
from tests.runtime.helpers import sh, step
from tests.support.repos import contents, write_files

TRY = "cat /mnt/in/a /mnt/one; for place in in out; do { echo $WHO >> /mnt/$place/b; } 2>/dev/null; done; true"


async def test_only_the_sessions_own_sandbox_writes_and_only_to_a_writable_mount(workspaces, repository, tmp_path):
    data = write_files(tmp_path / "data", {"in/a": "a", "out/b": "", "one": "1"})
    mounts = tuple(Mount(f"{data}/{name}", f"/mnt/{name}", name == "out") for name in ("in", "out", "one"))
    workspace = await workspaces.create(repository, grants=Grants(mounts=mounts))
    async with workspace.fresh(await step(workspace, "touch new")) as fresh:
        assert [await sh(workspace, f"WHO=agent; {TRY}"), await sh(fresh, f"WHO=check; {TRY}")] == ["a1", "a1"]
    assert contents(data) == {"in/a": b"a", "out/b": b"agent\n", "one": b"1"}


async def test_the_store_stays_hidden_under_a_mount_and_cannot_be_moved_out(workspaces, repository, tmp_path):
    workspaces.home = write_files(tmp_path / "data", {"a": ""}) / "deep/store"
    grants = Grants(mounts=(Mount(str(tmp_path / "data"), "/mnt", writable=True),))
    workspace = await workspaces.create(repository, grants=grants)
    await sh(workspace, "cd /mnt; mv deep/store deep/moved; mv deep moved; true")
    await workspace.close()
    assert await sh(workspace, "find /mnt | sort") == "/mnt\n/mnt/a\n/mnt/deep\n/mnt/deep/store\n"


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [
        ([("{data}/missing", "/mnt")], "there is nothing at that absolute path"),
        ([("{store}/journal", "/mnt")], "part of TACKROOM_HOME"),
        ([("{data}", "mnt")], "not an absolute path"),
        ([("{data}", "{project}/docs")], "collides with the project"),
        ([("{data}", "/")], "collides with the project"),
        ([("{data}", "/mnt/../usr/local")], "collides with the sandbox's own /usr"),
        ([("{data}", "{user}")], "collides with the sandbox's own"),
        ([("{data}", "/mnt"), ("{data}", "/mnt/in")], "collides with that of another mount"),
        ([("{data}", "/a", True), ("{data}/in", "/b")], "inside the writable mount"),
        ([("{project}/..", "/mnt")], "rule denies"),
        ([("{project}/.git", "/mnt")], "rule denies"),
        ([("{project}/docs", "/mnt")], "rule denies"),
        ([("{project}/calc.py", "/mnt", True)], "rule denies"),
    ],
)
async def test_a_mount_that_is_unsafe_is_refused_with_its_cause(workspaces, repository, tmp_path, home, mounts, cause):
    names = {
        "data": write_files(tmp_path / "data", {"in/a": ""}),
        "store": home,
        "project": repository,
        "user": Path.home(),
    }
    made = tuple(Mount(source.format(**names), target.format(**names), *rest) for source, target, *rest in mounts)
    grants = Grants(mounts=made, unreadable=("notes.txt",), uneditable=("*.py",))
    with pytest.raises(SandboxError, match=cause):
        await (await workspaces.create(repository, grants=grants)).start()


async def test_no_sandbox_means_no_mounts(workspaces, repository):
    workspace = await workspaces.create(repository, backend="none", grants=Grants(mounts=(Mount(os.devnull, "/a"),)))
    with pytest.raises(SandboxError, match="`none` cannot mount"):
        await workspace.start()
