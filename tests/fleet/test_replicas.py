"""Two servers that keep nothing of their own, and workers that drive their sessions."""

import signal
from contextlib import suppress

import httpx2
import pytest

from tackroom.testing import call, say, shell
from tests.pull_requests.shop import Served, files_of, turn
from tests.server.changes import KEEP_BOTH
from tests.server.deliveries import QUEUED, deliver, operating, source_down
from tests.support.command import eventually, tackroom
from tests.support.engines import no_statement_on_the_loop, sql
from tests.support.repos import git
from tests.support.serving import Client, running_server


@pytest.fixture(scope="module")
def replicas(engines, tmp_path_factory):
    with (
        no_statement_on_the_loop(tmp_path_factory.mktemp("watch") / "statements") as watched,
        running_server(tmp_path_factory.mktemp("one"), env=engines.variables | watched) as one,
        running_server(tmp_path_factory.mktemp("other"), env=engines.variables | watched, claimed=False) as other,
    ):
        other.admin = Client(other, one.admin.token)
        yield one, other


def test_what_begins_on_one_replica_is_answered_and_merged_on_another(replicas):
    one, other = replicas
    agent = {"permissions": {"ask": ["write"]}, "contract": {"checks": ["test -e a.txt"]}}
    project = one.project(call("write", path="a.txt", content="1\n"), say("Done."), agent=agent)
    waiting = one.admin.run(project, key="k")
    assert (
        other.admin.post("/sessions", 200, project=project.name, task="Do it", key="k")["session"] == waiting["session"]
    )
    assert len(other.admin.get("/pending", project=project.name)["items"]) == 1
    other.admin.approve(waiting)
    session = one.admin.at_rest(waiting["session"])["session"]
    assert [each["session"] for each in other.admin.get("/sessions", only="review")["items"]] == [session]
    project.push({"README.md": "Moved.\n"})
    assert other.admin.merge(session)["review"] == "merged"
    assert (project.read("a.txt"), one.admin.get(f"/changes/{session}")["rechecked"]["results"][0]["outcome"]) == (
        "1",
        "passed",
    )
    assert [entry["action"] for entry in one.admin.audit(session=session, text="%")] == []
    assert [entry["action"] for entry in one.admin.audit(session=session)] == [
        "session.started",
        "answer.approved",
        "change.merged",
    ]
    assert one.admin.get("/audit/chain")["intact"] and one.admin.get("/cost", project=project.name)["items"]
    assert one.http.get(f"{one.url}/metrics", headers={"Authorization": f"Bearer {one.admin.token}"}).is_success


def test_a_session_that_no_worker_has_begun_is_in_every_list_and_can_be_cancelled_from_each(replicas):
    one, other = replicas
    project = one.project(say("Done."), agent={"pool": "nobody"})
    first, second = (one.admin.start(project, f"Count the {word}") for word in ("quinces", "medlars"))
    page = other.admin.get("/sessions", project=project.name, status="active", limit=1)
    assert [(each["session"], each["status"]) for each in page["items"]] == [(second, "ready")]
    assert other.admin.get("/sessions", project=project.name, before=page["next"])["items"][0]["session"] == first
    remote = {"TACKROOM_SERVER": other.url, "TACKROOM_TOKEN": one.admin.token}
    direct = {name: one.environment[name] for name in ("TACKROOM_DATABASE_URL", "TACKROOM_TEMPORAL_ADDRESS")}
    for session, word, variables in ((first, "quinces", remote), (second, "medlars", direct)):
        (found,) = tackroom(one.folder, "sessions", "--search", word, "--json", env=variables, code=0).json
        assert (found["session"], found["status"], found["project"]) == (session, "ready", project.name)
        tackroom(one.folder, "cancel", session, env=variables, code=0)
        assert one.admin.get(f"/sessions/{session}")["status"] == "cancelled"
        assert one.admin.audit(session=session)[-1]["action"] == "session.cancelled"


