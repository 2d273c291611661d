"""`run --attempts`, with the real command. The models are scripted."""

import signal

import pexpect
import pytest

from tackroom import Price
from tackroom.core.model import Usage
from tackroom.journal import events as e
from tackroom.testing import reply, say, shell, write_script
from tests.support.command import TACKROOM, eventually, start, tackroom, workspace_has
from tests.support.repos import git
from tests.support.sessions import events

CHECK = ("--check", "grep -q two a.txt")
SMALL = (shell("echo two > a.txt"), say("Small."))
LARGE = (shell("echo two > a.txt; seq 9 > extra.txt"), say("Large."))
WRONG = (shell("echo wrong > a.txt"), say("Wrong."), say("Wrong."), say("Wrong."))
ASKING = (shell("touch asked; echo two > a.txt"), say("Asked."))
ASK = ("--ask", "shell(touch *)")
# Only output costs: a cent for 100 tokens.
PRICE = Price(0, 100)


def attempts(project, *scripts, price=None):
    """One attempt for each script."""
    flags = ["--attempts", len(scripts)]
    for number, replies in enumerate(scripts, start=1):
        flags += ["--model", write_script(project.parent / f"script{number}.json", replies, price=price)]
    return flags


def costing(cents, *replies):
    return [reply(each, usage=Usage(0, cents * 100)) for each in replies]


def endings(result):
    return [attempt["verdict"] or attempt["status"] for attempt in result["attempts"]]


def chosen(result):
    return [attempt["number"] for attempt in result["attempts"] if attempt["chosen"]]


def blocked(marker):
    """A command that runs until the test makes the file `go` in its workspace."""
    return shell(f": > {marker}; until [ -e go ]; do sleep 0.05; done; rm {marker} go")


def test_the_best_attempt_becomes_the_one_change_with_its_record(project, home):
    flags = attempts(project, WRONG, LARGE, SMALL, SMALL, [shell("true")])
    done = tackroom(project, "run", "Fix it", *flags, *CHECK, "--key", "k", "--json", code=0)
    result, session = done.json, done.json["session"]
    assert endings(result) == ["rejected", "accepted", "accepted", "accepted", "failed"] and chosen(result) == [3]
    assert (result["verdict"], result["answer"], result["changed_files"]) == ("accepted", "Small.", ["a.txt"])
    winner = result["attempts"][2]
    assert result["model"] == winner["model"] and winner["diff"] == {"files": 1, "added": 1, "removed": 1}
    assert "no reply for step 2" in result["attempts"][4]["error"] and "3 chosen" in done.err
    assert events(home, session, e.Checked) == events(home, winner["session"], e.Checked)
    assert git(project, "branch", "--list", "tackroom/*", "--format=%(refname:short)") == result["branch"]
    assert f"Tackroom-Model: {winner['model']}" in git(project, "log", "-1", result["branch"])
    assert [each["session"] for each in tackroom(project, "changes", "list", "--json").json] == [session]
    assert "3 chosen" in tackroom(project, "show", "last", code=0).out
    assert tackroom(project, "run", "Fix it", *flags, *CHECK, "--key", "k", "--json", code=0).json == result
    assert "makes 5 attempts" in tackroom(project, "run", "Fix it", *flags[2:4], "--key", "k", code=2).err
    assert "several attempts" in tackroom(project, "fork", session, code=2).err
    assert f"resume {session}" in tackroom(project, "resume", winner["session"], code=2).err
    tackroom(project, "replay", session, code=0)
    assert "say: Small." in tackroom(project, "eval", "--from-session", session, code=0).out
    assert "attempt 3" in tackroom(project, "export", session, "--format", "html", code=0).out

    tackroom(project, "changes", "merge", session, code=0)
    assert (project / "a.txt").read_text() == "two\n" and not (project / "extra.txt").exists()
    # With an empty store, all of this comes from the record in the repository.
    for store in (home, project.parent / "empty"):
        there = {"TACKROOM_HOME": str(store)}
        why = tackroom(project, "why", "a.txt:1", "--json", env=there, code=0).json
        assert [(call["session"], call["tool"]) for call in why["calls"]] == [(winner["session"], "shell")]
        tackroom(project, "verify", session, env=there, code=0)
        shown = tackroom(project, "show", session, "--json", env=there, code=0).json
        assert endings(shown) == endings(result) and chosen(shown) == [3]


