"""A session with several attempts, killed after each write to its root's journal. The models are scripted."""

import signal
import subprocess
import sys

from tackroom import Agent
from tackroom.journal import events as e
from tackroom.testing import say, shell, write_script
from tests.support.repos import git, make_repository
from tests.support.sessions import events

# Each process makes one write to the root's journal that no process before it has made, and is then killed.
PROGRAM = """
import asyncio, os, signal, sys
from tackroom import Agent
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store

append = Store.append
in_a_call = set()

async def append_and_die(store, state, batch):
    event, last = batch[0][1].event, batch[-1][1].event
    if state.ancestors and isinstance(last, e.CallStarted):
        in_a_call.add(state.id)
    stored = await append(store, state, batch)
    if isinstance(last, e.CallEnded):
        in_a_call.discard(state.id)
    reports = state.tree.children
    asked_again = isinstance(event, e.ChildStopped) and event.report == reports[state.calls[event.call].child]
    at_every_resume = asked_again or isinstance(event, e.Resumed | e.Delegated)
    if stored and not state.ancestors and not at_every_resume:
        # A call that is cut off is undone, and a script would not make it again.
        while in_a_call:
            await asyncio.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    return stored

Store.append = append_and_die
repo, *models = sys.argv[1:]
agent = Agent(models[0], repo=repo, checks=["test -s log"], permissions={"ask": ["shell(touch *)"]})
agent.run("Go", key="k", attempts=3, models=models)
"""


def test_killed_after_every_step_of_the_root_it_delivers_what_it_would_have(tmp_path, home):
    repo = make_repository(tmp_path / "project", {"a": ""})
    replies = (
        [shell("seq 5 >> log"), say("Large.")],
        [shell("echo 1 >> log"), say("Small."), shell("echo 2 >> log"), say("More.")],
        [shell("touch log")],
    )
    models = [write_script(tmp_path / f"{number}.json", each) for number, each in enumerate(replies)]
    agent = Agent(models[0], repo=repo)

    def run_to_the_end():
        kills = 0
        while code := subprocess.run([sys.executable, "-c", PROGRAM, repo, *models]).returncode:
            kills += 1
            assert code == -signal.SIGKILL and kills < 50
        return kills

    assert run_to_the_end() > 10
    result = agent.get("last")
    assert [each.verdict or each.status for each in result.attempts] == ["accepted", "accepted", "stopped"]
    agent.send(result.session, "More")
    assert run_to_the_end() > 5

    result = agent.get("last")
    assert (result.verdict, result.answer, result.pending) == ("accepted", "More.", [])
    assert git(repo, "show", f"{result.branch}:log") == "1\n2"
    assert git(repo, "log", "--format=%s", f"HEAD..{result.branch}") == "Update log\nAdd log"
    assert events(home, result.session, e.Chosen) == [e.Chosen(2)]
    assert [said.text for said in events(home, result.attempts[1].session, e.UserSaid)] == ["Go", "More"]
