import asyncio
from itertools import cycle, islice

import pytest

from tackroom import Agent, Call, Limits, tool
from tackroom.core.messages import UserMessage
from tackroom.testing import StrictServer, call, reply, say, shell
from tests.support.sessions import assert_paired, notes, results, scripted, until


def echo(text: str) -> str:
    return text


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_an_empty_a_cut_off_and_a_refusing_reply_are_never_the_answer(api):
    replies = [reply(), reply(text="The answer is", stop="length"), reply(text="I won't.", stop="refusal"), say("42")]
    with StrictServer(replies) as server:
        agent = Agent(server.model(api))
        refused = agent.run("Go")
        assert (refused.status, refused.reason, refused.output, refused.steps) == ("failed", "refusal", None, 3)
        assert agent.resume(refused.session).output == "42"
    assert server.rejections == []
    assert all(word in server.requests[-1].raw for word in (b"was empty", b"was cut off", b"was a refusal"))


@pytest.mark.parametrize(("pattern", "steps"), [("a", 6), ("ab", 12)])
def test_the_same_calls_with_the_same_results_are_warned_of_and_then_paused(pattern, steps):
    agent, model = scripted(
        *(call("echo", text=text) for text in islice(cycle(pattern), steps)), say("Ok."), tools=[echo]
    )
    result = agent.run("Go")
    assert (result.status, result.reason, result.steps) == ("paused", "stuck", steps)
    assert len(notes(model)) == 1 and isinstance(model.requests[steps // 2].messages[-1], UserMessage)
    assert agent.resume(result.session).output == "Ok."


def test_endless_empty_replies_are_stuck_too():
    assert scripted(*[reply()] * 10)[0].run("Go").reason == "stuck"


def test_similar_edits_and_polling_that_changes_are_not_stuck():
    ticks = iter(range(100))

    def poll() -> int:
        return next(ticks)

    edits = [each for n in range(40) for each in (call("echo", text=f"edit {n}"), call("echo", text="still failing"))]
    agent, model = scripted(*edits, *[call("poll")] * 10, say("Ok."), tools=[echo, poll])
    assert (agent.run("Go").status, notes(model)) == ("finished", [])


def test_a_command_that_changes_files_each_time_is_not_stuck():
    agent, model = scripted(*[shell("echo x >> log")] * 7, say("Ok."), sandbox="bwrap")
    assert (agent.run("Go").status, notes(model)) == ("finished", [])


def test_steps_count_per_message_and_the_model_is_told_when_few_are_left():
    replies = [*(call("echo", text=str(n)) for n in range(5)), say("Ok.")]
    agent, model = scripted(*replies, tools=[echo], limits=Limits(steps=3))
    paused = agent.run("Go")
    assert (paused.status, paused.reason, paused.steps, agent.resume(paused.session).steps) == ("paused", "steps", 3, 3)
    assert "Little is left of this session's steps" in model.requests[2].messages[-1].text
    assert agent.resume(paused.session, "Go on").output == "Ok."


@pytest.mark.parametrize("more", [{"limits": Limits(steps=50)}, {"message": "Go on"}])
def test_the_note_to_finish_is_withdrawn_when_there_is_room_again(more):
    agent, model = scripted(
        *(call("echo", text=str(n)) for n in range(4)), say("Ok."), tools=[echo], limits=Limits(steps=4)
    )
    assert agent.resume(agent.run("Go").session, **more).output == "Ok."
    assert ["need not finish now" in note for note in notes(model)] == [False, True]


def test_the_time_limit_stops_a_command_and_keeps_its_output():
    agent, model = scripted(shell("echo begun; sleep 300"), say("Ok."), sandbox="bwrap", limits=Limits(time=3))
    paused = agent.run("Go")
    assert (paused.status, paused.reason, agent.resume(paused.session).reason) == ("paused", "time", "time")
    assert agent.resume(paused.session, limits=Limits(time="10m")).output == "Ok."
    assert results(model) == ["begun\n[interrupted before it finished]"]


async def test_waiting_for_a_person_takes_no_time():
    agent, _ = scripted(call("echo", text="x"), say("Ok."), tools=[tool(ask=True)(echo)], limits=Limits(time=2))
    (item,) = (await agent.arun("Go")).pending
    await asyncio.sleep(2.1)
    await agent.aapprove(item.id)
    assert (await agent.aresume(item.session)).status == "finished"


async def test_a_message_sent_during_a_call_follows_its_result():
    async def steered(call: Call[None]) -> str:
        assert (await agent.asend(call.session, "Use blue")).status == "running"
        return "painted"

    agent, model = scripted(call("steered"), say("Blue."), tools=[steered])
    await agent.arun("Paint")
    assert [message.text for message in model.requests[-1].messages] == ["Paint", "", "painted", "Use blue"]
    assert_paired(model.requests[-1].messages)


async def test_a_message_sent_during_the_last_reply_is_still_answered():
    agent, model = scripted(reply(text="Red.", delay=1), say("Blue, then."))
    running = asyncio.ensure_future(agent.arun("Paint"))
    await until(lambda: model.requests)
    await agent.asend("last", "Use blue")
    assert (await running).output == "Blue, then."
