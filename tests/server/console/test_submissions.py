"""Forms that are sent twice, at once, or across a restart."""

import signal
from concurrent.futures import ThreadPoolExecutor

from tackroom.testing import say, shell
from tests.server.console.visitors import Visitor, alert_in, fields_of
from tests.support.serving import running_server


def test_a_form_is_carried_out_once_at_once_and_after_a_restart_and_its_secret_is_its_senders(tmp_path):
    with running_server(tmp_path, "--drain", "1s") as server:
        admin, elsewhere = Visitor(server, "person:admin"), Visitor(server, "person:admin")
        fields = fields_of(admin.get("/account").text, "token") | {"name": "laptop", "lasts": "1d"}
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(lambda _: admin.post("/tokens", **fields), range(6)))
        server.stop(signal.SIGKILL)
        server.start()
        (place,) = {each.headers["location"] for each in (*answers, admin.post("/tokens", **fields))}
        admin.post("/tokens", **fields | {"name": "phone"})

        names = [each["name"] for each in server.admin.get("/tokens")["items"]]
        assert (names.count("laptop"), names.count("phone")) == (1, 1)
        assert ["tkr_" in each.get(place).text for each in (elsewhere, admin, admin)] == [False, True, False]


def test_a_message_meant_for_a_live_session_does_not_resume_one_that_a_colleague_cancelled(server):
    project = server.project(shell("true"), say("Done."), agent={"permissions": {"ask": ["shell"]}})
    admin, path = Visitor(server, "person:admin"), f"/sessions/{server.admin.run(project)['session']}"
    page = admin.get(path).text
    server.admin.post(f"{path}/cancel")
    refused = admin.post(f"{path}/messages", **fields_of(page, "composer"), text="Carry on")
    assert ("has changed" in alert_in(refused), "Carry on</textarea>" in refused.text) == (True, True)
    assert server.admin.get(path)["status"] == "cancelled"


def test_a_message_to_a_session_that_never_began_joins_its_task(server):
    project = server.project(say("Done."), agent={"runtime": {"setup": "test -e ready"}})
    session = server.admin.run(project)["session"]
    project.push({"ready": ""})
    admin = Visitor(server, "person:admin")
    admin.submit(f"/projects/{project.name}", "fetch")
    admin.submit(f"/sessions/{session}", "composer", text="And this")
    assert server.admin.at_rest(session)["task"] == "Do it\n\nAdded by person:admin:\nAnd this"


def test_an_edit_cannot_leave_a_standing_approval_of_what_was_edited_away(server):
    project = server.project(shell("echo prod"), say("Done."), agent={"permissions": {"default": "ask"}})
    waiting = server.admin.run(project)
    refused = server.admin.approve(waiting, 400, always=True, edit={"command": "echo staging"})
    assert "as it was, and not as you edited it" in refused
