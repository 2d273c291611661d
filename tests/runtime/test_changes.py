"""Publishing a branch, and what the user does with it."""

import os
import shutil

import pytest

from tackroom.core.errors import GitError, UsageError
from tackroom.core.workspace import Branch, CommitText
from tackroom.runtime.review.change_request import ChangeRequest
from tests.runtime.helpers import sh, step
from tests.support.repos import commit, contents, git, make_repository, set_identity, write_files

EDIT = "echo VALUE = 2 > calc.py; echo new > new.txt"
EDITED = {"calc.py": b"VALUE = 2\n", "new.txt": b"new\n"}
HOOKS = ("reference-transaction", "post-checkout", "post-index-change", "pre-commit", "post-commit", "post-merge")


@pytest.fixture
def propose(workspaces):
    async def run(folder, command=EDIT, **options):
        workspace = await workspaces.create(folder, **options)
        snapshot = await step(workspace, command)
        branch = await workspace.publish(snapshot, CommitText(answers=("Change the value",)), None)
        return ChangeRequest(workspaces.home, f"s{len(workspaces.made)}", workspace.base, snapshot, branch)

    return run


def everything(repository):
    """All of a checkout and its .git, but for objects and tackroom's own branches."""
    return contents(repository, skip=("objects", "tackroom"))


def plant_hooks(repository, log):
    write_files(repository, {f".git/hooks/{name}": f"#!/bin/sh\necho {name} >> {log}\n" for name in HOOKS})


@pytest.mark.parametrize("dirty", [False, True])
async def test_a_session_leaves_the_users_repository_as_it_was(propose, repository, tmp_path, dirty):
    write_files(repository, {"calc.py": "stashed"})
    git(repository, "stash", "-q")
    write_files(repository, {"staged": "staged", "docs/notes.txt": "edited"})
    git(repository, "add", "staged")
    for name, value in {
        "commit.gpgSign": "true",
        "gpg.program": "false",
        "core.fsmonitor": ".git/hooks/post-merge",
    }.items():
        git(repository, "config", name, value)
    plant_hooks(repository, tmp_path / "log")
    os.utime(repository / "calc.py", (1, 1))
    before = everything(repository)
    os.environ.update(GIT_DIR=str(tmp_path / "elsewhere"), GIT_INDEX_FILE=str(tmp_path / "index"))
    await propose(repository, dirty=dirty)
    assert (everything(repository), os.listdir(tmp_path)) == (before, ["project"])
    assert os.listdir(repository / ".git/refs/heads/tackroom") == ["s1"]


async def test_nothing_that_the_agent_plants_runs_on_the_host(workspaces, repository, tmp_path):
    commit(repository, {"tidy": "#!/bin/sh\ntr a-z A-Z\n", ".gitattributes": "*.up filter=tidy\n"})
    for direction in ("clean", "smudge"):
        git(repository, "config", f"filter.tidy.{direction}", "./tidy")
    git(repository, "config", "filter.own.clean", "cat")
    workspace = await workspaces.create(repository)
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n"
    await workspace.sandbox.write("tidy", script.encode())
    plant = f"""
        for name in {" ".join(HOOKS)}; do cp {repository}/tidy .git/hooks/$name; done
        for key in core.fsmonitor filter.own.clean filter.own.smudge diff.external; do
            git config $key 'touch {tmp_path}/ran; cat'
        done
        echo '*.txt filter=own' >> .gitattributes; echo text > a.txt"""
    nested = "git init -q nested; cd nested; touch a.txt; git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    await step(workspace, f"{plant}; echo quiet > loud.up; {nested}; {plant}")
    snapshot = await step(workspace, "echo more >> a.txt; echo more >> nested/a.txt")
    await workspace.restore(snapshot)
    branch = await workspace.publish(snapshot, CommitText(answers=("Plant",)), None)
    request = ChangeRequest(workspaces.home, "s1", workspace.base, snapshot, branch)
    await request.diff()
    await request.checkout(None)
    await request.apply()
    assert not (tmp_path / "ran").exists()
    assert git(repository, "cat-file", "blob", f"{branch.name}:loud.up") == "QUIET"


