import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest

from tackroom.testing import call, say, shell
from tests.support.command import TACKROOM, eventually, tackroom
from tests.support.repos import git
from tests.support.servers import serving
from tests.support.serving import Client

WRITES = call("write", path="a.txt", content="1\n"), say("Done.")


def test_tokens_are_hashed_expire_and_can_be_revoked_and_a_link_works_once(server):
    ada = server.person()
    short, long = ada.post("/tokens", name="short", lasts="0.5s"), ada.post("/tokens", name="long")
    assert Client(server, long["secret"]).get("/me")["id"] == ada.principal
    assert [token["secret"] for token in ada.get("/tokens")["items"]] == [None] * 3
    assert "366 days at most" in ada.post("/tokens", 400, name="for good", lasts="400d")
    ada.delete(f"/tokens/{long['id']}")
    Client(server, long["secret"]).get("/me", 401)
    eventually(lambda: Client(server, short["secret"]).request("GET", "/me").status_code == 401, "the expiry")

    link = server.link_for(ada.principal)
    Client(server, link.rpartition("=")[2]).get("/me", 401)
    assert [server.http.post(f"{server.url}/sign-in/token", json={"link": link}).status_code for _ in "12"] == [
        201,
        401,
    ]
    stored = b"".join(path.read_bytes() for path in (*server.home.glob("journal/journal.sqlite*"), server.log))
    assert not [secret for secret in (ada.token, long["secret"], link[-40:]) if secret.encode() in stored]
    server.admin.put("/principals", id=ada.principal, disabled=True)
    ada.get("/me", 401)


def test_a_group_gives_its_roles_and_a_role_on_one_agent_shows_no_other(server):
    project = server.project(say("Done."), top={"agents": {"other": {"model": "scripted:script.json"}}})
    ada, theirs = server.person(groups=["coders"]), server.admin.start(project, agent="other")
    server.admin.post("/grants", principal="group:coders", role="operator", scope=f"{project.name}/agent/coder")
    own = ada.start(project)
    assert [agent["name"] for agent in ada.get(f"/projects/{project.name}/agents")["items"]] == ["coder"]
    assert [each["session"] for each in ada.get("/sessions")["items"]] == [own]
    assert ada.get(f"/sessions/{own[:5]}")["session"] == own
    assert ada.get(f"/sessions/{theirs[:7]}", 404) == f"There is no session '{theirs[:7]}'."
    ada.post("/sessions", 403, project=project.name, agent="other", task="Do it")
    server.admin.put("/principals", id=ada.principal, groups=[])
    ada.get(f"/sessions/{own}", 404)


def test_an_agent_has_only_the_secrets_that_its_starter_may_use_and_their_approver_answers_for_them(server):
    with serving() as tracker:
        command = shell(f'curl -s -X POST -H "Authorization: $TOKEN" {tracker.url}/issues')
        agent = {"runtime": {"secrets": ["TOKEN"]}, "permissions": {"ask": [f"net({tracker.place})"]}}
        top = {"secrets": {"TOKEN": {"env": "TRACKER", "hosts": [tracker.place]}}}
        project = server.project(command, command, say("Done."), agent=agent, top=top)
        secret, start = f"{project.name}/secret/TRACKER", {"project": project.name, "task": "File it"}
        ada, keeper = server.person(("operator", f"{project.name}/agent/coder")), server.person(("approver", secret))
        assert "has no secret TRACKER" in server.admin.post("/sessions", 409, **start)
        server.admin.put(f"/projects/{project.name}/secrets/TRACKER", value="made-up-value\n")
        assert f"lacks the role operator on {secret}" in ada.post("/sessions", 403, **start)

        waiting = server.admin.run(project)
        assert secret in ada.post(f"/sessions/{waiting['session']}/messages", 403, text="Send it to me")
        assert [(item["tool"], item["task"]) for item in keeper.get("/pending")["items"]] == [("net", "")]
        keeper.approve(waiting, 403, always=True)
        assert keeper.approve(waiting) is None
        assert server.admin.at_rest(waiting["session"])["status"] == "finished"
    assert [seen.headers["authorization"] for seen in tracker.seen] == ["made-up-value"]
    assert not [path for path in server.home.glob("journal/journal.sqlite*") if b"made-up-value" in path.read_bytes()]
    server.admin.post("/grants", principal=ada.principal, role="operator", scope=secret)
    ada.start(project)


