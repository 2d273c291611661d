"""A change's state, its diff, and merging onto a target that has moved. The model is scripted, and all else is real."""

import subprocess
from functools import partial
from typing import get_args

import pytest

from tackroom import UsageError
from tackroom.core.change_state import ACTIONS, ChangeState
from tackroom.core.errors import ChangeMoved
from tackroom.core.util.home import current_user
from tackroom.core.workspace import FileChange
from tackroom.sessions.review import merging
from tackroom.sessions.review.merge_queue import merge_in_order
from tests.support.repos import commit, git, write_files

RENAME = "echo 'def welcome' > lib.txt"
CALL = "echo 'use greet' > app.txt"


def effect_of_merge(team, before):
    options = ("-r", "-p", "--find-renames", "--abbrev=8")
    return subprocess.run(["git", "diff-tree", *options, before, "main"], cwd=team.project, capture_output=True).stdout


@pytest.mark.fast
def test_every_state_has_its_actions():
    assert set(ACTIONS) == set(get_args(ChangeState))


@pytest.mark.parametrize("force", [False, True])
async def test_two_accepted_changes_cannot_break_the_target_together(team, force):
    renaming = await team.start(RENAME)
    calling = await team.start(CALL)
    await renaming.merge()
    assert not renaming.said and await calling.state() == "behind"
    with pytest.raises(ChangeMoved, match=r"fails `sh check.sh` on top of main.*Nothing was merged"):
        await calling.merge(force=force)
    assert team.passes()
    (listed, _) = await calling.service.list_sessions(10, None, with_changes=True)
    assert (listed.change.state, listed.change.failing) == ("failing", ("sh check.sh",))

    await calling.revise("echo 'use welcome' > app.txt")
    assert "greet is not defined" in calling.told
    await calling.merge()
    assert team.passes() and team.read("app.txt") == "use welcome\n"


async def test_check_finds_out_before_the_merge_which_then_runs_nothing_twice(team):
    work = await team.start(CALL)
    team.commit({"lib.txt": "def welcome\n"})
    assert (await work.service.check(work.id)).status.state == "failing"
    team.commit({"lib.txt": "def welcome\ndef greet\n"})
    assert await work.state() == "behind"
    assert (await work.service.check(work.id)).status.state == "ready"
    await work.merge()
    assert not work.said


async def test_a_target_that_moves_while_the_checks_run_is_checked_again(team, monkeypatch):
    work = await team.start(CALL)
    team.commit({"other.txt": "x\n"})
    plan = merging._Merge._plan

    def plan_as_a_person_commits(self, status):
        team.commit({"lib.txt": "def welcome\n"})
        return plan(self, status)

    monkeypatch.setattr(merging._Merge, "_plan", plan_as_a_person_commits)
    with pytest.raises(ChangeMoved, match=r"fails `sh check.sh`"):
        await work.merge()
    assert team.passes()


async def test_a_queue_checks_each_on_top_of_those_before_and_passes_over_what_fails(team):
    commands = (RENAME, CALL, "echo 'def hello' > lib.txt", "echo x > other.txt")
    works = [await team.start(command) for command in commands]
    queue = merge_in_order([work.id for work in works], partial(works[0].service.merge))
    done = [each async for each in queue]
    assert [each.error is None for each in done] == [True, False, False, True]
    assert [await work.state() for work in works] == ["merged", "behind", "conflicting", "merged"]
    assert team.passes()


@pytest.mark.parametrize("way", ["merge", "squash", "git squash"])
async def test_after_an_earlier_merge_the_diff_is_still_what_the_merge_does(team, way):
    work = await team.start("printf 'a\\nb\\nc\\n' > new.txt; echo x > gone.txt")
    if way == "git squash":
        team.git("merge", "-q", "--squash", work.branch)
        team.git("commit", "-q", "-m", "No trailers")
    else:
        await work.merge(squash=way == "squash")
    await work.follow_up("sed -i /b/d new.txt; rm gone.txt")
    change = await work.change()
    assert change.status.state == "ready"
    assert change.files == (FileChange("gone.txt", "deleted", 0, 1), FileChange("new.txt", "modified", 0, 1))
    before = team.git("rev-parse", "main")
    await work.merge(squash=way != "merge")
    assert effect_of_merge(team, before) == change.diff


async def test_a_renamed_file_is_shown_as_a_rename(team):
    team.commit({"long.txt": "".join(f"line {number}\n" for number in range(200))})
    work = await team.start("mv long.txt moved.txt && sed -i 's/line 7$/seven/' moved.txt")
    change = await work.change()
    assert change.files == (FileChange("moved.txt", "renamed", 1, 1, "long.txt"),)
    assert change.result.changed_files == ["long.txt", "moved.txt"] and b"rename from long.txt" in change.diff