def test_a_worker_resolves_the_conflict_that_a_replica_took_in_and_another_replica_squashes_it(replicas):
    one, other = replicas
    script = shell("echo mine >> list.txt"), say("Add mine."), shell(KEEP_BOTH), say("Kept both.")
    project = one.project(*script, agent={"contract": {"checks": ["grep -q mine list.txt"]}}, files={"list.txt": "a\n"})
    session = one.admin.run(project)["session"]
    tip = project.push({"list.txt": "a\ntheirs\n"})
    seen = other.admin.get(f"/changes/{session}")["status"]
    assert (seen["state"], seen["conflicts"]) == ("conflicting", ["list.txt"])

    other.admin.post(f"/changes/{session}/update", commit=seen["commit"])
    updated = one.admin.at_rest(session)
    assert (updated["verdict"], updated["steps"]) == ("accepted", 4)
    assert [updated["change"][key] for key in ("state", "round", "target_commit")] == ["ready", 2, tip]
    one.admin.post(f"/changes/{session}/merge", commit=updated["change"]["commit"], squash=True)
    assert (project.read("list.txt"), git(project.source, "rev-parse", "main^@")) == ("a\nmine\ntheirs", tip)
    assert other.admin.get(f"/sessions/{session}")["change"]["by"] == "person:admin"


def test_a_delivery_that_one_replica_stored_starts_one_session_although_both_try_it(replicas):
    one, other = replicas
    project = operating(one)
    with source_down(project):
        answers = [deliver(each, project, {"text": "\0é"}).json() for each in replicas]
        assert answers == [QUEUED, QUEUED | {"repeat": True}]
        assert deliver(other, project, "second").json() == QUEUED
    url = one.environment["TACKROOM_DATABASE_URL"]
    eventually(lambda: not sql(url, "SELECT 1 FROM deliveries"), "the queue empty")
    started = [each["session"] for each in one.admin.get("/sessions", project=project.name)["items"]]
    again = deliver(other, project, {"text": "\0é"}).json()
    assert (len(started), again["repeat"], again["session"] in started) == (2, True, True)
    assert [one.admin.at_rest(session)["status"] for session in started] == ["finished"] * 2


def test_a_watcher_goes_on_elsewhere_when_its_replica_is_killed_and_a_revoked_role_reaches_the_worker(replicas):
    one, other = replicas
    project = one.project(shell("sleep 100"), shell("touch late"), say("Done."))
    ada = one.person(("operator", project.name), ("viewer", project.name))
    session, ids = ada.start(project), []
    with suppress(httpx2.TransportError):
        for kind, seq, data in ada.events(session):
            ids += [seq] * (kind == "entry")
            if kind == "entry":
                listed = other.admin.get("/sessions", project=project.name)["items"]
            if data.get("kind") == "call_started":
                assert [(each["status"], each["steps"]) for each in listed] == [("running", 1)]
                one.stop(signal.SIGKILL)
    other.revoke(ada, "operator")
    stopped = other.admin.at_rest(session)
    assert (stopped["reason"], stopped["changed_files"]) == ("revoked", [])

    other.admin.post("/grants", principal=ada.principal, role="operator", scope=project.name)
    eventually(lambda: other.admin.get(f"/sessions/{session}")["status"] == "finished", "it going on")
    ids += [
        seq
        for kind, seq, _ in Client(other, ada.token).events(session, {"Last-Event-ID": str(ids[-1])})
        if kind == "entry"
    ]
    assert ids == list(range(1, len(ids) + 1)) and other.admin.get(f"/sessions/{session}")["changed_files"] == ["late"]
    one.start()


def test_a_replica_whose_clone_is_behind_opens_the_pull_request_of_another_s_session(replicas, gitea):
    one, other = replicas
    keys = {"url": gitea.url, "service": "forge", "poll": "1h"}
    repository = gitea.new_repository(files_of(keys, turn("echo a > a.txt")), protected=False)
    shop = Served(one, repository)
    other.admin.get(f"/projects/{shop.name}")
    base = repository.commit("main", {"later.txt": "The other replica has not fetched this.\n"})
    one.admin.post("/sessions", project=shop.name, task="Add a file")
    one.stop()
    try:
        assert shop.judged()["merge_base"] == base
    finally:
        one.start()
    assert "held up" not in other.log.read_text()
