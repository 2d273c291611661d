"""Merge, apply, checkout and reject complete, or leave all as it was. The model is scripted, and all else is real."""

import os
import signal

import pytest

from tackroom.testing import say, shell, write_script
from tests.review import failures
from tests.review.scenes import changed, project_with, state_of
from tests.support.command import tackroom, warm
from tests.support.filters import use_filter
from tests.support.repos import commit, contents, git, write_files

LINES = "".join(f"line {number}\n" for number in range(20))
FILES = {"a.txt": LINES, "old/gone.txt": "gone\n", "notes.txt": "notes\n", ".gitignore": "data/\n*.log\n"}
CHANGE = "echo agent >> a.txt; rm -r old; mkdir -p new/deep; seq 40000 > new/deep/big.txt; ln -s a.txt z"


def review_of(project):
    return warm(project, "show", "last", "--json").json["review"]


@pytest.fixture
def project(tmp_path):
    """The branch has moved on, so a merge makes a commit, and there is uncommitted work beside the change."""
    project = project_with(tmp_path, FILES)
    changed(project, CHANGE)
    commit(project, {"mine.txt": "mine\n"})
    write_files(project, {"notes.txt": "uncommitted\n", "data/raw.csv": "only copy\n"})
    return project


def hook(project, name, body):
    write_files(project, {f".git/hooks/{name}": f"#!/bin/sh\n{body}\n"})


@pytest.mark.parametrize("command", ["merge", "apply"])
@pytest.mark.parametrize(
    ("change", "mine"),
    [
        ("ln -s fixtures data", "data/raw/results.csv"),
        ("mkdir x.log; touch x.log/a; git add -f x.log", "x.log"),
        ("rm -r old; echo file > old", "old/kept.log"),
        ("echo agent > new.log; git add -f new.log", "new.log"),
        ("echo file > vendor", "vendor/.git/HEAD"),
    ],
)
def test_what_git_does_not_track_is_never_overwritten_or_removed(tmp_path, command, change, mine):
    project = project_with(tmp_path, FILES)
    changed(project, change)
    write_files(project, {mine: "the only copy\n"})
    before = state_of(project)
    refusal = warm(project, "changes", command, "last", code=1).err
    assert mine in refusal and "Nothing was changed" in refusal
    assert (state_of(project), (project / mine).read_text()) == (before, "the only copy\n")


@pytest.mark.parametrize("command", ["merge", "apply"])
def test_nothing_is_written_through_a_link_of_the_users(tmp_path, command):
    project = project_with(tmp_path, FILES)
    changed(project, "mkdir shared; echo agent > shared/config")
    (project / "shared").symlink_to(write_files(tmp_path / "elsewhere", {"other": ""}))
    assert "shared" in warm(project, "changes", command, "last", code=1).err
    assert contents(tmp_path / "elsewhere") == {"other": b""} and (project / "shared").is_symlink()


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_an_edit_that_git_status_does_not_show_is_spared(project, mark):
    git(project, "update-index", mark, "a.txt")
    write_files(project, {"a.txt": "local settings\n"})
    assert "a.txt" in warm(project, "changes", "merge", "last", code=1).err
    assert (project / "a.txt").read_text() == "local settings\n"


def test_a_merge_commit_is_not_begun_over_staged_work(project):
    git(project, "add", "notes.txt")
    before = state_of(project)
    done, effects = failures.run(project, "changes", "merge", "last")
    assert "staged changes" in done.err and (effects, state_of(project)) == ([], before)


def test_what_a_filter_strips_is_not_lost_with_the_file(tmp_path):
    project = project_with(tmp_path, FILES)
    use_filter(project, "*.nb", "strip", "grep -v ^output", "cat")
    commit(project, {"run.nb": f"output of a week\n{LINES}"})
    changed(project, "echo agent >> run.nb")
    assert "more than their git filter stores: run.nb" in warm(project, "changes", "merge", "last", code=1).err
    warm(project, "changes", "apply", "last")
    assert (project / "run.nb").read_text() == f"output of a week\n{LINES}agent\n"


