import hashlib
import hmac
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from tackroom.control.scheduling.triggers import last_due
from tackroom.core.errors import UsageError
from tackroom.manifest.events import TriggerKeys
from tackroom.manifest.load import parse_manifest
from tackroom.testing import say, shell
from tests.support.command import eventually
from tests.support.servers import serving

KEY = "made-up-signing-key"


def project_with(server, **trigger):
    service = server.person(kind="service")
    keys = {"task": "Look at this", "service": service.principal.partition(":")[2]} | trigger
    project = server.project(say("Done."), top={"triggers": {"it": keys}})
    server.admin.put(f"/projects/{project.name}/secrets/HOOK", value=KEY)
    return project, service


def as_github(body, event="issues", key=KEY):
    return {
        "X-Hub-Signature-256": "sha256=" + hmac.new(key.encode(), body, hashlib.sha256).hexdigest(),
        "X-GitHub-Event": event,
    }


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


def test_of_the_times_that_a_schedule_missed_the_last_fires_once(server):
    project, service = project_with(server, cron="0 0 1 1 *", timezone="Asia/Tokyo")
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)

    def seen_long_ago():
        with closing(sqlite3.connect(server.home / "journal/journal.sqlite", timeout=60)) as database, database:
            return database.execute(
                "UPDATE schedules SET fired = 0 WHERE project = ? AND fired > 0", [project.name]
            ).rowcount

    for _ in range(3):
        eventually(seen_long_ago, "the schedule being dealt with")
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
