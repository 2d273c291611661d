"""`read` and `edit` denials, against commands that go around the tools."""

import pytest

from tackroom.core.errors import UsageError
from tackroom.core.grants import Grants
from tackroom.core.workspace import CommitText
from tackroom.runtime.backends.bubblewrap.backend import Bubblewrap
from tackroom.runtime.git.project import find_project
from tackroom.runtime.workspace.lifecycle import create_workspace
from tests.runtime.helpers import seen, sh, step
from tests.support.repos import commit, contents, git, make_repository, write_files

SECRET = "made-up-secret"
UNREADABLE = Grants(unreadable=("secrets/**", "*.key"))
UNEDITABLE = Grants(uneditable=("db/migrations/**", "LICENSE", "generated/*.py"))
EVERY_ROUTE = (
    "{ grep -rh '' . /run/tackroom --exclude-dir=.git; git log --all -p; git show HEAD:secrets/token;"
    " git cat-file --batch-all-objects --batch; } 2>/dev/null | grep -ao 'made-up-[a-z]*' | sort -u"
)


@pytest.fixture
def guarded(tmp_path):
    files = {"calc.py": "made-up-source\n", "secrets/token": SECRET, "old.key": SECRET, ".gitignore": "*.key\n"}
    folder = make_repository(tmp_path / "project", files | {"db/migrations/1.sql": "one\n", "LICENSE": "terms\n"})
    git(folder, "rm", "-q", "old.key")
    git(folder, "commit", "-qm", "Drop the key")
    return write_files(folder, {"node_modules/dep/a.key": SECRET, "node_modules/dep/a.js": "made-up-dependency"})


@pytest.mark.parametrize("backend", ["bwrap", "none"])
async def test_an_unreadable_path_is_out_of_reach_by_every_route_and_the_change_keeps_it(workspaces, guarded, backend):
    workspace = await workspaces.create(guarded, backend=backend, grants=UNREADABLE)
    assert await sh(workspace, "git log --format=%s; git status --short; git fsck") == "The project's files\n"
    assert await sh(workspace, EVERY_ROUTE) == "made-up-dependency\nmade-up-source\n"
    snapshot = await step(workspace, "echo more >> calc.py; mkdir secrets; echo mine | tee secrets/{token,new}")
    async with workspace.fresh(snapshot) as fresh:
        assert await sh(fresh, EVERY_ROUTE) == "made-up-dependency\nmade-up-source\n"
    assert workspace.take_undelivered().put_back.get("policy", ()) == ("secrets/new", "secrets/token")
    branch = await workspace.publish(snapshot, CommitText(answers=("Edit",)), None)
    assert git(guarded, "diff", "--name-only", "HEAD", branch.commit) == "calc.py"


async def test_without_a_denial_those_routes_do_find_it(workspaces, guarded):
    assert SECRET in await sh(await workspaces.create(guarded), EVERY_ROUTE)


async def test_a_file_cannot_displace_a_folder_that_it_cannot_see(workspaces, guarded):
    workspace = await workspaces.create(guarded, grants=UNREADABLE)
    await sh(workspace, "echo mine > secrets")
    assert (await workspace.snapshot("displace"), workspace.take_undelivered().put_back.get("policy", ())) == (
        None,
        ("secrets",),
    )


async def test_uncommitted_work_plain_folders_and_linked_dependencies_are_covered(workspaces, guarded, tmp_path):
    elsewhere = (guarded / "node_modules").rename(write_files(tmp_path / "elsewhere", {}) / "node_modules")
    (write_files(guarded, {"secrets/draft": SECRET}) / "node_modules").symlink_to(elsewhere)
    dirty = await workspaces.create(guarded, dirty=True, grants=UNREADABLE)
    assert await sh(dirty, f"{EVERY_ROUTE}; ls {elsewhere}/dep") == "made-up-dependency\nmade-up-source\na.js\n"
    folder = await workspaces.create(write_files(tmp_path / "plain", {"a.key": SECRET, "b": ""}), grants=UNREADABLE)
    assert (await sh(folder, "ls -A"), await folder.snapshot("nothing")) == ("b\n", None)


