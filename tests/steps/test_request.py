import asyncio

import pytest

from tackroom import Agent, Limits, Price, TextRetracted, UsageError
from tackroom.core.model import Usage
from tackroom.journal import events as e
from tackroom.testing import CutStream, ErrorInReply, Status, StrictServer, call, reply, say
from tests.support.sessions import entries, events, scripted, until

APIS = ["chat", "responses", "anthropic"]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("tackroom.steps.retries.FIRST_BACKOFF", 0.01)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def count(ran):
    def count(n: int) -> str:
        ran.append(n)
        return f"counted {n}"

    return count


@pytest.mark.parametrize("api", APIS)
def test_only_the_request_is_retried_and_a_broken_stream_runs_nothing(api, count, ran):
    faults = {1: CutStream(), 2: ErrorInReply(), 4: Status(500)}
    with StrictServer([call("count", n=1), say("Done.")], faults=faults) as server:
        result = Agent(server.model(api), tools=[count]).run("Go")
    assert (result.status, result.steps, ran, len(server.requests)) == ("finished", 2, [1], 5)


def test_retries_are_bounded_and_the_failed_session_resumes():
    with StrictServer([say("Done.")], faults=dict.fromkeys(range(1, 6), Status(503))) as server:
        agent = Agent(server.model("chat"))
        failed = agent.run("Go")
        assert (failed.status, len(server.requests)) == ("failed", 5)
        assert agent.resume(failed.session).output == "Done."


@pytest.mark.parametrize(("fault", "word"), [(Status(401), "key"), (Status(429, code="insufficient_quota"), "credit")])
def test_a_bad_key_or_no_credit_is_not_retried(fault, word):
    with StrictServer([], faults={1: fault}) as server:
        result = Agent(server.model("chat")).run("Go")
    assert (result.status, len(server.requests)) == ("failed", 1) and word in result.error


async def test_a_wait_that_the_provider_asks_for_is_recorded_and_can_be_cancelled(home):
    with StrictServer([], faults={1: Status(429, headers={"retry-after": "200"})}) as server:
        agent = Agent(server.model("chat"))
        running = asyncio.ensure_future(agent.arun("Go"))
        await until(lambda: server.requests)
        session = (await agent.aget("last")).session
        await until(lambda: events(home, session, e.RequestFailed))
        await agent.acancel(session)
    assert (await running).status == "cancelled"
    assert [failed.retry_in for failed in events(home, session, e.RequestFailed)] == [200]


def test_a_fallback_takes_over_without_the_first_models_reasoning(count):
    replies = [reply(call("count", n=1), reasoning="private"), call("count", n=2), say("Done.")]
    with StrictServer(replies, faults={2: Status(401)}) as first, StrictServer(replies) as second:
        result = Agent(first.model("anthropic"), fallback=[second.model("chat", "spare")], tools=[count]).run("Go")
    assert (result.output, result.model, len(first.requests)) == ("Done.", "openai-chat:spare", 2)
    assert b"private" in first.requests[1].raw and b"private" not in second.requests[0].raw


@pytest.mark.parametrize("api", APIS)
def test_each_request_extends_the_last_also_across_a_resume(api, count):
    replies = [*(reply(call("count", n=n), reasoning=f"thought {n}") for n in range(20)), say("Done.")]
    with StrictServer(replies) as server:
        paused = Agent(server.model(api), tools=[count], limits=Limits(steps=10)).run("Go")
        assert Agent(server.model(api), tools=[count]).resume(paused.session).output == "Done."
    assert server.rejections == [] and b"thought 0" in server.requests[-1].raw
    server.assert_each_request_extends_the_last()


def test_a_prompt_that_is_too_long_pauses_the_session():
    with StrictServer([say("Never.")], context_window=100) as server:
        result = Agent(server.model("chat")).run("word " * 500)
    assert (result.status, result.reason) == ("paused", "context")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("budget", [0.02, 0.3, 2.0])