def test_a_follow_up_goes_to_the_chosen_attempt_alone(project, home):
    more = (shell("echo more > b.txt"), say("More."), shell("echo last > c.txt"), say("Last."))
    first = tackroom(project, "run", "Fix it", *attempts(project, LARGE, SMALL + more), *CHECK, "--json", code=0).json
    loser, winner = (attempt["session"] for attempt in first["attempts"])
    before = events(home, loser)
    assert tackroom(project, "resume", "last", "Add b", "--json", code=0).json["answer"] == "More."
    last = tackroom(project, "changes", "revise", "last", "Add c", "--json", code=0).json
    assert (last["answer"], last["changed_files"], chosen(last)) == ("Last.", ["a.txt", "b.txt", "c.txt"], [2])
    subjects = git(project, "log", "--format=%s", f"HEAD..{last['branch']}").split("\n")
    assert subjects == ["Add c.txt", "Add b.txt", "Update a.txt"]
    assert [said.text for said in events(home, winner, e.UserSaid)] == ["Fix it", "Add b", "Add c"]
    assert events(home, loser) == before

    again = tackroom(project, "resume", "last", "--check", "test -f c.txt", "--json", code=0).json
    assert [check["name"] for check in again["checks"]] == ["test -f c.txt"]
    tackroom(project, "verify", "last", code=0)


def test_a_kill_loses_no_finished_attempt_and_repeats_no_finished_call(project, home):
    slow = costing(1, shell("echo two >> a.txt"), blocked("slow"), say("Slow."))
    flags = attempts(project, costing(1, *LARGE), slow, price=PRICE)
    process = start(project, "run", "Fix it", *flags, *CHECK, "--budget", "5")
    session = process.stdout.readline().split()[1].rstrip(",")
    workspace_has(home, "slow")
    eventually(lambda: events(home, session, e.CallEnded), "the first attempt's end")
    process.kill()
    process.communicate()
    killed = tackroom(project, "show", session, "--json").json
    assert (killed["status"], endings(killed)) == ("interrupted", ["accepted", "interrupted"])
    finished = events(home, killed["attempts"][0]["session"])

    result = tackroom(project, "resume", session, "--json", code=0).json
    assert chosen(result) == [2] and git(project, "show", f"{result['branch']}:a.txt") == "one\ntwo"
    assert events(home, result["attempts"][0]["session"]) == finished
    assert [attempt["cost_usd"] for attempt in result["attempts"]] == [0.02, 0.03]
    assert result["usage"]["cost_usd"] == 0.05


def test_all_attempts_spend_from_one_budget_and_go_on_when_it_is_raised(project):
    long = costing(10, *(shell(f"echo two {number} > a.txt") for number in range(5)), say("Done."))
    flags = attempts(project, long, long, long, price=PRICE)
    paused = tackroom(project, "run", "Fix it", *flags, *CHECK, "--budget", "0.45", "--json", code=5).json
    assert (paused["reason"], paused["branch"], endings(paused)) == ("budget", None, ["paused"] * 3)
    assert 0.4 <= paused["usage"]["cost_usd"] <= 0.45
    assert sum(each["cost_usd"] for each in tackroom(project, "cost", "--json").json) <= 0.45 + 1e-9
    result = tackroom(project, "resume", "last", "--budget", "9", "--json", code=0).json
    assert endings(result) == ["accepted"] * 3 and result["steps"] == 18


@pytest.mark.parametrize(
    ("free", "code", "expected"), [(LARGE, 0, ["accepted", "stopped"]), (WRONG, 5, ["rejected", "paused"])]
)
def test_when_the_budget_ends_a_finished_attempt_is_delivered_unless_it_was_rejected(project, free, code, expected):
    flags = attempts(project, free, SMALL)
    write_script(project.parent / "script2.json", SMALL, price=PRICE)
    done = tackroom(project, "run", "Fix it", *flags, *CHECK, "--budget", "0.001", "--json", code=code)
    assert endings(done.json) == expected and ("stopped, out of budget" in done.err) == (code == 0)


def test_an_attempt_that_waits_for_a_person_is_stopped_once_another_is_accepted(project):
    done = tackroom(project, "run", "Fix it", *attempts(project, ASKING, LARGE), *CHECK, *ASK, "--json", code=0)
    assert endings(done.json) == ["stopped", "accepted"] and "stopped while it waited" in done.err
    assert tackroom(project, "pending", "--json").json == []


def test_with_none_accepted_the_session_waits_for_the_person(project):
    flags = attempts(project, WRONG, ASKING, ASKING)
    waiting = tackroom(project, "run", "Fix it", *flags, *CHECK, *ASK, "--json", code=4).json
    assert endings(waiting) == ["rejected", "waiting", "waiting"]
    (item,) = (item for item in waiting["pending"] if item["session"] == waiting["attempts"][2]["session"])
    result = tackroom(project, "approve", item["id"], "--resume", "--json", code=0).json
    assert (result["session"], endings(result)) == (waiting["session"], ["rejected", "stopped", "accepted"])


