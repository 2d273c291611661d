"""Snapshots, and going back to them."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from tackroom.core.errors import GitError, UsageError
from tackroom.core.workspace import CommitText, FileChange
from tackroom.runtime.backends import backend_named
from tackroom.runtime.git.garbage_collection import size_of
from tackroom.runtime.git.project import find_project
from tackroom.runtime.workspace.lifecycle import create_workspace, discard_workspace, release_workspace
from tackroom.runtime.workspace.snapshotter import MAX_SNAPSHOT_BYTES
from tests.runtime.helpers import archive_of, seen, sh, step
from tests.support.repos import commit, contents, git, make_repository, write_files

AWKWARD_STEPS = [
    "rm calc.py; mkdir calc.py; echo inner > calc.py/inner",
    "rm -r calc.py docs; echo back > calc.py; echo file > docs",
    "chmod +x calc.py",
    "rm docs; ln -s /etc docs; ln -s missing dangling",
    "rm docs; mkdir docs; printf '\\0\\1\\xff' > docs/passwd",
    "echo a > $'new\\nline'; echo b > $'\\xff\\xfe'; echo c > '\"quoted\\'; echo d > ':(glob)*'; echo e > ' -f'",
    "echo '* text=auto ident' > .gitattributes; printf '$Id: x $\\r\\ntwo\\r\\n' > crlf.txt",
    "git init -q a/nested; git init -q a/nested/deeper; echo x > a/nested/x; echo y > a/nested/deeper/y",
    "rm calc.py; git init -q calc.py; cd calc.py; touch z; git add z; git -c user.name=a -c user.email=a@b commit -qmz",
]


async def test_each_snapshot_restores_exactly_and_its_branch_holds_what_git_add_would(workspaces, repository, tmp_path):
    workspace = await workspaces.create(repository)
    states = [(workspace.base.snapshot, await seen(workspace))]
    branch = None
    for number, command in enumerate(AWKWARD_STEPS):
        snapshot = await step(workspace, command)
        states.append((snapshot, await seen(workspace)))
        branch = await workspace.publish(snapshot, CommitText(answers=("Step",)), branch)
        copy = tmp_path / str(number)
        with await archive_of(workspace) as archive:
            archive.extractall(copy, filter="fully_trusted")
        # Root extracts a directory with its owner, and git refuses one that is another user's.
        os.chown(copy, os.getuid(), os.getgid())
        git(make_repository(copy), "add", "-A")
        assert git(repository, "rev-parse", f"{branch.name}^{{tree}}") == git(copy, "write-tree"), command
    for snapshot, expected in (*reversed(states), *states, states[0], states[-1]):
        await workspace.restore(snapshot)
        assert (await seen(workspace), await workspace.snapshot("nothing")) == (expected, None)


async def test_a_snapshot_names_what_differs_from_the_one_before(workspaces, repository):
    workspace = await workspaces.create(repository)
    await sh(workspace, "echo VALUE = 2 > calc.py; printf '\\0' > $'\\xff.bin'")
    assert (await workspace.snapshot("one"))[1] == ("calc.py", "\\xff.bin")
    await sh(workspace, "touch calc.py; rm docs/notes.txt")
    snapshot, paths = await workspace.snapshot("two")
    assert (paths, await workspace.snapshot("three")) == (("docs/notes.txt",), None)
    assert await workspace.changes(snapshot) == (
        FileChange("calc.py", "modified", 1, 1),
        FileChange("docs/notes.txt", "deleted", 0, 2),
        FileChange("\\xff.bin", "added", None, None),
    )


async def test_edits_of_one_size_in_one_second_are_each_seen(workspaces, repository):
    workspace = await workspaces.create(repository)
    for value in range(2, 10):
        await workspace.sandbox.write("calc.py", b"VALUE = %d\n" % value)
        assert (await workspace.snapshot("edit"))[1] == ("calc.py",)


async def test_leftovers_and_all_that_the_user_ignores_stay_out(workspaces, repository):
    write_files(Path.home(), {".config/git/ignore": "*.mine\n"})
    write_files(repository, {".git/info/exclude": "*.local\n!kept.mine"})
    workspace = await workspaces.create(repository)
    await sh(
        workspace, "mkdir __pycache__ .pytest_cache node_modules; touch {__pycache__,.pytest_cache,node_modules}/x"
    )
    await sh(workspace, "touch a.mine a.local kept.mine")
    assert (await workspace.snapshot("run"))[1] == ("kept.mine",)


async def test_output_that_is_ignored_after_it_was_made_leaves_the_change(workspaces, repository):
    workspace = await workspaces.create(repository)
    await step(workspace, "mkdir out; touch out/built")
    snapshot = await step(workspace, "printf 'out/\\ncalc.py\\n' > .gitignore")
    assert await workspace.changes(snapshot) == (FileChange(".gitignore", "added", 2, 0),)


async def test_a_tracked_file_that_is_ignored_is_tracked_again_when_it_comes_back(workspaces, repository):
    commit(repository, {".gitignore": "dist/\n", "dist/app.js": "old\n"})
    workspace = await workspaces.create(repository)
    deleted = await step(workspace, "rm -r dist")
    snapshot = await step(workspace, "mkdir dist; echo new > dist/app.js; touch dist/other.js")
    assert await workspace.changes(snapshot) == (FileChange("dist/app.js", "modified", 1, 1),)
    await workspace.restore(deleted)
    assert await workspace.snapshot("nothing") is None


@pytest.mark.parametrize(
    "obstacle",
    [
        "mkfifo fifo; python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind(\"socket\")'",
        "mkfifo docs/.gitignore",
        "mkdir .GIT git~1; touch .GIT/config git~1/x; ln -s x .gitmodules",
        "rm -rf .git",
        "rm -rf .git; ln -s /tmp .git",
        "echo rubbish > .git/HEAD",
    ],
)
async def test_a_snapshot_survives_what_git_cannot_hold(workspaces, repository, obstacle):
    workspace = await workspaces.create(repository)
    await sh(workspace, f"{obstacle}; echo new > new.txt")
    snapshot, paths = await workspace.snapshot("odd")
    assert (paths, await workspace.snapshot("again")) == (("new.txt",), None)
    assert await sh(await workspaces.reopen(workspace, snapshot), "git log --format=%s; cat new.txt") == "Start\nnew\n"


async def test_a_file_that_becomes_a_fifo_is_deleted_and_can_be_put_back(workspaces, repository):
    workspace = await workspaces.create(repository)
    snapshot = await step(workspace, "rm calc.py; mkfifo calc.py")
    assert await workspace.changes(snapshot) == (FileChange("calc.py", "deleted", 0, 1),)
    await workspace.restore(workspace.base.snapshot)
    assert await seen(workspace) == contents(repository)


CHURN = """
import os, shutil, sys
while True:
    os.mkdir("flip")
    for size in (300_000, 10):
        with open("flip/file", "w") as file, open("calc.py", "w") as tracked:
            file.write("x" * size), tracked.write("y" * size)
    shutil.rmtree("flip")
    os.symlink(sys.argv[1], "flip")
    os.sched_yield()
    os.unlink("flip")