async def test_since_a_round_shows_what_is_new_and_not_what_the_target_gained(team):
    work = await team.start("echo a > a.txt")
    team.commit({"other.txt": "x\n"})
    await work.revise("echo b > b.txt")
    await work.revise("echo c > c.txt")
    paths = [[file.path for file in (await work.change(since=round)).files] for round in (1, 2, 3)]
    assert paths == [["b.txt", "c.txt"], ["c.txt"], []]
    with pytest.raises(UsageError, match=r"no round 4. This change has 3 rounds"):
        await work.change(since=4)


async def test_a_merge_by_hand_shows_as_merged_until_it_is_reset_away(team):
    work = await team.start(CALL)
    team.git("merge", "-q", work.branch)
    assert (await work.change()).result.review == "merged"
    assert (await work.merge()).endswith("is already in main. Nothing was done.")
    team.git("reset", "-q", "--hard", "HEAD^")
    assert await work.state() == "ready"
    assert (await work.merge()).startswith("Merged")
    assert (await work.merge()).endswith(f"was merged by {current_user()}. Nothing was done.")


async def test_a_merged_change_can_be_neither_sent_back_nor_rejected(team):
    work = await team.start(CALL)
    await work.merge()
    with pytest.raises(ChangeMoved, match=f"was merged by {current_user()}"):
        await work.revise()
    with pytest.raises(ChangeMoved, match=f"was merged by {current_user()}"):
        await work.service.reject(work.id, "")
    assert await work.state() == "merged"


async def test_every_action_is_refused_once_the_change_is_not_the_commit_that_was_seen(team):
    work = await team.start(CALL)
    seen = (await work.change()).commit
    await work.revise("echo b > b.txt", commit=seen[:8])
    service = work.service
    actions = (
        work.merge,
        work.update,
        work.revise,
        partial(service.check, work.id),
        partial(service.reject, work.id, ""),
    )
    for action in actions:
        with pytest.raises(ChangeMoved, match="not the one that you reviewed"):
            await action(commit=seen)
    assert await work.state() == "ready"


async def test_a_rejection_takes_the_checkout_along_and_can_be_undone(team):
    work = await team.start(CALL)
    seen = (await work.change()).commit
    worktree = await work.service.checkout(work.id, None)
    await work.service.reject(work.id, "No")
    assert not worktree.exists() and team.branches() == ["main"] and len(team.git("worktree", "list").split("\n")) == 1
    team.git("gc", "-q", "--prune=now")
    with pytest.raises(ChangeMoved, match=f"was rejected by.*changes reopen {work.id}"):
        await work.merge()

    await work.service.reopen(work.id, commit=seen)
    assert team.git("rev-parse", work.branch) == seen and await work.state() == "ready"
    with pytest.raises(ChangeMoved, match="nothing to reopen"):
        await work.service.reopen(work.id)
    await work.merge()
    assert team.read("app.txt") == "use greet\n"


@pytest.mark.parametrize("theirs", ["committed", "taken in", "uncommitted"])
async def test_a_rejection_loses_no_work_of_a_persons(team, theirs):
    work = await team.start(CALL)
    worktree = await work.service.checkout(work.id, None)
    if theirs == "uncommitted":
        write_files(worktree, {"mine.txt": "by hand\n"})
    else:
        commit(worktree, {"mine.txt": "by hand\n"})
    if theirs == "taken in":
        await work.update()
    assert f"{work.branch} stays" in await work.service.reject(work.id, "")
    assert await work.state() == "rejected"
    if theirs == "uncommitted":
        assert git(worktree, "status", "--porcelain") == "?? mine.txt"
    else:
        assert team.git("show", f"{work.branch}:mine.txt") == "by hand"


async def test_a_squash_is_one_commit_of_the_users_that_credits_all_who_worked_on_it(team):
    work = await team.start(CALL)
    worktree = await work.service.checkout(work.id, None)
    write_files(worktree, {"mine.txt": "by hand\n"})
    git(worktree, "add", ".")
    git(worktree, "commit", "-q", "-m", "Add mine", "--author", "Reviewer <reviewer@example.com>")
    await work.revise("echo b > b.txt")
    before = team.git("rev-parse", "main")
    write_files(team.project, {".git/hooks/commit-msg": '#!/bin/sh\necho "Reviewed-by: a hook" >> "$1"\n'})
    await work.merge(squash=True, message="Call greet\n\n#12 asked for it.")
    assert team.git("log", "-1", "--format=%P %an %s") == f"{before} Dev Call greet"
    trailers = team.git("log", "-1", "--format=%(trailers)")
    assert all(text in trailers for text in (work.id, "Co-authored-by: Reviewer", "Co-authored-by: tackroom", "a hook"))
    assert "#12 asked for it." in team.git("log", "-1", "--format=%b") and team.git("status", "--porcelain") == ""
