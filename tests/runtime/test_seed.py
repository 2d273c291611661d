"""Where a session's files come from."""

import os
import shutil
from pathlib import Path

import pytest

from tackroom.core.errors import UsageError
from tackroom.core.workspace import CommitText, FileChange
from tackroom.runtime.workspace.seed import MAX_BYTES, MAX_FILES
from tests.runtime.helpers import seen, sh, step
from tests.support.filters import use_base64
from tests.support.repos import commit, contents, git, make_repository, write_files


async def test_uncommitted_work_is_left_out_and_named(workspaces, repository):
    committed = contents(repository)
    write_files(repository, {"calc.py": "edited", "new/a.txt": "", "docs/__pycache__/a.pyc": "", "tackroom.yaml": ""})
    workspace = await workspaces.create(repository)
    assert workspaces.notes == ("Uncommitted work is left out: calc.py, new/. --dirty takes it in.",)
    assert (workspace.base.kind, workspace.base.branch, await seen(workspace)) == ("commit", "main", committed)


async def test_dirty_takes_in_all_that_is_not_ignored(workspaces, repository):
    commit(repository, {".gitignore": "*.log\n", "gone": "", "becomes_folder": ""})
    git(repository, "rm", "-rq", "docs", "gone", "becomes_folder")
    write_files(repository, {"calc.py": "#!edited", "docs": "a file now", "becomes_folder/a": "", "forced.log": ""})
    git(repository, "add", "-f", "forced.log")
    make_repository(repository / "nested", {"inner.txt": "inner"})
    (repository / "link").symlink_to("/etc")
    expected = contents(repository)
    write_files(repository, {"noise.log": ""})
    workspace = await workspaces.create(repository, dirty=True)
    assert (workspace.base.kind, await seen(workspace)) == ("dirty", expected)
    assert await workspace.changes(await step(workspace, "echo x > x")) == (FileChange("x", "added", 1, 0),)


async def test_dirty_in_a_clean_checkout_is_just_the_commit(workspaces, repository):
    assert (await workspaces.create(repository, dirty=True)).base.kind == "commit"


async def test_a_plain_folder_is_copied_without_what_is_ignored(workspaces, tmp_path):
    folder = write_files(tmp_path / "plain", {"a.py": "a", ".gitignore": "big/\n", "run": "#!/bin/sh\n"})
    make_repository(folder / "nested", {"inner.txt": "inner"})
    expected = contents(folder)
    write_files(folder, {"big/data": "", "__pycache__/a.pyc": ""})
    workspace = await workspaces.create(folder)
    assert (workspace.base.kind, workspace.base.commit, contents(workspaces.files())) == ("folder", None, expected)
    assert await workspace.publish(await step(workspace, "touch new"), CommitText(answers=("Add",)), None) is None


async def test_an_empty_folder_will_do(workspaces, tmp_path):
    workspace = await workspaces.create(tmp_path)
    assert await workspace.changes(await step(workspace, "echo x > x")) == (FileChange("x", "added", 1, 0),)


async def test_a_folder_past_the_limits_is_refused_and_leaves_nothing(workspaces, tmp_path, home):
    with (write_files(tmp_path / "large", {}) / "sparse").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    many = write_files(tmp_path / "many", {"0": ""})
    for number in range(1, MAX_FILES + 1):
        os.link(many / "0", many / str(number))
    for folder, limit in ((tmp_path / "large", "1 GiB"), (many, "50,000 files")):
        with pytest.raises(UsageError, match=f"more than {limit}"):
            await workspaces.create(folder)
    assert os.listdir(home / "work/sessions") == []


@pytest.mark.parametrize("is_repository", [True, False])
async def test_a_store_inside_the_project_is_never_copied_or_visible(workspaces, repository, is_repository):
    commit(repository, {".gitignore": "!state\n!state/**\n"})
    if not is_repository:
        shutil.rmtree(repository / ".git")
    workspaces.home = write_files(repository / "state", {"journal/events": "private"})
    workspace = await workspaces.create(repository, dirty=True)
    assert await sh(workspace, "ls") == "calc.py\ndocs\n"
    await sh(workspace, "mkdir -p state/journal; echo forged > state/journal/events")
    assert await workspace.snapshot("forge") is None


