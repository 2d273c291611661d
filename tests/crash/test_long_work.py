"""A real `tackroom run`, killed in a compaction and among its children. The model's far end is scripted."""

import json
import os
import re
import signal
from collections import Counter
from itertools import pairwise

from tackroom.journal import events as e
from tackroom.testing import StrictServer, call, reply, say, shell
from tests.support.command import eventually, start, tackroom
from tests.support.repos import git, make_repository
from tests.support.sessions import events, tool_results

MANIFEST = """
version: 1
default_agent: coder
providers:
  lab: {{base_url: {url}, key_env: LAB_KEY, context_window: 8192, max_output: 1024, price: {{input: 1, output: 1}}}}
agents:
  coder:
    model: lab:scripted
    limits: {{steps: 600, budget: 10}}
    harness: {{subagents: [{subagents}]}}
  worker:
"""


def project_for(server, folder, subagents="", **files):
    os.environ["LAB_KEY"] = server.key
    manifest = MANIFEST.format(url=server.base_url("chat"), subagents=subagents)
    return make_repository(folder / "project", {"tackroom.yaml": manifest, **files})


def test_500_steps_in_an_8k_window_finish_through_a_kill_in_a_compaction(tmp_path, home):
    summaries = []

    def play(request):
        if not request.body.get("tools"):
            summaries.append(request)
            if len(summaries) == 5:
                process.send_signal(signal.SIGKILL)
            return say("I have been reading the file.")
        step = max(map(int, re.findall(r"Step (\d+)\.", request.raw.decode())), default=0) + 1
        action = shell(f"echo {step} >> log") if step % 50 == 1 else call("read", path="text", offset=step, limit=12)
        return say("Done.") if step == 500 else reply(action, text=f"Step {step}. I read on, and take note of it.")

    with StrictServer(play, context_window=8192) as server:
        project = project_for(server, tmp_path, text="".join(f"line {n}: {'word ' * 12}\n" for n in range(600)))
        process = start(project, "run", "Read it all, and never use tabs.", "--trust")
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        result = tackroom(project, "resume", "last", "--json", code=0).json
    assert (result["steps"], server.rejections) == (500, []) and result["usage"]["estimated"]
    assert git(project, "show", f"{result['branch']}:log").split() == [str(step) for step in range(1, 500, 50)]
    assert "never use tabs" in server.requests[-1].body["messages"][1]["content"]

    journal = events(home, result["session"], e.Replied | e.Cleared | e.Summarised)
    compacted = [
        not isinstance(before, e.Replied) for before, event in pairwise(journal) if isinstance(event, e.Replied)
    ]
    steps = [request.raw[: request.raw.rindex(b"],")] for request in server.requests if request.body.get("tools")]
    assert [not request.startswith(last) for last, request in pairwise(steps)] == compacted
    assert 10 < sum(compacted) < 100


def test_eight_parallel_children_survive_a_kill_of_their_parent_and_none_starts_twice(tmp_path, home):
    def play(request):
        task, done = request.body["messages"][1]["content"], [r for r in tool_results(request) if "undone" not in r[2]]
        if task == "Share it out":
            return say("Done.") if done else reply(*(call("delegate", agent="worker", task=f"f{n}") for n in range(8)))
        # Two finish before the kill. The rest are in the middle of a command.
        pause = "" if task < "f2" or killed else "; touch paused; sleep 300"
        return [shell(f"echo one >> {task}"), shell(f"echo two >> {task}{pause}"), say(f"Made {task}.")][len(done)]

    killed = False
    with StrictServer(play) as server:
        project = project_for(server, tmp_path, "worker")
        process = start(project, "run", "Share it out", "--trust")
        eventually(lambda: len(list(home.glob("work/sessions/*/files/paused"))) == 6, "six children at work at once")
        process.kill()
        process.communicate()
        killed = True
        result = tackroom(project, "resume", "last", "--json", code=0).json
    assert [each[2].split("\n")[0] for each in tool_results(server.requests[-1])] == [f"Made f{n}." for n in range(8)]
    assert [git(project, "show", f"{result['branch']}:f{n}") for n in range(8)] == ["one\ntwo"] * 8
    assert result["changed_files"] == [f"f{n}" for n in range(8)] and len(result["children"]) == 8
    openings = Counter(json.dumps(request.body["messages"][1:]) for request in server.requests if request.step == 1)
    assert list(openings.values()) == [1] * 9
