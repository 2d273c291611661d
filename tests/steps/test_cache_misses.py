from itertools import count

import pytest

from tackroom import Agent
from tackroom.core.model import Usage
from tackroom.journal import events as e
from tackroom.journal.state import conversation
from tackroom.testing import call, reply, say
from tests.support.backends import Faulty
from tests.support.sessions import events

NUMBERS = count()


def note(n: int) -> str:
    return str(n)


def step(cached, tokens=5000, estimated=False, ends=False):
    usage = Usage(tokens, 10, cached_tokens=cached, estimated=estimated)
    return reply(say("Done.") if ends else call("note", n=next(NUMBERS)), usage=usage)


def agent_of(*steps, cache_minimum=1024):
    return Agent(Faulty(steps, cache_minimum=cache_minimum), tools=[note])


def test_three_misses_in_a_row_warn_once_and_a_hit_withdraws_it(home):
    agent = agent_of(*(step(2400) for _ in range(6)), step(0, ends=True), step(2500, ends=True))
    result = agent.run("Go")
    (warning,) = result.warnings
    assert "missed 3 times in a row: 2,400 of the last request's 5,000" in warning
    assert agent.resume(result.session, "More").warnings == []
    assert [bool(each.text) for each in events(home, result.session, e.Warned)] == [True, False]


@pytest.mark.parametrize(
    ("steps", "cache_minimum"),
    [
        ([step(cached) for cached in (0, 0, 0, 4900, 0, 0, 4900, 0)], 1024),
        ([step(0) for _ in range(6)], None),
        ([step(0, tokens=1000) for _ in range(6)], 1024),
        ([step(0, estimated=True) for _ in range(6)], 1024),
    ],
)
def test_nothing_is_said_where_a_miss_is_normal(home, steps, cache_minimum):
    result = agent_of(*steps, step(0, ends=True), cache_minimum=cache_minimum).run("Go")
    assert (result.status, events(home, result.session, e.Warned)) == ("finished", [])


@pytest.mark.parametrize("between", ["nothing", "effort", "prompt", "time"])
def test_misses_count_across_messages_unless_the_cache_could_not_hold(between, monkeypatch):
    model = Faulty([step(0), step(0, ends=True), step(0), step(0, ends=True)], cache_minimum=1024)
    session = Agent(model, tools=[note]).run("Go").session
    if between == "time":
        monkeypatch.setattr(conversation, "CACHE_LIFETIME", 0)
    agent = Agent(model, tools=[note], instructions="Be brief." if between == "prompt" else "")
    result = agent.resume(session, "More", effort="low" if between == "effort" else None)
    assert bool(result.warnings) == (between == "nothing")
