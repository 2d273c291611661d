"""Workspaces that are a layer over a shared checkout."""

import asyncio
import errno
import os
import random
import shutil

import pytest

from tackroom.core.errors import UsageError
from tackroom.core.grants import Grants, Mount, SetupStep
from tackroom.core.workspace import CommitPlan
from tackroom.runtime import safe_files
from tackroom.runtime.git import garbage_collection
from tackroom.runtime.git.garbage_collection import size_of
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.overlay import checkouts, choice
from tackroom.testing import say, shell
from tests.runtime.helpers import seen, sh, step
from tests.support.repos import commit, contents, git, make_repository, make_venv, write_files
from tests.support.sessions import scripted

FILES = {
    ".gitignore": "*.log\nout/\n",
    "a/.gitignore": "tmp\n",
    **{f"{folder}{name}": f"{folder}{name}\n" for folder in ("", "a/", "a/b/", "c/", "c/d/e/") for name in "xy"},
    "out/kept": "tracked, in an ignored directory\n",
    "a/secret.key": "hidden\n",
    "keys/only.key": "hidden\n",
    "c/frozen": "frozen\n",
}
DENIED = Grants(unreadable=("*.key",), uneditable=("c/frozen",))
FILLER = {f"filler/{number}": "" for number in range(400)}


@pytest.fixture(autouse=True)
def overlay(home):
    os.environ["TACKROOM_WORKSPACE"] = "overlay"


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "project", FILES)


def shared(home):
    return sorted(home.glob("work/bases/*/[0-9a-f]*"))


async def is_overlay(sandbox):
    return await sh(sandbox, "stat -f -c %T .") == "overlayfs\n"


def random_command(draw):
    places = ["a", "a/b", "c", "c/d", "c/d/e", "new", "out", "keys"]
    names = ["x", "y", "z.log", "tmp", "b", "frozen", "secret.key"]
    folder, other = draw.sample(places, 2)
    path = f"{draw.choice([*places, '.'])}/{draw.choice(names)}"
    return draw.choice(
        [
            f"echo {draw.random()} >> {path}",
            f"mkdir -p {folder}; echo {draw.random()} > {folder}/{draw.choice(names)}",
            f"rm -rf {path}",
            f"rm -rf {folder}",
            f"rm -rf {folder}; mkdir -p {folder}; echo {folder}/x > {folder}/x",
            f"rm -rf {folder}; echo file > {folder}",
            f"rm -rf {folder}; ln -s /usr {folder}",
            f"[ -e {other} ] || mv {folder} {other}",
            f"mv {path} {folder}/y",
            f"chmod +x {path}",
            f"echo {draw.choice(names)} > {folder}/.gitignore",
            f"rm -f {draw.choice(['.', 'a'])}/.gitignore",
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("TACKROOM_TEST_OVERLAY_SEEDS", "3"))))
async def test_a_layer_and_a_copy_show_and_save_the_same_whatever_is_done(workspaces, project, seed):
    draw = random.Random(seed)
    grants = DENIED if seed % 2 else Grants()
    kinds = {"s1": "copy", "s2": "overlay"}
    spaces = {}
    for session, kind in kinds.items():
        os.environ["TACKROOM_WORKSPACE"] = kind
        spaces[session] = await workspaces.create(project, grants=grants)
    saved = {session: [workspace.base.snapshot] for session, workspace in spaces.items()}
    assert [await is_overlay(workspace) for workspace in spaces.values()] == [False, True]
    for _ in range(10):
        command = "; ".join(random_command(draw) for _ in range(2))
        then = draw.choice(["go on", "go on", "restart", "restore", "crash", "idle"])
        earlier = draw.randrange(len(saved["s1"]))
        print(command, "and then:", then)
        outcomes = []
        for session, workspace in spaces.items():
            os.environ["TACKROOM_WORKSPACE"] = kinds[session]
            await sh(workspace, f"({command}) 2>/dev/null; true")
            if then == "restart":
                await workspace.sandbox.close()
                await workspace.start()
            snapshot, _ = await workspace.snapshot("step") or (saved[session][-1], ())
            put_back = workspace.take_undelivered().put_back
            if then in ("restore", "crash"):
                saved[session].append(snapshot)
                snapshot = saved[session][earlier]
            saved[session].append(snapshot)
            if then == "restore":
                await workspace.restore(snapshot)
            elif then == "idle":
                await workspace.close()
                await workspace.shrink()
            if then in ("crash", "idle"):
                spaces[session] = await workspaces.reopen(workspace, snapshot, session, grants=grants)
            status = await sh(spaces[session], "git status --porcelain")
            outcomes.append((snapshot.tree, put_back, await seen(spaces[session]), status))
        assert outcomes[1] == outcomes[0]
    clones = []
    for session, workspace in spaces.items():
        async with workspace.clones.open(saved[session][-1], CommitPlan(saved[session][0]), bool) as clone:
            await sh(clone.sandbox, "git diff-index --quiet HEAD")
            listing = await sh(clone.sandbox, "find . -name .git -prune -o -print | sort")
            await sh(clone.sandbox, "(touch y; echo more >> x; rm -r c) 2>/dev/null; true")
            clones.append((listing, await clone.rewritten()))
    assert clones[1] == clones[0]
    assert await is_overlay(spaces["s2"])


