"""Promise 1: killed anywhere, a session repeats no effect, loses no approval and forgets no spend."""

import os
import random
import signal
import time
from collections import Counter
from dataclasses import replace

import pytest

from tackroom.api.threads import blocking
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store
from tackroom.runtime import safe_files
from tackroom.sessions.records.lookup import verify_named
from tackroom.testing import StrictServer
from tests.crash import fine_points, scenario, workflow_scenario
from tests.support.forking import PROCESSES
from tests.support.repos import git, make_repository
from tests.support.sessions import events

SHARDS = 4
RANDOM_KILLS = int(os.environ.get("TACKROOM_TEST_KILLS", "20"))
SEED = int(os.environ.get("TACKROOM_TEST_SEED", "20261225"))


class Trial:
    kind = scenario.Process

    def __init__(self, folder, server, *, overlay=False, **options):
        self.folder, self.server = folder, server
        self.environment = {**os.environ, **({"TACKROOM_WORKSPACE": "overlay"} if overlay else {})}
        self.plan = scenario.Plan(folder, scenario.priced(server), **options)
        self.prepare()
        server.requests.clear()

    def prepare(self):
        make_repository(self.folder / "project", {"README": "orders\n"})

    def live(self, *, die_at=None, kill_after=None):
        """Run one process, and say whether it was killed."""
        process = PROCESSES.Process(
            target=scenario.main, args=(self.kind, replace(self.plan, die_at=die_at), self.environment)
        )
        process.start()
        process.join(kill_after)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), "the session did not end accepted"
        if process.exitcode and self.plan.power_cuts:
            self.cut_power()
        return process.exitcode != 0

    def cut_power(self):
        journal = self.folder / "home/journal"
        for path in journal.glob("journal.sqlite*"):
            path.unlink()
        if (self.folder / "on-disk").exists():
            (journal / "journal.sqlite").write_bytes((self.folder / "on-disk").read_bytes())
        safe_files.remove(self.folder / "home/work")

    def points(self):
        return (self.folder / "points").read_text().splitlines()

    def verify_world(self, journal):
        happened = Counter(scenario.world(self.folder))
        count = Counter(line.split()[0] for line in happened.elements())
        assert (count["email-a"], count["email-b"], count["pay"]) == (1, 1, 1), "an effect was repeated or lost"
        assert len([line for line in happened if line.startswith("charge")]) == 1, "an idempotency key changed"
        assert count["confirmed"] <= 1, "a confirmed approval was asked for again"
        assert [event.by for event in journal if isinstance(event, e.Answered) and event.answer == "approved"] == [
            "ops"
        ]

    def verify(self):
        project = self.folder / "project"
        (branch,) = git(project, "branch", "--list", "tackroom/*", "--format=%(refname:short)").split()
        self.verify_world(journal := events(self.folder / "home", session := branch.split("/")[1]))
        assert blocking(verify_named(Store(self.folder / "home"), session, project)).commits
        assert git(project, "show", f"{branch}:log") == "one\ntwo", "a sandboxed write was repeated or lost"
        assert git(project, "rev-list", "--count", f"main..{branch}") == "1"
        ended = [event.call for event in journal if isinstance(event, e.CallEnded)]
        assert len(ended) == len(set(ended))
        reserved = sum(isinstance(event, e.RequestStarted) for event in journal)
        # A process that dies while it sends leaves the server a piece of a request.
        whole = [request for request in self.server.requests if request.body]
        assert reserved >= len(whole), "a request was made that the ledger does not know"
        assert len(self.server.rejections) == len(self.server.requests) - len(whole), self.server.rejections
        self.server.requests[:], self.server.rejections[:] = whole, []
        self.server.assert_each_request_extends_the_last()


class WorkflowTrial(Trial):
    kind = workflow_scenario.Process

    def prepare(self):
        self.folder.mkdir()

    def verify(self):
        store = Store(self.folder / "home")
        root, child = (session for (session,) in store.database.query("SELECT id FROM sessions ORDER BY number"))
        self.verify_world(journal := events(store.home, root))
        assert len([event for event in journal if isinstance(event, e.Asked) and event.kind == "timer"]) == 1
        assert len(events(store.home, child, e.Replied)) == 1


@pytest.fixture
def server():
    with StrictServer(scenario.scripted_reply) as started:
        yield started


@pytest.fixture
def points(tmp_path, server):
    """Every place to die, in the order in which an undisturbed run passes them."""
    trial = Trial(tmp_path / "undisturbed", server)
    assert not trial.live()
    trial.verify()
    return trial.points()


