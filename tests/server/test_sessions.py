import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tackroom.core.model import Price
from tackroom.testing import call, reply, say, shell
from tests.support.command import TACKROOM, eventually
from tests.support.repos import git

ASKS = {"permissions": {"ask": ["shell(echo *)"]}}

pytestmark = pytest.mark.fast


def test_a_session_is_started_approved_revised_and_merged_and_the_audit_has_it_all(server):
    script = shell("echo one > a.txt"), say("Done."), call("write", path="a.txt", content="two\n"), say("Again.")
    project = server.project(*script, agent=ASKS | {"contract": {"checks": ["test -s a.txt"]}})
    ada = server.person(("operator", project.name))
    bob = server.person(("approver", project.name), ("merger", project.name))

    waiting = ada.run(project, "Write a file")
    session = waiting["session"]
    assert (waiting["status"], waiting["project"], waiting["started_by"]) == ("waiting", project.name, ada.principal)
    (item,) = bob.get("/pending")["items"]
    assert (item["arguments"], item["objection"]) == ({"command": "echo one > a.txt"}, None)
    assert "lacks the role approver" in ada.approve(waiting, 403)
    bob.approve(waiting)
    assert f"{bob.principal} has answered it" in bob.approve(waiting, 409)
    assert ada.at_rest(session)["verdict"] == "accepted"

    first = bob.get(f"/changes/{session}")
    assert "+one" in first["diff"]
    bob.post(f"/changes/{session}/comments", text="Say two", path="a.txt", line=1)
    bob.post(f"/changes/{session}/revise")
    assert ada.at_rest(session)["answer"] == "Again."
    said = [data["data"]["text"] for kind, _, data in ada.events(session) if data.get("kind") == "user_said"]
    assert said[1] == f"Comments on your change:\n- a.txt:1: Say two ({bob.principal})"
    assert bob.get(f"/changes/{session}")["comments"] == []

    assert "not the one that you reviewed" in bob.post(f"/changes/{session}/merge", 409, commit=first["commit"])
    assert bob.merge(session)["review"] == "merged"
    assert project.read("a.txt") == "two"
    assert git(project.source, "rev-parse", "main^2") == bob.get(f"/changes/{session}")["commit"]
    assert git(project.source, "rev-parse", f"refs/tackroom/records/{session}")
    assert [(entry["actor"], entry["action"]) for entry in ada.audit(session=session)] == [
        (ada.principal, "session.started"),
        (ada.principal, "refused.request"),
        (bob.principal, "answer.approved"),
        (bob.principal, "change.commented"),
        (bob.principal, "change.revised"),
        (bob.principal, "refused.request"),
        (bob.principal, "change.merged"),
    ]
    assert server.admin.get("/audit/chain")["intact"]


def test_a_key_names_one_session_however_many_ask_at_once(server):
    project, admin = server.project(say("Done.")), server.admin
    body = {"project": project.name, "task": "Do it"}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: admin.request("POST", "/sessions", body, {"Idempotency-Key": "k"}), range(8)))
    assert sorted(answer.status_code for answer in answers) == [200] * 7 + [201]
    (session,) = {answer.json()["session"] for answer in answers}
    assert admin.at_rest(session)["key"] == "k"
    assert admin.post("/sessions", 200, key="k", **body)["answer"] == "Done."
    assert "has another task" in admin.post("/sessions", 409, key="k", project=project.name, task="Other")
    for more, complaint in (
        ({"deny": ["edit(a.txt)"]}, "began without the rule deny edit(a.txt)"),
        ({"checks": ["false"]}, "began without the check `false`"),
        ({"protect": ["tests/"]}, "began without the protected path tests/"),
        ({"read_only": True}, "is not read-only"),
        ({"attempts": 2}, "makes 1 attempt"),
    ):
        assert complaint in admin.post("/sessions", 409, key="k", **body, **more)
    strict = {"key": "strict", "deny": ["edit(a.txt)"], "checks": ["true"], **body}
    assert admin.post("/sessions", 201, **strict)["session"] == admin.post("/sessions", 200, **strict)["session"]


def test_events_resume_after_the_last_id_with_none_lost_or_repeated(server):
    project = server.project(reply(shell("true"), text="line\n\nevent: rest\ndata: {}"), reply(say("Done."), delay=0.3))
    session = server.admin.start(project)
    stream = server.admin.events(session)
    first = [next(each for each in stream if each[0] == "entry") for _ in range(4)]
    stream.close()
    rest = list(server.admin.events(session, {"Last-Event-ID": "4"}))
    ids = [seq for kind, seq, _ in first + rest if kind == "entry"]
    assert ids == list(range(1, len(ids) + 1))
    assert [data["status"] for kind, _, data in rest if kind == "rest"] == ["finished"]
    assert [data["kind"] for kind, _, data in rest if kind == "entry"][-1] == "stopped"


