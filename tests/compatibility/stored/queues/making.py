"""Made the two fixtures beside this file: stores of format 3, with work of each kind in both of its queues.

It runs on the code that wrote that format, and on no later one: from the root of a checkout of 0.1.0, with that
checkout's Python. The fixtures never change.
"""

import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, os.getcwd())

from tackroom.testing import say, shell, write_script
from tests.compatibility.stored.place import HOME, PLACE, PROJECT, run_in_place
from tests.support.command import TACKROOM, eventually, start
from tests.support.engines import program, running_fleet, sql
from tests.support.repos import make_repository, set_identity
from tests.support.serving import Server

HERE = Path(__file__).parent
SESSIONS = PLACE / "sessions.json"
# A request that expired would be another test in each year.
PATIENT = {"approval_expiry": "36500d"}


def command(*words):
    done = subprocess.run([TACKROOM, *words, "--json"], cwd=PROJECT, capture_output=True, text=True)
    return json.loads(done.stdout or "{}")


def fill_the_servers_queue():
    server = Server(PLACE, "--concurrency", "1")
    server.start()
    server.claim()
    admin = server.admin
    work = shell("echo one >> LOG"), shell("echo two >> LOG"), say("Done.")
    plain = server.project(*work, name="plain")
    asking = server.project(*work, name="asking", agent={"permissions": {"ask": "shell(echo one *)"} | PATIENT})
    broken = server.project(*work, name="broken", agent={"runtime": {"setup": ["test -e MENDED"]}})
    slow = server.project(shell("sleep 600"), say("Went on."), name="slow")
    starter = server.person(("operator", "*"), name="ci", kind="service")

    def occupy():
        session = admin.start(slow)
        next(data for _, _, data in admin.events(session) if data.get("kind") == "call_started")
        return session

    made = {"failed": admin.run(broken)["session"], "resumed": admin.run(plain, steps=1)["session"]}
    waiting = starter.run(asking)
    blocker = occupy()
    made["paused start"] = starter.start(plain)
    server.revoke(starter, "operator")
    admin.approve(waiting)
    made["paused"] = waiting["session"]
    admin.post(f"/sessions/{blocker}/cancel")
    assert [admin.at_rest(made[name])["reason"] for name in ("paused", "paused start")] == ["revoked"] * 2

    made["begun"] = occupy()
    made["queued"] = admin.start(plain, "Do it, with \0 and é", key="k")
    made["cancelled"] = admin.start(plain)
    admin.post(f"/sessions/{made['cancelled']}/cancel")
    admin.post(f"/sessions/{made['resumed']}/resume", steps=10)
    server.stop(signal.SIGKILL)
    leave_as_if_killed_just_after_its_first_event(made["begun"])
    for project in (plain, asking, broken, slow):
        shutil.rmtree(project.clone)
        shutil.rmtree(project.source / "hooks")
    server.log.unlink()
    SESSIONS.write_text(json.dumps(made))


def leave_as_if_killed_just_after_its_first_event(session):
    """Format 3 removed a start from its queue one transaction later. No test can time a kill between the two."""
    import asyncio

    from tackroom.journal.store import Store

    from tackroom.control import roster
    from tackroom.control.plane import Plane
    from tackroom.journal.events import UserSaid
    from tackroom.journal.log import Journal

    store = Store(HOME)
    state = asyncio.run(Journal.open(store, session)).state
    asyncio.run(roster.promise(Plane(store, None, ""), session, roster.Todo(state.config, UserSaid("Do it"))))
    store.close()


def fill_the_fleets_queue(temporal):
    url = os.environ["TACKROOM_DATABASE_URL"]
    keyless = {"keyless": {"base_url": "https://models.example.com/v1", "key_env": "NOT_ON_THE_WORKER"}}
    manifest = {"version": 1, "providers": keyless, "agents": {"coder": {"pool": "late"}}}
    set_identity(make_repository(PROJECT, {"tackroom.yaml": json.dumps(manifest), "a": "1\n"}, "--template="))
    model = write_script(PLACE / "script.json", [shell("cp a b"), shell("cp a c"), say("Done.")])
    assert command("store", "copy")["rows"]["served"]
    os.environ["TACKROOM_TEMPORAL_ADDRESS"] = temporal
    with subprocess.Popen([TACKROOM, "worker", "--pool", "late"], stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        command("run", "Go", "--trust", "--model", "keyless:m", "--key", "refused")
        paused = command("run", "Go", "--model", model, "--max-steps", "1")["session"]
        worker.terminate()
    (PROJECT / "a").write_text("uncommitted\n")
    submitted = (
        ("resume", paused, "Go on, café", "--max-steps", "10", "--check", "test -e c"),
        ("run", "Go", "--model", model, "--dirty", "--key", "k"),
    )
    for count, words in enumerate(submitted, start=2):
        with start(PROJECT, *words) as client:
            eventually(lambda count=count: len(sql(url, "SELECT 1 FROM orders")) == count, "the order")
            client.kill()
    ((refused,),) = sql(url, "SELECT session FROM orders WHERE failure IS NOT NULL")
    ((keyed,),) = sql(url, f"SELECT session FROM orders WHERE failure IS NULL AND session <> '{paused}'")
    made = {"fleet refused": refused, "fleet resumed": paused, "fleet queued": keyed}
    SESSIONS.write_text(json.dumps(json.loads(SESSIONS.read_text()) | made))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)


def make(folder, fleet):
    for arguments, database in ((("server",), None), (("fleet", fleet.temporal.address), fleet.url)):
        if (done := run_in_place(folder, __file__, *arguments, database=database)).returncode:
            sys.exit(done.stdout)
    for disposable in ("work", "projects"):
        shutil.rmtree(folder / HOME.name / disposable)
    dump = subprocess.run([program("pg_dump"), "--no-owner", fleet.url], capture_output=True, check=True).stdout
    (HERE / "database.sql.xz").write_bytes(lzma.compress(dump))
    with tarfile.open(HERE / "store.tar.xz", "w:xz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)


match sys.argv[1:]:
    case ["server"]:
        fill_the_servers_queue()
    case ["fleet", address]:
        fill_the_fleets_queue(address)
    case _:
        with tempfile.TemporaryDirectory() as place, tempfile.TemporaryDirectory() as engines:
            with running_fleet(Path(engines)) as running:
                make(Path(place), running)
