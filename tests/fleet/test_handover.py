import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tackroom.core.model import Price, Usage
from tackroom.testing import StrictServer, call, reply, say, shell, write_script
from tests.support.command import eventually, script, start, tackroom
from tests.support.engines import free_port, sql
from tests.support.repos import commit, git, make_repository, set_identity


def manifest(**agent):
    return json.dumps({"version": 1, "agents": {"coder": agent}})


def status_of(folder, session):
    return tackroom(folder, "show", session, "--json").json["status"]


def hand_over(project, *words):
    """Queue a session, and leave nobody following it."""
    with start(project, "run", *words) as command:
        session = next(line for line in command.stdout if "Handed" in line).split("session ")[1].split()[0]
        command.kill()
    return session


def test_run_hands_over_follows_and_fetches_a_branch_that_verifies_and_merges(fleet, tmp_path, home):
    project = make_repository(
        tmp_path / "project", {"a.txt": "one\n", ".gitattributes": "*.bat eol=crlf\n", "b.bat": "x\n"}
    )
    set_identity(project)
    model = script(
        project,
        shell("echo two >> a.txt; git log --oneline | wc -l > commits"),
        say("Done."),
        shell("touch more"),
        say("More."),
    )
    commit(project, {"later": ""})
    ran = tackroom(
        project, "run", "Add a line", *model, "--check", "grep two a.txt", "--ask", "shell(echo *)", "--json", code=4
    )
    session, (item,) = ran.json["session"], ran.json["pending"]
    assert not list(home.glob("work/sessions/*"))
    assert "passed" in tackroom(project, "approve", item["id"], "--resume", code=0).out
    assert git(project, "show", f"tackroom/{session}:a.txt", f"tackroom/{session}:commits") == "one\ntwo\n2"
    assert git(project, "diff", "--name-only", "main", f"tackroom/{session}") == "a.txt\ncommits"

    shutil.rmtree(home)
    git(project, "switch", "-q", f"tackroom/{session}")
    by_hand = commit(project, {"mine": ""})
    git(project, "switch", "-q", "main")
    moved = commit(project, {"moved": ""})
    revised = tackroom(project, "changes", "revise", session, "And more", "--json", code=0).json
    assert (revised["answer"], revised["change"]["state"]) == ("More.", "ready")
    assert git(project, "rev-list", by_hand, moved, f"^tackroom/{session}") == ""
    shutil.rmtree(home)
    assert "+two" in tackroom(project, "changes", "show", session, code=0).out
    tackroom(project, "verify", session, code=0)
    tackroom(project, "changes", "merge", session, code=0)
    assert "approved by" in tackroom(project, "why", "a.txt:2", code=0).out

    shutil.rmtree(home)
    fork = tackroom(project, "fork", session, "--at", "1", "--json", code=0).json["session"]
    eventually(lambda: not sql(fleet.url, "SELECT 1 FROM wakes"), "the wakes being passed on")
    assert status_of(project, fork) == "ready"
    resumed = tackroom(project, "resume", fork, "--effort", "high", "--json", code=0).json
    assert (resumed["changed_files"], resumed["effort"]) == (["a.txt", "commits"], "high")


def test_keys_come_from_the_worker_and_what_it_lacks_is_said(fleet, tmp_path):
    with StrictServer([say("Done.")]) as model:
        providers = {
            name: {"base_url": model.base_url("chat"), "key_env": f"ON_THE_{name.upper()}"}
            for name in ("worker", "client")
        }
        project = make_repository(
            tmp_path / "project", {"tackroom.yaml": json.dumps({"version": 1, "providers": providers})}
        )
        run = "run", "Go", "--trust", "--key", "k", "--model"
        refused = tackroom(project, *run, "client:m", env={"ON_THE_CLIENT": model.key}, code=2)
        assert "On the worker: client:m needs a key. Set ON_THE_CLIENT." in refused.err
        (listed,) = tackroom(project, "sessions", "--repo", ".", "--status", "failed", "--json").json
        assert listed["error"] in refused.err
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda _: tackroom(project, *run, "worker:m", "--json", code=0).json, range(3)))
    assert len({result["session"] for result in results}) == len(model.requests) == 1


