"""The command against a server, from a machine whose own store must stay empty."""

import json
import os
import re
import shlex
import shutil
import signal
import socket

import pexpect
import pytest

from tackroom.core.model import Price
from tackroom.testing import Stall, StrictServer, call, reply, say, shell
from tests.support.command import TACKROOM, eventually, start, tackroom
from tests.support.pictures import picture
from tests.support.repos import git
from tests.support.servers import company_proxy, serving, trust_company
from tests.support.serving import running_server

ASKS = {"permissions": {"ask": ["shell(echo *)"]}}
NAME = "tackroom.example.com"
# A suggestion has the short name where that leads to this very program.
OWN = "tackroom" if shutil.which("tackroom") == TACKROOM else TACKROOM


@pytest.fixture(autouse=True)
def nothing_is_kept_here(home):
    yield
    assert not home.exists()


def sign_in(client):
    os.environ.update(TACKROOM_SERVER=client.server.url, TACKROOM_TOKEN=client.token)


def suggested(text, command):
    """The words of the one suggestion for this command, as a shell would read them."""
    (line,) = re.findall(rf"{re.escape(OWN)} (.*\b{command} .*)", text)
    return shlex.split(line, comments=True)


def test_a_change_is_made_and_merged_by_pasting_what_is_suggested(server, tmp_path):
    script = shell("echo one > a.txt"), say("Done."), call("write", path="a.txt", content="two\n"), say("Again.")
    project = server.project(*script, agent=ASKS, price=Price(1, 1))
    ada = server.person(*((role, project.name) for role in ("operator", "approver", "merger")))
    os.environ["TACKROOM_TOKEN"], there = ada.token, ("--server", server.url)

    def paste(done, command, code=0):
        return tackroom(tmp_path, *suggested(done.out + done.err, command), code=code)

    waiting = tackroom(tmp_path, "run", "Write a file", "--check", "test -s a.txt", *there, code=4)
    assert "waits    shell echo one > a.txt" in waiting.out
    finished = paste(waiting, "approve")
    assert "ok       shell echo one > a.txt\nDone.\n  passed   check test -s a.txt\n" in finished.out
    assert "waits" not in finished.out and "changes push" not in finished.out
    first = paste(finished, "changes show")
    assert "+one" in first.out
    assert "Again." in paste(first, "changes revise").out
    assert "not the one that you reviewed" in paste(first, "changes merge", 2).err
    unnamed = tackroom(tmp_path, "changes", "merge", "last", *there, code=2)
    assert git(project.source, "rev-list", "--count", "main") == "1"
    assert "Merged commit" in paste(unnamed, "changes merge").out
    assert project.read("a.txt") == "two"


def test_what_is_printed_is_what_the_servers_own_store_gives(server, tmp_path):
    helper = {"model": "scripted:helper.json", "harness": {"tools": ["read"]}}
    project = server.project(
        call("delegate", agent="helper", task="Look"),
        shell("seq 3 > a.txt"),
        say("Done."),
        agent={"harness": {"subagents": ["helper"]}},
        top={"agents": {"helper": helper}},
        files={"helper.json": json.dumps({"replies": [{"say": "Looked."}]})},
        price=Price(1, 1),
    )
    sign_in(ada := server.person(("operator", project.name), ("merger", project.name)))
    ran = tackroom(tmp_path, "run", "Count", "--key", "k", "--json", code=0)
    session, itself = ran.json["session"], {"TACKROOM_SERVER": "", "TACKROOM_HOME": str(server.home)}
    shown = ada.get(f"/sessions/{session}")
    assert ran.json == shown and re.search(r"helper \w+ Looked\.", ran.err)
    assert tackroom(tmp_path, "run", "Count", "--key", "k", "--json", code=0).json == ran.json

    for command in (["show"], ["events"], ["events", "-f"], ["export"]):
        here = tackroom(tmp_path, *command, session, env=itself, code=0).out
        assert tackroom(tmp_path, *command, session[:7].upper(), code=0).out == here != ""
    patch = tackroom(tmp_path, "changes", "show", session, "--patch", code=0).out
    (tmp_path / "change.patch").write_text(patch)
    git(project.clone, "apply", tmp_path / "change.patch")
    assert (project.clone / "a.txt").read_text() == "1\n2\n3\n"
    for listing in (["sessions"], ["changes", "list"]):
        assert tackroom(tmp_path, *listing, "--json").json == [shown]
    (spend,) = tackroom(tmp_path, "cost", "--by", "person", "--json").json
    assert (spend["person"], spend["output_tokens"]) == (ada.principal, ran.json["usage"]["output_tokens"])
    assert tackroom(tmp_path, "changes", "reject", "last", "--json", code=0).json["review"] == "rejected"


