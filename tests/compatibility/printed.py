"""The surface that only shows when commands run: their exit codes, and the shape of what `--json` prints."""

import json
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tackroom import Price
from tackroom.testing import call, reply, say, shell, write_script
from tests.compatibility.declared import RESULT_FIELDS
from tests.support.command import warm, workspace_has
from tests.support.connectors import list_tools, small_server
from tests.support.repos import git, make_repository, set_identity, write_files

NOT_RUN = {
    # Each needs a service, or never ends.
    *("store copy", "store upgrade", "connectors login", "connectors logout", "worker", "serve"),
    *("sign-in", "triggers list", "triggers run"),
    # Each prints the result object, which `approve`, `changes merge`, `resume` and `show` pin.
    *("deny", "answer", "settle", "changes apply", "changes reject", "changes revise", "demo"),
    *("changes update", "changes reopen"),
}
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
# The keys of these are data: a tool's arguments, sessions' ids, a JSON Schema. An event's data has a pin of its own.
_OPAQUE = ("arguments", "kept", "parameters", "data")


def shape(name, value, found):
    found[name] |= {_TYPES[type(value)]} if value is not None else set()
    if isinstance(value, list):
        for item in value:
            shape(f"{name} []", item, found)
    elif isinstance(value, dict) and name.rpartition(" ")[2] not in _OPAQUE:
        is_result = value.keys() >= RESULT_FIELDS
        found[name] |= {"a result"} if is_result else set()
        for key, item in value.items():
            shape(f"result {key}" if is_result and key in RESULT_FIELDS else f"{name} {key}", item, found)
    return found


def printed(folder):
    """`folder` is empty, and so is the environment's TACKROOM_HOME."""
    found, project = defaultdict(set), _project(folder)

    def see(name, *words, lines=False):
        """The name is the command, and after a comma the case."""
        done = warm(project, *name.partition(",")[0].split(), "--json", *words, code=None)
        values = [json.loads(line) for line in done.out.splitlines()] if lines else [done.json]
        found[name].add(f"exits {done.code}")
        for value in values:
            shape(name, value, found)
        return values[-1]

    _setting_up(see, folder)
    _one_change(see, folder, project)
    _other_endings(see, folder)
    _upkeep(see)
    return dict(found)


def _project(folder):
    agents = {
        "coder": {
            "harness": {"memory": True},
            "permissions": {"ask": "shell(echo *)", "deny": "shell(rm *)"},
            "contract": {"checks": "test -f NOTES"},
        },
        "clerk": {"harness": {"connectors": "tickets"}},
    }
    manifest = {"version": 1, "default_agent": "coder", "agents": agents}
    manifest["connectors"] = {"tickets": small_server(folder / "server", "search")}
    project = make_repository(folder / "project", {"tackroom.yaml": json.dumps(manifest)})
    set_identity(project)
    git(folder, "init", "-q", "--bare", "remote.git")
    git(project, "remote", "add", "origin", folder / "remote.git")
    return project


def _setting_up(see, folder):
    see("init", "--repo", make_repository(folder / "new", {"README": ""}))
    see("validate")
    see("trust", "--yes")
    see("policy check", "shell", '{"command": "rm x"}')
    see("policy diff")
    see("guests")
    see("doctor")
    see("connectors tools")
    list_tools(folder / "server", "search", "close")
    see("connectors diff", "tickets")
    see("connectors accept", "tickets", "--yes")
    see("connectors list")
    write_files(folder / "pages", {"refunds.md": "Refunds take a week.", "logo.bin": b"\0"})
    see("knowledge add", "handbook", folder / "pages")
    see("knowledge search", "handbook", "refunds")
    see("knowledge list")
    see("knowledge remove", "handbook")
    model = {"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": 1, "output_mtok": 2}}
    (folder / "prices.json").write_text(json.dumps([{"id": "openai", "models": [model]}]))
    see("prices update", "--from", folder / "prices.json")


def _one_change(see, folder, project):
    first = reply(shell("rm x"), call("remember", text="Notes go in NOTES."), shell("echo Noted > NOTES"), text="So.")
    model = write_script(folder / "script.json", [first, say("Done.")], price=Price(1, 1))
    waiting = see("run, waiting", "Take notes", "--model", model, "--key", "notes")
    see("pending")
    see("approve", waiting["pending"][0]["id"], "--always=project")
    see("resume, accepted", session := waiting["session"])
    see("policy standing")
    for name in ("sessions", "changes list", "cost"):
        see(name)
    for name in ("show", "replay", "verify", "changes show", "changes check", "changes checkout", "changes merge"):
        see(name, session)
    see("show, context", session, "--context")
    see("events", session, lines=True)
    see("changes push", session, "--no-pr")
    see("why", "NOTES:1")
    (folder / "cut.jsonl").write_text(warm(project, "export", session).out[:-20])
    see("verify, damaged", folder / "cut.jsonl")
    see("fork", session, "--at", 1)


def _other_endings(see, folder):
    def model(name, *replies):
        return "--model", write_script(folder / f"{name}.json", replies)

    see("run, bad usage", "Take notes", "--no-such-flag")
    see("show, no such session", "nothing")
    task = ("Look", "--check", "false", "--max-steps", 1, *model("look", call("recall"), *[say("Done.")] * 3))
    session = see("run, paused", *task)["session"]
    see("send", session, "Go on")
    see("resume, rejected", session, "--max-steps", 9)
    see("resume, failed", session, "Again")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(see, "run, cancelled", "Wait", *model("wait", shell("touch BEGUN; sleep 60")))
        workspace_has(Path(os.environ["TACKROOM_HOME"]), "BEGUN")
        see("cancel", "last")
        running.result()
    write_files(folder, {"rows.csv": "name\nlamp\n", "cases.yaml": json.dumps({"cases": [{"name": "a", "task": "b"}]})})
    see("batch", folder / "rows.csv", "--task", "Look", *model("done", say("Done.")))
    see("eval", folder / "cases.yaml", *model("done", say("Done.")))


def _upkeep(see):
    (memory,) = see("memory list")
    see("memory edit", memory["id"], "Notes are short.")
    see("memory export")
    see("memory forget", memory["id"])
    see("prune", "--older-than", "0", "--dry-run")