def test_a_session_waits_for_its_pool_and_outlives_the_command_that_handed_it_over(fleet, tmp_path):
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest(pool="late"), "a": "1\n"})
    (project / "a").write_text("mine\n")
    model = script(project, shell("cp a b"), say("Done."))
    for way in (signal.SIGINT, "cancel", signal.SIGKILL):
        with start(project, "run", "Go", "--dirty", *model) as command:
            assert "The pool late has no worker" in command.stdout.readline()
            session = next(line for line in command.stdout if "Handed" in line).split("session ")[1].split()[0]
            if way == "cancel":
                assert f"no worker has begun session {session}" in tackroom(project, "show", session, code=0).out
                assert "dropped" in tackroom(project, "cancel", session, code=0).out
            else:
                command.send_signal(way)
    fleet.worker("--pool", "late")
    (result,) = eventually(
        lambda: [
            each for each in tackroom(project, "sessions", "--repo", ".", "--json").json if each["status"] == "finished"
        ],
        "the end",
    )
    tackroom(project, "changes", "apply", result["session"], code=0)
    assert (project / "b").read_text() == "mine\n"


def test_children_timers_batches_and_guests_run_on_workers(fleet, tmp_path):
    helper = write_script(tmp_path / "helper.json", [shell("echo helped > h"), say("Helped.")])
    own = write_script(
        tmp_path / "own.json", [call("delegate", agent="helper", task="Help"), shell("touch late"), say("Done.")]
    )
    agents = {
        "coder": {
            "model": own,
            "harness": {"subagents": ["helper"]},
            "permissions": {"ask": ["shell(touch *)"], "approval_expiry": "1s"},
        },
        "helper": {"model": helper},
        "guest": {"model": "lab:m", "harness": {"guest": {"command": ["sh", "-c", "echo visited > g"]}}},
    }
    keys = {"version": 1, "agents": agents, "providers": {"lab": {"base_url": f"http://127.0.0.1:{free_port()}/v1"}}}
    project = make_repository(tmp_path / "project", {"tackroom.yaml": json.dumps(keys), "rows.csv": "n\n1\n2\n3\n"})
    session = tackroom(project, "run", "Go", "--agent", "coder", "--trust", "--json").json["session"]
    eventually(lambda: status_of(project, session) == "finished", "the request expiring")
    assert "+helped" in tackroom(project, "changes", "show", session).out
    assert tackroom(project, "run", "Go", "--agent", "guest", "--json", code=0).json["changed_files"] == ["g"]
    tackroom(project, "batch", "rows.csv", "--agent", "helper", "--task", "Row {n}", code=0)
    driven = sql(fleet.url, f"SELECT scheduled FROM drivers JOIN sessions ON id = session WHERE project = '{project}'")
    assert driven == [(1,)] * 6


APP = """
from pathlib import Path
from tackroom import Agent, Flow, tool, workflow
from tackroom.testing import ScriptedModel, call, say

@tool(ask=True)
def pay(amount: int) -> str:
    "Pay."
    with Path("paid").open("a") as file:
        print(amount, file=file)
    return "paid"

agent = Agent(ScriptedModel([call("pay", amount=5), say("Paid.")]), name="payer", tools=[pay])

@workflow
async def later(flow: Flow, text: str) -> str:
    await flow.sleep("6s")
    return text.upper()

both = [agent, later]
"""


def test_a_programs_agent_and_workflow_go_on_in_a_worker_that_has_them(fleet, tmp_path):
    (tmp_path / "service.py").write_text(APP)
    fleet.worker("--app", "service:both", cwd=tmp_path)
    begin = "from service import *; r = agent.run('Pay'); print(r.session, r.pending[0].id, later.run('hi').session)"
    paying, item, sleeping = subprocess.check_output([sys.executable, "-c", begin], cwd=tmp_path, text=True).split()
    tackroom(tmp_path, "approve", item, code=0)
    for session in (paying, sleeping):
        eventually(lambda session=session: status_of(tmp_path, session) == "finished", "the worker finishing it")
    assert (tmp_path / "paid").read_text() == "5\n"