async def test_a_later_publish_adds_a_commit_and_publishing_again_changes_nothing(workspaces, repository):
    workspace = await workspaces.create(repository)
    assert await workspace.publish(workspace.base.snapshot, CommitText(answers=("Nothing",)), None) is None
    one = await step(workspace, "touch one")
    first = await workspace.publish(one, CommitText(answers=("One",)), None)
    assert (
        await workspace.publish(one, CommitText(answers=("One, reworded",)), None)
        == await workspace.publish(one, CommitText(answers=("Same",)), first)
        == first
    )
    two = await step(workspace, "touch two")
    second = await workspace.publish(two, CommitText(answers=("Two",)), first)
    assert await workspace.publish(two, CommitText(answers=("Two",)), first) == second
    assert second == Branch("tackroom/s1", git(repository, "rev-parse", "tackroom/s1"))
    assert git(repository, "log", "--format=%s %an", second.name) == "Add two tackroom\nAdd one tackroom\nStart Dev"


@pytest.mark.parametrize("adds_a_commit", [True, False])
async def test_a_branch_that_the_user_has_taken_over_is_left_alone(workspaces, repository, adds_a_commit):
    workspace = await workspaces.create(repository)
    first = await workspace.publish(await step(workspace, "touch one"), CommitText(answers=("One",)), None)
    git(repository, "checkout", "-q", first.name)
    tip = first.commit
    if adds_a_commit:
        tip = commit(repository, {"mine": ""})
        git(repository, "checkout", "-q", "main")
    two = await step(workspace, "touch two")
    second = await workspace.publish(two, CommitText(answers=("Two",)), first)
    assert (second.name, git(repository, "rev-parse", first.name)) == (first.name, tip)
    assert git(repository, "log", "--format=%s", second.commit) == "Add two\nAdd one\nStart"
    assert await workspace.publish(two, CommitText(answers=("Two",)), first) == second


async def test_uncommitted_work_is_a_commit_of_its_own_and_no_part_of_the_diff(propose, repository):
    write_files(repository, {"docs/notes.txt": "mine\n"})
    before = contents(repository)
    request = await propose(repository, dirty=True)
    assert git(repository, "log", "--format=%s", "--name-only", "main..tackroom/s1").split("\n") == [
        *("Change the value", "", "calc.py", "new.txt"),
        *("Uncommitted work from before the session", "", "docs/notes.txt"),
    ]
    assert [line for line in (await request.diff()).splitlines() if line[:1] == b"+" != line[1:2]] == [
        b"+VALUE = 2",
        b"+new",
    ]
    with pytest.raises(UsageError, match="tackroom changes apply s1"):
        await request.merge()
    await request.apply()
    assert contents(repository) == before | EDITED


async def test_merging_is_the_users_own_action_and_takes_only_the_published_commit(propose, repository, tmp_path):
    set_identity(repository)
    request = await propose(repository)
    published = git(repository, "rev-parse", "tackroom/s1")
    git(repository, "checkout", "-q", "tackroom/s1")
    commit(repository, {"unreviewed": ""})
    git(repository, "checkout", "-q", "main")
    mine = commit(repository, {"mine": ""})
    write_files(repository, {"docs/notes.txt": "uncommitted"})
    before = contents(repository)
    plant_hooks(repository, tmp_path / "log")
    merged = await request.merge()
    assert "post-merge" in (tmp_path / "log").read_text()
    assert git(repository, "log", "-1", "--format=%H %an %P") == f"{merged.head} Dev {mine} {published}"
    assert (contents(repository), await request.merge()) == (before | EDITED, merged)


async def test_a_first_commit_merges_into_a_repository_with_none(propose, tmp_path):
    repository = make_repository(tmp_path / "new")
    await (await propose(repository)).merge()
    assert contents(repository) == EDITED


def conflicting_commit(repository):
    commit(repository, {"calc.py": "VALUE = 3\n"})
    return "conflicts with your commits in calc.py.*git merge tackroom/s1"


def overlapping_edit(repository):
    write_files(repository, {"calc.py": "VALUE = 3\n"})
    git(repository, "config", "merge.autoStash", "true")
    return "uncommitted, untracked or ignored files: calc.py"


