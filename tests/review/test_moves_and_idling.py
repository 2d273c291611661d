"""A session between its runs: its project may move, and it keeps no checkout. The model is scripted."""

import os
import shutil
import signal

import pytest

from tackroom.runtime.git.garbage_collection import size_of
from tackroom.testing import say, shell
from tests.review.scenes import changed, project_with
from tests.support.command import script, start, tackroom, warm, workspace_has
from tests.support.repos import git
from tests.support.sessions import notes, results, scripted

FILES = {"app.py": "one\n", "src/big.bin": os.urandom(1 << 20), ".gitignore": "build/\n"}


@pytest.fixture
def project(tmp_path):
    return project_with(tmp_path, FILES)


def paused(project):
    model = script(project, shell("touch a"), shell("touch b"), say("Done."))
    return tackroom(project, "run", "Add", "--max-steps", "1", "--key", "k", "--json", *model, code=5).json


def test_a_moved_project_stops_a_resume_before_any_step_and_is_followed_from_its_new_place(project, tmp_path):
    session = paused(project)["session"]
    moved = shutil.move(project, tmp_path / "moved")
    refusal = warm(tmp_path, "resume", session, "--max-steps", "9", code=2).err
    assert f"{project} is gone" in refusal and "--repo" in refusal
    assert warm(tmp_path, "show", session, "--json").json["steps"] == 1

    result = warm(moved, "resume", "last", "--max-steps", "9", "--json").json
    assert (result["status"], result["project"]) == ("finished", str(moved))
    again = warm(moved, "run", "Add", "--key", "k", "--json", "--model", result["model"]).json
    assert again["session"] == session
    warm(moved, "changes", "merge", "last")
    assert git(moved, "show", "--name-only", "--format=") == "a\nb" and warm(moved, "verify", "last")


@pytest.mark.parametrize("how", ["copied", "cloned"])
def test_repo_names_the_copy_or_the_clone_that_has_taken_a_projects_place(project, tmp_path, how):
    session = paused(project)["session"]
    new = tmp_path / "new"
    shutil.copytree(project, new) if how == "copied" else git(tmp_path, "clone", "-q", project, new)
    shutil.rmtree(project)
    unrelated = project_with(tmp_path / "other", {"app.py": "another\n"})
    warm(tmp_path, "resume", session, "--max-steps", "9", "--repo", unrelated, code=2)
    branch = warm(tmp_path, "resume", session, "--max-steps", "9", "--repo", new, "--json").json["branch"]
    assert git(new, "diff", "--name-only", "main", branch) == "a\nb"


def test_a_program_finds_its_sessions_in_a_moved_project_and_the_model_is_told(project, tmp_path):
    settings = {"name": "coder", "permissions": {"ask": "shell"}}
    replies = shell("pwd; touch a"), say("Done.")
    scripted(*replies, repo=project, **settings)[0].run("Add")
    agent, model = scripted(*replies, repo=(moved := shutil.move(project, tmp_path / "moved")), **settings)
    (item,) = agent.pending()
    agent.approve(item.id)
    assert git(moved, "rev-parse", agent.resume(item.session).branch)
    assert results(model)[0].startswith(str(moved)) and "has moved" in notes(model)[0]


@pytest.mark.parametrize("step", ["cat app.py", "touch a", "git status; mkdir __pycache__; touch __pycache__/a.pyc"])
def test_a_finished_session_keeps_no_checkout(project, home, step):
    changed(project, step)
    assert size_of(home / "work/sessions") < 10_000
    assert "git" in step or os.listdir(home / "work/sessions") == []


def test_a_batch_that_changes_nothing_keeps_one_copy_of_the_project(project, tmp_path, home):
    (rows := tmp_path / "rows.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(12)))
    model = script(project, shell("cat app.py"), say("Done."))
    tackroom(project, "batch", rows, "--task", "Look at {n}", "--results", tmp_path / "out.jsonl", *model, code=0)
    assert os.listdir(home / "work/sessions") == [] and 1 << 20 < size_of(home) < 6 << 20


def test_what_cannot_be_made_again_outlasts_a_wait(project, home):
    (project / "node_modules").mkdir()
    look = "stat -c '%a %y' app.py; git log --format=%s; git remote; ls build node_modules; ls -d empty"
    make = """mkdir build empty; touch build/out node_modules/pad.js; chmod 600 app.py
        git commit -q --allow-empty -m Mine; git remote add up https://example.com/up.git"""
    replies = shell(f"{make}; {look}"), shell(look), say("Done.")
    agent, model = scripted(*replies, repo=project, permissions={"ask": "shell(stat *)"})
    result = agent.run("Build")
    for _ in range(2):
        assert size_of(home / "work/sessions") < 100_000
        agent.approve(result.pending[0].id)
        result = agent.resume(result.session)
    before, after = results(model)
    assert before.startswith(after.partition("[")[0].strip()) and all(
        word in after for word in ("600", "Mine", "pad.js")
    )


def test_prune_frees_the_views_of_history_and_a_session_that_stays_gets_its_own_again(project, home):
    changed(project, "true")
    agent, model = scripted(shell("touch a"), say("Done."), shell("git log --format=%s"), say("Done."), repo=project)
    kept = agent.run("Add")
    warm(project, "prune", "--older-than", "0")
    assert not list(home.glob("journal/snapshots/*/views"))
    agent.resume(kept.session, "Look")
    assert results(model)[-1].startswith("Start")


def test_prune_frees_the_checkout_of_a_killed_session_which_then_goes_on(project, home):
    os.environ["TACKROOM_WORKSPACE"] = "copy"
    model = script(project, shell("touch a"), shell("touch begun; sleep 60"), say("Done."))
    with start(project, "run", "Add", *model) as running:
        workspace_has(home, "begun")
        warm(project, "prune", "--older-than", "30d")
        assert size_of(home / "work/sessions") > 1 << 20
        running.send_signal(signal.SIGKILL)
    warm(project, "prune", "--older-than", "30d")
    assert size_of(home / "work/sessions") < 100_000
    assert warm(project, "resume", "last", "--json").json["changed_files"] == ["a"]
