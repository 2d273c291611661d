"""Turns that outlive their readers, and what a conversation has said."""

import asyncio
import subprocess
import sys
import threading
from contextlib import aclosing, closing
from dataclasses import replace

import pytest
from pydantic import BaseModel

from tackroom import (
    Agent,
    CallEnded,
    CallStarted,
    Ended,
    Limits,
    PartialOutput,
    Price,
    ReasoningDelta,
    SessionBusy,
    TextDelta,
    TextRetracted,
    UsageError,
    Waiting,
    tool,
)
from tackroom.api.streaming import reader
from tackroom.core.errors import ModelError
from tackroom.core.messages import Text, ToolCall
from tackroom.journal import delta_writer
from tackroom.journal.storage.deltas import Delta
from tackroom.sessions.opening import open_store
from tackroom.testing import ScriptedModel, call, reply, say
from tests.support.sessions import Puppet, on_store, scripted, until


@tool(ask=True)
def refund() -> str:
    return "Paid."


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(delta_writer, "BATCH_SECONDS", 0.001)
    monkeypatch.setattr(reader, "TAKEOVER_SECONDS", 0.05)


def screen(events):
    """What a reader of these events shows: the text that stands, all the reasoning, and the calls."""
    text, reasoning, calls = "", "", []
    for event in events:
        match event:
            case TextDelta(more):
                text += more
            case TextRetracted(withdrawn):
                assert text.endswith(withdrawn)
                text = text.removesuffix(withdrawn)
            case ReasoningDelta(more):
                reasoning += more
            case CallStarted() | CallEnded():
                calls.append(type(event).__name__)
    return text, reasoning, calls


async def read(turn, after=None):
    return [event async for event in turn.aevents(after)]


async def read_until(turn, text, after=None):
    events = []
    async with aclosing(turn.aevents(after)) as stream:
        while not screen(events)[0].endswith(text):
            events.append(await anext(stream))
    return events


async def test_from_any_cursor_nothing_is_missed_or_doubled(new_store):
    # Each reply that is retracted stays open until the live reader has shown it.
    shown = {text: asyncio.Event() for text in ("Lost words", "Rude answer", "  All done")}
    model = Puppet(
        [
            ("think", "Hm"),
            ("think", "m. "),
            "Lost ",
            "words",
            shown["Lost words"],
            ModelError("cut", "transient", repaired=True),
        ],
        [("think", "So. "), "I will ", "pay 😀", ". ", [Text("I will pay 😀. "), ToolCall("refund", "{}")]],
        ["Rude ", "answer", shown["Rude answer"], [Text("Rude answer")]],
        ["  All ", "done", shown["  All done"], [Text("All done.")]],
    )
    settings = {"tools": [refund], "checks": [lambda answer: "Rude" not in answer]}
    here, there = on_store(new_store(), model, **settings), on_store(new_store(), model, **settings)
    turn = await here.session("thread").astart("Refund")
    elsewhere = await there.session("thread").aturn()
    live, flaky = [], []

    async def read_live():
        async for event in turn.aevents(live[-1].cursor if live else None):
            live.append(event)
            for text, gate in shown.items():
                if screen(live)[0].endswith(text):
                    gate.set()

    async def drop_after_each_event():
        while True:
            async with aclosing(elsewhere.aevents(flaky[-1].cursor if flaky else None)) as stream:
                flaky.append(await anext(stream))
            if isinstance(flaky[-1], Ended):
                return

    await asyncio.gather(read_live(), drop_after_each_event())
    assert [type(event) for event in live[-2:]] == [type(event) for event in flaky[-2:]] == [Waiting, Ended]
    await there.aapprove(live[-2].pending[0].id)
    await asyncio.gather(read_live(), drop_after_each_event())

    whole = ("I will pay 😀. All done.", "Hmm. So. ", ["CallStarted", "CallEnded"])
    assert screen(live) == screen(flaky) == screen(await read(elsewhere)) == whole
    assert [event for event in live if isinstance(event, TextRetracted)] == [
        TextRetracted("Lost words"),
        TextRetracted("Rude answer", "rejected"),
        TextRetracted("  All done"),
    ]
    for count, event in enumerate(live, start=1):
        assert screen(live[:count] + await read(elsewhere, event.cursor)) == whole


@pytest.mark.slow
async def test_each_watcher_hears_of_its_own_session_through_one_listener_for_them_all(postgres, home):
    url = postgres.new_database()
    with closing(open_store(home, url)) as here, closing(open_store(home, url)) as there:
        here.database.poll_seconds = 600
        for request in (1, 2):
            with here.watching("one"), here.watching("two") as news:
                assert len(here.database.presence._listeners) == 1
                await asyncio.to_thread(here.database.presence.connect, 60)
                await there.deltas.add("two", request, [Delta("text", 2, "Hi")])
                await news()
            assert here.database.presence._listeners == []


