"""Upgrades a fleet from a release, as docs/guides/operations.md says to. `scripts/fleet-upgrade` runs it.

The engines, the servers, the workers and the sandboxes are real, and the models are scripted. Each session makes
requests to a counter outside and writes lines to a file, so an effect that is lost or doubled shows.

One of the release's workers is frozen and cut off from the database during the upgrade, and then comes back.
"""

import argparse
import asyncio
import json
import lzma
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from temporalio.client import Client as Temporal

from tackroom.testing import say, shell, write_script
from tests.support import environment
from tests.support.command import TACKROOM, eventually
from tests.support.engines import running_fleet, sql
from tests.support.repos import git, make_repository, set_identity
from tests.support.servers import serving
from tests.support.serving import Server

# Each has a pool of its own name. `behind` waits in `drained`'s pool for a slot, and `unserved` has no worker.
STATES = ("finished", "approval", "expiring", "drained", "behind", "killed", "frozen", "unserved")
POOLS = {state: state for state in STATES} | {"behind": "drained"}
FRONT_ENDS = ("client", "server")
TIMER_SECONDS = 100
APP = f"""
from pathlib import Path
from tackroom import Flow, workflow

def note(word: str) -> None:
    "Write a word down."
    with Path("slept").open("a") as file:
        print(word, file=file)

@workflow
async def sleeper(flow: Flow, text: str) -> str:
    await flow.call(note, "before")
    await flow.sleep("{TIMER_SECONDS}s")
    await flow.call(note, "after")
    return text.upper()
"""


