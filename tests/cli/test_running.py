import json
import shlex
import signal
import subprocess
import sys

import pytest

from tackroom import Price
from tackroom.core.model import Usage
from tackroom.runtime import safe_files
from tackroom.testing import StrictServer, call, reply, say, shell
from tests.support.command import script, start, tackroom, workspace_has
from tests.support.repos import commit, contents, git, write_files

TOUCH = (shell("echo two > b.txt"), say("Done."))


def test_help_imports_neither_pydantic_nor_an_http_client():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tackroom", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "changes" in done.stdout and "typer" in imported
    assert not imported & {"pydantic", "pydantic_core", "aiohttp", "httpx", "httpx2", "requests", "urllib3"}


@pytest.mark.fast
def test_piped_output_is_plain_lines_and_each_suggestion_can_be_pasted(project):
    replies = (reply(shell("echo two > b.txt"), text="Escape \x1b[2J[bold]"), say("Done."))
    out = tackroom(
        project, "run", "-", *script(project, *replies), "--check", "test -f b.txt", stdin=b"\xef\xbb\xbfGo\r\n"
    ).out
    assert "\x1b" not in out
    assert out.splitlines()[1:5] == [
        r"Escape \x1b[2J[bold]",
        "  ok       shell echo two > b.txt",
        "Done.",
        "  passed   check test -f b.txt",
    ]
    assert "finished, accepted" in out and "scripted model" in out and "  b.txt  +1 -0  added" in out
    show, merge = [line for line in out.splitlines() if "  # " in line][:2]
    assert "+two" in subprocess.run(show, shell=True, cwd="/", capture_output=True, text=True).stdout
    subprocess.run(merge, shell=True, cwd="/", check=True)
    assert git(project, "log", "-1", "--format=%s") == "Add b.txt"


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["run"], "There is no task"),
        (["run", " ", "--model", "local"], "The message is empty"),
        (["run", "Go"], "--model local:tiny"),
        (["run", "Go", "--model", "gpt"], "PROVIDER:NAME"),
        (["run", "Go", "--model", "anthropic:x"], "ANTHROPIC_API_KEY"),
        (["run", "Go", "--model", "scripted:nope.yaml"], "nope.yaml"),
        (["run", "Go", "--model", "local", "--timeout", "soon"], "30m"),
        (["run", "Go", "--model", "local", "--budget", "1,500"], "could be 1500 or 1.500"),
        (["run", "Go", "--model", "local", "--budget", "-1"], "such as 2.50"),
        (["run", "Go", "--model", "local", "--max-steps", "0"], "1 or more"),
        (["run", "Go", "--model", "local", "--check", ""], "would always pass"),
        (["run", "Go", "--model", "local", "--deny", "shel"], "--deny: the rule 'shel' can never match"),
        (["run", "Go", "--model", "local", "--sandbox", "vm"], "bwrap"),
        (["run", "Go", "--model", "local", "--agent", "x"], "no agent called 'x'"),
        (["run", "Go", "--repo", "nowhere"], "does not exist"),
        (["run", "Go", "--manifest", "nope.yaml"], "There is no file nope.yaml"),
        (["run", "Go", "--bogus"], "No such option"),
        (["resume", "last"], "There is no session"),
        (["show", "uuuu"], "There is no session 'uuuu'"),
        (["approve", "puuuu"], "There is no pending item"),
        (["worker", "--app", "nope:agent"], "cannot be loaded"),
    ],
)
@pytest.mark.fast
def test_bad_usage_is_exit_2_with_the_fix_and_no_session(project, home, words, advice):
    done = tackroom(project, *words, "--json", code=2)
    assert advice in done.err and advice in done.json["error"]
    assert not list(home.glob("work/sessions/*"))


def test_a_sandbox_that_cannot_start_fails_before_any_spend(project):
    with StrictServer([]) as server:
        done = tackroom(project, "run", "Go", env=server.environ("chat") | {"TACKROOM_BWRAP": "/nope"}, code=1)
    assert "TACKROOM_BWRAP" in done.err and server.requests == []
    assert tackroom(project, "sessions", "--json").json == []


def test_ctrl_c_is_a_clean_cancel_and_a_message_goes_on(project, home):
    process = start(project, "run", "Go", *script(project, shell("touch kept; sleep 300"), say("Ok.")), "--json")
    workspace_has(home, "kept")
    process.send_signal(signal.SIGINT)
    result = json.loads(process.communicate()[0])
    assert (process.returncode, result["status"], result["changed_files"]) == (130, "cancelled", ["kept"])
    assert tackroom("/", "resume", result["session"], "Finish", "--json", code=0).json["output"] == "Ok."