@pytest.mark.parametrize("command", ["merge", "apply", "checkout"])
def test_on_a_full_disk_there_is_all_of_the_change_or_none_and_the_message_is_true(project, tmp_path, home, command):
    if command == "apply":
        write_files(project, {"a.txt": f"my edit\n{LINES}"})
    target = project.with_name("trial")
    words = ("changes", command, "last", *([target] if command == "checkout" else []))
    before, rewind, codes = state_of(project), failures.Rewind(tmp_path, project.parent, home), set()
    for free_kib in (0, 40, 120, 260, 300, 340, 400, 480, 2000):
        rewind()
        done = failures.run_on_a_full_disk(project, *words, free_kib=free_kib)
        codes.add(done.code)
        if done.code:
            assert "Nothing was changed" in done.err
            assert state_of(project) == before, done.err
            assert os.listdir(project.parent) == ["project"]
        else:
            files = contents(target if command == "checkout" else project)
            assert files["new/deep/big.txt"].endswith(b"\n40000\n") and files["a.txt"].endswith(b"agent\n")
            assert (project / "notes.txt").read_text() == "uncommitted\n"
    assert codes == {0, 1}


@pytest.mark.parametrize("command", ["merge", "merge --squash", "apply", "checkout", "reject"])
def test_a_kill_at_any_moment_is_finished_or_undone_by_the_next_command(project, tmp_path, home, command):
    target = project.with_name("trial")
    words = ("changes", *command.split(), "last", *([target] if command == "checkout" else []))
    before, rewind = state_of(project), failures.Rewind(tmp_path, project.parent, home)
    _, effects = failures.run(project, *words)
    complete = (contents(project.parent), review_of(project), git(project, "branch"), git(project, "status", "-s"))
    outcomes = set()
    for moment in range(1, len(effects) + 1):
        rewind()
        assert failures.run(project, *words, signal=signal.SIGKILL, at=moment)[0].code == -signal.SIGKILL
        review = review_of(project)
        is_undone = state_of(project) == before
        outcomes.add(is_undone)
        if is_undone:
            assert (review, os.listdir(project.parent)) == ("open", ["project"]), moment
        else:
            now = (contents(project.parent), review, git(project, "branch"), git(project, "status", "-s"))
            assert (now, state_of(project)[2]) == (complete, []), moment
            assert command != "checkout" or git(target, "status", "-s") == ""
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "KILL"])
def test_a_signal_during_a_hook_undoes_the_merge(project, name):
    hook(project, "pre-merge-commit", f"kill -{name} 0; sleep 60")
    before = state_of(project)
    done, _ = failures.run(project, "changes", "merge", "last")
    if name == "KILL":
        assert state_of(project) != before
        assert "It is now undone" in tackroom(project, "sessions", code=0).err
    else:
        assert (done.code, done.err) == (128 + signal.Signals[f"SIG{name}"], "Stopped. Nothing is left half done.\n")
    assert (state_of(project), review_of(project)) == (before, "open")


def test_a_signal_for_tackroom_alone_stops_git_too(project):
    hook(project, "pre-merge-commit", "kill -TERM $(cut -d' ' -f6 /proc/$$/stat); sleep 10")
    before = state_of(project)
    assert failures.run(project, "changes", "merge", "last")[0].code == 128 + signal.SIGTERM
    assert state_of(project) == before


@pytest.mark.parametrize("name", ["INT", "KILL"])
def test_a_signal_once_the_branch_has_moved_completes_the_merge(project, name):
    hook(project, "post-merge", f"kill -{name} 0; sleep 60")
    failures.run(project, "changes", "merge", "last")
    assert (review_of(project), git(project, "status", "-s"), state_of(project)[2]) == ("merged", " M notes.txt", [])


def test_a_kill_while_git_writes_files_leaves_no_lock_and_no_half_of_a_change(tmp_path):
    project = project_with(tmp_path, FILES)
    use_filter(project, "*.last", "trap", "cat", "cat")
    commit(project, {"zz.last": "one\n"})
    changed(project, f"{CHANGE}; echo two >> zz.last")
    git(project, "config", "filter.trap.smudge", "test -e new/deep/big.txt && kill -KILL 0; cat")
    before = state_of(project)
    failures.run(project, "changes", "merge", "last", "--hooks")
    assert (project / ".git/index.lock").exists() and not (project / "old").exists()
    assert (review_of(project), state_of(project)) == ("open", before)


def test_what_the_user_writes_after_a_kill_is_not_undone_with_the_merge(project):
    hook(project, "pre-merge-commit", "kill -KILL 0")
    failures.run(project, "changes", "merge", "last")
    write_files(project, {"a.txt": "an hour's work\n", "new/deep/mine.txt": "more\n", "staged.txt": "staged\n"})
    git(project, "add", "staged.txt")
    assert "left as they are: a.txt" in tackroom(project, "sessions", code=0).err
    assert git(project, "status", "-s", "-uall").splitlines() == [
        " M a.txt",
        " M notes.txt",
        "A  staged.txt",
        "?? new/deep/mine.txt",
    ]
    assert (project / "a.txt").read_text() == "an hour's work\n"