def test_in_a_terminal_the_others_lines_wait_until_the_person_has_answered(project, home):
    flags = attempts(project, ASKING, (blocked("slow"), *LARGE))
    terminal = pexpect.spawn(TACKROOM, ["run", "Fix it", *map(str, flags), *ASK], cwd=project, encoding="utf-8")
    terminal.expect("Allow it", timeout=60)
    workspace_has(home, "slow")[0].with_name("go").touch()
    session = tackroom(project, "sessions", "--json").json[0]["session"]
    eventually(lambda: events(home, session, e.CallEnded), "the second attempt's end")
    terminal.sendline("yes")
    terminal.expect("yes\r\n", timeout=60)
    assert "Large." not in terminal.before
    terminal.expect(r"Large\..*1 chosen", timeout=60)
    terminal.expect(pexpect.EOF, timeout=60)
    assert terminal.wait() == 0


def test_an_attempt_that_is_cancelled_by_itself_stays_out(project):
    waiting = tackroom(project, "run", "Fix it", *attempts(project, ASKING, WRONG), *CHECK, *ASK, "--json", code=4).json
    tackroom(project, "cancel", waiting["attempts"][0]["session"])
    result = tackroom(project, "resume", "last", "--json", code=3).json
    assert endings(result) == ["cancelled", "rejected"] and chosen(result) == [2]


@pytest.mark.parametrize("how", ["command", "interrupt", "after a kill"])
def test_a_cancel_stops_every_attempt_and_a_resume_goes_on_with_them(project, home, how):
    process = start(project, "run", "Fix it", *attempts(project, (blocked("x"), *LARGE), (blocked("y"), *SMALL)))
    workspace_has(home, "x")
    workspace_has(home, "y")
    if how != "command":
        process.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGKILL)
        process.wait()
    tackroom(project, "cancel", "last")
    process.communicate()
    cancelled = tackroom(project, "show", "last", "--json").json
    assert (cancelled["status"], endings(cancelled)) == ("cancelled", ["cancelled"] * 2)
    assert endings(tackroom(project, "resume", "last", "--json", code=0).json) == ["unchecked"] * 2


def test_a_message_reaches_each_attempt_once_whether_it_runs_or_has_finished(project, home):
    flags = attempts(project, (*SMALL, say("Heard.")), (blocked("slow"), *LARGE))
    process = start(project, "run", "Fix it", *flags)
    session = process.stdout.readline().split()[1].rstrip(",")
    (marker,) = workspace_has(home, "slow")
    eventually(lambda: events(home, session, e.CallEnded), "the first attempt's end")
    tackroom(project, "send", session, "Be brief", code=0)
    eventually(lambda: len(events(home, marker.parents[1].name, e.UserSaid)) == 2, "the message in the second")
    marker.with_name("go").touch()
    process.communicate()
    result = tackroom(project, "show", session, "--json").json
    assert (result["answer"], endings(result)) == ("Heard.", ["unchecked"] * 2)
    for attempt in result["attempts"]:
        assert [said.text for said in events(home, attempt["session"], e.UserSaid)] == ["Fix it", "Be brief"]


def test_with_none_finished_the_session_stops_as_they_did_and_all_can_go_on(project):
    flags = attempts(project, [shell("true")], [shell("true")])
    failed = tackroom(project, "run", "Fix it", *flags, "--json", code=1).json
    assert failed["error"].startswith("Attempt 1: ") and endings(failed) == ["failed"] * 2
    other = write_script(project.parent / "other.json", [shell("true"), shell("touch x"), *SMALL])
    paused = tackroom(project, "resume", "last", "--model", other, "--max-steps", 2, "--json", code=5).json
    assert (paused["reason"], [attempt["model"] for attempt in paused["attempts"]]) == ("steps", [other] * 2)
    assert tackroom(project, "resume", "last", "--max-steps", 9, "--json", code=0).json["answer"] == "Small."


def test_the_time_limit_is_each_attempts_own(project):
    flags = attempts(project, [blocked("x")], [blocked("y")])
    result = tackroom(project, "run", "Fix it", *flags, "--timeout", "1s", "--json", code=5).json
    assert [each["reason"] for each in (result, *result["attempts"])] == ["time"] * 3


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--attempts 0", "from 1 to 8"),
        ("--attempts 9", "from 1 to 8"),
        ("--model local --model local:tiny", "--attempts 2"),
        ("--guest codex --guest none", "--attempts 2"),
        ("--attempts 2 --model a:b --model a:c --model a:d", "--attempts 3"),
        ("--attempts 3 --model a:b --model a:c --model a:d --guest codex --guest none", "cannot be paired"),
        ("--attempts 2 --guest codex --guest claude-code --guest-login x", "one guest's login"),
        ("--attempts 2 --model SCRIPT --model anthropic:x", "ANTHROPIC_API_KEY"),
        ("--attempts 2 --model SCRIPT --guest none --guest codex", "The gateway does not translate"),
        ("--attempts 2 --model SCRIPT --read-only", "could not be compared"),
    ],
)
def test_what_cannot_work_is_refused_before_any_session_begins(project, words, advice):
    model = write_script(project.parent / "script.json", SMALL)
    assert advice in tackroom(project, "run", "Fix it", *words.replace("SCRIPT", model).split(), code=2).err
    assert tackroom(project, "sessions", "--json").json == []