def test_a_pause_goes_on_and_an_answer_is_for_whoever_the_rule_names(server, tmp_path):
    asks = {"permissions": {"ask": [{"rule": "shell(echo *)", "by": ["person:grace"]}]}}
    project = server.project(shell("true"), shell("echo one"), say("Done."), agent=asks)
    grace = server.person(("approver", project.name), name="grace")
    sign_in(server.person(("operator", project.name), ("approver", project.name)))
    paused = tackroom(tmp_path, "run", "Go", "--max-steps", 1, code=5)
    assert "--server" not in paused.out
    (item,) = tackroom(tmp_path, *suggested(paused.out, "resume"), "--json", code=4).json["pending"]
    assert tackroom(tmp_path, "pending", "--json").json == [item]
    listed = tackroom(tmp_path, "pending").out
    assert "must be approved by person:grace" in listed and f"{OWN} approve" not in listed
    assert "must be answered by person:grace" in tackroom(tmp_path, "approve", item["id"], code=2).err
    tackroom(tmp_path, "deny", item["id"][:7], "--reason", "Not now", env={"TACKROOM_TOKEN": grace.token}, code=0)
    assert tackroom(tmp_path, "resume", "last", "--json", code=5).json["denied"][0]["tool"] == "shell"
    assert tackroom(tmp_path, "send", "last", "Finish", code=0).out.startswith("Sent.")
    assert tackroom(tmp_path, "resume", "last", "--json", code=0).json["answer"] == "Done."
    assert "had already finished" in tackroom(tmp_path, "cancel", "last", code=0).out


def test_the_project_is_the_checkouts_or_must_be_named(server, tmp_path):
    one, other = server.project(say("One.")), server.project(say("Other."))
    sign_in(server.person(("operator", one.name), ("operator", other.name)))
    unsure = tackroom(tmp_path, "run", "Go", code=2).err
    assert "--project" in unsure and {one.name, other.name} <= set(re.findall(r"\w+", unsure))
    git(other.clone, "remote", "add", "origin", f"file://{other.source}")
    assert tackroom(other.clone, "run", "Go", "--json", code=0).json["project"] == other.name
    assert tackroom(other.clone, "sessions", "--project", one.name, "--json", code=0).json == []


def test_at_a_terminal_it_asks_in_place_yields_to_another_approver_and_shows_what_it_merges(server, tmp_path):
    project = server.project(shell("echo one > a.txt"), shell("echo two >> a.txt"), say("Done."), agent=ASKS)
    sign_in(ada := server.person(*((role, project.name) for role in ("operator", "approver", "merger"))))
    with pexpect.spawn(TACKROOM, ["run", "Go"], cwd=tmp_path, encoding="utf-8", timeout=60) as terminal:
        terminal.expect_exact("Allow it?")
        terminal.sendline("y")
        terminal.expect("echo two.*Allow it")
        server.admin.approve(ada.get("/sessions")["items"][0])
        terminal.expect("by person:admin.*finished")
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0
    with pexpect.spawn(TACKROOM, ["changes", "merge", "last"], cwd=tmp_path, encoding="utf-8", timeout=60) as terminal:
        terminal.expect(r"\+two.*Merge commit")
        terminal.sendline("y")
        terminal.expect_exact("Merged commit")
    assert project.read("a.txt") == "one\ntwo"