@pytest.mark.parametrize("name", ["pre-merge-commit", "commit-msg", "reference-transaction"])
def test_a_hook_that_fails_undoes_the_merge(project, name):
    hook(project, name, 'case "$1 $(cat)" in committed*|aborted*|*ORIG_HEAD*) ;; *) echo not today; exit 1;; esac')
    before = state_of(project)
    refusal = warm(project, "changes", "merge", "last", code=1).err
    assert "not today" in refusal and "Nothing was changed" in refusal and state_of(project) == before


@pytest.mark.parametrize(("body", "name"), [("exit 1", "pre-commit"), ("kill -KILL 0", "commit-msg")])
def test_a_squash_whose_commit_fails_is_undone(project, body, name):
    hook(project, name, body)
    before = state_of(project)
    assert failures.run(project, "changes", "merge", "last", "--squash")[0].code != 0
    assert (review_of(project), state_of(project)) == ("open", before) and not (project / ".git/SQUASH_MSG").exists()


def test_what_a_failing_hook_wrote_is_kept_aside(project):
    hook(project, "pre-merge-commit", "for f in a.*; do echo formatted >> $f; git add $f; done; exit 1")
    before = git(project, "status", "-s")
    assert "Other versions of a.txt are in" in warm(project, "changes", "merge", "last", code=1).err
    (kept,) = project.glob(".tackroom-undo-*/kept/a.txt")
    assert (kept.read_text(), (project / "a.txt").read_text()) == (f"{LINES}agent\nformatted\n", LINES)
    assert git(project, "status", "-s") == before


def test_an_uncommitted_edit_that_a_failing_hook_writes_over_comes_back(project):
    hook(project, "pre-merge-commit", "echo formatted > notes.txt; exit 1")
    assert "Other versions of notes.txt" in warm(project, "changes", "merge", "last", code=1).err
    assert (project / "notes.txt").read_text() == "uncommitted\n"


def test_a_file_that_is_saved_while_a_change_is_applied_is_not_overwritten(tmp_path):
    project = project_with(tmp_path, FILES)
    use_filter(project, "*.slow", "slow", "cat", "cat")
    commit(project, {"README": ""})
    changed(project, "echo agent >> a.txt; echo new > new.slow")
    git(project, "config", "filter.slow.smudge", "sed -i 1s/.*/saved/ a.txt; cat")
    assert "a.txt changed while" in warm(project, "changes", "apply", "last", code=1).err
    assert git(project, "status", "-s") == " M a.txt" and (project / "a.txt").read_text().startswith("saved")


def test_a_killed_merge_that_the_user_has_committed_over_is_not_called_undone(project):
    hook(project, "pre-merge-commit", "kill -KILL 0")
    failures.run(project, "changes", "merge", "last")
    git(project, "commit", "-qm", "Mine")
    before = contents(project, skip=(".git", *(path.name for path in project.glob(".tackroom-undo-*"))))
    note = tackroom(project, "sessions", code=0).err
    assert "can no longer be undone" in note and "a.txt" in note and contents(project) == before


def test_a_servers_merge_spares_the_ignored_files_and_the_hooks_of_a_checkout(server, tmp_path):
    source = project_with(tmp_path, FILES)
    change = (
        "ln -s fixtures data; mkdir hooks; printf '#!/bin/sh\\ntouch ../ran\\n' > hooks/post-receive; chmod +x hooks/*"
    )
    write_script(source / "script.json", [shell(change), say("Done.")])
    manifest = "version: 1\nagents: {coder: {model: 'scripted:script.json'}}\n"
    commit(source, {"script.json": (source / "script.json").read_text(), "tackroom.yaml": manifest})
    write_files(source, {"data/raw.csv": "only copy\n"})
    server.admin.put("/projects/spared", source=str(source))
    session = server.admin.at_rest(server.admin.post("/sessions", project="spared", task="Go")["session"])["session"]
    before = state_of(source)
    assert "data/raw.csv" in server.admin.merge(session, 409) and state_of(source) == before

    (source / "data").rename(tmp_path / "data")
    git(source, "config", "core.hooksPath", source / "hooks")
    assert "post-receive" in server.admin.merge(session, 409)
    git(source, "config", "--unset", "core.hooksPath")
    assert server.admin.merge(session)["review"] == "merged"
    assert (source / "data").is_symlink() and git(source, "status", "-s") == "" and not (source / "ran").exists()
    server.admin.delete("/projects/spared")