async def test_readers_that_drop_cost_nothing_and_cancel_nothing():
    gate = asyncio.Event()
    model = Puppet([gate, [Text("Here it is.")]])
    model.info = ScriptedModel([], price=Price(10, 500)).info
    turn = await Agent(model, limits=Limits(budget=1)).astart("Hello")
    for _ in range(3):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(read(turn), 0.01)
    gate.set()
    result = await turn.aresult()
    assert (result.status, result.output, result.usage.cost_usd) == ("finished", "Here it is.", 0.00051)


async def test_a_cancel_from_another_process_retracts_the_unfinished_reply(new_store):
    model = Puppet(["Half a ", asyncio.Event()], ["Next.", [Text("Next.")]])
    chat = on_store(new_store(), model).session("thread")
    turn = await chat.astart("Hello")
    elsewhere = await on_store(new_store(), model).aturn(turn.session)
    seen = await read_until(elsewhere, "Half a ")
    with pytest.raises(SessionBusy):
        await chat.astart("Again")
    assert (await elsewhere.acancel()).status == "cancelled"
    retraction, ended = await read(elsewhere, seen[-1].cursor)
    assert (retraction, ended.result.status) == (TextRetracted("Half a "), "cancelled")

    later = await chat.astart("Again")
    assert (await turn.acancel()).status == "cancelled"
    assert (await later.aresult()).output == "Next."
    assert screen(await read(turn, ended.cursor))[0] == "Next."


PROGRAM = """
import time
from tackroom import Agent
from tackroom.testing import ScriptedModel, reply
print(Agent(ScriptedModel([reply(text="One two three", pace=60)])).session("thread").start("Count").session, flush=True)
time.sleep(60)
"""


async def test_a_reader_takes_over_from_a_process_that_is_killed_in_mid_reply():
    with subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE, text=True) as process:
        try:
            turn = await scripted(say("Uno dos tres"))[0].aturn(process.stdout.readline().strip())
            seen = await read_until(turn, "One")
        finally:
            process.kill()
    *rest, ended = await read(turn, seen[-1].cursor)
    assert (rest, ended.result.status) == ([TextRetracted("One"), TextDelta("Uno dos tres")], "finished")


async def test_a_drain_lets_a_reply_and_a_call_end_and_the_next_process_loses_nothing():
    gate, sent = asyncio.Event(), []

    async def send_mail() -> str:
        sent.append("mail")
        await gate.wait()
        return "Sent."

    model = Puppet(["One ", gate, [Text("One moment."), ToolCall("send_mail", "{}")]], [[Text("Done.")]])
    model.info = ScriptedModel([], price=Price(10, 500)).info
    first, second, third = (Agent(model, tools=[send_mail]) for _ in range(3))

    async def drain(agent):
        draining = asyncio.create_task(agent.adrain())
        await asyncio.sleep(0)
        gate.set()
        await draining
        gate.clear()

    turn = await first.astart("Mail me")
    await read_until(turn, "One ")
    attached = asyncio.create_task(turn.aresult())
    await drain(first)
    assert ((await attached).status, sent) == ("interrupted", [])

    worker = asyncio.create_task(second.awork(forever=True))
    await until(lambda: sent)
    await drain(second)
    assert (worker.result(), len(model.requests)) == ([], 1)

    await third.adrain()
    *events, ended = await read(await third.aturn(turn.session))
    assert screen(events) == ("One moment.Done.", "", ["CallStarted", "CallEnded"])
    assert (ended.result.status, ended.result.usage.cost_usd, sent) == ("finished", 0.00102, ["mail"])


async def test_a_drain_gives_up_on_a_step_that_takes_too_long(caplog):
    agent = Agent(Puppet(["Half a ", asyncio.Event()]))
    turn = await agent.astart("Hello")
    await read_until(turn, "Half a ")
    await agent.adrain(0.01)
    assert "1 run" in caplog.text
    assert (await turn.acancel()).status == "cancelled"


async def test_a_call_that_runs_again_after_a_crash_starts_once_for_a_reader():
    tries = []

    @tool(ask=True, idempotent=True)
    async def pay() -> str:
        tries.append(asyncio.Event())
        if len(tries) == 1:
            await tries[0].wait()
        return "Paid."

    agent, _ = scripted(call("pay"), say("Ok."), tools=[pay])
    waiting = await agent.arun("Pay")
    await agent.aapprove(waiting.pending[0].id)
    worker = asyncio.create_task(agent.awork())
    await until(lambda: tries)
    worker.cancel()
    await asyncio.wait([worker])
    assert (screen(await read(await agent.aturn(waiting.session)))[2], len(tries)) == (["CallStarted", "CallEnded"], 2)


def test_a_turn_outlives_the_thread_that_started_it():
    agent, model = scripted(reply(say("Done."), delay=0.1))
    thread = threading.Thread(target=lambda: agent.session("thread").start("Go"))
    thread.start()
    thread.join()
    assert (list(agent.session("thread").turn().events())[:-1], len(model.requests)) == ([TextDelta("Done.")], 1)


