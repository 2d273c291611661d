"""`tackroom changes` on a main that moves, from the real command. Only the model is scripted."""

import os
import shlex
import subprocess
from pathlib import Path

import pexpect
import pytest

from tackroom.testing import say, shell, write_script
from tests.review.team import CHECK, FILES
from tests.support.command import TACKROOM, tackroom
from tests.support.repos import commit, git, make_repository, set_identity


@pytest.fixture
def project(tmp_path):
    folder = make_repository(tmp_path / "project", FILES)
    set_identity(folder)
    return folder


def start(project, *turns, flags=(), check=CHECK):
    """Run a session. Each turn is a command and the answer after it, and the later ones are for updates."""
    replies = [reply for command, answer in turns for reply in (shell(command), say(answer))]
    model = write_script(project.parent / f"script{len(list(project.parent.glob('script*')))}.json", replies)
    task = "hey can you please do it, thanks"
    result = tackroom(project, "run", task, "--model", model, "--check", check, "--json", *flags, code=0).json
    assert result["change"]["state"] == "ready"
    return result["session"]


def changes(project, *words, code=0):
    return tackroom(project, "changes", *words, code=code)


def states(project):
    return {each["session"]: each["change"]["state"] for each in changes(project, "list", "--json").json}


def test_ten_sessions_from_one_commit_all_reach_main_and_no_task_is_done_twice(project):
    keep_both = ("sed -i '/^[<=>]\\{7\\}/d; /^|||||||/d' notes.txt", "Kept both notes.")
    clean = [start(project, (f"echo 'def f{n}' > f{n}.txt", f"I added `f{n}` to the library.")) for n in range(5)]
    noting = [start(project, (f"echo note{n} >> notes.txt", f"Added note {n}."), keep_both) for n in range(3)]
    renaming = start(project, ("echo 'def hello' > lib.txt", "Renamed `greet` to `hello`."))
    calling = start(
        project,
        ("echo 'use greet' > app.txt", "Added a caller of the greeting."),
        ("echo 'use hello' > app.txt", "Used the new name."),
    )
    everyone = [*clean, *noting, renaming, calling]

    queue = changes(project, "merge", *everyone, code=3).out
    assert f"Merged 7 of 10 changes. Passed over: {noting[1]} {noting[2]} {calling}" in queue
    assert "conflicts with main in notes.txt" in queue and f"fails `{CHECK}` on top of main" in queue
    assert all(f"changes update {session}" in queue for session in (*noting[1:], calling))
    assert [states(project)[each] for each in (noting[0], noting[1], calling)] == ["merged", "conflicting", "failing"]
    shown = changes(project, "show", calling).out
    assert "greet is not defined" in shown and f"changes update {calling}" in shown and "changes merge" not in shown

    for session in (noting[1], calling):
        changes(project, "update", session)
    second = changes(project, "merge", noting[1], noting[2], calling, "--json", code=3).json
    assert [each["change"]["state"] for each in second] == ["merged", "conflicting", "merged"]
    assert [bool(each["passed_over"]) for each in second] == [False, True, False]
    assert "conflict notes.txt" in changes(project, "update", noting[2]).out
    assert changes(project, "merge", noting[2]).out.startswith("Merged tackroom/")

    listed = {each["session"]: each for each in changes(project, "list", "--json").json}
    assert {each["change"]["state"] for each in listed.values()} == {"merged"}
    # A task takes two steps, and so does a repair.
    assert [listed[each]["steps"] for each in everyone] == [2] * 6 + [4, 4, 2, 4]
    assert sorted((project / "notes.txt").read_text().split()[7:]) == ["note0", "note1", "note2"]
    assert (project / "app.txt").read_text() == "use hello\n" and len(list(project.glob("f?.txt"))) == 5
    assert subprocess.run(CHECK, shell=True, cwd=project).returncode == 0
    subjects = git(project, "log", "--no-merges", "--format=%s").split("\n")
    assert {"Add f0 to the library", "Rename greet to hello", "Add note 2"} <= set(subjects)


