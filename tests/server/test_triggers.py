import base64
import json
import shutil
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from tackroom.control.db.deliveries import BYTES_EACH, DELIVERIES_EACH
from tackroom.control.scheduling.cron import last_due
from tackroom.core.errors import UsageError
from tackroom.manifest.events import TriggerKeys
from tackroom.manifest.load import parse_manifest
from tackroom.testing import say, shell
from tests.server.deliveries import (
    KEY,
    QUEUED,
    as_github,
    deliver,
    operating,
    project_with,
    source_down,
    source_hanging,
)
from tests.server.stored import in_store
from tests.support.command import eventually
from tests.support.servers import serving
from tests.support.serving import running_server


def as_standard(body, name, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "webhook-id": name,
        "webhook-timestamp": str(int(at.timestamp())),
        "webhook-signature": Webhook(KEY.encode()).sign(name, at, body),
    }


def test_a_signed_webhook_starts_one_session_and_its_repeat_none(server):
    project, service = project_with(server, webhook="HOOK")
    (url,) = (trigger["url"] for trigger in server.admin.get(f"/projects/{project.name}")["triggers"])
    body = json.dumps({"action": "opened", "title": "<script>"}).encode()

    def post(headers, data=body, to=url):
        return server.http.post(to, content=data, headers=headers)

    assert "lacks the role operator" in post(as_github(body)).text
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    wrong = [{}, as_github(body, key="other"), as_github(b"{}"), as_standard(body, "old", 600), {"webhook-id": "x"}]
    refusals = [post(headers) for headers in wrong] + [post(as_github(body), to=url + "x")]
    assert {(answer.status_code, answer.text) for answer in refusals} == {(401, refusals[0].text)}

    first, again = (post(as_github(body) | {"X-GitHub-Delivery": name}).json() for name in "ab")
    assert (first["repeat"], again) == (False, {"session": first["session"], "repeat": True})
    result = server.admin.at_rest(first["session"])
    assert (result["input"], result["started_by"]) == ({"action": "opened", "title": "<script>"}, service.principal)
    text = b"caf\xe9, as plain text"
    assert [post(as_standard(text, name), text).json()["repeat"] for name in "aab"] == [False, True, False]
    assert len(server.admin.get("/sessions", project=project.name)["items"]) == 3


def test_a_webhook_takes_only_the_events_that_it_names_and_only_once_trusted(server):
    project, service = project_with(server, webhook="HOOK", events=["issues.opened", "push"])
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)

    def post(event, action):
        body = json.dumps({"action": action}).encode()
        return server.http.post(f"{server.url}/hooks/{project.name}/it", content=body, headers=as_github(body, event))

    sent = [("issues", "opened"), ("issues", "closed"), ("push", None), ("ping", "x")]
    assert [bool(post(*each).json()["session"]) for each in sent] == [True, False, True, False]
    server.admin.put(f"/projects/{project.name}/trust", grants=[])
    assert "must first trust" in post("push", "later").text


def waiting(server, project):
    return len(in_store(server, "SELECT 1 FROM deliveries WHERE project = ?", project.name))


def test_gitlab_s_secret_token_and_its_signing_token_are_accepted_and_its_kinds_are_filtered(server):
    """The headers and bodies are written from GitLab's manual."""
    project = operating(server, events=["issue.open", "pipeline.failed", "push"])
    opened = {"object_kind": "issue", "object_attributes": {"action": "open"}}

    def post(payload, **headers):
        sent = {"X-Gitlab-Event": "A Hook", "X-Gitlab-Token": KEY, "X-Gitlab-Event-UUID": "one"}
        return deliver(server, project, payload, sent | {name.replace("_", "-"): headers[name] for name in headers})

    assert [post(opened, **{"X-Gitlab-Token": wrong}).status_code for wrong in ("", KEY[:-1], b"\xe9")] == [401] * 3
    assert [post(opened, idempotency_key=key).json()["repeat"] for key in "aab"] == [False, True, False]
    others = [
        {"object_kind": "issue", "object_attributes": {"action": "close"}},
        {"object_kind": "pipeline", "object_attributes": {"status": "success"}},
        {"object_kind": ["push"], "object_attributes": 1},
        {"object_kind": "pipeline", "object_attributes": {"status": "failed"}},
        {"object_kind": "push"},
    ]
    answers = [post(payload).json() for payload in others]
    assert [(bool(each["session"]), each["repeat"]) for each in answers] == [(False, False)] * 3 + [(True, False)] * 2
    assert post(others[-1]).json() == answers[-1] | {"repeat": True}

    signing_token = "whsec_" + base64.b64encode(KEY.encode()).decode()
    server.admin.put(f"/projects/{project.name}/secrets/HOOK", value=signing_token)
    assert post(opened, idempotency_key="c").status_code == 401
    signed = [post(opened, **as_standard(json.dumps(opened).encode(), key)).json()["repeat"] for key in "cca"]
    assert signed == [False, True, True]


