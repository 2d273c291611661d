"""Several attempts and read-only sessions on a real server. The models are scripted."""

import json
import os

from tackroom.testing import say, shell
from tests.server.console.visitors import Visitor
from tests.support.command import tackroom
from tests.support.serving import running_server

LARGE = (shell("seq 9 > a.txt"), say("Large."))
SMALL = json.dumps([{"shell": "echo 1 > a.txt"}, "Small.", {"shell": "echo 2 > a.txt"}, "Revised."])
MODELS = ["scripted:script.json", "scripted:small.json"]


def test_attempts_are_approved_revised_shown_and_merged_as_one_session(server):
    project = server.project(*LARGE, files={"small.json": SMALL}, agent={"permissions": {"ask": ["shell(echo 1)"]}})
    admin = server.admin
    waiting = admin.run(project, attempts=2, models=MODELS, key="k")
    assert [attempt["status"] for attempt in waiting["attempts"]] == ["finished", "waiting"]
    session = waiting["session"]
    admin.approve(waiting)
    assert admin.at_rest(session)["answer"] == "Small."
    assert "which makes 2 attempts" in admin.post("/sessions", 409, project=project.name, task="Do it", key="k")

    visitor = Visitor(server, "person:admin")
    page = visitor.get(f"/sessions/{session}").text
    winner = waiting["attempts"][1]["session"]
    assert f'<a href="/sessions/{winner}">2</a> chosen' in page and "1 file +9 -0" in page
    assert visitor.get(f"/sessions/{winner}").status_code == 200
    visitor.http.close()

    admin.post(f"/changes/{session}/revise", text="Make it 2")
    assert admin.at_rest(session)["answer"] == "Revised."
    admin.merge(session)
    assert project.read("a.txt") == "2"


def test_a_message_that_waits_is_on_an_attempts_approval_once(server):
    project = server.project(*LARGE, agent={"permissions": {"ask": ["shell"]}})
    session = server.admin.run(project, attempts=2)["session"]
    server.admin.post(f"/sessions/{session}/messages", text="STOP")
    assert [each["queued"] for each in server.admin.at_rest(session)["pending"]] == [["STOP"], ["STOP"]]


def test_the_command_asks_a_server_for_attempts_and_for_an_answer(server, tmp_path):
    project = server.project(*LARGE, files={"small.json": SMALL})
    os.environ.update(TACKROOM_SERVER=server.url, TACKROOM_TOKEN=server.admin.token)
    words = ("run", "Do it", "--project", project.name)
    out = tackroom(tmp_path, *words, "--attempts", 3, "--model", MODELS[0], "--model", MODELS[1], code=0).out
    assert "2 chosen" in out and "a.txt  +1 -0" in out
    assert tackroom(tmp_path, *words, "--read-only", code=0).out == "Large.\n"
    asked = server.admin.get("/sessions", project=project.name)["items"][0]
    assert (asked["read_only"], asked["changed_files"]) == (True, [])


def test_a_wrong_request_is_refused_and_every_model_is_held_to_the_organisations_list(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("version: 1\nmodels: ['scripted:*script.json']\n")
    with running_server(tmp_path, "--policy", policy) as server:
        project = server.project(*LARGE, files={"small.json": SMALL})
        wrong = {
            "is not allowed": {"attempts": 2, "models": MODELS},
            "outside the repository": {"attempts": 2, "models": [MODELS[0], f"scripted:{policy}"]},
            "attempts=2": {"models": MODELS},
            "Give one of them": {"attempts": 2, "model": MODELS[0], "models": MODELS},
            "attempts": {"attempts": 9},
            "nothing to judge": {"read_only": True, "checks": ["true"]},
            "could not be compared": {"read_only": True, "attempts": 2},
        }
        for advice, options in wrong.items():
            answer = server.admin.request("POST", "/sessions", {"project": project.name, "task": "Go", **options})
            assert answer.is_client_error and advice in answer.json()["error"]["message"]
        assert server.admin.get("/sessions")["items"] == []