async def test_denials_that_are_added_on_resume_hold_from_then_on(workspaces, guarded):
    workspace = await workspaces.create(guarded)
    touch = "echo edited | tee -a LICENSE secrets/token node_modules/dep/a.key; cp secrets/token ignored.key"
    snapshot = await step(workspace, f"{touch}; git commit -qam mine")
    narrower = Grants(unreadable=UNREADABLE.unreadable, uneditable=("LICENSE",))
    workspace = await workspaces.reopen(workspace, snapshot, grants=narrower)
    assert await sh(workspace, EVERY_ROUTE) == "made-up-dependency\nmade-up-source\n"
    later = await step(workspace, "echo again | tee -a LICENSE calc.py; git commit -qam later")
    assert [change.path for change in await workspace.changes(later)] == ["LICENSE", "calc.py", "secrets/token"]
    workspace = await workspaces.reopen(workspace, later, grants=narrower)
    assert await sh(workspace, "cat LICENSE; git log -1 --format=%s") == "terms\nedited\nlater\n"


@pytest.mark.parametrize(
    ("command", "put_back"),
    [
        ("echo more >> LICENSE; touch db/migrations/2.sql", ("LICENSE", "db/migrations/2.sql")),
        ("rm -r db LICENSE", ("LICENSE", "db/migrations/1.sql")),
        ("chmod +x LICENSE", ("LICENSE",)),
        ("ln -sf calc.py LICENSE", ("LICENSE",)),
        ("ln LICENSE /tmp/x 2>/dev/null || ln LICENSE x.key; echo more | tee -a x.key /tmp/x", ("LICENSE",)),
        ("rm LICENSE; mkdir -p LICENSE/empty; touch LICENSE/in", ("LICENSE", "LICENSE/in")),
        ("rm LICENSE; mkfifo LICENSE", ("LICENSE",)),
        ("mv db /tmp; ln -s /tmp/db db", ("db", "db/migrations/1.sql")),
        ("rm -r db; touch db", ("db", "db/migrations/1.sql")),
        ("ln -s secrets generated", ("generated",)),
        ("git init -q db/migrations/in; touch db/migrations/in/a", ("db/migrations/in/a",)),
    ],
)
async def test_an_uneditable_path_is_put_back_however_it_was_changed(workspaces, guarded, command, put_back):
    workspace = await workspaces.create(guarded, grants=UNEDITABLE)
    before = await seen(workspace, skip=(".git", "x.key"))
    await sh(workspace, f"{command}; echo allowed > new")
    assert (await workspace.snapshot("edit"))[1] == ("new",)
    assert (workspace.take_undelivered().put_back, workspace.take_undelivered().put_back) == ({"policy": put_back}, {})
    assert await seen(workspace, skip=(".git", "x.key")) == before | {"new": b"allowed\n"}
    assert (await workspace.snapshot("nothing"), workspace.take_undelivered().put_back.get("policy", ())) == (None, ())


async def test_putting_back_follows_no_link_out_of_the_workspace(workspaces, guarded, tmp_path):
    outside = write_files(tmp_path / "outside", {"migrations/1.sql": "the user's"})
    workspace = await workspaces.create(guarded, grants=UNEDITABLE)
    await sh(workspace, f"rm -r db; ln -s {outside} db; ln -sf {outside}/migrations/1.sql LICENSE")
    await workspace.snapshot("links")
    assert contents(outside) == {"migrations/1.sql": b"the user's"}
    assert await sh(workspace, "cat db/migrations/1.sql LICENSE") == "one\nterms\n"


async def test_an_edit_to_a_frozen_gitignore_decides_nothing(workspaces, guarded):
    commit(guarded, {"kept.key": ""})
    workspace = await workspaces.create(guarded, grants=Grants(uneditable=(".gitignore",)))
    await sh(workspace, "echo shown > .gitignore; touch shown ignored.key")
    assert (await workspace.snapshot("edit"))[1] == ("shown",)


async def test_a_sandbox_with_its_own_copy_of_the_files_starts_again_after_a_put_back(workspaces, guarded, home):
    class Remote(Bubblewrap):
        shows_host = False

    workspace, _ = await create_workspace(home, "s1", find_project(guarded), Remote(), dirty=False, grants=UNEDITABLE)
    workspaces.made.append(workspace)
    await step(workspace, "touch /tmp/mark allowed; test ! -e node_modules")
    await step(workspace, "test -e /tmp/mark && echo more | tee -a LICENSE calc.py")
    assert await sh(workspace, "cat LICENSE; test ! -e /tmp/mark") == "terms\n"


async def test_a_pattern_that_can_match_nothing_is_refused(workspaces, guarded):
    with pytest.raises(UsageError, match=r"'\.\./x' cannot be used"):
        await workspaces.create(guarded, grants=Grants(unreadable=("../x",)))
