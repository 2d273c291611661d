"""One server on PostgreSQL, where each query is an await that lets other requests in."""

import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from tackroom.testing import call, say, shell
from tests.server.console.visitors import Visitor
from tests.support.command import eventually
from tests.support.engines import no_statement_on_the_loop, sql
from tests.support.servers import serving
from tests.support.serving import Client, running_server


@pytest.fixture(scope="module")
def server(postgres, tmp_path_factory):
    folder = tmp_path_factory.mktemp("on-postgres")
    url = postgres.new_database()
    variables = {"TACKROOM_DATABASE_URL": url, "TACKROOM_SECRET_KEY": "made-up-" * 4}
    with (
        no_statement_on_the_loop(folder / "statements") as watched,
        running_server(folder, "--drain", "1s", env=variables | watched) as running,
    ):
        running.database, running.statements = url, folder / "statements"
        yield running


@contextmanager
def stalled(server, lock):
    """Holds a lock. Gives a way to send a request, which returns once that waits for the lock too."""
    waiting = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with ThreadPoolExecutor(6) as pool, psycopg.connect(server.database) as connection:
        connection.execute(lock)
        sent = []

        def send(*request):
            sent.append(pool.submit(*request))
            eventually(lambda: sql(server.database, waiting)[0][0] >= len(sent), "the request waiting")
            return sent[-1]

        yield send


def before_their_transactions(server):
    """Requests pass their first checks and then wait. The first two then commit in the order of their sending."""
    return stalled(server, "SELECT 1 FROM switches WHERE name = 'control' FOR UPDATE")


def test_the_api_the_console_the_scheduler_and_triggers_send_no_statement_from_the_event_loop(server):
    admin, service = server.admin, server.person(kind="service")
    trigger = {"task": "Look", "service": service.principal.partition(":")[2]}
    triggers = {"hook": trigger | {"webhook": "HOOK"}, "timed": trigger | {"cron": "0 0 1 1 *"}}
    with serving() as receiver:
        agent = {"permissions": {"ask": ["write"]}, "harness": {"memory": True, "notify": receiver.url}}
        replies = call("remember", text="Sums"), call("write", path="a", content="1"), say("Done.")
        project = server.project(*replies, agent=agent, top={"triggers": triggers})
        admin.put(f"/projects/{project.name}/secrets/HOOK", value="made-up-signing-key")
        admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
        signature = "sha256=" + hmac.new(b"made-up-signing-key", b"{}", hashlib.sha256).hexdigest()
        hook = f"{server.url}/hooks/{project.name}/hook"
        delivered = server.http.post(hook, content=b"{}", headers={"X-Hub-Signature-256": signature})
        assert delivered.status_code == 202, delivered.text
        session = delivered.json()["session"]
        waiting = admin.at_rest(session)
        visitor = Visitor(server, "person:admin")
        assert waiting["pending"][0]["id"] in visitor.get("/").text
        admin.approve(waiting)
        assert list(admin.events(session))[-1][2]["status"] == "finished"
        version = admin.get(f"/changes/{session}/file", path="a")["version"]
        for viewed in (True, True, False):
            admin.put(f"/changes/{session}/viewed", path="a", version=version, viewed=viewed)
            assert admin.get(f"/changes/{session}/file", path="a")["is_viewed"] == viewed
        assert admin.merge(session)["review"] == "merged"
        eventually(lambda: receiver.seen, "a notification")
        eventually(lambda: sql(server.database, "UPDATE schedules SET fired = 0 RETURNING 1"), "the schedule")
        eventually(lambda: len(admin.get("/sessions", project=project.name)["items"]) == 2, "the cron trigger")
    (hook,) = (each for each in admin.get(f"/projects/{project.name}")["triggers"] if each["url"])
    assert (hook["problem"], hook["last_firing"]["session"]) == (None, session)
    sql(server.database, "UPDATE tokens SET used = used - 100")
    assert visitor.post("/account/devices").status_code == 303
    assert Visitor(server).post("/sign-in/link", link=admin.post("/me/links")["secret"]).status_code == 303
    admin.put("/sign-in-limits", idle="7d")
    admin.delete(f"/principals/{server.person(('viewer', project.name), groups=['team']).principal}")
    assert admin.audit(actor="Admin", action="principal.removed") and admin.get("/audit/chain")["intact"]
    pages = ["/sessions", f"/sessions/{session}", f"/changes/{session}", "/cost", "/people", "/account", "/server"]
    pages += ["/audit?verify=true", f"/projects/{project.name}", "/start", "/readyz"]
    pages += [f"/v1/sessions?only={only}" for only in ("active", "waiting", "stopped", "finished", "changes", "review")]
    pages += ["/v1/audit/export", f"/v1/sessions/{session}/export", "/v1/budgets", "/v1/pending", "/metrics"]
    assert {page: visitor.get(page).status_code for page in pages} == dict.fromkeys(pages, 200)

    slow = server.project(shell("sleep 100"), say("Done."))
    running = admin.start(slow)
    next(data for _, _, data in admin.events(running) if data.get("kind") == "call_started")
    admin.put("/stop")
    assert admin.at_rest(running)["reason"] == "revoked"
    assert admin.post(f"/sessions/{running}/cancel")["status"] in ("cancelled", "paused")
    admin.delete("/stop")
    admin.delete(f"/projects/{project.name}")
    assert set(server.statements.read_text().splitlines()) == {"off the loop"}


