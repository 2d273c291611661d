"""Fills PLACE with what a user of this version may have stored. `scripts/make-fixtures` runs it there."""

import json
import runpy
import shutil
import signal
from pathlib import Path

from tackroom import Price
from tackroom.testing import call, reply, say, shell, write_script
from tests.compatibility.stored.place import HOME, PLACE, PROJECT
from tests.support.command import start, warm, workspace_has
from tests.support.connectors import small_server
from tests.support.repos import git, make_repository, set_identity, write_files
from tests.support.serving import running_server

# A request that expired would be another test in each year.
PATIENT = {"approval_expiry": "36500d"}
AGENTS = {
    "coder": {
        "harness": {
            "tools": ["shell", "read", "write", "edit", "sql"],
            "memory": True,
            "knowledge": ["handbook", "contracts"],
            "subagents": ["helper"],
        },
        "permissions": {"ask": ["shell(seq *)", "edit(PRICES)"], "deny": "shell(rm *)"} | PATIENT,
        "limits": {"budget": 1},
        "contract": {"checks": "sh calc.sh"},
    },
    "helper": {"model": "scripted:../helper.json", "permissions": PATIENT},
    "pricer": {"harness": {"subagents": ["careful"]}, "permissions": PATIENT},
    "careful": {"model": "scripted:../careful.json", "permissions": {"ask": "edit(TAXES)"} | PATIENT},
    "clerk": {"harness": {"connectors": "tickets"}},
}


def script(name, *replies):
    return write_script(PLACE / f"{name}.json", replies, price=Price(1, 1))


def make_project():
    script("helper", call("write", path="NOTES", content="Written by a child.\n"), say("Noted."))
    script("careful", call("write", path="TAXES", content="20%\n"), say("Taxed."))
    manifest = {"version": 1, "default_agent": "coder", "agents": AGENTS}
    manifest["connectors"] = {"tickets": small_server(PLACE / "server", "search")}
    files = {"calc.sh": "echo $((2 - 3))\n", "tackroom.yaml": json.dumps(manifest, indent=1)}
    set_identity(make_repository(PROJECT, files, "--template="))
    write_files(PLACE, {"pages/refunds.md": "Refunds take a week.\n", "deals/lamps.md": "Lamps come on Mondays.\n"})
    warm(PROJECT, "knowledge", "add", "handbook", PLACE / "pages")
    warm(PROJECT, "knowledge", "add", "contracts", PLACE / "deals", "--private")
    warm(PROJECT, "trust", "--yes")
    warm(PROJECT, "connectors", "tools")


def run(key, *replies, agent="coder", code):
    flags = ("--key", key, "--agent", agent, "--model", script(key, *replies), "--json")
    return warm(PROJECT, "run", f"Do the job that is called {key}", *flags, code=code).json


def finished_and_recorded():
    waiting = run(
        "finished",
        reply(call("edit", path="calc.sh", old="2 - 3", new="2 + 3"), shell("rm calc.sh"), reasoning="It subtracts."),
        # Its output is long enough to be kept as a blob.
        reply(shell("seq 3000; echo 'LIMIT=99  # café' >> calc.sh"), text="A limit is needed."),
        reply(call("delegate", agent="helper", task="Take notes"), call("remember", text="Sums are in calc.sh.")),
        say("It adds now."),
        say("Nothing more."),
        code=4,
    )
    warm(PROJECT, "approve", waiting["pending"][0]["id"], "--by", "ops", "--always=project", "--resume")
    session = waiting["session"]
    git(PROJECT, "bundle", "create", PLACE / "record.bundle", f"tackroom/{session}", f"refs/tackroom/records/{session}")
    (PLACE / "record.jsonl").write_text(warm(PROJECT, "export", session).out)


def unfinished():
    table = call("sql", query="CREATE TABLE prices (item); INSERT INTO prices VALUES ('lamp')")
    before = reply(shell("echo Begun > LOG"), table)
    after = reply(call("sql", query="SELECT item FROM prices"), call("lookup", query="lamps"), shell("seq 1"))
    run("waiting", before, call("write", path="PRICES", content="lamp 40\n"), after, say("Priced."), code=4)
    run("parent", call("delegate", agent="careful", task="Add the taxes"), say("Done."), agent="pricer", code=4)

    model = script("interrupted", shell("echo Kept > LOG"), shell("touch HALF; sleep 600"), say("Went on."))
    driver = start(PROJECT, "run", "Be cut off", "--key", "interrupted", "--model", model)
    workspace_has(HOME, "HALF")
    driver.send_signal(signal.SIGKILL)
    driver.communicate()


def of_a_program():
    program = runpy.run_path(shutil.copy(Path(__file__).with_name("program.py"), PLACE))
    assert program["complaint"].run("7", key="workflow").reason == "approval"
    assert program["teller"].run("Pay order 7", key="unknown").reason == "unknown"


def served():
    secrets = {"TRACKER_TOKEN": {"env": "TRACKER_TOKEN", "hosts": ["tracker.example.com"]}}
    agent = {"runtime": {"secrets": ["TRACKER_TOKEN"]}, "permissions": {"ask": "shell(echo *)"} | PATIENT}
    with running_server(PLACE) as server:
        replies = shell("echo Served > SERVED"), say("Done.")
        project = server.project(*replies, name="team", agent=agent, top={"secrets": secrets}, price=Price(1, 1))
        server.admin.put("/projects/team/secrets/TRACKER_TOKEN", value="a made-up token")
        starter = server.person(("operator", "team"), name="ci", kind="service")
        assert starter.run(project, key="served")["status"] == "waiting"
    shutil.rmtree(project.clone)
    shutil.rmtree(project.source / "hooks")
    server.log.unlink()


if __name__ == "__main__":
    for part in (make_project, finished_and_recorded, unfinished, of_a_program, served):
        part()
    (PLACE / "sessions.json").write_text(warm(PROJECT, "sessions", "--json").out)
    # As a backup has it.
    for disposable in ("work", "projects"):
        shutil.rmtree(HOME / disposable)
