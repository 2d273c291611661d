import asyncio
import json
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from tackroom import Agent, Call, Limits, tool
from tackroom.journal import events as e
from tackroom.testing import ScriptedModel, StrictServer, call, raw_call, reply, say, shell
from tests.support.sessions import assert_paired, events, kinds, results, scripted, until


def test_a_call_goes_through_the_pipeline(home):
    def add(a: int, b: int) -> int:
        return a + b

    agent, model = scripted(call("add", a=1, b="2"), say("3"), tools=[add])
    result = agent.run("Add")
    assert results(model) == ["3"]
    assert kinds(home, result.session) == [
        *("Started", "UserSaid", "RequestStarted", "Replied", "CallDecided", "CallStarted", "CallEnded"),
        *("RequestStarted", "Replied", "Checked", "RecordSealed", "Stopped"),
    ]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_bad_call_is_an_error_result_and_nothing_runs(api):
    ran = []

    def pay(amount: float = 1) -> str:
        return ran.append(amount)

    bad = [call("pya"), raw_call("pay", '{"amount": '), call("pay", amount="lots"), call("pay", amount="NaN")]
    bad += [call("pay", amount=1, to="me"), raw_call("pay", "[1]")]
    with StrictServer([reply(*bad), reply(call("pay"), stop="length"), say("Sorry.")]) as server:
        result = Agent(server.model(api), tools=[pay]).run("Pay")
    assert (result.output, ran, server.rejections) == ("Sorry.", [], [])
    for expected in ("Did you mean 'pay'?", "not a JSON object", "valid number", "finite", "to: Extra", "was complete"):
        assert expected in json.dumps(server.requests[-1].body)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_odd_text_from_a_tool_is_stored_and_sent(api):
    def odd() -> str:
        return "nul \0 lone \ud800 end"

    with StrictServer([call("odd"), say("Ok.")]) as server:
        assert Agent(server.model(api), tools=[odd]).run("task \udcff").status == "finished"
    assert rb"nul \u0000 lone ? end" in server.requests[-1].raw


async def test_calls_overlap_and_their_results_keep_the_models_order():
    meeting = asyncio.Barrier(3)

    async def meet(name: str) -> str:
        await asyncio.wait_for(meeting.wait(), 30)
        await asyncio.sleep(0.05 if name == "a" else 0)
        return name

    agent, model = scripted(reply(*(call("meet", name=name) for name in "abc")), say("Met."), tools=[meet])
    await agent.arun("Go")
    assert results(model) == ["a", "b", "c"]


def test_reads_overlap_and_a_write_runs_alone(home):
    batch = reply(call("read", path="."), call("search", pattern="x"), shell("true"), call("read", path="."))
    agent, _ = scripted(batch, say("Done."), sandbox="bwrap")
    moves = events(home, agent.run("Go").session, e.CallStarted | e.CallEnded)
    assert [type(move) is e.CallStarted for move in moves] == [True, True, False, False, True, False, True, False]


def test_a_tool_that_raises_has_failed_and_the_model_reads_why():
    def look_up(order: str) -> str:
        raise KeyError(order)

    agent, model = scripted(call("look_up", order="7"), say("None."), tools=[look_up])
    assert agent.run("Go").status == "finished"
    assert results(model) == ["The tool failed: KeyError: '7'"]


@pytest.mark.parametrize(
    ("settled", "told", "runs"),
    [("done", "it took effect", 1), ("failed", "did not take effect", 1), ("retry", "sent", 2)],
)
def test_an_outside_tool_that_times_out_is_unknown_until_it_is_settled(settled, told, runs):
    keys, release = [], threading.Event()

    @tool(timeout=0.2)
    def send(call: Call[None]) -> str:
        keys.append(call.key)
        release.wait()
        return "sent"

    agent, model = scripted(call("send"), say("Done."), tools=[send])
    result = agent.run("Go")
    release.set()
    assert (result.status, result.reason) == (agent.resume(result.session).status, "unknown") == ("waiting", "unknown")
    assert result.pending[0].key == keys[0]
    agent.settle(result.pending[0].id, settled)
    assert agent.resume(result.session).status == "finished"
    assert told in results(model)[0] and keys == keys[:1] * runs


def test_with_on_unknown_continue_the_model_is_told_and_a_read_only_timeout_just_fails():
    class ReadTimeout(Exception): ...

    def send() -> str:
        raise ReadTimeout

    @tool(read_only=True, timeout=0.05)
    async def peek() -> str:
        await asyncio.sleep(60)

    agent, model = scripted(
        reply(call("send"), call("peek")), say("Hm."), tools=[send, peek], permissions={"on_unknown": "continue"}
    )
    assert agent.run("Go").status == "finished"
    assert "unknown whether it took effect" in results(model)[0]
    assert results(model)[1] == "The tool failed: TimeoutError"