def test_a_model_that_uses_its_whole_output_cap_stays_within_the_budget_and_can_use_half(api, budget, count):
    billed = []

    def greedy(request):
        cap = next(value for name, value in request.body.items() if name.startswith("max_"))
        billed.append(usage := Usage(len(request.raw) // 3, cap))
        return reply(call("count", n=request.step), usage=usage)

    price = Price(3, 15)
    with StrictServer(greedy) as server:
        result = Agent(server.model(api, price=price), tools=[count], limits=Limits(budget=budget)).run("Go")
    assert (result.status, result.reason) == ("paused", "budget")
    assert result.usage.cost_usd == pytest.approx(sum(map(price.cost, billed)))
    assert budget / 2 <= result.usage.cost_usd <= budget


def test_a_restart_keeps_the_spend_and_a_higher_budget_goes_on(home, count):
    replies = [*(reply(call("count", n=n), usage=Usage(100, 1000)) for n in range(12)), say("Done.")]
    with StrictServer(replies) as server:

        def agent():
            return Agent(server.model("chat", price=Price(0, 100)), tools=[count], limits=Limits(budget=1))

        paused = agent().run("Go")
        assert (paused.reason, paused.steps, agent().resume(paused.session).steps) == ("budget", 10, 10)
        assert [note.topic for note in events(home, paused.session, e.Noted)] == ["wrap_up"]
        richer = Agent(server.model("chat", price=Price(0, 100)), tools=[count], limits=Limits(budget=5))
        assert richer.resume(paused.session, limits=Limits(budget=1)).steps == 10
        assert agent().resume(paused.session, limits=Limits(budget=2)).output == "Done."


async def test_a_request_that_was_lost_counts_at_its_reservation(home):
    with StrictServer([reply(say("Slow."), delay=60)]) as server:
        agent = Agent(server.model("chat", price=Price(3, 15)))
        running = asyncio.ensure_future(agent.arun("Go"))
        await until(lambda: server.requests)
        running.cancel()
        await asyncio.wait([running])
    result = await agent.aget("last")
    (started,) = [entry.event for entry in entries(home, result.session) if isinstance(entry.event, e.RequestStarted)]
    assert (result.status, result.usage.estimated) == ("cancelled", True)
    assert result.usage.cost_usd == pytest.approx(started.reserved) and started.reserved > 0


def test_a_budget_with_an_unpriced_model_is_refused_with_the_way_to_set_a_price():
    with StrictServer([say("Hi.")]) as server:
        with pytest.raises(UsageError, match=r"price: \{input"):
            Agent(server.model("chat"), limits=Limits(budget=1)).run("Go")
        assert server.requests == []
        assert Agent(server.model("chat")).run("Go").usage.cost_usd is None


def test_a_fallback_may_be_another_replica_of_the_same_model():
    with StrictServer([say("First.")], faults={2: Status(401)}) as first, StrictServer([say("Second.")]) as second:
        agent = Agent(first.model("chat"), fallback=[second.model("chat")])
        assert [agent.run("Go").output for _ in range(2)] == ["First.", "Second."]


def test_a_model_object_given_to_one_resume_is_never_guessed_at_by_the_next():
    with StrictServer([say("One.")] * 3) as own, StrictServer([say("Two.")] * 3) as private:
        agent = Agent(own.model("chat"))
        session = agent.run("Go").session
        assert agent.resume(session, "Private", model=private.model("chat")).output == "Two."
        with pytest.raises(UsageError, match="Pass that as model= again"):
            agent.resume(session, "More")
        assert agent.resume(session, "More", model=own.model("chat")).output == "One."


def test_the_cap_is_lowered_for_a_server_that_counts_it_against_an_unknown_window(count):
    too_long = Status(400, "This model's maximum context length is 8192 tokens.")
    with StrictServer([call("count", n=1), say("Done.")], faults={1: too_long}) as server:
        assert Agent(server.model("chat"), tools=[count]).run("Go").output == "Done."
    caps = [next(value for name, value in each.body.items() if name.startswith("max_")) for each in server.requests]
    assert caps == [8192, 2048, 2048]


def test_a_stream_takes_back_the_text_of_a_request_that_broke_off():
    with StrictServer([say("Hello.")], faults={1: CutStream()}) as server:
        seen = list(Agent(server.model("chat")).stream("Go"))
    assert [event for event in seen if isinstance(event, TextRetracted)] == [TextRetracted("Hello.")]


def test_raising_one_limit_leaves_the_others(count):
    agent, _ = scripted(*(call("count", n=n) for n in range(4)), say("Ok."), tools=[count], limits=Limits(steps=2))
    session = agent.run("Go").session
    assert agent.resume(session, limits=Limits(time=500)).steps == 2
    assert agent.resume(session, limits=Limits(steps=200)).output == "Ok."