async def test_absent_submodules_and_lfs_files_are_reported_and_kept_on_the_branch(workspaces, repository, tmp_path):
    library = make_repository(tmp_path / "library", {"lib.py": ""})
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "vendor/lib")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    commit(repository, {".gitattributes": "*.psd filter=lfs -text\n", "logo.psd": pointer})
    git(repository, "submodule", "deinit", "-q", "-f", "vendor/lib")
    shutil.rmtree(repository / ".git/modules")
    workspace = await workspaces.create(repository)
    submodules, pointers = workspaces.notes
    assert submodules.startswith("These submodules are empty, since you do not have their pinned commits: vendor/lib.")
    assert "only the LFS pointer or the stored form of these, and cannot edit them: logo.psd." in pointers
    assert await sh(workspace, "git status --short") == ""
    branch = await workspace.publish(
        await step(workspace, "touch new vendor/lib/lost"), CommitText(answers=("Add",)), None
    )
    assert git(repository, "diff", "--name-status", "main", branch.name) == "A\tnew"


async def test_a_sandbox_has_no_commit_that_only_another_session_began_at(workspaces, repository):
    everything = "git fsck >&2 && git cat-file --batch-all-objects --batch | grep -ao 'made-up-[a-z]*' | sort -u"
    first = await workspaces.create(repository)
    commit(repository, {"key": "made-up-secret\n"})
    assert "made-up-secret" in await sh(await workspaces.create(repository), everything)
    write_files(repository, {"key": "made-up-harmless\n"})
    git(repository, "commit", "-qa", "--amend", "--no-edit")
    amended = await workspaces.create(repository)
    git(repository, "checkout", "-q", "--orphan", "other")
    commit(repository, {"key": "made-up-other\n"})
    unrelated = await workspaces.create(repository)
    seen = [(await sh(workspace, everything)).split() for workspace in (first, amended, unrelated)]
    # The third has the default branch beside its own.
    assert seen == [[], ["made-up-harmless"], ["made-up-harmless", "made-up-other"]]


async def test_a_sparse_partial_clone_is_refused_with_the_fix(workspaces, repository, tmp_path):
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(
        repository, "clone", "-q", "--filter=blob:none", "--sparse", f"file://{repository}", clone := tmp_path / "clone"
    )
    with pytest.raises(UsageError, match="git sparse-checkout disable"):
        await workspaces.create(clone)
    git(clone, "sparse-checkout", "disable")
    assert await sh(await workspaces.create(clone), "ls docs") == "notes.txt\n"


async def test_a_worker_refuses_an_edit_under_a_filter_that_only_the_users_machine_has(workspaces, repository):
    use_base64(repository, "*.key")
    commit(repository, {"README": ""})
    workspace = await workspaces.create(repository, project_is_remote=True)
    await sh(workspace, "echo made-up > new.key")
    assert await workspace.snapshot("add") is None
    assert workspace.take_undelivered().put_back == {"no_filter": ("new.key",)}


def unborn(repository, place):
    return make_repository(place)


def detached(repository, place):
    git(repository, "checkout", "-q", "--detach")
    return repository


def linked(repository, place):
    git(repository, "worktree", "add", "-q", "-b", "feature/x", place)
    return place


def cloned(repository, place, option):
    commit(repository, {"calc.py": "VALUE = 2\n"})
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(repository, "clone", "-q", option, f"file://{repository}", place)
    return place


def shallow(repository, place):
    return cloned(repository, place, "--depth=1")


def partial(repository, place):
    return cloned(repository, place, "--filter=blob:none")


def sha256(repository, place):
    return make_repository(place, {"a": "a"}, "--object-format=sha256")


def oddly_named(repository, place):
    return make_repository(Path(f"{place} é:,'\"$x"), {"a": "a"})


@pytest.mark.parametrize("kind", [unborn, detached, linked, shallow, partial, sha256, oddly_named])
async def test_every_kind_of_checkout_gives_a_branch(workspaces, repository, tmp_path, kind):
    checkout = kind(repository, tmp_path / "checkout")
    workspace = await workspaces.create(checkout)
    snapshot = await step(workspace, "echo new > new.txt; git add -A; git commit -qm Inside; git log -p; git fsck")
    branch = await workspace.publish(snapshot, CommitText(answers=("Add new.txt",)), None)
    assert git(checkout, "show", "--format=%s|%P", "--name-status", branch.name).splitlines() == [
        f"Add new.txt|{workspace.base.commit or ''}",
        "",
        "A\tnew.txt",
    ]
    git(checkout, "fsck", "--strict")