def test_a_real_gitea_s_webhook_starts_a_session(server, gitea):
    project = operating(server, events=["issues.opened"])
    repository = gitea.new_repository()
    repository.add_webhook(f"{server.url}/hooks/{project.name}/it", KEY)
    repository.open_issue("It is slow")
    (started,) = eventually(lambda: server.admin.get("/sessions", project=project.name)["items"], "the session")
    assert server.admin.at_rest(started["session"])["input"]["issue"]["title"] == "It is slow"


def test_a_body_over_the_limit_is_refused_and_the_limit_is_named(server):
    answer = deliver(server, operating(server), "x" * 2**20)
    assert (answer.status_code, answer.json()["error"]["message"]) == (413, "The request is over the limit of 1 MiB.")


def test_a_delivery_is_answered_while_a_fetch_hangs_and_starts_once_that_ends(server):
    project = operating(server)
    with source_hanging(project):
        assert deliver(server, project, "first").json() == QUEUED
        assert deliver(server, project, "first").json() == QUEUED | {"repeat": True}
        assert server.admin.get("/sessions", project=project.name)["items"] == []
    eventually(lambda: not waiting(server, project), "the queue empty")
    (started,) = server.admin.get("/sessions", project=project.name)["items"]
    assert deliver(server, project, "first").json() == {"session": started["session"], "repeat": True}


def test_deliveries_outlast_a_kill_and_are_taken_by_a_server_that_has_neither_a_clone_nor_the_source(tmp_path):
    with running_server(tmp_path, "--drain", "1s") as server:
        project = operating(server, events=["issues"])
        first = deliver(server, project, "first").json()
        server.admin.at_rest(first["session"])
        with source_down(project):
            assert deliver(server, project, "first").json() == first | {"repeat": True}
            assert deliver(server, project, {"second": "\0é"}).json() == QUEUED
            server.stop(signal.SIGKILL)
            shutil.rmtree(server.home / "projects")
            server.start()
            assert deliver(server, project, {"second": "\0é"}).json() == QUEUED | {"repeat": True}
            assert [deliver(server, project, each).json() for each in ("first", "third")] == [QUEUED, QUEUED]
            assert deliver(server, project, "other", as_github(b'"other"', "push")).json() == QUEUED
            assert deliver(server, project, "forged", as_github(b'"forged"', key="other")).status_code == 401
        eventually(lambda: not waiting(server, project), "the queue empty")
        started = server.admin.get("/sessions", project=project.name)["items"]
        given = [server.admin.at_rest(each["session"])["input"] for each in started]
        assert sorted(given, key=str) == ["first", "third", {"second": "\0é"}]


def test_a_waiting_delivery_that_expires_or_loses_its_trust_is_refused_in_the_audit_log(server):
    project = operating(server)

    def refusals():
        return [each["detail"]["why"] for each in server.admin.audit(project=project.name, action="refused.trigger")]

    with source_down(project):
        deliver(server, project, "old")
        in_store(server, "UPDATE deliveries SET received = 0 WHERE project = ?", project.name)
        eventually(refusals, "the refusal")
        deliver(server, project, "new")
        server.admin.put(f"/projects/{project.name}/trust", grants=[])
    eventually(lambda: not waiting(server, project), "the queue empty")
    expired, untrusted = refusals()
    assert "for 3 days" in expired and "must first trust" in untrusted
    assert server.admin.get("/sessions", project=project.name)["items"] == []