def kill_at(folder, server, number, kind=Trial, **options):
    trial = kind(folder / str(number), server, **options)
    assert trial.live(die_at=number)
    assert not trial.live()
    trial.verify()


@pytest.mark.parametrize("power_cuts", [False, True], ids=["process dies", "power is cut"])
@pytest.mark.parametrize("shard", range(SHARDS))
def test_a_kill_on_either_side_of_every_append_and_every_effect(tmp_path, server, points, power_cuts, shard):
    assert {"after pay", "before email-a", "before Saved+CallEnded", "after Answered", "before Published"} <= {*points}
    # So each point is tried once on a copy of the project, and once on an overlay.
    overlay = power_cuts == (shard % 2 == 0)
    for number in range(1 + shard, len(points) + 1, SHARDS):
        kill_at(tmp_path, server, number, power_cuts=power_cuts, overlay=overlay)


@pytest.mark.parametrize("power_cuts", [False, True], ids=["process dies", "power is cut"])
def test_a_workflow_killed_on_either_side_of_every_append_and_every_effect(tmp_path, server, power_cuts):
    undisturbed = WorkflowTrial(tmp_path / "undisturbed", server)
    assert not undisturbed.live()
    assert {"after pay", "after CallDecided+Asked", "before Delegated", "before Returned"} <= {*undisturbed.points()}
    for number in range(1, len(undisturbed.points()) + 1):
        kill_at(tmp_path, server, number, WorkflowTrial, power_cuts=power_cuts)


@pytest.mark.parametrize(
    ("sabotage", "place", "complaint"),
    [
        ("no sync before an effect", "after pay", "an effect was repeated"),
        ("an outside effect is run again", "after pay", "an effect was repeated"),
        ("no sync before an answer is confirmed", "after confirmed", "a confirmed approval was asked for again"),
        ("no sync before a request", "before Replied", "the ledger does not know"),
    ],
)
def test_the_proof_fails_when_a_sync_or_a_guard_is_taken_out(tmp_path, server, points, sabotage, place, complaint):
    with pytest.raises(AssertionError, match=complaint):
        kill_at(tmp_path, server, points.index(place) + 1, power_cuts=True, sabotage=sabotage)


class RandomTrial(Trial):
    kind = fine_points.Process


def pick(points, seed):
    """Each point draws its own number, so neither the order of the points nor a new one changes the others' draws."""
    return min(points, key=lambda point: random.Random(f"{seed} {point}").random())


@pytest.mark.parametrize("overlay", [False, True], ids=["copy", "overlay"])
@pytest.mark.timeout(60 + RANDOM_KILLS * 10)
def test_kills_at_random_points(tmp_path, server, request, overlay):
    # pytest shows what was printed with any failure.
    print(f"The seed is {SEED}. To kill at the same points again:")
    print(f"TACKROOM_TEST_SEED={SEED} TACKROOM_TEST_KILLS={RANDOM_KILLS} scripts/test '{request.node.nodeid}'")
    undisturbed = RandomTrial(tmp_path / "undisturbed", server, overlay=overlay)
    assert not undisturbed.live()
    undisturbed.verify()
    points = undisturbed.points()
    kinds = {"started git update-ref #1", "wrote to the sandbox #1", "wrote to the model #1", "before os.rename #1"}
    assert kinds <= {*points}
    kills = 0
    sessions = 0
    while kills < RANDOM_KILLS // 2:
        sessions += 1
        trial = RandomTrial(tmp_path / f"session-{sessions}", server, overlay=overlay, power_cuts=sessions % 2 == 0)
        for life in range(4):
            if not trial.live(die_at=pick(points, f"{SEED} {sessions} {life}")):
                break
            kills += 1
            print(f"session {sessions} was killed at: {trial.points()[-1]}")
        else:
            assert not trial.live()
        trial.verify()
        safe_files.remove(trial.folder)


def test_kills_by_the_clock(tmp_path, server):
    """These cannot be replayed. They can land where there is no point, such as inside a commit or a file's write."""
    began = time.monotonic()
    Trial(tmp_path / "undisturbed", server).live()
    lifetime = time.monotonic() - began
    moments = random.Random(SEED)
    kills = 0
    sessions = 0
    while kills < RANDOM_KILLS // 2:
        sessions += 1
        trial = Trial(tmp_path / f"session-{sessions}", server, overlay=sessions % 3 == 1, power_cuts=sessions % 2 == 0)
        for _ in range(4):
            if not trial.live(kill_after=moments.uniform(0, lifetime)):
                break
            kills += 1
        else:
            assert not trial.live()
        trial.verify()
        safe_files.remove(trial.folder)
