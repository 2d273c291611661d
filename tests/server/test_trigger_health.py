"""Triggers' health on a real server. A schedule is made due by moving its row in the store back."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tackroom.control.auth.rights import Caller
from tackroom.control.plane import ControlPlane
from tackroom.control.projects import clones
from tackroom.control.scheduling.cron import next_due
from tackroom.control.scheduling.health import failing_triggers
from tackroom.core.errors import GitError
from tackroom.journal.storage.store import Store
from tackroom.manifest.events import TriggerKeys
from tackroom.runtime.blocking import off_loop
from tackroom.testing import say
from tests.server.deliveries import as_github, deliver, operating, project_with, source_hanging
from tests.server.stored import in_store, make_due
from tests.support.command import eventually, tackroom
from tests.support.repos import commit, git, make_repository

YEARLY = "0 0 1 1 *"


def trigger_of(server, project):
    (trigger,) = server.admin.get(f"/projects/{project.name}")["triggers"]
    return trigger


def scheduled(server):
    project, service = project_with(server, cron=YEARLY)
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    return project


def test_a_failing_trigger_names_all_that_it_lacks_and_works_once_that_is_there(server, tmp_path):
    admin = server.admin
    agent = {"runtime": {"secrets": ["TRACKER"]}}
    secrets = {"TRACKER": {"env": "TRACKER_TOKEN", "hosts": ["tracker.example.com"]}}
    triggers = {"it": {"cron": YEARLY, "task": "Tidy", "service": "Tidier"}}
    project = server.project(say("Done."), agent=agent, top={"triggers": triggers, "secrets": secrets}, trusted=False)
    path = f"/projects/{project.name}"
    kinds = [each["kind"] for each in trigger_of(server, project)["missing"]]
    assert kinds == ["trust", "trust", "account", "role", "secret"]

    admin.put(f"{path}/trust", grants=admin.get(path)["untrusted"])
    eventually(lambda: make_due(server, project), "the schedule")
    eventually(lambda: admin.audit(project=project.name, action="refused.trigger"), "the firing")
    env = {"TACKROOM_SERVER": server.url, "TACKROOM_TOKEN": admin.token}
    printed = tackroom(tmp_path, "triggers", "list", "--project", project.name, env=env, code=0).out
    new_year = datetime(datetime.now(UTC).year + 1, 1, 1)
    for words in (
        "it  failing",
        f"next firing   {new_year:%F} 00:00 UTC",
        "no account service:tidier",
        "TRACKER_TOKEN",
    ):
        assert words in printed

    server.person(("operator", project.name), kind="service", name="tidier")
    admin.put(f"{path}/secrets/TRACKER_TOKEN", value="a-dummy-value")
    failing = trigger_of(server, project)
    assert (failing["missing"], "no account" in failing["problem"]) == ([], True)
    started = tackroom(tmp_path, "triggers", "run", "it", "--project", project.name, "--json", env=env, code=0).json
    assert admin.at_rest(started["session"])["started_by"] == "service:tidier"
    working = trigger_of(server, project)
    assert [(each["cause"], each["outcome"]) for each in working["firings"]] == [
        ("person", "started"),
        ("schedule", "refused"),
        ("schedule", "missed"),
    ]
    assert (working["problem"], working["last_failure"]) == (None, failing["last_failure"])
    assert [each["actor"] for each in admin.audit(project=project.name, action="trigger.run")] == ["person:admin"]


def test_a_trigger_whose_session_fails_is_failing_and_a_callers_mistake_is_not_held_against_it(server):
    service = server.person(kind="service")
    agent = {"runtime": {"setup": "test -e ready"}, "contract": {"input": {"type": "object"}}}
    triggers = {"it": {"webhook": "HOOK", "task": "Look", "service": service.principal.partition(":")[2]}}
    project = server.project(say("Done."), agent=agent, top={"triggers": triggers})
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    server.admin.put(f"/projects/{project.name}/secrets/HOOK", value="a-dummy-value")
    run = f"/projects/{project.name}/triggers/it/run"
    assert "does not fit" in server.admin.post(run, 400, input=7)
    for _ in range(2):
        assert deliver(server, project, "forged", as_github(b'"forged"', key="other")).status_code == 401
    trigger = trigger_of(server, project)
    assert (trigger["problem"], [each["outcome"] for each in trigger["firings"]]) == (None, ["unverified"])

    server.admin.at_rest(server.admin.post(run, 201, input={})["session"])
    trigger = trigger_of(server, project)
    assert (trigger["last_firing"]["outcome"], "`test -e ready` failed" in trigger["problem"]) == ("failed", True)


def test_the_last_failure_outlasts_the_firings_that_are_kept(server):
    project = operating(server)
    rows = ", ".join(f"('{project.name}', 'it', 'k{at}', {at}, 'webhook', 'started', 's', NULL)" for at in range(2, 30))
    in_store(
        server,
        f"INSERT INTO firings VALUES ('{project.name}', 'it', 'k', 1, 'webhook', 'refused', NULL, 'Why'), {rows}",
    )
    session = deliver(server, project, "one").json()["session"]
    trigger = trigger_of(server, project)
    assert (len(trigger["firings"]), trigger["last_failure"]["reason"]) == (11, "Why")
    assert trigger["last_firing"]["session"] == session


def test_a_source_that_hangs_delays_no_other_schedule_and_its_own_fires_once_when_it_answers(server):
    admin = server.admin
    hanging, other = sorted((scheduled(server) for _ in range(2)), key=lambda project: project.name)

    def sessions(project):
        return admin.get("/sessions", project=project.name)["items"]

    both = "SELECT 1 FROM schedules WHERE project IN (?, ?)"
    eventually(lambda: len(in_store(server, both, hanging.name, other.name)) == 2, "the schedules")
    with source_hanging(hanging):
        make_due(server, hanging)
        (missed,) = eventually(lambda: admin.audit(project=hanging.name, action="trigger.missed"), "the record")
        assert "firings were missed, from 1971-01-01" in missed["detail"]["why"]
        make_due(server, other)
        eventually(lambda: sessions(other), "the other project's session")
        assert (sessions(hanging), trigger_of(server, hanging)["last_firing"]["outcome"]) == ([], "missed")
    (started,) = eventually(lambda: sessions(hanging), "the late session")
    assert started["key"] == f"cron it {datetime.now(UTC).year}-01-01T00:00:00+00:00"


def test_a_changed_schedule_fires_for_no_time_before_the_change(server):
    admin, project = server.admin, scheduled(server)
    path = f"/projects/{project.name}"
    stored = "SELECT fired FROM schedules WHERE project = ? AND schedule = ?"
    eventually(lambda: in_store(server, stored, project.name, f"{YEARLY} UTC"), "the schedule")
    # Nothing was due since New Year, and by the new schedule much would have been.
    make_due(server, project, datetime(datetime.now(UTC).year, 1, 1, tzinfo=UTC).timestamp())
    manifest = json.loads(project.read("tackroom.yaml"))
    manifest["triggers"]["it"]["cron"] = changed = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
    project.push({"tackroom.yaml": json.dumps(manifest)})
    before = time.time()
    found = admin.get(path, fetch=True)
    assert found["obsolete"] == found["trusted"]
    admin.put(f"{path}/trust", grants=found["untrusted"])
    ((fired,),) = eventually(lambda: in_store(server, stored, project.name, f"{changed} UTC"), "the new schedule")
    assert (fired >= before - 1, trigger_of(server, project)["firings"]) == (True, [])


async def test_operators_are_told_of_failing_triggers_also_where_the_manifest_cannot_be_read(tmp_path):
    manifest = "version: 1\nagents: {coder: {}}\ntriggers:\n  it: {cron: '0 0 1 1 *', task: Go, service: ci}\n"
    source = make_repository(tmp_path / "source", {"tackroom.yaml": manifest})
    plane = ControlPlane(Store(tmp_path / "home"))
    await plane.db.projects.save("person:admin", "shop", str(source), "main")
    clone = plane.clones.of(project := await plane.db.projects.get("shop"))
    await plane.db.projects.trust("person:admin", project, (await clone.fresh()).grants)

    async def told(role, scope="shop"):
        found = await failing_triggers(plane, Caller("person:ana", grants=frozenset([(role, scope)])))
        return [(each.project, each.name, each.problem.partition(" An admin")[0]) for each in found]

    assert await told("operator") == await told("admin", "*") == [("shop", "it", "There is no account service:ci.")]
    assert await told("viewer") == await told("admin", "other") == []
    commit(source, {"tackroom.yaml": f"{manifest}colour: red\n"})
    await clone.fresh()
    ((_, name, problem),) = await told("operator")
    assert (name, "unknown key 'colour'" in problem) == ("it", True)


async def test_sources_that_hang_hold_no_thread_of_the_loop_no_page_and_no_shutdown(tmp_path, monkeypatch):
    monkeypatch.setattr(clones, "PATIENCE_SECONDS", 0.05)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    git(tmp_path, "clone", "-q", "--bare", make_repository(tmp_path / "work", {"a": "1"}), source := tmp_path / "bare")
    clone = clones.ProjectClone(tmp_path / "clone", str(source), "main")
    with source_hanging(SimpleNamespace(source=source)):
        fetch = asyncio.create_task(clone.fresh())
        while not clone.is_slow:
            await asyncio.sleep(0.01)
        assert await off_loop(lambda: "drawn") == "drawn"
        for impatient in (clone.at_hand, clone.fresh_unless_hanging):
            with pytest.raises(GitError, match="has not ended after"):
                await impatient()
        fetch.cancel()
        await asyncio.wait([fetch])
    assert (await clone.fresh()).problem is None

    # Once a fetch was slow, nobody waits for the next, however patient.
    with source_hanging(SimpleNamespace(source=source)):
        await clone.refresh(0)
    while clone.is_fetching:
        await asyncio.sleep(0.01)
    monkeypatch.setattr(clones, "PATIENCE_SECONDS", 1000)
    with source_hanging(SimpleNamespace(source=source)):
        await clone.refresh(0)
        assert clone.is_stale
    await clone.fresh()


@pytest.mark.parametrize(
    ("now", "due"),
    [
        ("2026-03-28T12:00Z", "2026-03-29T01:00Z"),
        ("2026-10-25T00:29:59Z", "2026-10-25T00:30Z"),
        # The clocks have gone back, and half past two comes for the second time.
        ("2026-10-25T01:15Z", "2026-10-26T01:30Z"),
    ],
)
def test_the_next_firing_is_the_one_that_fires_when_the_clocks_change(now, due):
    trigger = TriggerKeys(task="Go", service="ci", cron="30 2 * * *", timezone="Europe/Berlin")
    assert next_due(trigger, datetime.fromisoformat(now).timestamp()) == datetime.fromisoformat(due).timestamp()