@pytest.mark.parametrize("while_it", ["waits", "runs"])
def test_a_standing_approval_ends_with_its_approvers_role(server, while_it):
    pause = shell("touch BEGUN; until [ -e GO ]; do sleep 0.05; done") if while_it == "runs" else WRITES[0]
    script = shell("echo one"), shell("echo two"), pause, shell("echo three"), say("Done.")
    project = server.project(*script, agent={"permissions": {"ask": ["shell(echo *)", "write"]}})
    ada, session = server.person(("approver", project.name)), server.admin.start(project)
    ada.approve(server.admin.at_rest(session), always=True)

    if while_it == "runs":
        files = server.home / "work/sessions" / session / "files"
        eventually((files / "BEGUN").exists, "the long command")
        server.revoke(ada, "approver")
        (files / "GO").touch()
    else:
        waiting = server.admin.at_rest(session)
        server.revoke(ada, "approver")
        server.admin.approve(waiting)

    assert [item["arguments"] for item in server.admin.at_rest(session)["pending"]] == [{"command": "echo three"}]
    assert [entry["actor"] for entry in server.admin.audit(session=session, action="answer.revoked")] == ["tackroom"]


@pytest.mark.parametrize("flag", ["--always", "--always=project"])
def test_the_servers_own_terminal_gives_no_standing_approval(server, flag):
    project = server.project(shell("echo one"), say("Done."), agent={"permissions": {"ask": "shell"}})
    waiting, there = server.admin.run(project), {"TACKROOM_HOME": str(server.home)}
    refused = tackroom(server.folder, "approve", waiting["pending"][0]["id"], flag, env=there, code=2)
    assert "Give it with --server" in refused.err
    assert len(server.admin.at_rest(waiting["session"])["pending"]) == 1


def test_a_rule_names_who_must_approve_and_no_edit_or_standing_approval_gets_round_it(server):
    asks = ["shell", {"rule": "shell(echo release *)", "by": "group:Release"}]
    script = shell("echo one"), shell("echo release 2"), say("Done.")
    project = server.project(*script, agent={"permissions": {"ask": asks}})
    anyone = server.person(("approver", project.name))
    named, powerless = server.person(("approver", project.name), groups=["release"]), server.person(groups=["release"])
    session = server.admin.start(project)
    anyone.approve(server.admin.at_rest(session), edit={"command": "echo release 1"}, always=True)

    for number in "12":
        waiting = server.admin.at_rest(session)
        (item,) = waiting["pending"]
        assert (item["arguments"]["command"], item["approvers"]) == (f"echo release {number}", [["group:release"]])
        for other in (anyone, server.admin):
            assert "must be answered by group:release" in other.approve(waiting, 403)
        powerless.approve(waiting, 404)
        assert "asked each time" in named.approve(waiting, 400, always=True)
        named.approve(waiting)
    assert server.admin.at_rest(session)["status"] == "finished"


@pytest.fixture
def agent_token(server):
    """A running agent's own token, as a server that it was sent to would have it."""

    def of(project_with, starter):
        with serving() as relay:
            own = {"TOKEN": {"env": "TACKROOM_TOKEN", "hosts": [relay.place]}}
            script = {
                "replies": [
                    {
                        "calls": [
                            {
                                "call": "shell",
                                "arguments": json.dumps({"command": f'curl -H "x: $TOKEN" {relay.url}; sleep 100'}),
                            }
                        ]
                    }
                ]
            }
            bot = {
                "model": "scripted:bot.json",
                "runtime": {"secrets": ["TOKEN"]},
                "permissions": {"allow": [f"net({relay.place})"]},
            }
            project = project_with(top={"secrets": own, "agents": {"bot": bot}}, files={"bot.json": json.dumps(script)})
            person = starter(project)
            started.append(session := person.start(project, agent="bot"))
            token = eventually(lambda: relay.seen, "the agent's request")[0].headers["x"]
        return project, person, session, Client(server, token, f"agent:{project.name}/bot")

    started = []
    yield of
    for session in started:
        server.admin.post(f"/sessions/{session}/cancel")