def test_a_session_is_steered_cancelled_and_resumed(server):
    project, admin = server.project(shell("sleep 60"), say("Stopped, then.")), server.admin
    session = admin.start(project)
    next(data for _, _, data in admin.events(session) if data.get("kind") == "call_started")
    assert admin.post(f"/sessions/{session}/messages", text="Be quick")["status"] == "running"
    assert "nothing to resume" in admin.post(f"/sessions/{session}/resume", 409)
    assert admin.post(f"/sessions/{session}/cancel")["status"] == "cancelled"
    assert admin.post(f"/sessions/{session}/resume")["status"] in ("ready", "running", "finished")
    assert admin.at_rest(session)["answer"] == "Stopped, then."
    actions = [entry["action"] for entry in admin.audit(session=session)]
    assert actions == ["session.started", "session.steered", "session.cancelled", "session.resumed"]


def test_a_pause_goes_on_with_a_higher_limit_and_its_cost_is_reported(server):
    project, admin = server.project(shell("true"), say("Done."), price=Price(1, 1)), server.admin
    paused = admin.run(project, steps=1)
    assert (paused["status"], paused["reason"]) == ("paused", "steps")
    admin.post(f"/sessions/{paused['session']}/resume", steps=5)
    done = admin.at_rest(paused["session"])
    (spend,) = admin.get("/cost", by="person", project=project.name)["items"]
    assert (spend["group"], spend["cost_usd"]) == ("person:admin", done["usage"]["cost_usd"])
    assert spend["cost_usd"] > 0


def test_lists_are_paged_and_filtered(server):
    project, admin = server.project(reply(shell("echo 1"), shell("echo 2")), agent=ASKS), server.admin
    sessions = [admin.start(project) for _ in range(3)]
    items = [item["id"] for session in sessions for item in admin.at_rest(session)["pending"]]

    def walk(path, name, limit):
        pages = [admin.get(path, project=project.name, limit=limit)]
        while pages[-1]["next"]:
            pages.append(admin.get(path, project=project.name, limit=limit, before=pages[-1]["next"]))
        return [item[name] for page in pages for item in page["items"]]

    assert walk("/sessions", "session", 2) == sessions[::-1]
    assert sorted(walk("/pending", "id", 1)) == sorted(walk("/pending", "id", 3)) == sorted(items)
    assert len(items) == 6
    admin.post(f"/sessions/{sessions[0]}/cancel")
    for only, expected in {"waiting": sessions[:0:-1], "stopped": sessions[:1], "active": [], "changes": []}.items():
        assert [
            each["session"] for each in admin.get("/sessions", project=project.name, only=only)["items"]
        ] == expected


def test_a_session_whose_sandbox_cannot_be_set_up_fails_with_the_cause_and_can_be_tried_again(server):
    project = server.project(say("Done."), agent={"runtime": {"setup": "test -e ready"}})
    failed = server.admin.run(project)
    assert (failed["status"], failed["task"]) == ("failed", "Do it")
    assert "`test -e ready` failed" in failed["error"]
    assert "has not begun" in server.admin.post(f"/sessions/{failed['session']}/messages", 409, text="Hello")
    project.push({"ready": ""})
    server.admin.get(f"/projects/{project.name}", fetch=True)
    server.admin.post(f"/sessions/{failed['session']}/resume")
    assert server.admin.at_rest(failed["session"])["status"] == "finished"


def test_a_subagents_request_is_in_the_inbox_and_an_expired_one_goes_on_by_itself(server):
    helper = {"model": "scripted:helper.json", "permissions": {"ask": ["shell"]}}
    files = {
        "helper.json": json.dumps(
            {"replies": [{"calls": [{"call": "shell", "arguments": '{"command": "true"}'}]}, {"say": "Helped."}]}
        )
    }
    script = call("delegate", agent="helper", task="Help"), shell("echo late"), say("Done.")
    agent = {"harness": {"subagents": ["helper"]}, "permissions": {"ask": ["shell(echo *)"], "approval_expiry": "1s"}}
    project, admin = server.project(*script, agent=agent, top={"agents": {"helper": helper}}, files=files), server.admin
    waiting = admin.run(project)
    (item,) = admin.get("/pending", project=project.name)["items"]
    assert (item["root"], item["session"]) == (waiting["session"], waiting["children"][0])
    assert admin.get(f"/sessions/{item['session']}")["parent"] == waiting["session"]
    assert "a subagent's" in admin.post(f"/sessions/{item['session']}/cancel", 409)
    admin.approve(waiting)
    eventually(lambda: admin.get(f"/sessions/{waiting['session']}")["answer"] == "Done.", "the expiry")


def test_the_terminal_on_the_server_shares_its_store_but_cannot_drive_with_its_own_environment(server):
    project = server.project(shell("echo 1 > a"), say("Done."), agent=ASKS)
    waiting = server.admin.run(project)

    def locally(*words):
        return subprocess.run([TACKROOM, *words], env=server.environment, capture_output=True, text=True)

    assert "belongs to a server" in locally("approve", waiting["pending"][0]["id"], "--by", "ops", "--resume").stdout
    assert server.admin.at_rest(waiting["session"])["status"] == "finished"
    assert [entry["actor"] for entry in server.admin.audit(session=waiting["session"], action="answer")] == ["ops"]
    for words in (("resume", waiting["session"], "More"), ("changes", "merge", waiting["session"])):
        assert "belongs to a server" in locally(*words).stderr
