import signal
import subprocess

import pytest

from tackroom.testing import reply, say, shell
from tests.support.command import TACKROOM, eventually
from tests.support.servers import serving
from tests.support.serving import running_server


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("narrow"), "--concurrency", "1") as server:
        yield server


def entries(client, session, kind):
    return [data for _, _, data in client.events(session) if data.get("kind") == kind]


def test_one_busy_project_does_not_keep_another_waiting_and_no_more_run_than_may(narrow):
    busy, quiet, blocker, admin = (
        *(narrow.project(say("Done.")) for _ in "12"),
        narrow.project(shell("sleep 100")),
        narrow.admin,
    )
    first = admin.start(blocker)
    queued = [admin.start(project) for project in (busy, busy, busy, busy, quiet)]
    assert {admin.get(f"/sessions/{session}")["status"] for session in queued} == {"ready"}
    assert admin.post(f"/sessions/{queued.pop(1)}/cancel")["status"] == "cancelled"
    metrics = narrow.http.get(f"{narrow.url}/metrics", headers={"Authorization": f"Bearer {admin.token}"}).text
    assert f'tackroom_sessions_queued{{project="{busy.name}"}} 3.0' in metrics
    assert 'tackroom_request_seconds_count{method="POST",route="start_session",status="201"}' in metrics
    admin.post(f"/sessions/{first}/cancel")

    spans = sorted(
        (entries(admin, each, "started")[0]["at"], entries(admin, each, "stopped")[0]["at"], each) for each in queued
    )
    assert [session for _, _, session in spans] == [queued[0], queued[3], queued[1], queued[2]]
    assert all(spans[at][1] <= spans[at + 1][0] for at in range(3))


def test_all_that_was_acknowledged_survives_a_kill_and_goes_on_by_itself(narrow):
    asking = narrow.project(
        shell("echo once >> log"), say("Done."), say("Heard."), agent={"permissions": {"ask": ["shell"]}}
    )
    slow, admin = narrow.project(shell("sleep 100"), say("Recovered.")), narrow.admin
    waiting = admin.run(asking)
    running = admin.start(slow)
    next(data for _, _, data in admin.events(running) if data.get("kind") == "call_started")
    admin.approve(waiting)
    ada = narrow.person(("operator", asking.name))
    queued = ada.start(asking, key="last")
    narrow.stop(signal.SIGKILL)

    narrow.start()
    assert narrow.link is None
    assert admin.at_rest(running)["answer"] == "Recovered."
    assert admin.at_rest(waiting["session"])["answer"] == "Done."
    assert "+once\n" in (diff := admin.get(f"/changes/{waiting['session']}")["diff"]) and diff.count("once") == 1
    assert ada.at_rest(queued)["status"] == "waiting"
    assert ada.post("/sessions", 200, project=asking.name, task="Do it", key="last")["session"] == queued
    assert admin.get("/audit/chain")["intact"]


def test_sigterm_lets_the_call_in_flight_end_and_begins_no_other(narrow):
    def once_it_drains(seen, _):
        eventually(
            lambda: seen.path == "/second" or narrow.http.get(f"{narrow.url}/readyz").status_code == 503, "the drain"
        )
        return 200, {}, b"ok"

    with serving(once_it_drains) as outside:
        script = reply(shell(f"curl -s {outside.url}/first"), shell(f"curl -s {outside.url}/second")), say("Done.")
        project, admin = (
            narrow.project(*script, agent={"permissions": {"allow": [f"net({outside.place})"]}}),
            narrow.admin,
        )
        session = admin.start(project)
        eventually(lambda: outside.seen, "the first request")
        assert narrow.stop() == 0
        assert [seen.path for seen in outside.seen] == ["/first"]
        narrow.start()
        assert admin.at_rest(session)["answer"] == "Done."
    assert [seen.path for seen in outside.seen] == ["/first", "/second"]
    assert [each["data"]["outcome"] for each in entries(admin, session, "call_ended")] == ["succeeded"] * 2


def test_a_second_server_is_refused_and_a_locked_out_admin_gets_a_new_link(narrow):
    def serve(*flags):
        return subprocess.run([TACKROOM, "serve", *flags], env=narrow.environment, capture_output=True, text=True)

    assert "Another server uses" in serve("--port", "0").stderr
    assert "https://agents.example.com/" in serve("--admin-link", "--url", "https://agents.example.com").stdout
    link = serve("--admin-link").stdout.split()[-1]
    assert link.startswith(f"{narrow.url}/sign-in/link?")
    assert narrow.http.post(f"{narrow.url}/sign-in/token", json={"link": link}).json()["principal"] == "person:admin"


def test_only_who_had_to_approve_a_call_can_have_it_run_again(narrow):
    with serving() as outside:
        rules = {"allow": [f"net({outside.place})"], "ask": [{"rule": "shell", "by": "group:deploy"}]}
        project, admin = (
            narrow.project(shell(f"curl {outside.url}; sleep 100"), agent={"permissions": rules}),
            narrow.admin,
        )
        waiting = admin.run(project)
        narrow.person(("approver", project.name), groups=["deploy"]).approve(waiting)
        eventually(lambda: outside.seen, "the request")
        narrow.stop(signal.SIGKILL)
        narrow.start()
        (item,) = admin.at_rest(waiting["session"])["pending"]
    assert "group:deploy" in admin.post(f"/pending/{item['id']}/answer", 403, answer="retry")