def test_a_run_is_followed_through_a_restart_and_ctrl_c_cancels_it(tmp_path):
    (folder := tmp_path / "server").mkdir()
    with running_server(folder, "--drain", "1s") as server:
        server.project(shell("true"), shell("touch first; sleep 300"), shell("touch second; sleep 300"))
        sign_in(server.admin)
        with start(tmp_path, "run", "Go") as following:
            eventually(lambda: list(server.home.glob("work/sessions/*/files/first")), "the first sleep")
            server.stop(signal.SIGKILL)
            server.start()
            eventually(lambda: list(server.home.glob("work/sessions/*/files/second")), "the second sleep")
            following.send_signal(signal.SIGINT)
            out = following.communicate(timeout=60)[0]
        assert (following.returncode, server.admin.get("/sessions")["items"][0]["status"]) == (130, "cancelled")
    assert (out.count("ok       shell true"), out.count("resumed after an interruption")) == (1, 1)
    assert re.search(r"(?s)shell touch second.*\ncancelled", out), out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run Go --allow shell", "--allow does not work on a server"),
        ("run Go --dirty", "cannot see your files"),
        ("run Go --sandbox none", "--sandbox does not work on a server"),
        ("run Go --trust", "an admin trusts"),
        ("run Go --attach a.png", "takes text alone"),
        ("approve p1 --by me", "your token says who you are"),
        ("approve p1 --always=project", "an `allow` in the project's manifest"),
        ("--server URL approve p1 --always --by me", "your token says who you are"),
        ("show ../tokens", "There is no session '../tokens' on the server"),
        ("fork last", "`fork` works on this machine alone"),
        ("changes apply last", "unset TACKROOM_SERVER"),
        ("sessions --server ''", "--server is empty"),
        ("sessions --server http://tackroom.example.com", "could read your token"),
        ("sessions --server tackroom.example.com", "is not a server's address"),
    ],
)
def test_what_cannot_work_on_a_server_is_refused_before_anything_is_sent(tmp_path, words, said):
    (tmp_path / "a.png").write_bytes(picture())
    with serving() as listener:
        os.environ.update(TACKROOM_SERVER=listener.url, TACKROOM_TOKEN="dummy")
        assert said in tackroom(tmp_path, *shlex.split(words.replace("URL", listener.url)), code=2).err
    assert listener.seen == []


def test_a_wrong_token_a_dead_port_a_proxys_page_and_a_redirect_each_say_what_to_do(server, tmp_path):
    def error(url, code):
        return tackroom(tmp_path, "sessions", "--json", "--server", url, code=code).json["error"]

    assert "TACKROOM_TOKEN is not set" in error(server.url, 2)
    os.environ["TACKROOM_TOKEN"] = "wrong"
    assert "refused the token in TACKROOM_TOKEN" in error(server.url, 2)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    assert "connection refused. Check the address" in error(f"http://127.0.0.1:{port}", 1)
    with serving(lambda *_: (200, {"Content-Type": "text/html"}, b"<h1>Sign in</h1>")) as proxy:
        assert "answered with a web page" in error(proxy.url, 1)
    with serving() as elsewhere, serving(lambda *_: (307, {"Location": elsewhere.url}, b"")) as moved:
        assert "follows no redirect" in error(moved.url, 1)
    assert elsewhere.seen == []


def relaying(server, change):
    """A reverse proxy. `change` gets each request and the server's answer, and gives what to pass on."""

    def respond(seen, _):
        headers = {name: value for name, value in seen.headers.items() if name.lower() != "host"}
        answer = server.http.request(seen.method, server.url + seen.path, headers=headers, content=seen.body)
        return change(seen, (answer.status_code, {"Content-Type": answer.headers["content-type"]}, answer.content))

    return respond