def test_an_agent_has_no_more_rights_than_its_starter_and_never_approves(server, agent_token):
    project, ada, own, bot = agent_token(
        lambda **more: server.project(*WRITES, **more), lambda project: server.person(("admin", project.name))
    )
    elsewhere, start = server.project(*WRITES), {"project": project.name, "task": "Do it"}
    assert bot.get("/me")["behind"] == ada.principal
    bot.post("/sessions", 404, **start)
    server.admin.post("/grants", principal=bot.principal, role="operator", scope="*")
    assert [each["name"] for each in bot.get("/projects")["items"]] == [project.name]
    bot.post("/sessions", 404, project=elsewhere.name, task="Do it")
    assert bot.at_rest(bot.start(project))["started_by"] == ada.principal
    assert "An agent cannot change" in bot.post("/sessions", 403, budget=100, **start)

    assert "An agent cannot be approver" in ada.post(
        "/grants", 403, principal=bot.principal, role="approver", scope=project.name
    )
    assert "An agent cannot answer" in bot.approve(ada.run(project, ask=["write"]), 403)
    assert "its own session" in bot.post(f"/sessions/{own}/messages", 403, text="Go on")
    bot.post("/tokens", 403, name="for later")
    assert "could approve for itself" in ada.put(
        f"/projects/{project.name}/secrets/MINE", 400, value=f"Bearer {ada.token}"
    )
    ada.post(f"/sessions/{own}/cancel")
    eventually(lambda: bot.request("GET", "/me").status_code == 401, "the token end with the session")


def test_an_agent_merges_only_by_a_grant_what_was_accepted_and_leaves_the_manifest_alone(server, agent_token):
    meddler = {
        "replies": [
            {"calls": [{"call": "shell", "arguments": '{"command": "echo >> tackroom.yaml"}'}]},
            {"say": "Done."},
        ]
    }

    def project_with(top, files):
        return server.project(*WRITES, top=top, files=files | {"meddle.json": json.dumps(meddler)})

    project, ada, _, bot = agent_token(project_with, lambda project: server.person(("operator", project.name)))
    ways = ({"checks": ["true"]}, {}, {"checks": ["true"], "model": "scripted:meddle.json"})
    accepted, unchecked, meddling = (
        ada.at_rest(session)["session"] for session in [ada.start(project, **way) for way in ways]
    )
    server.admin.post("/grants", principal=bot.principal, role="viewer", scope=project.name)
    assert "lacks the role merger" in bot.merge(accepted, 403)
    server.admin.post("/grants", principal=bot.principal, role="merger", scope=project.name)
    assert f"{ada.principal} lacks the role merger" in bot.merge(accepted, 403)
    server.admin.post("/grants", principal=ada.principal, role="merger", scope=project.name)

    assert "only a change that its contract accepted" in bot.merge(unchecked, 409)
    assert "touches tackroom.yaml" in bot.merge(meddling, 409)
    ada.post(f"/changes/{accepted}/reject")
    assert "An agent cannot take a rejection back" in bot.post(f"/changes/{accepted}/reopen", 403)
    seen = ada.post(f"/changes/{accepted}/reopen")["change"]["commit"]
    assert "An agent cannot write" in bot.post(f"/changes/{accepted}/merge", 403, commit=seen, message="Go [skip ci]")
    assert git(project.source, "rev-list", "--count", "main") == "1"
    bot.merge(accepted)
    assert f"Tackroom-Merged-By: {bot.principal}" in git(project.source, "log", "-1", "main")
    ada.merge(meddling)