async def test_sessions_and_checks_share_one_checkout_that_none_can_change(workspaces, project, home):
    commit(project, {"large.bin": os.urandom(400_000)})
    made = await asyncio.gather(*(workspaces.create(project) for _ in range(3)))
    snapshot = await step(made[0], "echo changed > x; rm -r a")
    async with made[0].clones.open(snapshot, CommitPlan(made[0].base.snapshot), bool) as clone:
        assert await sh(clone.sandbox, "cat x; echo again > y; ls; git status --short") == (
            "changed\nc\nkeys\nlarge.bin\nout\nx\ny\n M y\n"
        )
        assert size_of(home / "work/sessions") < 100_000
    (checkout,) = shared(home)
    assert contents(checkout / "files") == await seen(made[1], skip=(".git",)) == contents(project)
    await made[0].close()
    await made[0].shrink()
    assert not workspaces.files().parent.exists()


async def test_a_later_commit_uses_the_same_checkout_and_shows_nothing_of_the_earlier(workspaces, project, home):
    commit(project, FILLER | {"leaked/token": "secret", "node_modules/old.js": ""})
    await workspaces.create(project)
    git(project, "rm", "-rq", "leaked", "node_modules")
    commit(project, {"x": "later", "a/new": "new"})
    write_files(project, {"node_modules/left-pad.js": "installed"})
    later = await workspaces.create(project)
    assert (len(shared(home)), await seen(later)) == (1, contents(project))
    assert await sh(later, "grep -rl leaked .git; git status --short; ls -d l* 2>/dev/null; true") == ""
    assert await later.snapshot("nothing") is None


async def test_a_distant_commit_gets_its_own_and_only_the_latest_unused_ones_stay(workspaces, project, home):
    first = await workspaces.create(project)
    for number in range(checkouts.KEPT_FOR_EACH_PROJECT + 1):
        commit(project, {"x": str(number)})
        await (await workspaces.create(project)).close()
    assert len(shared(home)) == checkouts.KEPT_FOR_EACH_PROJECT + 1
    assert await sh(first, "cat x y") == "x\ny\n"
    checkouts.remove_old(home, seconds=-1)
    assert [each.name for each in shared(home)] == [first.base.snapshot.tree]


