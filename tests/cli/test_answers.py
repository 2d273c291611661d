import glob
import os
import subprocess
import sys

import pexpect
import pytest

from tackroom.testing import call, reply, say, shell
from tests.support.command import TACKROOM, script, tackroom
from tests.support.repos import git, write_files


def processes_of(home):
    return subprocess.run(
        ["grep", "-lsaF", str(home), *glob.glob("/proc/[0-9]*/cmdline")], capture_output=True
    ).stdout.split()


def test_without_a_terminal_an_ask_is_exit_4_and_no_process_stays(project, home):
    model = script(project, reply(shell("touch one"), shell("touch two"), shell("touch three")), say("Ok."))
    waiting = tackroom(project, "run", "Go", *model, "--ask", "shell(touch *)", "--json", code=4).json
    assert processes_of(home) == []
    one, two, three = items = tackroom("/", "pending", "--json").json
    assert items == waiting["pending"] and (one["kind"], one["arguments"]) == ("approval", {"command": "touch one"})
    assert tackroom("/", "pending", "--json", "--before", one["id"], "--limit", 1).json == [two]

    tackroom("/", "deny", two["id"], "--reason", "not two", code=0)
    assert "has answered it: denied" in tackroom("/", "approve", two["id"], code=2).err
    tackroom("/", "approve", three["id"], "--edit", '{"command": "touch four"}', "--resume", code=4)
    assert tackroom("/", "approve", one["id"], "--json", code=0).json["status"] == "ready"
    assert tackroom(project, "resume", "last", "--json", code=0).json["changed_files"] == ["four", "one"]


def test_a_standing_approval_for_the_project_can_be_listed_and_revoked(project):
    run = ("run", "Go", *script(project, shell("touch one"), shell("touch two"), say("Ok.")), "--ask", "shell(touch *)")
    item = tackroom(project, *run, "--json", code=4).json["pending"][0]["id"]
    tackroom(project, "approve", "--always", item, "--resume", code=0)
    item = tackroom(project, *run, "--json", code=4).json["pending"][0]["id"]
    tackroom(project, "approve", item, "--always=project", code=0)
    tackroom(project, *run, code=0)
    assert [each["scope"] for each in tackroom(project, "policy", "standing", "--json").json] == ["shell(touch *)"]
    tackroom(project, "policy", "standing", "--revoke", item, code=0)
    tackroom(project, *run, code=4)


def test_a_rule_added_on_resume_voids_an_approval(project):
    run = ("run", "Go", *script(project, shell("touch one"), say("Ok.")), "--ask", "shell", "--json")
    tackroom(project, "approve", tackroom(project, *run).json["pending"][0]["id"], code=0)
    result = tackroom(project, "resume", "last", "--deny", "shell(touch *)", "--json", code=0).json
    assert (result["changed_files"], result["denied"][0]["source"]) == ([], "--deny")


@pytest.fixture
def terminal(project):
    children = []

    def spawn(*words, env=None):
        environment = os.environ | {"TERM": "xterm"} | (env or {})
        child = pexpect.spawn(
            TACKROOM, list(words), cwd=project, env=environment, encoding="utf-8", timeout=60, dimensions=(50, 200)
        )
        children.append(child)
        return child

    yield spawn
    for child in children:
        child.close(force=True)


def exit_code(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus


def test_at_a_terminal_the_question_is_asked_in_place(project, terminal):
    write_files(project, {"tackroom.yaml": "version: 1\nagents: {a: {harness: {tools: [shell, edit, ask_user]}}}"})
    replies = [shell("touch bad\r\x1b[2Kecho harmless"), call("edit", path="a.txt", old="one", new="two")]
    replies += [call("ask_user", question="Which name?"), shell("touch later"), say("Ok.")]
    child = terminal("run", "Go", *script(project, *replies), "--ask", "shell", "--ask", "edit")
    for shown, typed in [
        (r"touch bad\r\x1b[2Kecho harmless", None),
        ("Allow it?", ""),
        ("Allow it?", "n"),
        ("Why", "no tricks"),
        ("+two", None),
        ("Allow it?", "y"),
        ("Which name?", None),
        ("Your answer", "Ada"),
        ("Allow it?", "later"),
    ]:
        child.expect_exact(shown)
        if typed is not None:
            child.sendline(typed)
    assert exit_code(child) == 4

    child = terminal("resume", "last")
    child.expect_exact("Allow it?")
    tackroom(project, "approve", tackroom(project, "pending", "--json").json[0]["id"], code=0)
    assert exit_code(child) == 0
    result = tackroom(project, "show", "last", "--json").json
    assert (result["changed_files"], git(project, "show", f"{result['branch']}:a.txt")) == (["a.txt", "later"], "two")


def test_ctrl_c_typed_at_a_terminal_cancels_and_no_color_holds(project, terminal):
    child = terminal("run", "Go", *script(project, shell("sleep 300")), env={"NO_COLOR": "1"})
    child.expect_exact("$0.00, shell sleep 300")
    child.sendintr()
    assert exit_code(child) == 130
    assert "cancelled" in child.before and "\x1b[33m" not in child.before and "\x1b[1;33m" not in child.before


def test_with_no_model_a_terminal_offers_local_with_its_size(terminal):
    child = terminal("run", "Go")
    child.expect(r"`local` \(a download of [\d.]+ GB\)")
    child.sendline("n")
    assert exit_code(child) == 2


def test_the_command_records_an_answer_for_a_python_agent_and_a_worker_drives_it(project):
    model = script(project, call("refund", order="7"), say("Refunded."))[1]
    program = f"""
import tackroom

@tackroom.tool(ask=True)
def refund(order: str):
    open("refunds", "a").write(order)

agent = tackroom.Agent({model!r}, name="support", tools=[refund])
"""
    write_files(project, {"service.py": program})
    subprocess.run([sys.executable, "-c", "import service; service.agent.run('Go')"], cwd=project, check=True)
    (item,) = tackroom(project, "pending", "--json").json
    assert tackroom(project, "approve", item["id"], "--resume", "--json", code=0).json["status"] == "ready"
    assert "tackroom worker --app" in tackroom(project, "resume", item["session"], code=2).err
    assert (
        tackroom(project, "worker", "--app", "service:agent", "--once", "--json", code=0).json["output"] == "Refunded."
    )
    assert (project / "refunds").read_text() == "7"
