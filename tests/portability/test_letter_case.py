"""Names that differ only by case.

Linux's usual file systems tell them apart. For the tests that need one that does not, name a directory on it in
TACKROOM_TEST_CASELESS. The others stand in for it.
"""

import os
import tempfile
from pathlib import Path

import pytest

from tackroom import UsageError
from tackroom.runtime import letter_case
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.container.inside.records import END, FILE, GONE, LAST_CHUNK, chunk, record
from tackroom.runtime.backends.container.inside.unpacking import SyncedDirectory
from tackroom.runtime.git.project import find_project
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.git_workspace import session_directory
from tackroom.runtime.workspace.lifecycle import create_workspace
from tackroom.runtime.workspace.snapshotter import Snapshotter
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.testing import say
from tests.support.repos import contents, make_repository
from tests.support.sessions import scripted

REAL = os.environ.get("TACKROOM_TEST_CASELESS")


@pytest.fixture
def caseless(tmp_path, monkeypatch):
    """A directory in which, unless it is real, `os` finds a name in any case where it is given a descriptor."""
    if REAL:
        return Path(tempfile.mkdtemp(dir=REAL))
    monkeypatch.setattr(letter_case, "ignores_case", lambda _: True)

    def folding(function):
        def call(name, *arguments, dir_fd=None, **named):
            if dir_fd is not None:
                there = map(os.fsencode, os.listdir(dir_fd))
                name = next((each for each in there if each.lower() == os.fsencode(name).lower()), name)
            return function(name, *arguments, dir_fd=dir_fd, **named)

        return call

    for name in ("lstat", "open", "unlink"):
        monkeypatch.setattr(os, name, folding(getattr(os, name)))
    (tmp_path / "caseless").mkdir()
    return tmp_path / "caseless"


def apply(copy, *records):
    rest = bytearray(b"".join(records) + record(END))
    copy.apply(lambda size: bytes(rest.pop(0) for _ in range(size)))


def file(path, content):
    return record(FILE, path, mode=0o644) + chunk(content) + LAST_CHUNK


def test_a_containers_file_does_not_overwrite_one_that_differs_by_case(caseless):
    copy = SyncedDirectory(os.fsencode(caseless), 10**6)
    apply(copy, file(b"README", b"first"))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"README.* and .*readme.* differ only by case"):
            apply(copy, file(b"readme", b"second"))
    assert [(path.name, path.read_text()) for path in caseless.iterdir()] == [("README", "first")]
    apply(copy, record(GONE, b"README"), file(b"readme", b"renamed"))
    assert [(path.name, path.read_text()) for path in caseless.iterdir()] == [("readme", "renamed")]


@pytest.mark.parametrize(
    ("names", "named"),
    [(("README", "readme"), "README, readme"), (("Docs/a", "docs/b"), "Docs, docs"), (("\xe9", "e\u0301"), "\xe9")],
)
def test_a_repository_with_two_such_names_is_refused_before_anything_is_spent(caseless, tmp_path, names, named):
    repository = make_repository(tmp_path / "project", {name: name for name in names})
    agent, model = scripted(say("Hi."), repo=repository, sandbox="none", store=caseless)
    with pytest.raises(UsageError, match=f"{named} differ only by case"):
        agent.run("Go")
    assert model.requests == []


async def test_a_change_of_case_alone_is_a_rename_and_can_be_undone(caseless, tmp_path):
    project = find_project(make_repository(tmp_path / "project", {"README": "text", "Docs/a": "a"}))
    workspace, _ = await create_workspace(caseless, "abcd1234", project, backend_named("none"), dirty=False)
    store = SnapshotStore.existing(caseless, workspace.base)
    before = workspace.base.snapshot
    snapshotter = Snapshotter(store, "abcd1234", session_directory(caseless, "abcd1234"), WorkspaceSpec(""), before)
    snapshotter.restore(before)
    for name in ("README", "Docs"):
        (snapshotter.files / name).rename(snapshotter.files / "moving")
        (snapshotter.files / "moving").rename(snapshotter.files / name.lower())
    after = snapshotter.save("Rename")
    assert sorted(store.paths(after)) == [b"docs/a", b"readme"]
    for snapshot, names in ((before, ["Docs/a", "README"]), (after, ["docs/a", "readme"])):
        snapshotter.restore(snapshot)
        assert sorted(contents(snapshotter.files)) == names
    await workspace.close()


def test_an_ordinary_directory_tells_case_apart(tmp_path):
    (tmp_path / "files").mkdir()
    assert not letter_case.ignores_case(tmp_path / "files")
    (tmp_path / "FILES").symlink_to("files")
    assert letter_case.ignores_case(tmp_path / "files")