async def test_pruning_takes_a_deleted_sessions_files_out_of_the_cache_and_spares_a_live_one(workspaces, project, home):
    commit(project, FILLER)
    write_files(project, {"private.txt": "uncommitted"})
    first = await workspaces.create(project, dirty=True)
    second = await workspaces.create(project)
    await first.close()
    garbage_collection.drop_snapshots(home, first.base, ["s1"])
    garbage_collection.collect(home, [first.base], is_idle=False)
    snapshot = await step(second, "echo changed > x")
    await second.restore(snapshot)
    assert await sh(second, "git status --short") == " M x\n"
    await second.close()
    garbage_collection.collect(home, [first.base], is_idle=False)
    assert shared(home) == []


@pytest.mark.parametrize("loss", ["the checkout", "overlays"])
async def test_a_layer_that_cannot_be_mounted_again_becomes_a_copy_and_loses_nothing(workspaces, project, home, loss):
    workspace = await workspaces.create(project)
    snapshot = await step(workspace, "rm -r c a; mkdir a; echo built > out/product; echo 1 > x; git commit -qam Mine")
    expected = await seen(workspace)
    await workspace.close()
    if loss == "overlays":
        os.environ["TACKROOM_WORKSPACE"] = "copy"
    else:
        shutil.rmtree(home / "work/bases")
    reopened = await workspaces.reopen(workspace, snapshot)
    assert (await is_overlay(reopened), await seen(reopened)) == (False, expected)
    assert await sh(reopened, "git log --format=%s; find . -type c") == "Mine\nStart\n"


@pytest.mark.parametrize("damage", ["rm a/x", "echo other > a/x", "touch a/planted"])
async def test_a_checkout_that_was_damaged_while_unused_is_made_again(workspaces, project, home, damage):
    await (await workspaces.create(project)).close()
    (checkout,) = shared(home)
    await (await asyncio.create_subprocess_shell(damage, cwd=checkout / "files")).wait()
    os.utime(checkout / "verified", (0, 0))
    assert await seen(await workspaces.create(project)) == contents(project)


async def test_a_draft_of_a_checkout_that_cannot_be_deleted_yet_stops_no_session(
    workspaces, project, home, monkeypatch
):
    def still_written(path):
        if path.name == ".draft":
            raise OSError(errno.ENOTEMPTY, "Directory not empty")
        remove(path)

    await (await workspaces.create(project)).close()
    (checkout,) = shared(home)
    checkout.rename(checkout.with_name(".draft"))
    remove = safe_files.remove
    monkeypatch.setattr(safe_files, "remove", still_written)
    assert await seen(await workspaces.create(project)) == contents(project)


async def test_a_file_that_is_put_back_is_newer_than_what_was_built_from_its_other_version(workspaces, project):
    workspace = await workspaces.create(project)
    await step(workspace, "echo edited > x; cp x out/built")
    await workspace.close()
    await workspace.shrink()
    reopened = await workspaces.reopen(workspace, workspace.base.snapshot)
    assert await sh(reopened, "cat x; test x -nt out/built") == "x\n"


async def test_a_denied_edit_is_put_back_under_a_running_job(workspaces, project):
    workspace = await workspaces.create(project, grants=DENIED)
    job = await workspace.sandbox.start_job("sleep 600")
    await sh(workspace, "cat c/frozen; rm -r c; echo mine > a/secret.key; test ! -e keys")
    await workspace.snapshot("edit")
    assert await sh(workspace, "cat c/*; ls a") == "frozen\nb\nx\ny\n"
    assert (await workspace.sandbox.poll_job(job, wait=0, keep=9)).exit_code is None
    assert await sh(workspace, "ls /proc/self/fd") == "0\n1\n2\n3\n"