"""


async def test_a_job_that_writes_meanwhile_neither_breaks_a_snapshot_nor_leads_it_outside(
    workspaces, repository, tmp_path
):
    outside = write_files(tmp_path / "outside", {"file": "made-up secret"})
    workspace = await workspaces.create(repository)
    await workspace.sandbox.write("/tmp/churn.py", CHURN.encode())
    job = await workspace.sandbox.start_job(f"python3 /tmp/churn.py {outside}")
    for _ in range(60):
        await workspace.snapshot("busy")
    assert (await workspace.sandbox.stop_job(job, keep=1000)).exit_code is None
    final = await step(workspace, "rm -rf flip; echo end > calc.py")
    assert await workspace.changes(final) == (FileChange("calc.py", "modified", 1, 1),)
    (store,) = workspaces.home.glob("journal/snapshots/*/snapshots.git")
    assert git(store, "hash-object", outside / "file") not in git(
        store, "cat-file", "--batch-all-objects", "--batch-check"
    )
    git(store, "fsck")


async def test_a_file_past_the_limit_is_refused_by_name_and_nothing_else_is_lost(workspaces, repository):
    workspace = await workspaces.create(repository)
    await sh(workspace, f"echo a > a.txt; truncate -s {MAX_SNAPSHOT_BYTES + 1} huge.img")
    with pytest.raises(GitError, match=r"huge\.img takes .* past 2 GiB"):
        await workspace.snapshot("large")
    await sh(workspace, "rm huge.img")
    assert (await workspace.snapshot("small"))[1] == ("a.txt",)


async def test_a_cancelled_snapshot_is_reported_by_the_next(workspaces, repository):
    workspace = await workspaces.create(repository)
    await sh(workspace, "touch new")
    task = asyncio.create_task(workspace.snapshot("cancelled"))
    await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await workspace.snapshot("next"))[1] == ("new",)


async def test_reopening_rolls_back_what_was_not_saved_and_keeps_the_agents_commits(workspaces, repository):
    workspace = await workspaces.create(repository)
    snapshot = await step(workspace, "echo once >> log; git add -A; git commit -qm Inside")
    expected = await seen(workspace)
    await step(workspace, "echo twice >> log")
    await sh(workspace, "rm -r docs; mkdir new; echo hidden > new/.gitignore; touch new/hidden .git/index.lock")
    (workspaces.files().parent / "index.lock").touch()
    reopened = await workspaces.reopen(workspace, snapshot)
    assert await seen(reopened) == expected
    assert await sh(reopened, "git add -A; git status --short; git log --format=%s") == "Inside\nStart\n"


async def test_a_session_needs_only_the_journal_even_after_the_users_history_is_pruned(workspaces, repository, home):
    first = git(repository, "rev-parse", "HEAD")
    doomed = commit(repository, {"doomed.txt": "doomed"}, "Doomed")
    workspace = await workspaces.create(repository)
    snapshot = await step(workspace, "echo new > new.txt")
    expected = await seen(workspace)
    await workspace.close()
    await release_workspace(home, "s1")
    shutil.rmtree(home / "work")
    git(repository, "reset", "-q", "--hard", first)
    (repository / ".git/ORIG_HEAD").unlink()
    git(repository, "reflog", "expire", "--expire=now", "--all")
    git(repository, "gc", "-q", "--prune=now")
    assert doomed not in git(repository, "cat-file", "--batch-all-objects", "--batch-check")
    reopened = await workspaces.reopen(workspace, snapshot)
    assert await seen(reopened) == expected
    assert await sh(reopened, "git log --format=%s; git status --short") == "Doomed\nStart\n?? new.txt\n"
    branch = await reopened.publish(snapshot, CommitText(answers=("Add",)), None)
    assert git(repository, "log", "--format=%s", branch.name) == "Add new.txt\nDoomed\nStart"
    git(repository, "fsck", "--strict")


async def test_sessions_that_begin_at_once_share_one_copy_of_the_project(workspaces, repository, home):
    commit(repository, {"large.bin": os.urandom(2_000_000)})
    made = await asyncio.gather(*(workspaces.create(repository) for _ in range(4)))
    await asyncio.gather(*(step(workspace, f"echo {number} > new") for number, workspace in enumerate(made)))
    assert 2_000_000 < size_of(home / "journal") < 2_200_000


async def test_a_session_that_never_began_can_be_made_again(workspaces, repository, home):
    await workspaces.create(repository)
    commit(repository, {"later.txt": ""})
    again, _ = await create_workspace(home, "s1", find_project(repository), backend_named("bwrap"), dirty=False)
    workspaces.made.append(again)
    assert await seen(again) == contents(repository)


async def test_discarding_leaves_no_trace_of_the_session(workspaces, repository, home):
    await workspaces.create(repository)
    await discard_workspace(home, "s1")
    assert list(home.rglob("s1")) == []
    with pytest.raises(UsageError, match="not a session id"):
        await release_workspace(home, "../..")


async def test_a_fresh_sandbox_holds_the_snapshot_alone_and_leaves_nothing(workspaces, repository):
    workspace = await workspaces.create(repository)
    snapshot = await step(workspace, "echo '*.log' > .gitignore; touch saved ignored.log /tmp/left ~/left")
    await sh(workspace, "touch later")
    await workspace.close()
    seconds = workspace.sandbox_seconds
    async with workspace.fresh(snapshot) as fresh:
        assert await sh(fresh, "ls; ls /tmp/left ~/left 2>/dev/null; touch by_check") == "calc.py\ndocs\nsaved\n"
    assert list(workspaces.home.rglob("by_check")) == []
    assert workspace.sandbox_seconds > seconds > 0