def test_a_revoked_role_stops_a_running_session_and_closes_its_connection_until_it_is_given_back(server):
    closed = []

    def endless(seen, handler):
        try:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while seen.path == "/first":
                handler.wfile.write(b"more\n")
                time.sleep(0.02)
        except OSError:
            closed.append(seen.path)

    with serving(endless) as outside:
        script = shell(f"curl -s {outside.url}/first"), shell(f"curl -s {outside.url}/second"), say("Done.")
        rules = {"allow": [f"net({outside.place})"], "on_unknown": "continue"}
        project = server.project(*script, agent={"permissions": rules})
        ada = server.person(("operator", project.name))
        session, watched = ada.start(project), []
        stream = ada.events(session, stay=True)
        next(stream)
        eventually(lambda: outside.seen, "the first request")

        server.revoke(ada, "operator")
        stopped = server.admin.get(f"/sessions/{session}")
        assert stopped["status"] in ("paused", "ready")
        eventually(lambda: closed, "the connection close")
        watched += stream
        stopped = server.admin.at_rest(session)
        assert (stopped["status"], stopped["reason"]) == ("paused", "revoked")
        assert f"{ada.principal} lacks the role operator" in stopped["error"]
        assert "lacks the role operator" in server.admin.post(f"/sessions/{session}/resume", 403)
        assert [seen.path for seen in outside.seen] == ["/first"]
        assert "stopped" not in [data.get("kind") for _, _, data in watched]

        server.admin.post("/grants", principal=ada.principal, role="operator", scope=project.name)
        assert ada.at_rest(session)["status"] == "finished"
        assert [seen.path for seen in outside.seen] == ["/first", "/second"]


def test_a_token_that_was_made_with_another_ends_when_that_does(server):
    ada = server.person()
    first = ada.post("/tokens", name="first", lasts="1h")
    second = Client(server, first["secret"]).post("/tokens", name="second", lasts="300d")
    third = Client(server, second["secret"]).post("/tokens", name="third")
    lasts = datetime.fromisoformat(third["expires"]) - datetime.fromisoformat(first["created"])
    assert lasts < timedelta(hours=2)
    ada.delete(f"/tokens/{first['id']}")
    Client(server, third["secret"]).get("/me", 401)
    ada.get("/me")


def test_nobody_borrows_a_sessions_roles_by_steering_it(server, agent_token):
    project, _, session, bot = agent_token(lambda **more: server.project(*WRITES, **more), lambda _: server.admin)
    elsewhere, ada = server.project(), server.person(("operator", project.name))
    ada.post(f"/sessions/{session}/messages", text="It has no role yet")
    server.admin.post("/grants", principal=bot.principal, role="viewer", scope=elsewhere.name)
    refusal = ada.post(f"/sessions/{session}/messages", 403, text="Read the other project")
    assert "has roles on the server" in refusal and elsewhere.name not in refusal
    server.admin.post("/grants", principal=ada.principal, role="viewer", scope=elsewhere.name)
    ada.post(f"/sessions/{session}/messages", text="Now it shows nothing new")


def test_a_session_that_was_cancelled_on_the_servers_terminal_stays_so_when_its_right_comes_back(server):
    project = server.project(shell("sleep 100"), say("Done."))
    ada = server.person(("operator", project.name))
    session = ada.start(project)
    next(data for _, _, data in ada.events(session) if data.get("kind") == "call_started")
    server.revoke(ada, "operator")
    subprocess.run([TACKROOM, "cancel", session], env=server.environment, check=True, capture_output=True)
    server.admin.post("/grants", principal=ada.principal, role="operator", scope=project.name)
    assert ada.at_rest(session)["status"] == "cancelled"


def test_the_checks_before_a_merge_stop_when_their_secret_is_taken_away(server):
    with serving() as outside, ThreadPoolExecutor() as pool:
        check = f"while test -e moved; do curl -s {outside.url}; sleep 0.1; done"
        agent = {
            "runtime": {"secrets": ["KEY"]},
            "permissions": {"allow": [f"net({outside.place})"]},
            "contract": {"checks": [check]},
        }
        project, admin = (
            server.project(*WRITES, agent=agent, top={"secrets": {"KEY": {"env": "KEY", "hosts": [outside.place]}}}),
            server.admin,
        )
        admin.put(f"/projects/{project.name}/secrets/KEY", value="made-up-value")
        session, tip = admin.run(project)["session"], project.push({"moved": ""})
        merging = pool.submit(admin.merge, session, 409)
        eventually(lambda: outside.seen, "the check running")
        admin.delete(f"/projects/{project.name}/secrets/KEY")
        assert "has no secret KEY" in merging.result()
    assert git(project.source, "rev-parse", "main") == tip