def test_an_answer_that_is_lost_starts_no_second_session(server, tmp_path):
    project, lost = server.project(say("Done.")), [(504, {}, b"")]
    sign_in(ada := server.person(("operator", project.name)))
    with serving(relaying(server, lambda seen, kept: lost.pop() if lost and seen.method == "POST" else kept)) as proxy:
        result = tackroom(tmp_path, "run", "Go", "--json", "--server", proxy.url, code=0).json
    assert ([seen.method for seen in proxy.seen].count("POST"), ada.get("/sessions")["items"]) == (2, [result])


def test_a_reply_whose_stream_breaks_is_printed_once_and_whole(server, tmp_path):
    server.project(say("One\nTwo\nThree"), name="streamed")
    sign_in(server.person(("operator", "streamed")))

    def broken_in_the_reply(seen, answer):
        if "/events" not in seen.path:
            return answer
        messages = [each + b"\n\n" for each in answer[2].split(b"\n\n") if not each.startswith(b"event: text")]
        text = b'event: text\ndata: {"text": "%s"}\n\n'
        if seen.headers["last-event-id"] != "0":
            return *answer[:2], b"".join([text % rb"One\nTwo\nTh", *messages])
        asked = next(at for at, each in enumerate(messages) if b'"kind":"request_started"' in each)
        return *answer[:2], b"".join([*messages[: asked + 1], text % rb"One\nT"])

    with serving(relaying(server, broken_in_the_reply)) as proxy:
        lines = tackroom(tmp_path, "run", "Go", "--server", proxy.url, code=0).out.splitlines()
    assert [line.split()[0] for line in lines[1:6]] == ["session", "One", "note:", "Two", "Three"]


def test_a_long_list_is_paged_through_a_companys_proxy_and_authority(server, tmp_path):
    project = server.project(say("Done."))
    sign_in(ada := server.person(("operator", project.name)))
    sessions = [ada.start(project) for _ in range(3)]

    def one_at_a_time(seen, answer):
        first, *more = json.loads(answer[2])["items"]
        return *answer[:2], json.dumps({"items": [first], "next": first["session"] if more else None}).encode()

    trust_company(tmp_path)
    bundle = {"TACKROOM_CA_BUNDLE": os.environ.pop("TACKROOM_CA_BUNDLE")}
    with serving(relaying(server, one_at_a_time), tls=NAME) as front, serving(company_proxy(front)) as proxy:
        os.environ.update(TACKROOM_SERVER=f"https://{NAME}", https_proxy=f"http://me:p%40ss@{proxy.place}")
        assert "set TACKROOM_CA_BUNDLE" in tackroom(tmp_path, "sessions", code=1).err
        listed = tackroom(tmp_path, "sessions", "--limit", 9000, "--json", env=bundle, code=0).json
    assert [each["session"] for each in listed] == sessions[::-1]


def test_a_run_takes_an_effort_and_streams_reasoning_and_a_resume_refuses_an_effort(server, tmp_path):
    replies = [reply(say("Four."), reasoning="Two and two.\nSo four.")]
    with StrictServer(replies, faults={1: Stall(midway=True)}) as model:
        providers = {"lab": {"api": "chat", "base_url": model.base_url("chat"), "key_env": "LAB_KEY"}}
        project = server.project(agent={"model": "lab:scripted"}, top={"providers": providers})
        server.admin.put(f"/projects/{project.name}/secrets/LAB_KEY", value=model.key)
        sign_in(server.person(("operator", project.name)))
        with pexpect.spawn(TACKROOM, ["run", "Add", "--effort", "high"], cwd=tmp_path, encoding="utf-8") as child:
            child.expect_exact("thinks   Two and two.")
            tackroom(tmp_path, "cancel", "last", code=0)
            child.expect(pexpect.EOF)
    assert tackroom(tmp_path, "show", "last", "--json").json["effort"] == "high"
    assert "--effort does not work on a server" in tackroom(tmp_path, "resume", "last", "--effort", "low", code=2).err