def test_another_process_can_watch_steer_and_cancel(project, home):
    model = script(project, shell("touch begun; sleep 300"), say("Ok."))
    driver = start(project, "run", "Go", *model, "--key", "k")
    workspace_has(home, "begun")
    watcher, follower = start(project, "events", "last", "--follow"), start(project, "run", "Go", *model, "--key", "k")
    assert json.loads(watcher.stdout.readline())["kind"] == "started"
    assert "running in another process" in follower.stdout.readline()
    assert "already has a driver" in tackroom(project, "resume", "last", code=2).err
    assert tackroom(project, "send", "last", "Hurry", "--json", code=0).json["status"] == "running"
    assert tackroom(project, "cancel", "last", "--json", code=0).json["status"] == "cancelled"
    assert (driver.wait(), follower.wait()) == (130, 130)
    assert [json.loads(line)["kind"] for line in watcher.stdout][-5:] == [
        "user_said",
        "halted",
        "saved",
        "call_ended",
        "stopped",
    ]


def test_a_killed_session_is_interrupted_and_resumes_with_work_deleted(project, home):
    append = "echo x >> log"
    model = script(project, shell("touch first"), shell(f"{append}; sleep 300"), shell(append), say("Ok."))
    process = start(project, "run", "Go", *model, "--key", "k")
    workspace_has(home, "log")
    process.kill()
    process.wait()
    assert [each["status"] for each in tackroom(project, "sessions", "--json").json] == ["interrupted"]
    safe_files.remove(home / "work")
    result = tackroom(project, "run", "Go", *model, "--key", "k", "--json", code=0).json
    assert (result["changed_files"], git(project, "show", f"{result['branch']}:log")) == (["first", "log"], "x")
    assert "another task" in tackroom(project, "run", "Stop", *model, "--key", "k", code=2).err


def test_with_no_sandbox_commands_ask_every_view_says_so_and_a_kill_is_unknown(project, home):
    run = tackroom(
        project, "run", "Go", *script(project, shell("touch begun; sleep 300"), say("Ok.")), "--sandbox", "none", code=4
    )
    views = [run, *(tackroom(project, *words) for words in (["show", "last"], ["sessions"], ["pending"]))]
    assert all("NO SANDBOX" in view.out for view in views)
    process = start(project, "approve", tackroom(project, "pending", "--json").json[0]["id"], "--resume")
    workspace_has(home, "begun")
    process.kill()
    process.wait()
    waiting = tackroom(project, "resume", "last", "--json", code=4).json
    assert (waiting["reason"], waiting["sandbox"]) == ("unknown", "none")
    tackroom(project, "settle", waiting["pending"][0]["id"], "--as", "failed", "--resume", code=0)


@pytest.mark.fast
def test_a_pause_suggests_the_command_that_goes_on_and_cost_adds_it_up(project):
    replies = [reply(shell(f"echo {n}"), usage=Usage(1000, 1000)) for n in range(3)]
    model = script(project, *replies, reply(text="Ok.", usage=Usage(1000, 1000)), price=Price(0, 100))
    out = tackroom(project, "run", "Go", *model, "--budget", "$0.20", code=5).out
    assert "paused, budget" in out
    tackroom(project, *shlex.split(out.splitlines()[-1], comments=True)[1:], code=0)
    for by in ("session", "agent", "model", "day"):
        (row,) = tackroom(project, "cost", "--by", by, "--json").json
        assert (row["cost_usd"], row["output_tokens"], by in row) == (0.4, 4000, True) and row["sandbox_seconds"] > 0
    assert "In all: $0.40" in tackroom(project, "cost").out


def test_uncommitted_work_is_left_out_unless_it_is_asked_for(project):
    write_files(project, {"a.txt": "mine\n"})
    model = script(project, shell("cat a.txt > b.txt"), say("Ok."))
    assert "--dirty" in tackroom(project, "run", "Go", *model, code=0).out
    assert "+one" in tackroom(project, "changes", "show", "last").out
    tackroom(project, "run", "Go", *model, "--dirty", code=0)
    assert [file["path"] for file in tackroom(project, "changes", "show", "last", "--json").json["files"]] == ["b.txt"]
    assert "apply" in tackroom(project, "changes", "merge", "last", code=2).err
    tackroom(project, "changes", "apply", "last", code=0)
    assert (project / "b.txt").read_text() == "mine\n"


def test_a_plain_folder_works_with_apply(tmp_path):
    folder = write_files(tmp_path / "plain", {"a.txt": "one\n"})
    result = tackroom(tmp_path, "run", "Go", "--repo", "plain", *script(folder, *TOUCH), "--json", code=0).json
    assert (result["verdict"], result["branch"], (folder / "b.txt").exists()) == ("unchecked", None, False)
    assert tackroom(folder, "changes", "apply", "last", "--json", code=0).json["review"] == "applied"
    assert sorted(path.name for path in folder.iterdir()) == ["a.txt", "b.txt"]