def ignored_file_in_the_way(repository):
    write_files(repository, {"new.txt": "precious", ".git/info/exclude": "new.txt\n"})
    return "uncommitted, untracked or ignored files: new.txt"


def rewritten_base(repository):
    git(repository, "commit", "-q", "--amend", "-m", "Reworded")
    return "Go back to main"


@pytest.mark.parametrize("obstacle", [conflicting_commit, overlapping_edit, ignored_file_in_the_way, rewritten_base])
async def test_a_merge_that_cannot_be_made_changes_nothing_and_says_what_to_do(propose, repository, obstacle):
    request = await propose(repository)
    advice = obstacle(repository)
    before = everything(repository)
    with pytest.raises(GitError, match=advice):
        await request.merge()
    assert everything(repository) == before


async def test_a_merge_that_the_users_hook_refuses_is_undone(propose, repository):
    set_identity(repository)
    request = await propose(repository)
    head = commit(repository, {"mine": ""})
    write_files(repository, {".git/hooks/pre-merge-commit": "#!/bin/sh\necho not today; exit 1\n", "mine": "edited"})
    before = contents(repository)
    with pytest.raises(GitError, match="not today"):
        await request.merge()
    assert (contents(repository), git(repository, "rev-parse", "HEAD")) == (before, head)
    assert git(repository, "status", "--short") == " M mine"


@pytest.mark.parametrize("is_repository", [True, False])
async def test_applying_is_all_or_nothing(propose, workspaces, repository, is_repository):
    if not is_repository:
        shutil.rmtree(repository / ".git")
    more = "rm -r docs; printf '\\0\\1' > docs; ln -s calc.py link; chmod +x new.txt; printf 'a \\r\\n' > $'a\\nb'"
    request = await propose(repository, f"{EDIT}; {more}")
    write_files(repository, {"calc.py": "VALUE = 3\n"})
    before = contents(repository)
    with pytest.raises(GitError, match=r"(?s)calc\.py.*Nothing was changed"):
        await request.apply()
    assert contents(repository) == before
    write_files(repository, {"calc.py": "VALUE = 1\n"})
    (repository / "calc.py").chmod(0o600)
    await request.apply()
    assert (contents(repository), (repository / "calc.py").stat().st_mode & 0o777) == (
        contents(workspaces.files()),
        0o600,
    )
    with pytest.raises(GitError, match="already"):
        await request.apply()


@pytest.mark.parametrize(
    ("attributes", "autocrlf", "seen"),
    [("* text=auto", "false", "\n"), ("* text eol=crlf", "false", "\r\n"), ("", "true", "\r\n")],
)
async def test_line_endings_are_the_checkouts_inside_and_normalised_on_the_branch(
    propose, workspaces, repository, attributes, autocrlf, seen
):
    git(repository, "config", "core.autocrlf", autocrlf)
    commit(repository, {".gitattributes": attributes, "docs/notes.txt": "one\r\ntwo\r\n"})
    request = await propose(repository, "sed -i s/two/2/ docs/notes.txt")
    assert await sh(workspaces.made[0], "cat docs/notes.txt") == f"one{seen}2{seen}"
    assert git(repository, "cat-file", "blob", "tackroom/s1:docs/notes.txt") == "one\n2"
    await request.apply()
    assert git(repository, "diff", "tackroom/s1") == ""


@pytest.mark.parametrize("is_repository", [True, False])
async def test_a_checkout_holds_the_change_outside_the_project(propose, repository, tmp_path, is_repository):
    if not is_repository:
        shutil.rmtree(repository / ".git")
    before = contents(repository)
    request = await propose(repository)
    folder = await request.checkout(None)
    assert contents(folder) == contents(await request.checkout(tmp_path / "named")) == before | EDITED
    assert (await request.checkout(None), (folder / ".git").exists()) == (folder, is_repository)
    for place, reason in (
        (repository / "inside", "inside the project"),
        (tmp_path / "named", "not an empty directory"),
    ):
        with pytest.raises(UsageError, match=reason):
            await request.checkout(place)
    assert contents(repository) == before