def test_a_full_queue_turns_new_deliveries_away_and_goes_with_its_project(server):
    project = operating(server)
    with source_down(project):
        deliver(server, project, "first")
        in_store(server, "UPDATE deliveries SET size = ? WHERE project = ?", BYTES_EACH, project.name)
        assert deliver(server, project, "second").status_code == 503
        assert deliver(server, project, "first").json() == QUEUED | {"repeat": True}
        in_store(server, "UPDATE deliveries SET size = 1 WHERE project = ?", project.name)
        more = (
            "WITH RECURSIVE n (i) AS (VALUES (2) UNION SELECT i + 1 FROM n WHERE i < ?) INSERT INTO deliveries "
            "SELECT project, i, name, secret, received, size, kinds, input FROM n, deliveries WHERE project = ?"
        )
        in_store(server, more, DELIVERIES_EACH, project.name)
        assert "1,000 deliveries wait" in deliver(server, project, "second").json()["error"]["message"]
        server.admin.delete(f"/projects/{project.name}")
    assert waiting(server, project) == 0


def test_of_the_times_that_a_schedule_missed_the_last_fires_once(server):
    project, service = project_with(server, cron="0 0 1 1 *", timezone="Asia/Tokyo")
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    dealt_with = "UPDATE schedules SET fired = 0 WHERE project = ? AND fired >= ? RETURNING name"
    due = last_due(TriggerKeys(task="Go", service="ci", cron="0 0 1 1 *", timezone="Asia/Tokyo"), time.time())
    for _ in range(3):
        eventually(lambda: in_store(server, dealt_with, project.name, due), "the schedule being dealt with")
    (result,) = server.admin.get("/sessions", project=project.name)["items"]
    assert result["key"].startswith("cron it ") and result["key"].endswith("-12-31T15:00:00+00:00")


@pytest.mark.parametrize(
    ("now", "due"),
    [
        ("2026-03-28T12:00Z", "2026-03-28T01:30Z"),
        # That night has no half past two, and the second has two of them.
        ("2026-03-29T12:00Z", "2026-03-29T01:00Z"),
        ("2026-10-25T12:00Z", "2026-10-25T00:30Z"),
        ("2026-10-25T01:45Z", "2026-10-25T00:30Z"),
        ("2026-10-26T01:30Z", "2026-10-26T01:30Z"),
        ("2026-10-26T01:29:59Z", "2026-10-25T00:30Z"),
    ],
)
def test_a_daily_schedule_fires_once_a_day_when_the_clocks_change(now, due):
    trigger = TriggerKeys(task="Go", service="ci", cron="30 2 * * *", timezone="Europe/Berlin")
    assert last_due(trigger, datetime.fromisoformat(now).timestamp()) == datetime.fromisoformat(due).timestamp()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("cron: '61 * * * *'", "is no schedule"),
        ("cron: '* * * * * *'", "five fields"),
        ("cron: '0 0 * * *', timezone: Europe/Berln", "Did you mean 'Europe/Berlin'?"),
        ("cron: '0 0 * * *', webhook: KEY", "either `cron` or `webhook`"),
        ("webhook: KEY, agent: other", "must name an agent"),
        ("webhook: KEY, tz: UTC", "unknown key 'tz'"),
    ],
)
def test_a_wrong_trigger_names_its_line(tmp_path, keys, said):
    with pytest.raises(UsageError, match=r"tackroom\.yaml:3") as raised:
        parse_manifest(
            f"version: 1\ntriggers:\n  it: {{task: Go, service: ci, {keys}}}".encode(), tmp_path, "tackroom.yaml"
        )
    assert said in str(raised.value)


def test_a_notice_is_signed_links_to_the_console_and_is_sent_again_until_it_is_taken(server):
    statuses = iter([503])
    with serving(lambda seen, _: (next(statuses, 200), {}, b"")) as receiver:
        agent = {"harness": {"notify": {"url_env": "HOOK"}}, "permissions": {"ask": ["shell"]}}
        project, admin = server.project(shell("true"), say("Done."), agent=agent), server.admin
        admin.put(f"/projects/{project.name}/secrets/HOOK", value=receiver.url)
        waiting = admin.run(project)
        eventually(lambda: len(receiver.seen) == 2, "the second attempt")
        admin.approve(waiting)
        eventually(lambda: len(receiver.seen) == 3, "the end")
    check = Webhook(admin.get(f"/projects/{project.name}/signing-key")["key"])
    bodies = [check.verify(seen.body, seen.headers) for seen in receiver.seen]
    assert [body["event"] for body in bodies] == ["waits", "waits", "ends"]
    assert {body["url"] for body in bodies} == {f"{server.url}/sessions/{waiting['session']}"}
    first, again, last = (seen.headers["webhook-id"] for seen in receiver.seen)
    assert first == again != last