async def test_dependencies_setup_and_granted_files_reach_directories_that_only_the_checkout_has(workspaces, project):
    make_venv(project / "a/b")
    write_files(project, {"c/d/.env": "MODE=test\n"})
    setup = SetupStep("mkdir c/d/e/out; echo made > c/d/e/out/lib; echo single > a/built.log; rm a/y")
    workspace = await workspaces.create(project, grants=Grants(files=("c/d/.env",), setup=(setup,)))
    await workspace.set_up(lambda step: None, lambda step: None)
    look = "cat c/d/.env c/d/e/out/lib a/built.log; ls a/b/.venv/pyvenv.cfg a/y 2>/dev/null; true"
    shown = "MODE=test\nmade\nsingle\na/b/.venv/pyvenv.cfg\n"
    assert (await sh(workspace, look), await workspace.snapshot("nothing")) == (f"{shown}a/y\n", None)
    async with workspace.clones.open(workspace.base.snapshot, CommitPlan(workspace.base.snapshot), bool) as clone:
        assert (await sh(clone.sandbox, look), await clone.rewritten()) == (shown, {})


async def test_git_can_move_a_directory_of_the_checkout(workspaces, project):
    workspace = await workspaces.create(project)
    await sh(workspace, "git mv a/b/ c/d keys && git -C keys mv d 'with space' && git log -1 --grep mv")
    status = await sh(workspace, "git status --short")
    assert status.splitlines() == [
        *(f"R  a/b/{name} -> keys/b/{name}" for name in "xy"),
        *(f'R  c/d/e/{name} -> "keys/with space/e/{name}"' for name in "xy"),
    ]


async def test_a_directory_that_git_cannot_move_is_left_whole(workspaces, project):
    workspace = await workspaces.create(project)
    await sh(workspace, "chmod 555 c/d; ! git mv c moved")
    assert await seen(workspace) == contents(project)


async def test_tar_does_not_find_a_checks_directories_changing_as_it_reads_them(workspaces, project):
    workspace = await workspaces.create(project)
    snapshot = await step(workspace, "rm a/b/x c/d/e/x")
    async with workspace.clones.open(snapshot, CommitPlan(workspace.base.snapshot), bool) as clone:
        assert await sh(clone.sandbox, "tar -cf /tmp/project.tar .") == ""


async def test_git_works_under_a_wrapper_and_with_no_path(workspaces, project):
    workspace = await workspaces.create(project)
    wrapper = r"""printf '#!/bin/sh\n[ -z "$SEEN" ] && SEEN=1 exec %s "$@"' "$(command -v git)" > /tmp/git"""
    await sh(workspace, f"{wrapper}; chmod +x /tmp/git")
    assert await sh(workspace, "for path in /tmp:$PATH /tmp; do PATH=$path git log --format=%s; done") == "Start\n" * 2


async def test_a_checks_sandbox_that_starts_again_has_let_go_of_its_first_mount(workspaces, project):
    workspace = await workspaces.create(project)
    async with workspace.clones.open(workspace.base.snapshot, CommitPlan(workspace.base.snapshot), bool) as clone:
        await sh(clone.sandbox, "rm x")
        await clone.sandbox.close()
        device = await sh(clone.sandbox, "test ! -e x && stat -c %d .")
        with clone.layer.writing(()) as mounted:
            assert mounted.stat().st_dev == int(device)


async def test_what_another_session_built_in_a_writable_mount_is_not_newer_than_the_sources(
    workspaces, project, tmp_path, monkeypatch
):
    del os.environ["TACKROOM_WORKSPACE"]
    monkeypatch.setattr(choice, "MIN_FILES", 1)
    (tmp_path / "build").mkdir()
    grants = Grants(mounts=(Mount(str(tmp_path / "build"), "/mnt/build", writable=True),))
    await sh(await workspaces.create(project, grants=grants), "echo edited > x; cp x /mnt/build/product")
    await sh(await workspaces.create(project, grants=grants), "test ! /mnt/build/product -nt x")


async def test_a_pattern_that_was_pasted_with_a_no_break_space_hides_its_file(workspaces, project):
    workspace = await workspaces.create(project, grants=Grants(unreadable=("a/secret.key\u00a0",)))
    assert await sh(workspace, "ls a; git ls-files 'a/*.key'") == "b\nx\ny\n"


