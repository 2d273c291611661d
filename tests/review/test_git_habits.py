"""What teams do with git around a change: rebasing, picking, resetting, and working in several places."""

import pytest

from tackroom.core.errors import GitError, UsageError
from tackroom.core.updates import Incoming
from tackroom.sessions.phrases import incoming_text
from tackroom.sessions.records.lookup import verify_named
from tests.review.team import FILES

EDIT_TWO = "sed -i 's/^two$/two, by the agent/' notes.txt"
MAINS_TWO = {"notes.txt": FILES["notes.txt"].replace("two", "two, on main")}


async def test_a_revision_that_resolves_a_conflict_survives_a_rebase_of_main(team):
    work = await team.start(EDIT_TWO)
    pushed = team.commit(MAINS_TWO)
    await work.revise("sed -i '/^<<<<<<</,/^>>>>>>>/c two, by both' notes.txt; echo new > new.txt")
    await work.merge()
    assert (await verify_named(team.store, work.id, team.project)).commits
    assert (await team.why("notes.txt", "two, by both")).session == work.id

    team.git("rebase", "-q", "--force-rebase", "-X", "theirs", pushed)
    assert team.read("new.txt") == "new\n" and "two, by both" in team.read("notes.txt")
    assert await work.state() == "merged"


async def test_a_change_is_not_merged_by_a_cherry_pick_of_its_last_round_alone(team):
    work = await team.start(EDIT_TWO)
    await work.revise("echo new > new.txt")
    team.git("cherry-pick", work.branch)
    assert await work.state() == "ready"
    await work.merge()
    assert "by the agent" in team.read("notes.txt")


async def test_a_merge_that_was_reset_away_can_conflict_and_one_that_was_reworded_stays_merged(team):
    work = await team.start(EDIT_TWO)
    start = team.git("rev-parse", "HEAD")
    await work.merge()
    team.commit({"mine.txt": "x\n"})
    team.git("reset", "-q", "--soft", start)
    team.git("commit", "-q", "--amend", "-m", "All in one")
    team.commit(MAINS_TWO)
    assert await work.state() == "merged"

    team.git("reset", "-q", "--hard", start)
    team.commit(MAINS_TWO)
    assert await work.state() == "conflicting"


async def test_a_file_that_git_moved_aside_is_an_unresolved_conflict(team):
    work = await team.start("echo file > docs")
    team.commit({"docs/index.md": "x\n"})
    work.model.will(answer="Resolved.")
    result = await work.update("mv docs~* docs.md")
    assert "git moved it aside" in work.told and result.changed_files == ["docs.md"]


async def test_where_only_a_fast_forward_is_allowed_a_refusal_names_the_ways_on(team):
    work = await team.start(EDIT_TWO, checks=())
    team.git("config", "merge.ff", "only")
    team.commit({"other.txt": "x\n"})
    with pytest.raises(GitError, match=f"only a fast-forward.*changes merge {work.id} --squash"):
        await work.merge()
    assert (await work.merge(squash=True)).startswith("Squashed")


async def test_a_merge_says_where_it_happened_if_there_are_several_worktrees(team, tmp_path):
    work = await team.start(EDIT_TWO, checks=())
    team.git("worktree", "add", "-q", "-b", "other", tmp_path / "other")
    assert (await work.merge()).endswith(f"That is main, in {team.project}.")


async def test_an_update_tells_of_commits_that_only_the_remotes_branch_has(team):
    work = await team.start(EDIT_TWO, checks=())
    team.git("branch", "theirs", work.branch)
    team.git("update-ref", f"refs/remotes/origin/{work.branch}", team.commit_on("theirs", {"mine.txt": "x\n"}))
    await work.update()
    assert any(f"`git merge origin/{work.branch}`" in note for note in work.said)


def test_a_merge_or_a_reset_by_hand_is_not_told_as_no_commits():
    assert incoming_text(Incoming("branch", "fix")) == "what was done by hand on fix"


async def test_a_commit_that_was_merged_and_amended_away_does_not_come_back_with_a_follow_up(team):
    work = await team.start("echo 'token = hunter2' > config.txt", answer="Add the settings")
    await work.merge()
    leaked = team.git("rev-parse", "main")
    (team.project / "config.txt").write_text("token = from the environment\n")
    team.git("commit", "-qa", "--amend", "-m", "Add the settings")
    await work.follow_up("echo more > more.txt", answer="Add more")
    await work.merge()
    assert not team.holds("main", leaked) and team.read("config.txt") == "token = from the environment\n"
    assert team.git("log", "--format=%s") == "Add more\nAdd the settings\nStart"


@pytest.mark.parametrize("resolution", ["true", "git checkout HEAD -- logo.bin"])
async def test_a_conflict_with_no_markers_that_the_agent_leaves_alone_is_pointed_out(team, resolution):
    team.commit({"logo.bin": b"\0old"})
    work = await team.start("printf '\\0agent' > logo.bin; touch more.txt")
    team.commit({"logo.bin": b"\0main"})
    warnings = (await work.update(resolution)).warnings
    assert any("overrides what came in: logo.bin" in each for each in warnings) == (resolution == "true")


async def test_a_broken_manifest_on_the_target_stops_an_update_and_says_why(team):
    work = await team.start("touch more.txt")
    team.commit({"tackroom.yaml": "{{{"})
    with pytest.raises(UsageError, match="unknown which of the incoming files it hides"):
        await work.update()