def test_a_change_is_checked_taken_over_updated_rejected_reopened_and_squashed(project):
    move = ("git mv notes.txt told.txt; echo eight >> told.txt", "Moved the notes.")
    session = start(project, move, flags=("--branch", "notes", "--base", "main"))
    first = git(project, "rev-parse", "notes")
    shown = changes(project, "show", session).out
    assert "notes.txt => told.txt  +1 -0  renamed" in shown and f"Round 1, commit {first}, for main" in shown
    assert "already run on this very tree" in changes(project, "check", session).out

    commit(project, {"other.txt": "use greet\n"}, "Use the greeting")
    assert "behind" in tackroom(project, "sessions").out and "is behind main" in tackroom(project, "show", session).out
    checked = changes(project, "check", session, "--commit", first[:8])
    assert "main has moved" in checked.out and "Branch notes  (ready)" in checked.out

    checkout = changes(project, "checkout", session)
    assert f"changes update {session}" in checkout.err
    commit(Path(checkout.out.strip()), {"mine.txt": "by hand\n"}, "Add mine")
    assert "take in the commits on its branch" in changes(Path(checkout.out.strip()), "show", "last").out
    updated = changes(project, "update", session).out
    assert updated.count(f"session {session}") == 1 and "Moved the notes." not in updated
    assert "1 commit made by hand on notes" in updated and "Use the greeting" in updated and "(2 steps" in updated
    assert [file["path"] for file in changes(project, "show", session, "--since", 1, "--json").json["files"]] == [
        "mine.txt"
    ]
    assert "There is no round 3" in changes(project, "show", session, "--since", 3, code=2).err

    for action in (["merge"], ["check"], ["update"], ["reject"], ["revise", "More"]):
        stale = changes(project, action[0], session, *action[1:], "--commit", first, code=2)
        assert "not the one that you reviewed" in stale.err
    changes(project, "reject", session)
    assert f"changes reopen {session}" in tackroom(project, "show", session).out
    assert changes(project, "reopen", session, "--json").json["change"]["state"] == "ready"
    changes(project, "merge", session, "--squash", "-m", "Tell the notes")
    assert git(project, "log", "-2", "--format=%s") == "Tell the notes\nUse the greeting"
    history = tackroom(project, "show", session).out
    assert history.index("updated by") < history.index("reopened") < history.index("The change was merged by")


def test_a_long_failure_on_the_merged_tree_is_shown_from_its_cause(project):
    check = "! test -e bad || { seq 1200; echo 'Value''Error: the cause'; seq 1200; false; }"
    session = start(project, ("touch new", "Done."), check=check)
    commit(project, {"bad": ""})
    checked = changes(project, "check", session, code=3).out
    assert "ValueError: the cause" in checked and "(failing)" in checked and len(checked.split("\n")) < 90
    assert "ValueError: the cause" in tackroom(project, "show", session).out
    assert "ValueError: the cause" in tackroom(project, "export", session, "--format", "html").out
    (failure,) = changes(project, "show", session, "--json").json["merged_checks"]
    assert len(failure["output"].split("\n")) == 2402


def test_a_queue_refuses_flags_that_fit_only_one_change(project):
    assert "one at a time" in changes(project, "merge", "a", "b", "-m", "Both", code=2).err
    assert "once for each ID" in changes(project, "merge", "a", "b", "--commit", "1234567", code=2).err


def test_a_queue_on_a_server_merges_only_commits_that_were_seen(server, tmp_path):
    served = server.project(shell("mktemp made.XXXXXX"), say("Added a file."))
    ada = server.person(("operator", served.name), ("merger", served.name))
    os.environ.update(TACKROOM_SERVER=server.url, TACKROOM_TOKEN=ada.token)
    first, second, third = (ada.run(served, checks=["true"])["session"] for _ in range(3))

    with pexpect.spawn(TACKROOM, ["changes", "merge", first, second], encoding="utf-8", timeout=60) as terminal:
        for answer in ("n", "y"):
            terminal.expect_exact("Merge commit")
            terminal.sendline(answer)
        terminal.expect_exact(f"Merged 1 of 2 changes. Passed over: {first}")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 3

    unnamed = changes(tmp_path, "merge", first, third, "--squash", code=2).err
    pasted = shlex.split(unnamed.rpartition("changes merge")[2])
    assert "1 commit from main" in changes(tmp_path, "update", first).out
    assert "(ready)" in changes(tmp_path, "check", third).out
    queue = changes(tmp_path, "merge", *pasted, code=3).out
    assert "not the one that you reviewed" in queue and f"Passed over: {first}" in queue and "Squashed" in queue
    assert git(served.source, "ls-tree", "--name-only", "main").count("made.") == 2
