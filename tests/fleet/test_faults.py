"""Each fault strikes sessions that have an approval, outside effects and a budget, on the real engines."""

import json
import signal
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field

import httpx2
import pytest

from tackroom.core.model import Price, Usage
from tackroom.testing import reply, say, shell
from tests.fleet.test_handover import hand_over, manifest
from tests.support.command import eventually, script, tackroom
from tests.support.engines import free_port, running_fleet, sql
from tests.support.repos import git, make_repository
from tests.support.servers import serving


@dataclass
class Case:
    """It pays once it is approved, then is caught in `held`, a command or a request, and then pays again."""

    fleet: object
    project: object
    outside: object
    release: threading.Event
    session: str = ""
    answered: list = field(default_factory=list)

    def command(self, *words, code=0):
        return tackroom(self.project, *words, env=self.fleet.variables, code=code)

    def count(self, kind):
        found = f"""SELECT COUNT(*) FROM events WHERE session = '{self.session}' AND body LIKE '%"kind":"{kind}"%'"""
        return sql(self.fleet.url, found)[0][0]

    def until(self, *statuses):
        found = f"SELECT status FROM sessions WHERE id = '{self.session}'"
        eventually(lambda: sql(self.fleet.url, found)[0][0] in statuses, f"the status {statuses}")
        return self.command("show", self.session, "--json").json

    def keeps_its_promises(self, paths, lines):
        result = self.command("resume", self.session, "--json").json
        assert [seen.path for seen in self.outside.seen] == paths
        assert git(self.project, "show", f"{result['branch']}:log").split() == lines
        assert result["usage"]["cost_usd"] == 0.8
        assert sql(self.fleet.url, f"SELECT spent FROM purses WHERE id = '{self.session}'") == [
            (round(result["usage"]["cost_usd"] * 1e9),)
        ]
        assert self.count("answered") == len(self.answered)
        self.command("verify", self.session)


@contextmanager
def caught(fleet, folder, pool, held, runtime=None):
    release = threading.Event()

    def respond(seen, _):
        release.wait(120 * (seen.path == "/held"))
        return 200, {}, b"ok"

    with serving(respond) as outside:
        rules = {"allow": [f"net({outside.place})"], "ask": ["shell(curl */first)"]}
        agent = {"pool": pool, "permissions": rules, "limits": {"budget": 1}, "runtime": runtime or {}}
        project = make_repository(folder, {"tackroom.yaml": json.dumps({"version": 1, "agents": {"coder": agent}})})
        middle = {
            "request": f"curl {outside.url}/held; echo during >> log",
            "command": "echo during >> log; sleep 100",
        }[held]
        steps = f"curl {outside.url}/first; echo before >> log", middle, f"curl {outside.url}/last; echo after >> log"
        model = script(
            project,
            *(reply(each, usage=Usage(1, 200)) for each in (*map(shell, steps), say("Done."))),
            price=Price(0, 1000),
        )
        case = Case(fleet, project, outside, release)
        waiting = case.command("run", "Pay", "--trust", *model, "--json", code=4).json
        case.session, case.answered = waiting["session"], [waiting["pending"][0]["id"]]
        case.command("approve", *case.answered)
        eventually(
            lambda: len(outside.seen) == 2 if held == "request" else case.count("call_started") == 2, "the middle"
        )
        try:
            yield case
        finally:
            release.set()


def settled(case):
    (item,) = case.until("waiting")["pending"]
    assert item["kind"] == "unknown"
    case.answered.append(item["id"])
    case.command("settle", item["id"], "--as", "done")


def test_a_killed_workers_sessions_go_on_from_an_empty_disk_although_the_pool_is_full(fleet, tmp_path):
    first = fleet.worker("--pool", "killed", "--heartbeat", "1s", "--concurrency", "2")
    busy = make_repository(tmp_path / "c/project", {"tackroom.yaml": manifest(pool="killed")})
    begun = f"SELECT id FROM sessions WHERE project = '{busy}'"
    with (
        caught(fleet, tmp_path / "a/project", "killed", "command") as inside,
        caught(fleet, tmp_path / "b/project", "killed", "request") as outside,
    ):
        long = hand_over(busy, "Go", *script(busy, shell("sleep 100"), say("Done.")))
        fleet.worker("--pool", "killed", "--concurrency", "1", "--metrics", address := f"127.0.0.1:{free_port()}")
        eventually(lambda: sql(fleet.url, begun), "the only slot being taken")
        first.kill()
        inside.keeps_its_promises(["/first", "/last"], ["before", "after"])
        settled(outside)
        assert tackroom(busy, "cancel", long, "--json", code=0).json["status"] == "cancelled"
        outside.keeps_its_promises(["/first", "/held", "/last"], ["before", "after"])

    assert "tackroom_worker_takeovers_total 2.0" in httpx2.get(f"http://{address}/metrics", trust_env=False).text


