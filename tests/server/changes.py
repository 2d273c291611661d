"""A served project whose scripted sessions each do a task of their own. Its check is that what is used is defined."""

from tackroom.testing import say, shell
from tests.review.team import CHECK, FILES
from tests.support.serving import script_text

# How a scripted agent resolves a conflict between two additions.
KEEP_BOTH = r"sed -i '/^[<|=>]\{7\}/d' list.txt"
RENAME = "sed -i s/greet/welcome/ lib.txt"
CALL = "echo 'use greet' >> caller.txt"
MEND_CALL = "sed -i s/greet/welcome/ caller.txt"


def project_with(server, files=None, check=CHECK, **tasks):
    """Each task is a list of shell commands. Its agent runs one in each turn, and then answers."""
    scripts = {}
    for name, commands in tasks.items():
        replies = [each for command in commands for each in (shell(command), say(f"Do the {name} task."))]
        scripts[f"{name}.json"] = script_text(*replies)
    every_file = FILES | {"list.txt": "first\n"} | scripts | (files or {})
    return server.project(say("Done."), agent={"contract": {"checks": [check]}}, files=every_file)


def finished(client, project, *tasks):
    """Run the tasks side by side, and give their sessions."""
    sessions = [client.start(project, task, model=f"scripted:{task}.json") for task in tasks]
    assert [client.at_rest(session)["verdict"] for session in sessions] == ["accepted"] * len(tasks)
    return sessions


def status_of(client, session):
    return client.get(f"/changes/{session}")["status"]


def events_of(client, session):
    """Each event's kind and data."""
    return [(entry["kind"], entry["data"]) for kind, _, entry in client.events(session) if kind == "entry"]