class Upgrade:
    def __init__(self, folder, fleet, outside, release):
        self.folder, self.fleet, self.outside, self.release = folder, fleet, outside, release
        self.environment = environment.clean_environment(folder) | fleet.variables
        self.program = str(release / "tackroom")
        # By front end and state.
        self.sessions = {}

    def command(self, *words, code=0):
        done = subprocess.run(
            [self.program, *words], cwd=self.project, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == code, (words, done)
        return done.stdout if code == 0 else done.stderr

    def worker(self, *pools, flags=()):
        named = [word for pool in pools for word in ("--pool", pool)]
        return self.fleet.worker(*named, *flags, command=self.program, cwd=self.folder)

    def agent(self, front_end, state):
        name = f"{front_end}-{state}"
        url = f"{self.outside.url}/{name}"
        middle = {"drained": f"curl -s {url}/held", "killed": "sleep 600", "frozen": "sleep 600"}.get(state, "true")
        steps = (
            f"curl -s {url}/first; echo first >> log",
            f"echo middle >> log; {middle}",
            f"curl -s {url}/last; echo last >> log",
        )
        rules = {"allow": [f"net({self.outside.place})"]}
        if state in ("approval", "expiring"):
            rules["ask"] = ["shell(echo middle *)"]
        if state == "expiring":
            rules["approval_expiry"] = f"{TIMER_SECONDS}s"
        script = self.folder / f"{name}.json"
        write_script(script, [*map(shell, steps), say("Done.")])
        keys = {"model": f"scripted:{script}", "pool": POOLS[state], "permissions": rules}
        return keys | {"contract": {"checks": ["grep -q last log"]}}, script.read_text()

    def set_up_the_release(self):
        agents = {state: self.agent("client", state)[0] for state in STATES}
        manifest = {"tackroom.yaml": json.dumps({"version": 1, "agents": agents})}
        self.project = make_repository(self.folder / "project", manifest)
        set_identity(self.project)
        (self.folder / "server").mkdir()
        self.server = Server(self.folder / "server", env=self.fleet.variables)
        self.server.command = self.program
        self.server.start()
        self.server.claim()
        served = {state: self.agent("server", state) for state in STATES}
        agents = {state: keys | {"model": f"scripted:{state}.json"} for state, (keys, _) in served.items()}
        scripts = {f"{state}.json": script for state, (_, script) in served.items()}
        self.served = self.server.project(say("Unused."), top={"agents": agents}, files=scripts)
        (self.folder / "app.py").write_text(APP)

    def start(self, state):
        self.sessions["server", state] = self.server.admin.start(self.served, f"Be {state}", agent=state)
        words = [self.program, "run", f"Be {state}", "--agent", state, "--trust"]
        options = {"cwd": self.project, "env": self.environment, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, **options) as client:
            handed = next(line for line in client.stdout if "Handed" in line)
            client.kill()
        self.sessions["client", state] = handed.split("session ")[1].split()[0]

    def status(self, session):
        found = sql(self.fleet.url, f"SELECT status FROM sessions WHERE id = '{session}'")
        return found[0][0] if found else "queued"

    def until(self, state, status):
        for front_end in FRONT_ENDS:
            session = self.sessions[front_end, state]
            eventually(lambda session=session: self.status(session) == status, f"{front_end}-{state} being {status}")

    def until_in_the_middle(self, state):
        for front_end in FRONT_ENDS:
            calls = f"""SELECT COUNT(*) FROM events WHERE session = '{self.sessions[front_end, state]}'
                AND body LIKE '%"kind":"call_started"%'"""
            eventually(lambda calls=calls: sql(self.fleet.url, calls) == [(2,)], f"{front_end}-{state}'s second call")

    def fill(self):
        """Bring a session of each front end into each state."""
        self.idle = self.worker("finished", "approval", "expiring", flags=("--app", "app:sleeper"))
        self.drained = self.worker("drained", flags=("--concurrency", "2"))
        self.killed, self.frozen = self.worker("killed"), self.worker("frozen")
        for state in STATES:
            print(f"starting the sessions that will be {state}")
            self.start(state)
            if state in ("drained", "killed", "frozen"):
                self.until_in_the_middle(state)
        begin = [self.release / "python", "-c", "from app import *; print(sleeper.run('hi').session)"]
        self.sleeper = subprocess.check_output(begin, cwd=self.folder, env=self.environment, text=True).strip()
        assert self.status(self.sleeper) == "waiting"
        for state, status in (("finished", "finished"), ("approval", "waiting"), ("expiring", "waiting")):
            self.until(state, status)

    def stop_and_migrate(self, let_go):
        self.program = TACKROOM
        assert "store upgrade" in self.command("sessions", code=1)
        assert "Stop each, and upgrade again" in self.command("store", "upgrade", code=1)
        assert self.server.stop() == 0
        self.killed.kill()
        self.frozen.send_signal(signal.SIGSTOP)
        for worker in (self.idle, self.drained):
            worker.terminate()
        # The requests end while the worker drains.
        time.sleep(2)
        let_go.set()
        assert [worker.wait(60) for worker in (self.idle, self.drained)] == [0, 0]
        assert ": 1, from" in self.command("store", "upgrade", code=1)
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        sql(self.fleet.url, f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        self.before = {key: self.status(session) for key, session in self.sessions.items()}
        assert self.status(self.sleeper) == self.before["client", "expiring"] == "waiting", "a timer fired too soon"
        print(self.command("store", "upgrade").strip())

    def go_on(self):
        listed = {each["session"] for each in json.loads(self.command("sessions", "--search", "be", "--json"))}
        assert listed == set(self.sessions.values())
        events = sql(self.fleet.url, "SELECT COUNT(*) FROM events")
        # Until Temporal has given it up. Sooner, it would keep its sessions until their commands end.
        time.sleep(12)
        self.frozen.send_signal(signal.SIGCONT)
        # Long enough for it to connect again, and to be given its sessions by Temporal.
        time.sleep(15)
        assert sql(self.fleet.url, "SELECT COUNT(*) FROM events") == events, "the release's worker wrote an event"
        self.server.command = self.program
        self.server.start()
        self.worker(*dict.fromkeys(POOLS.values()), flags=("--app", "app:sleeper"))
        for state in ("drained", "behind", "killed", "frozen", "unserved"):
            self.until(state, "finished")
        self.frozen.kill()
        for item in json.loads(self.command("pending", "--json")):
            if item["session"] == self.sessions["client", "approval"]:
                self.command("approve", item["id"])
        self.server.admin.approve(self.server.admin.get(f"/sessions/{self.sessions['server', 'approval']}"))
        deadline = time.monotonic() + 2 * TIMER_SECONDS
        while unfinished := [
            each for each in (*self.sessions.values(), self.sleeper) if self.status(each) != "finished"
        ]:
            assert time.monotonic() < deadline, unfinished
            time.sleep(1)

    def check(self):
        requests = Counter()
        for (front_end, state), session in self.sessions.items():
            # A command that was cut off is put back, and one whose approval expired never runs.
            lines = ["first", "last"] if state in ("killed", "frozen", "expiring") else ["first", "middle", "last"]
            paths = ["first", "held", "last"] if state == "drained" else ["first", "last"]
            requests.update(f"/{front_end}-{state}/{path}" for path in paths)
            assert json.loads(self.command("show", session, "--json"))["verdict"] == "accepted"
            patch = self.server.admin.get(f"/changes/{session}")["diff"] if front_end == "server" else None
            patch = patch or self.command("changes", "show", session, "--patch")
            assert [line[1:] for line in patch.rpartition("@@\n")[2].splitlines()] == lines, (front_end, state, patch)
            self.command("verify", session)
            print(f"{front_end:7}{state:9} was {self.before[front_end, state]:9} finished once, and verifies")
        assert Counter(seen.path for seen in self.outside.seen) == requests
        assert (self.folder / "slept").read_text().split() == ["before", "after"]
        self.command("verify", self.sleeper)
        print("program sleeping was waiting   finished once, and verifies")
        self.command("changes", "merge", self.sessions["client", "finished"])
        self.server.admin.merge(self.sessions["server", "finished"])
        assert git(self.project, "show", "main:log") == self.served.read("log") == "first\nmiddle\nlast"
        assert self.server.admin.get("/audit/chain")["intact"]

    async def histories(self):
        client = await Temporal.connect(self.fleet.temporal.address)
        found = []
        async for run in client.list_workflows():
            history = await client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
            found.append((run, history))
        return found

    async def wake_the_sleeper(self):
        """Give its history timers that a signal has cancelled."""
        client = await Temporal.connect(self.fleet.temporal.address)
        handle = client.get_workflow_handle(f"tackroom/{self.sleeper}")
        for _ in range(3):
            await asyncio.sleep(1)
            await handle.signal("wake")

    def record(self, file):
        histories = [history.to_json_dict() for _, history in asyncio.run(self.histories())]
        text = json.dumps(histories).replace(f"@{socket.gethostname()}", "@worker.example.com")
        assert str(self.folder) not in text and str(self.release.parent) not in text
        file.write_bytes(lzma.compress(text.encode()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="The folder with the release's `tackroom` and `python`.")
    parser.add_argument("--record", type=Path, metavar="FILE")
    asked = parser.parse_args()
    let_go = threading.Event()

    def respond(seen, _):
        let_go.wait(600 * seen.path.endswith("/held"))
        return 200, {}, b"ok"

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        fleet = stack.enter_context(running_fleet(folder))
        upgrade = Upgrade(folder, fleet, stack.enter_context(serving(respond)), asked.release)
        stack.callback(let_go.set)
        upgrade.set_up_the_release()
        stack.callback(lambda: upgrade.server.stop())
        try:
            upgrade.fill()
            asyncio.run(upgrade.wake_the_sleeper())
            upgrade.stop_and_migrate(let_go)
            if asked.record:
                upgrade.record(asked.record)
            upgrade.go_on()
            upgrade.check()
        except AssertionError:
            print({key: upgrade.status(session) for key, session in upgrade.sessions.items()})
            for log in (*folder.glob("worker*/log"), upgrade.server.log):
                print(f"The end of {log.relative_to(folder)}:", log.read_text()[-800:], sep="\n")
            raise
        endings = Counter(run.status.name for run, _ in asyncio.run(upgrade.histories()))
        print(f"Nothing was lost. Temporal's workflows: {dict(endings)}")


if __name__ == "__main__":
    main()