async def test_a_cancel_leaves_an_outside_call_unknown_and_ends_the_rest():
    begun = []

    async def hang(call: Call[None]) -> str:
        begun.append(call.session)
        await asyncio.sleep(60)

    tools = [tool(name="send")(hang), tool(name="peek", read_only=True)(hang), tool(name="pay", ask=True)(hang)]
    agent, model = scripted(reply(call("send"), call("peek"), call("pay")), say("Ok."), tools=tools)
    running = asyncio.ensure_future(agent.arun("Go"))
    await until(lambda: len(begun) == 2)
    cancelled = await agent.acancel(begun[0])
    assert (await running) == cancelled
    assert (cancelled.status, [item.kind for item in cancelled.pending]) == ("cancelled", ["unknown"])

    await agent.asettle(cancelled.pending[0].id, "failed")
    assert (await agent.aresume(cancelled.session, "Never mind")).output == "Ok."
    assert_paired(model.requests[-1].messages)
    assert results(model)[1:] == ["The user cancelled while this call ran.", "The user cancelled before this call ran."]


def test_with_a_full_disk_no_call_starts_and_the_session_resumes_when_there_is_room():
    ran = []

    def pay(memo: str) -> str:
        return str(ran.append(memo))

    class FillsTheDisk(ScriptedModel):
        async def ask(self, request, on_text):
            if not self.requests:
                # Free pages, such as a migration leaves, would still be room.
                database.query("VACUUM")
                database.query(f"PRAGMA max_page_count = {database.query('PRAGMA page_count')[0][0]}")
            return await super().ask(request, on_text)

    agent = Agent(FillsTheDisk([reply(*(call("pay", memo=f"{n}" * 2000) for n in range(3))), say("Ok.")]), tools=[pay])
    database = agent._binding.store.database
    failed = agent.run("Go")
    assert (failed.status, ran) == ("failed", []) and "disk has room" in failed.error
    database.query("PRAGMA max_page_count = 1000000")
    assert (agent.resume(failed.session).status, len(ran)) == ("finished", 3)


def test_no_call_starts_unless_its_start_was_saved():
    ran = []

    def pay() -> str:
        return str(ran.append(1))

    agent, _ = scripted(call("pay"), say("Ok."), tools=[pay])
    database = agent._binding.store.database
    database.query(
        "CREATE TRIGGER full BEFORE INSERT ON events WHEN NEW.seq > 4 BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
    )
    failed = agent.run("Go")
    assert (failed.status, agent.get(failed.session).status, ran) == ("failed", "interrupted", [])
    database.query("DROP TRIGGER full")
    assert (agent.resume(failed.session).status, ran) == ("finished", [1])


async def dropped():
    raise ConnectionResetError


async def wrapped():
    raise RuntimeError("payment failed") from TimeoutError()


async def grouped():
    raise ExceptionGroup("both", [ValueError(), TimeoutError()])


async def cancelled_inside():
    (inner := asyncio.ensure_future(asyncio.sleep(60))).cancel()
    await inner


async def refused():
    raise ConnectionRefusedError


def exits():
    raise SystemExit(2)


@pytest.mark.parametrize(
    ("function", "status"),
    [
        *((each, "waiting") for each in (dropped, wrapped, grouped, cancelled_inside)),
        (refused, "finished"),
        (exits, "finished"),
    ],
)
def test_a_tool_that_lost_touch_is_unknown_and_one_that_plainly_failed_is_not(home, function, status):
    result = scripted(call(function.__name__), say("Ok."), tools=[tool(idempotent=True)(function)])[0].run("Go")
    assert (result.status, len(events(home, result.session, e.CallStarted))) == (status, 1)


def test_settling_a_call_does_not_restart_a_cancelled_session():
    agent, _ = scripted(call("dropped"), say("Ok."), tools=[dropped])
    (item,) = agent.cancel(agent.run("Go").session).pending
    assert (agent.settle(item.id, "done").status, agent.work()) == ("cancelled", [])


def test_an_effect_that_the_time_limit_cuts_off_is_listed_at_once():
    async def slow():
        await asyncio.sleep(60)

    result = scripted(call("slow"), tools=[slow], limits=Limits(time=1))[0].run("Go")
    assert (result.reason, [item.kind for item in result.pending]) == ("time", ["unknown"])


def test_a_programs_own_model_lets_no_nan_in_and_may_raise_anything():
    class Refund(BaseModel):
        amount: float
        currency: Annotated[str, AfterValidator({"EUR": "EUR"}.__getitem__)] = "EUR"

    def pay(refund: Refund) -> str:
        return "paid"

    bad = reply(call("pay", refund={"amount": "NaN"}), call("pay", refund={"amount": 1, "currency": "X"}))
    agent, model = scripted(bad, say("Ok."), tools=[pay])
    agent.run("Go")
    assert [text.split(": ", 1)[1] for text in results(model)] == [
        "every number must be finite. Nothing ran.",
        "KeyError: 'X'. Nothing ran.",
    ]