def test_a_change_can_be_tried_revised_and_rejected(project):
    model = script(project, *TOUCH, call("write", path="b.txt", content="three\n"), say("Ok."))
    branch = tackroom(project, "run", "Go", *model, "--json", code=0).json["branch"]
    worktree = tackroom(project, "changes", "checkout", "last", code=0).out.strip()
    assert git(worktree, "show", "HEAD:b.txt") == "two"
    tackroom(project, "changes", "revise", "last", "Make it three", code=0)
    assert git(project, "show", f"{branch}:b.txt") == "three"
    tackroom(project, "changes", "reject", branch, "--reason", "no need", code=0)
    assert git(project, "branch", "--list", "tackroom/*") == ""
    assert [each["review"] for each in tackroom(project, "changes", "list", "--json").json] == ["rejected"]


def test_lists_page_and_last_is_this_projects_newest(project, tmp_path):
    other = write_files(tmp_path / "other", {"a": ""})
    model = script(project, say("Ok."))
    ids = [tackroom(folder, "run", "Go", *model, "--json").json["session"] for folder in (project, project, other)]

    def listed(*words):
        return [each["session"] for each in tackroom(project, "sessions", "--json", *words).json]

    assert (listed(), listed("--limit", 1, "--before", ids[2]), listed("--repo", other)) == (
        ids[::-1],
        ids[1:2],
        ids[2:],
    )
    assert tackroom(project, "show", "last", "--json").json["session"] == ids[1]
    assert tackroom(project, "changes", "list", "--json").json == []
    completion = {"_TACKROOM_COMPLETE": "complete_bash", "COMP_WORDS": f"tackroom show {ids[0][:6]}", "COMP_CWORD": "2"}
    assert tackroom(project, env=completion).out.split() == ids[:1]


def test_the_demo_ends_accepted_and_leaves_nothing(tmp_path, home):
    done = tackroom(tmp_path, "demo", "--json", code=0)
    assert (done.json["verdict"], len(done.json["denied"])) == ("accepted", 1)
    assert all(word in done.err for word in ("is scripted", "SIGKILL", "Status: interrupted", "undone"))
    assert not home.exists() and not list(tmp_path.iterdir())


def test_flags_reach_a_session_that_a_key_names(project):
    run = ("run", "Go", *script(project, shell("true"), shell("rm a.txt"), say("Ok.")), "--key", "k", "--json")
    tackroom(project, *run, "--max-steps", 1, code=5)
    result = tackroom(project, *run, "--max-steps", 9, "--deny", "shell(rm *)", "--check", "test -f a.txt").json
    assert (result["verdict"], len(result["denied"])) == ("accepted", 1)


def test_a_reader_that_leaves_does_not_fail_the_session(project):
    process = start(project, "run", "Go", *script(project, shell("sleep 1"), say("Ok.")))
    process.stdout.readline()
    process.stdout.close()
    assert process.wait() == 0


def test_a_follow_up_can_be_applied_after_the_first_part_was(project):
    model = script(
        project, shell("echo two >> a.txt"), say("Ok."), shell("mkdir -p lib/venv; touch lib/venv/a.py"), say("Ok.")
    )
    for words in (("run", "Go", *model), ("changes", "revise", "last", "More")):
        tackroom(project, *words, code=0)
        tackroom(project, "changes", "apply", "last", code=0)
    assert contents(project) == {"a.txt": b"one\ntwo\n", "lib/venv/a.py": b""}


def test_a_follow_up_that_undoes_a_merged_change_can_be_merged_too(project):
    model = script(project, *TOUCH, shell("rm b.txt"), say("Ok."))
    for words in (("run", "Go", *model), ("resume", "last", "Undo it")):
        tackroom(project, *words, code=0)
        tackroom(project, "changes", "merge", "last", code=0)
    assert contents(project) == {"a.txt": b"one\n"}


def test_merge_does_not_silently_leave_out_commits_that_were_added_to_the_branch(project):
    git(project, "switch", tackroom(project, "run", "Go", *script(project, *TOUCH), "--json").json["branch"])
    commit(project, {"mine.txt": ""})
    git(project, "switch", "main")
    assert "were not checked" in tackroom(project, "changes", "merge", "last", code=2).err


def test_a_check_that_mends_the_files_for_the_next_one_fails(project):
    model = script(project, shell("echo BAD >> a.txt"), *[say("Ok.")] * 3)
    checks = ("--check", "sed -i s/BAD/ok/ a.txt", "--check", "! grep BAD a.txt")
    assert "It rewrote a.txt" in tackroom(project, "run", "Go", *model, *checks, code=3).out


def test_from_a_subfolder_the_project_is_named_and_its_own_manifest_is_not_passed_over(project):
    folder, model = write_files(project / "api", {}), script(project, say("Ok."))
    assert f"the whole repository, {project}" in tackroom(folder, "run", "Go", *model, code=0).out
    write_files(folder, {"tackroom.yaml": "version: 1"})
    assert "would be ignored" in tackroom(folder, "run", "Go", *model, code=2).err