def test_a_wrong_address_is_a_clear_error_at_start(fleet, tmp_path):
    project, closed = make_repository(tmp_path / "project", {"a": ""}), f"127.0.0.1:{free_port()}"
    run = ("run", "Go", *script(project, say("Done.")))
    for words, changed, said in (
        (run, {"TACKROOM_TEMPORAL_ADDRESS": closed}, f"Cannot use Temporal at {closed}"),
        (("worker",), {"TEMPORAL_NAMESPACE": "missing"}, "missing is not found"),
        (("worker",), {"TEMPORAL_API_KEY": "made-up"}, "TEMPORAL_TLS"),
        (
            ("worker",),
            {"TACKROOM_DATABASE_URL": f"postgresql://me:hidden@{closed}/db"},
            "Cannot use the database db at 127.0.0.1",
        ),
        (("sessions",), {"TACKROOM_DATABASE_URL": "mysql://me:hidden@db.example.com"}, "is PostgreSQL"),
        (("sessions",), {"TACKROOM_DATABASE_URL": f"postgresql://me:a@hidden@{closed}/db"}, "percent-encoded"),
        (("sessions",), {"TACKROOM_DATABASE_URL": ""}, "also needs PostgreSQL"),
        (("serve", "--port", "0"), {"TACKROOM_SECRET_KEY": ""}, "need one key"),
    ):
        done = tackroom(project, *words, env=changed)
        assert done.code and said in done.err and "hidden" not in done.err, done.err


def test_two_repositories_at_one_path_and_a_deepened_clone_share_nothing(fleet, tmp_path, home):
    look = shell("git cat-file --batch-all-objects --batch | grep -c private > seen; git log --oneline | wc -l >> seen")
    model, place = script(tmp_path / "x", look, say("Done.")), tmp_path / "workspace"
    theirs = make_repository(tmp_path / "theirs", {"a": "private\n"})
    commit(theirs, {"b": ""})

    def seen(*flags):
        shutil.rmtree(home, ignore_errors=True)
        result = tackroom(place, "run", "Look", *model, *flags, "--json").json
        return git(place, "show", f"{result['branch']}:seen").split() if result["branch"] else result

    git(tmp_path, "clone", "-q", "--depth", "1", f"file://{theirs}", place)
    tackroom(place, "approve", seen("--ask", "shell")["pending"][0]["id"], "--always=project", code=0)
    assert seen("--ask", "shell") == ["1", "1"]
    git(place, "fetch", "-q", "--unshallow")
    assert seen() == ["1", "2"]
    shutil.rmtree(place)
    make_repository(place, {"c": ""})
    assert seen("--ask", "shell")["status"] == "waiting"
    assert seen() == ["0", "1"]


def test_a_budget_binds_the_rows_of_a_batch_on_the_workers(fleet, tmp_path):
    project = make_repository(tmp_path / "project", {"rows.csv": "n\n1\n2\n3\n4\n"})
    model = script(project, reply(say("Done."), usage=Usage(1, 200)), price=Price(0, 1000))
    assert tackroom(project, "batch", "rows.csv", "--task", "{n}", *model, "--budget", "0.5", "--concurrency", "1").code
    assert sum(each["cost_usd"] for each in tackroom(project, "cost", "--repo", ".", "--json").json) == 0.4


def test_a_worker_has_the_tags_and_the_submodules_also_after_an_update(fleet, tmp_path):
    project = make_repository(tmp_path / "project", {"a.txt": "one\n"})
    library = make_repository(tmp_path / "library", {"lib.c": "first\n"})
    set_identity(project)
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(project, "commit", "-qm", "Add a submodule")
    git(project, "tag", "-a", "v1", "-m", "One")
    look = shell("git describe --abbrev=0 >>seen; cat lib/lib.c >>seen")
    model = script(project, look, say("Done."), look, say("Done."))
    check = 'test "$(tail -1 seen)" = "$(cat lib/lib.c)"'
    session = tackroom(project, "run", "Look", *model, "--check", check, "--json", code=0).json["session"]
    commit(project / "lib", {"lib.c": "second\n"})
    git(project, "commit", "-qam", "Move the submodule")
    git(project, "tag", "-a", "v2", "-m", "Two")
    tackroom(project, "changes", "revise", session, "Look again", code=0)
    assert git(project, "show", f"tackroom/{session}:seen").split() == ["v1", "first", "v2", "second"]