def test_a_check_that_renames_a_tracked_directory_is_judged_on_a_copy(project):
    check = """python3 -c 'import os; os.rename("a", "aside"); os.rename("aside", "a")'"""
    agent, _ = scripted(shell("echo more >> x"), say("Done."), repo=project, checks=[check])
    assert agent.run("Go").verdict == "accepted"


async def test_only_a_large_project_gets_a_layer_unless_the_user_chooses(workspaces, project, monkeypatch):
    del os.environ["TACKROOM_WORKSPACE"]
    monkeypatch.setattr(choice, "MIN_FILES", len(FILES) + 1)
    small = await workspaces.create(project)
    commit(project, {"one-more": ""})
    large = await workspaces.create(project)
    unconfined = await workspaces.create(project, backend="none")
    assert [await is_overlay(each) for each in (small, large)] == [False, True]
    assert await seen(unconfined) == contents(project)
    os.environ["TACKROOM_WORKSPACE"] = "overlays"
    with pytest.raises(UsageError, match=r"TACKROOM_WORKSPACE is 'overlays'\. Set it to auto, copy or overlay"):
        await workspaces.create(project)


async def test_a_bubblewrap_without_overlays_gets_a_copy(workspaces, project, tmp_path):
    old = f'#!/bin/sh\ncase "$*" in *--overlay*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"'
    os.environ["TACKROOM_BWRAP"] = str(write_files(tmp_path, {"bwrap": old}) / "bwrap")
    workspace = await workspaces.create(project)
    assert (await is_overlay(workspace), await seen(workspace)) == (False, contents(project))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
async def test_a_session_and_its_checks_convert_the_files_that_a_clone_does(workspaces, tmp_path, algorithm):
    project = tmp_path / "converted"
    git(tmp_path, "init", "-q", f"--object-format={algorithm}", str(project))
    rules = (
        '"with space.txt" eol=crlf\n[Bb]uild.* eol=crlf\n!negative eol=crlf\n/top ident\ndeep/**/*.cmd\teol=crlf\r\n'
    )
    names = ["with space.txt", "Build.x", "negative", "top", "a/top", "deep/er/a.cmd", "a/one.bat", "a/b/two.bat", "m"]
    files = {".gitattributes": rules, "a/.gitattributes": "*.bat eol=crlf", "a/b/.gitattributes": "*.bat eol=lf\n"}
    commit(project, files | dict.fromkeys(names, "$Id$\n"))
    git(tmp_path, "clone", "-q", str(project), "before")
    workspace = await workspaces.create(project)
    assert await seen(workspace) == contents(tmp_path / "before")
    snapshot = await step(workspace, r"printf '[attr]dos eol=crlf\nm dos\n' >> .gitattributes; rm a/b/.gitattributes")
    async with workspace.clones.open(snapshot, CommitPlan(workspace.base.snapshot), bool) as clone:
        shown = await sh(clone.sandbox, "git diff-index --quiet HEAD 2>/dev/null && cat m a/b/two.bat a/one.bat a/top")
        assert shown == "$Id$\r\n" * 3 + "$Id$\n"


async def test_a_file_that_a_later_commit_converts_is_not_modified(workspaces, project):
    commit(project, FILLER)
    await workspaces.create(project)
    commit(project, {".gitattributes": "/x eol=crlf\n"})
    assert await sh(await workspaces.create(project), "git status --short; cat x") == "x\r\n"


async def test_removing_a_file_from_a_tree_spares_a_directory_of_that_name(workspaces, project, home):
    base = (await workspaces.create(project)).base
    store = SnapshotStore.existing(home, base)
    tree = store.with_blobs(base.snapshot.tree, {b"a": None, b"x": None})
    assert store.differing(base.snapshot.tree, tree) == [b"x"]