def test_a_stalled_query_holds_up_no_other_request(server):
    with stalled(server, "LOCK TABLE ledger") as send:
        cost = send(server.admin.get, "/cost")
        assert server.admin.get("/me")["id"] == "person:admin"
        assert not cost.done()
    assert "items" in cost.result()


def test_a_token_that_is_revoked_while_it_makes_another_leaves_none(server):
    ada = server.person()
    made = ada.post("/tokens", name="parent")
    with before_their_transactions(server) as send:
        send(ada.delete, f"/tokens/{made['id']}")
        child = send(Client(server, made["secret"]).request, "POST", "/tokens", {"name": "child"})
    assert child.result().status_code == 401
    assert [token["name"] for token in ada.get("/tokens")["items"]] == ["by a link"]


def test_requests_that_pass_their_first_checks_together_use_a_key_a_link_and_a_grant_once(server):
    admin, project, ada = server.admin, server.project(say("Done.")), server.person()
    link = {"link": server.link_for(ada.principal)}
    start = {"project": project.name, "task": "Do it", "key": "k"}
    grant = {"principal": ada.principal, "role": "viewer", "scope": project.name}
    with before_their_transactions(server) as send:
        starts = [send(admin.request, "POST", "/sessions", start) for _ in "12"]
        links = [send(lambda: server.http.post(f"{server.url}/sign-in/token", json=link)) for _ in "12"]
        grants = [send(admin.request, "POST", "/grants", grant) for _ in "12"]
    assert sorted(each.result().status_code for each in starts) == [200, 201]
    assert len({each.result().json()["session"] for each in starts}) == 1
    assert sorted(each.result().status_code for each in links) == [201, 401]
    assert len({each.result().json()["id"] for each in grants}) == 1
    assert len(admin.audit(project=project.name, action="role.granted")) == 1


def test_nothing_is_given_to_a_project_that_is_removed_or_moved_meanwhile(server):
    admin, gone, other = server.admin, server.project(say("Done.")), server.project(say("Done."))
    moved = server.project(say("Done."), agent={"permissions": {"allow": ["net(example.com)"]}}, trusted=False)
    untrusted = admin.get(f"/projects/{moved.name}")["untrusted"]
    with before_their_transactions(server) as send:
        send(admin.delete, f"/projects/{gone.name}")
        secret = send(admin.request, "PUT", f"/projects/{gone.name}/secrets/TOKEN", {"value": "a made-up token"})
    with before_their_transactions(server) as send:
        send(admin.request, "PUT", f"/projects/{moved.name}", {"source": str(other.source)})
        trust = send(admin.request, "PUT", f"/projects/{moved.name}/trust", {"grants": untrusted})
    assert untrusted and (secret.result().status_code, trust.result().status_code) == (404, 409)
    assert admin.get(f"/projects/{moved.name}")["trusted"] == []
