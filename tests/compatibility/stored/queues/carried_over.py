"""What must become of the work that format 3 had queued. test_releases.py runs these at PLACE, in order."""

import asyncio
import json
import os
import subprocess
from contextlib import closing, contextmanager

from tackroom import UsageError
from tackroom.sessions.opening import database_url, open_store, temporal_address
from tackroom.sessions.storage.queue import Hold, JobQueue
from tests.compatibility.stored.place import HOME, PLACE, PROJECT
from tests.support.command import TACKROOM, eventually, warm
from tests.support.repos import git
from tests.support.serving import Project, running_server

SESSIONS = json.loads((PLACE / "sessions.json").read_text())


def entry(name):
    with closing(open_store(HOME, database_url())) as store:
        return asyncio.run(JobQueue(store.database).get(SESSIONS[name]))


@contextmanager
def worker_of_a_fleet(pool):
    if not temporal_address():
        yield
        return
    with subprocess.Popen([TACKROOM, "worker", "--pool", pool], stdout=subprocess.DEVNULL) as worker:
        try:
            yield
        finally:
            worker.kill()


def test_a_server_has_each_job_and_hold():
    def shape(name):
        found = entry(name)
        kind = found.job and ("start" if found.job.start else "resume")
        return kind, found.hold and found.hold.status

    assert {name: shape(name) for name in SESSIONS if "fleet" not in name} == {
        "queued": ("start", None),
        "resumed": ("resume", None),
        "failed": ("start", "failed"),
        "cancelled": ("start", "cancelled"),
        "paused start": ("start", "paused"),
        "paused": (None, "paused"),
        "begun": (None, None),
    }
    listed = {each["session"]: each["status"] for each in warm(PLACE, "sessions", "--json").json}
    statuses = [listed[SESSIONS[name]] for name in ("queued", "failed", "cancelled", "paused start")]
    assert statuses == ["ready", "failed", "cancelled", "paused"]
    assert entry("cancelled").hold == Hold("cancelled", by="person:admin")
    assert "test -e MENDED" in entry("failed").hold.reason


def test_the_orders_of_clients_run_on_a_worker_and_a_refused_one_keeps_its_error():
    def result(name):
        found = [each for each in warm(PROJECT, "sessions", "--json").json if each["session"] == SESSIONS[name]]
        return found and found[0]["status"] == "finished" and found[0]

    refused = entry("fleet refused")
    assert (refused.job, type(refused.error)) == (None, UsageError) and "NOT_ON_THE_WORKER" in str(refused.error)
    with closing(open_store(HOME, database_url())) as store:
        woken = {session for (session,) in store.database.query("SELECT session FROM wakes")}
    assert {SESSIONS["fleet queued"], SESSIONS["fleet resumed"]} <= woken
    with worker_of_a_fleet("late"):
        started = eventually(lambda: result("fleet queued"), "the start")
        resumed = eventually(lambda: result("fleet resumed"), "the resume")
    assert (started["key"], started["changed_files"]) == ("k", ["b", "c"])
    assert "+uncommitted" in warm(PROJECT, "changes", "show", started["session"]).out
    assert (resumed["verdict"], [check["name"] for check in resumed["checks"]]) == ("accepted", ["test -e c"])
    assert warm(PROJECT, "events", resumed["session"], "--json").out.count("Go on, caf") == 1
    assert [entry(name).job for name in ("fleet queued", "fleet resumed")] == [None, None]
    assert entry("fleet refused").error


def test_a_server_runs_its_jobs_once_and_keeps_its_holds_until_they_are_lifted():
    with worker_of_a_fleet("default"), running_server(PLACE, env=dict(os.environ), claimed=False) as server:
        server.link = warm(PLACE, "serve", "--admin-link", "--url", server.url, "--json").json["admin_link"]
        server.claim()
        admin = server.admin

        def at_rest(name):
            return admin.at_rest(SESSIONS[name])

        def has_worked_once(name):
            eventually(lambda: at_rest(name)["status"] == "finished", f"the end of {name}")
            return admin.get(f"/changes/{SESSIONS[name]}")["diff"].endswith("@@ -0,0 +1,2 @@\n+one\n+two\n")

        assert has_worked_once("queued") and has_worked_once("resumed")
        assert (at_rest("queued")["task"], at_rest("queued")["key"]) == ("Do it, with \0 and é", "k")
        assert at_rest("begun")["answer"] == "Went on."
        held = ("failed", "cancelled", "paused start", "paused")
        assert [at_rest(name)["status"] for name in held] == ["failed", "cancelled", "paused", "paused"]

        admin.post("/grants", principal="service:ci", role="operator", scope="*")
        git(PLACE, "clone", "-q", "broken.git", "mending")
        Project("broken", PLACE / "broken.git", PLACE / "mending").push({"MENDED": ""})
        admin.get("/projects/broken", fetch=True)
        for name in ("failed", "cancelled"):
            admin.post(f"/sessions/{SESSIONS[name]}/resume")
        assert all(map(has_worked_once, held))
        assert admin.get("/audit/chain")["intact"]