async def test_a_reader_that_cannot_go_on_with_a_turn_ends_and_says_why():
    agent, _ = scripted(call("refund"), say("Ok."), tools=[refund])
    waiting = await (await agent.astart("Refund", deps="alice")).aresult()
    await agent.aapprove(waiting.pending[0].id)
    left = await (await agent.aturn(waiting.session)).aresult()
    assert left.status == "ready" and "waits for its own deps" in left.warnings[0]
    assert (await (await agent.aturn(waiting.session, deps="alice")).aresult()).status == "finished"


async def test_a_message_that_is_sent_again_under_its_id_is_added_once():
    gate = asyncio.Event()
    chat = Agent(Puppet([gate, [Text("First.")]], [[Text("Second.")]])).session()
    turns = await asyncio.gather(chat.astart("Hi", id="a"), chat.astart("Hi", id="a"))
    gate.set()
    assert [(await turn.aresult()).output for turn in turns] == ["First."] * 2
    await chat.arun("More", id="b")
    assert (await chat.arun("Hi", id="a")).output == "First."
    assert (await (await chat.astart("Hi", id="a")).aresult()).output == "First."
    assert [message.text for message in await chat.amessages()] == ["Hi", "First.", "More", "Second."]


async def test_a_wrong_cursor_is_refused():
    agent, _ = scripted(say("Ok."))
    turn, other = await agent.astart("Hi"), await agent.astart("Hi")
    for cursor in ("7", other.cursor, f"{turn.session}:999:0:0"):
        with pytest.raises(UsageError, match="cursor"):
            await read(turn, cursor)
    await asyncio.gather(turn.aresult(), other.aresult())


class Verdict(BaseModel):
    stars: int
    why: str


async def test_a_typed_answer_streams_in_part_and_one_that_fails_its_schema_is_retracted():
    wrong, right = '{"stars": "many"}', '```json\n{"stars": 4, "why": "Very good"}\n```'
    agent, _ = scripted(say(wrong), reply(text=right, pace=0.001), output=Verdict)
    chat = agent.session()
    events = [event async for event in chat.astream("Rate it")]
    assert TextRetracted(wrong, "rejected") in events and screen(events)[0] == right
    assert [(event.data, event.output) for event in events if isinstance(event, PartialOutput)] == [
        ({"stars": "many"}, None),
        ({}, None),
        ({"stars": 4}, None),
        ({"stars": 4, "why": "Very"}, Verdict(stars=4, why="Very")),
        ({"stars": 4, "why": "Very good"}, Verdict(stars=4, why="Very good")),
    ]
    assert [message.output for message in await chat.amessages()] == [None, Verdict(stars=4, why="Very good")]


async def test_the_last_partial_output_of_a_long_answer_is_all_of_it():
    whole = Verdict(stars=4, why="Good. " * 1000 + "Really")
    text = whole.model_dump_json()
    agent = Agent(Puppet([text[:-8], text[-8:], [Text(text)]]), output=Verdict)
    events = [event async for event in agent.astream("Rate it")]
    assert [event.output for event in events if isinstance(event, PartialOutput)][-1] == whole


def test_a_message_while_something_waits_is_queued_and_the_history_stays_valid():
    earlier = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
    agent, _ = scripted(call("refund"), say("Paid, and noted."), tools=[refund])
    chat = agent.session(history=earlier)
    assert (chat.messages("chat-completions"), chat.pending(), chat.turn()) == (earlier, [], None)
    (item,) = chat.run("Refund").pending
    result = chat.run("To my other card")
    assert (result.status, result.queued, chat.pending()) == (
        "waiting",
        ["To my other card"],
        [replace(item, queued=("To my other card",))],
    )
    assert item.id in result.warnings[0]
    assert [message.queued for message in chat.messages()] == [False] * 4 + [True]
    assert [each["role"] for each in chat.messages("chat-completions")[3:]] == ["assistant", "tool", "user"]

    agent.approve(item.id)
    assert chat.turn().result().queued == []
    exported = chat.messages("chat-completions")
    made = {"id": "call00001", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    assert exported[2:] == [
        {"role": "user", "content": "Refund"},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "content": "Paid.", "tool_call_id": "call00001"},
        {"role": "user", "content": "To my other card"},
        {"role": "assistant", "content": "Paid, and noted."},
    ]
    imported = Agent(ScriptedModel([])).session(history=exported).messages()
    assert [message.text for message in imported] == [message.text for message in chat.messages()]


async def test_only_reasoning_stays_stored_once_a_reply_is_journalled():
    agent = Agent(Puppet([("think", "A "), ("think", "thought"), "An ", "answer", [Text("An answer")]]))
    await agent.arun("Hi")
    assert agent._binding.store.database.query("SELECT kind, content FROM deltas") == [("reasoning", b"A thought")]
