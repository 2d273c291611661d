import json
import os
import shutil

from tackroom.testing import call, say, shell, write_script
from tests.support.command import tackroom, warm
from tests.support.repos import git, make_repository, write_files


def test_a_copied_store_goes_on_with_no_file_of_the_first(postgres, tmp_path, home):
    helper = write_script(tmp_path / "helper.json", [shell("echo helped > h"), say("Helped.")])
    steps = (
        call("remember", text="Deploys are on Fridays."),
        call("delegate", agent="helper", task="Help"),
        shell("echo 1 > a"),
    )
    later = shell("touch b"), call("lookup", query="refunds"), say("Done.")
    harness = {"memory": True, "knowledge": ["handbook"], "subagents": ["helper"]}
    coder = {
        "model": write_script(tmp_path / "own.json", [*steps, *later]),
        "harness": harness,
        "permissions": {"ask": ["shell(touch *)"]},
    }
    manifest = {"version": 1, "default_agent": "coder", "agents": {"coder": coder, "helper": {"model": helper}}}
    project = make_repository(tmp_path / "project", {"tackroom.yaml": json.dumps(manifest)})
    docs = write_files(tmp_path / "docs", {"a.md": "Refunds take nine days.\n"})
    shared = {"TACKROOM_DATABASE_URL": postgres.new_database(), "TACKROOM_KNOWLEDGE_KEY": "made-up-" * 3}
    tackroom(
        project, "knowledge", "add", "handbook", docs, "--private", env=shared | {"TACKROOM_DATABASE_URL": ""}, code=0
    )
    done = tackroom(project, "run", "Help", "--agent", "helper", "--trust", "--json", code=0).json
    waiting = tackroom(project, "run", "Go", "--json", env=shared | {"TACKROOM_DATABASE_URL": ""}, code=4).json

    def command(*words, code=0):
        return warm(project, *words, code=code)

    before = tackroom(project, "sessions", "--json").json
    os.environ.update(shared)
    copied = tackroom(project, "store", "copy", "--json", code=0).json
    assert (copied["rows"]["sessions"], copied["memories"], copied["collections"]) == (3, 1, 1)
    assert "already in use" in command("store", "copy", code=2).err
    shutil.rmtree(home)

    assert command("sessions", "--json").json == before
    command("verify", done["session"])
    result = command("approve", waiting["pending"][0]["id"], "--resume", "--json").json
    assert git(project, "diff", "--name-only", "main", result["branch"]).split() == ["a", "b", "h"]
    shown = command("show", result["session"], "--results").out
    assert "nine days" in shown
    recall = write_script(tmp_path / "recall.json", [call("recall", query="deploy"), say("Done.")])
    anew = command("run", "Recall", "--trust", "--model", recall, "--json").json["session"]
    assert "Fridays" in command("show", anew, "--results").out and "Fridays" in command("memory", "list").out

    write_files(docs, {"b.md": "Invoices are monthly.\n"})
    command("knowledge", "add", "handbook")
    shutil.rmtree(home)
    assert "monthly" in command("knowledge", "search", "handbook", "invoices").out
    command("knowledge", "remove", "handbook")
    assert command("knowledge", "list", "--json").json == []
    command("changes", "reject", done["session"])
    assert command("prune", "--older-than", "0.001s", "--json").json["removed"] == [anew, done["session"]]
    assert len(command("cost", "--json").json) == 4