def test_a_frozen_worker_that_was_replaced_writes_nothing_when_it_thaws(fleet, tmp_path):
    frozen = fleet.worker("--pool", "frozen", "--metrics", address := f"127.0.0.1:{free_port()}")
    with caught(fleet, tmp_path / "project", "frozen", "request") as case:
        frozen.send_signal(signal.SIGSTOP)
        fleet.worker("--pool", "frozen")
        case.until("waiting")
        events = case.command("events", case.session).out
        case.release.set()
        frozen.send_signal(signal.SIGCONT)
        metrics = f"http://{address}/metrics"
        eventually(lambda: "tackroom_worker_sessions 0.0" in httpx2.get(metrics, trust_env=False).text, "it giving up")
        assert case.command("events", case.session).out == events
        settled(case)
        case.keeps_its_promises(["/first", "/held", "/last"], ["before", "after"])


def test_sigterm_lets_the_call_end_and_hands_the_session_on(fleet, tmp_path):
    shutdown = fleet.worker("--pool", "leaving")
    with caught(fleet, tmp_path / "project", "leaving", "request") as case:
        shutdown.terminate()
        other = fleet.worker("--pool", "leaving")
        case.release.set()
        assert shutdown.wait(60) == 0
        case.keeps_its_promises(["/first", "/held", "/last"], ["before", "during", "after"])
    assert (other.folder / "tackroom/journal/snapshots").exists()


def activity_events(fleet, session):
    history = fleet.temporal.ask("workflow", "show", "--workflow-id", f"tackroom/{session}") or {}
    kinds = [event["eventType"].removeprefix("EVENT_TYPE_") for event in history.get("events", ())]
    return " ".join(kind.removeprefix("ACTIVITY_TASK_") for kind in kinds if kind.startswith("ACTIVITY_TASK_"))


def has_been_looked_at_again(fleet, session):
    """Whether the attempt after the one that timed out has ended, or is with the session's own worker."""
    described = fleet.temporal.ask("workflow", "describe", "--workflow-id", f"tackroom/{session}") or {}
    states = [activity["state"] for activity in described.get("pendingActivities", ())]
    return "PENDING_ACTIVITY_STATE_STARTED" in states or "TIMED_OUT SCHEDULED STARTED" in activity_events(
        fleet, session
    )


def restart_temporal_so_that_it_retries(fleet, session):
    # A heartbeat that arrives before Temporal's own timer fires would keep the first attempt alive.
    for worker in fleet.workers:
        worker.send_signal(signal.SIGSTOP)
    fleet.temporal.start()
    eventually(lambda: "TIMED_OUT" in activity_events(fleet, session), "Temporal giving the first attempt up")
    for worker in fleet.workers:
        worker.send_signal(signal.SIGCONT)
    eventually(lambda: has_been_looked_at_again(fleet, session), "a worker taking the next attempt")


def test_the_operator_sets_how_seldom_a_session_beats(tmp_path):
    with running_fleet(tmp_path) as fleet:
        fleet.worker("--heartbeat", "10m")
        with caught(fleet, tmp_path / "a/project", "default", "request") as case:
            described = fleet.temporal.ask("workflow", "describe", "--workflow-id", f"tackroom/{case.session}")
            (activity,) = described["pendingActivities"]
            assert activity["activityOptions"]["heartbeatTimeout"] == "3000s"
            case.release.set()
            case.keeps_its_promises(["/first", "/held", "/last"], ["before", "during", "after"])


def test_a_session_whose_workflow_is_lost_goes_on(fleet, tmp_path):
    first = fleet.worker("--pool", "lost")
    with caught(fleet, tmp_path / "project", "lost", "command") as case:
        first.kill()
        assert fleet.temporal.ask("workflow", "terminate", "--workflow-id", f"tackroom/{case.session}") is not None
        fleet.worker("--pool", "lost")
        case.keeps_its_promises(["/first", "/last"], ["before", "after"])


@pytest.mark.parametrize("engine", ["postgres", "temporal"])
def test_an_engine_is_killed_and_starts_again(tmp_path, engine):
    with running_fleet(tmp_path) as fleet:
        for _ in range(2):
            fleet.worker()
        with caught(fleet, tmp_path / "a/project", "default", "request") as case:
            waiting = case.command(
                "run", "Pay", *script(tmp_path / "other", say("Done."), say("Heard.")), "--json"
            ).json
            getattr(fleet, engine).stop()
            if engine == "postgres":
                case.release.set()
            else:
                case.command("send", waiting["session"], "A message that only the database has heard of")
            # Longer than it takes to give a worker up, or to wait for a connection.
            time.sleep(12)
            if engine == "postgres":
                fleet.postgres.start()
            else:
                restart_temporal_so_that_it_retries(fleet, case.session)
                case.release.set()
            case.keeps_its_promises(["/first", "/held", "/last"], ["before", "during", "after"])
            if engine == "temporal":
                asked = f"SELECT 1 FROM sessions WHERE id = '{waiting['session']}' AND status = 'finished'"
                eventually(lambda: sql(fleet.url, asked), "the message being taken up")
