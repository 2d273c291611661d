import asyncio
from itertools import repeat

import pytest

from tackroom import Agent, Limits
from tackroom.core.errors import ModelError
from tackroom.journal import events as e
from tackroom.record.formatting import Countdown
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.service import StartRequest
from tackroom.steps import retries
from tackroom.steps.retries import RetryPolicy
from tackroom.testing import say
from tests.support.backends import Faulty
from tests.support.sessions import events

REPAIR = ModelError("Left out.", "transient", repaired=True)
BROKEN = ModelError("Broken.", "transient")


def limited(seconds=None, fault="rate_limit", billable=False):
    return ModelError("Slow down.", fault, retry_after=seconds, billable=billable)


def delays(errors, has_fallback=False):
    retries = RetryPolicy(has_fallback=has_fallback)
    found = []
    for error in errors:
        if (delay := retries.delay_after(error)) is None:
            break
        found.append(delay)
        assert len(found) < 1000
    return found


@pytest.mark.parametrize("fault", ["rate_limit", "overloaded"])
def test_with_no_delay_given_the_backoff_grows_and_adds_up_to_ten_minutes(fault):
    waits = delays(repeat(limited(fault=fault)))
    assert sum(waits) == pytest.approx(600, abs=0.1)
    assert waits[:7] == sorted(waits[:7]) and waits[0] <= 0.5 and 45 <= max(waits) <= 60
    assert waits != delays(repeat(limited(fault=fault)))


def test_the_providers_delay_is_kept_to_and_one_of_zero_does_not_spin():
    assert delays(repeat(limited(11.054))) == [11.054] * 54
    assert delays([limited(3600)]) == []
    waits = delays(repeat(limited(0)))
    assert waits[0] > 0.3 and len(waits) < 130


def test_a_model_with_a_fallback_waits_seconds():
    assert sum(delays(repeat(limited()), has_fallback=True)) == pytest.approx(15, abs=0.1)
    assert delays([limited(60)], has_fallback=True) == []


@pytest.mark.parametrize("error", [BROKEN, limited(fault="overloaded", billable=True)])
def test_other_faults_and_any_that_cost_money_get_four_retries(error):
    assert len(delays(repeat(error))) == 4


def test_repairs_and_rate_limits_use_up_no_retry_and_endless_repairs_end():
    waits = delays([*[REPAIR] * 5, *[limited()] * 6, *[BROKEN] * 5])
    assert (waits[:5], len(waits)) == ([0] * 5, 15)
    assert len(delays(repeat(REPAIR))) == 10


def test_a_session_outlasts_many_refusals_on_its_last_model(monkeypatch):
    monkeypatch.setattr(retries, "LONGEST_BACKOFF", 0.001)
    first = Faulty([], [limited(60)], name="scripted:first")
    last = Faulty([say("Done.")], [limited(), limited(fault="overloaded")] * 10)
    result = Agent(first, fallback=[last]).run("Go")
    assert (result.output, first.attempts, last.attempts) == ("Done.", 1, 21)


def test_the_time_limit_ends_a_wait():
    result = Agent(Faulty([], [limited(590)]), limits=Limits(time=0.3)).run("Go")
    assert (result.status, result.reason) == ("paused", "time")


async def test_a_process_that_is_leaving_ends_a_wait_and_another_goes_on(home):
    agent = Agent(Faulty([say("Done.")], [limited(590)]))
    failures = []

    def on_entry(entry, state):
        if isinstance(entry.event, e.RequestFailed):
            asyncio.get_running_loop().call_later(0.05, failures.append, entry)

    watch = RunCallbacks(on_entry, cancel_with_task=False, is_shutting_down=lambda: bool(failures))
    running = asyncio.ensure_future(agent._binding.service.start(StartRequest(user_message("Go")), watch))
    await asyncio.wait([running])
    left = await agent.aget("last")
    assert running.cancelled() and left.status == "interrupted"
    assert len(events(home, left.session, e.RequestStarted)) == 1
    assert (await agent.aresume(left.session)).output == "Done."


def test_a_countdown_runs_from_the_failure_until_the_next_attempt():
    countdown = Countdown()
    countdown.see(e.Entry(1, 100.0, e.RequestFailed("Slow down.", 0, retry_in=30), ""))
    assert [countdown.seconds_left(now) for now in (50, 100, 110.5, 140)] == [30, 30, 20, 0]
    countdown.see(e.Entry(2, 105.0, e.Stopped("cancelled"), ""))
    assert countdown.seconds_left(110) == 0
