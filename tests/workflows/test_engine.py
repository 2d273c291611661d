"""`@workflow`. Where an agent takes a step, its model's far end is scripted."""

import asyncio
import time
from dataclasses import dataclass
from datetime import date

import pytest

from tackroom import Call, Flow, Limits, Price, StepFailed, UsageError, tool, workflow
from tackroom.testing import call, say, shell
from tests.support.command import tackroom
from tests.support.repos import git, make_repository
from tests.support.sessions import results, scripted


@dataclass
class Order:
    number: str
    due: date


@pytest.fixture
def world():
    return []


def look_up(number: str, call: Call[list]) -> Order:
    call.deps.append(f"look {number}")
    return Order(number, date(2026, 1, 2))


async def pay(amount: int, call: Call[list]) -> str:
    call.deps.append(f"pay {amount}")
    return "123"


async def test_finished_steps_are_not_run_again_and_keep_their_types(world, home):
    @workflow(deps=world, tools=[pay], permissions={"ask": "pay"})
    async def settle(flow: Flow, number: str) -> Order:
        order = await flow.call(look_up, number)
        assert order.due.year == 2026 and await flow.call(pay, amount=5) == "123"
        order.number = await flow.ask("Which number?")
        return order

    waiting = await settle.arun("007", key="k")
    assert (waiting.reason, waiting.pending[0].arguments, waiting.input) == (
        "approval",
        {"amount": 5},
        {"number": "007"},
    )
    tackroom(home, "approve", waiting.pending[0].id, "--edit", '{"amount": 4}', code=0)
    (asking,) = await settle.awork()
    await settle.aanswer(asking.pending[0].id, "8")
    result = await settle.arun(number="007", key="k")
    assert (result.verdict, result.output, world) == ("accepted", Order("8", date(2026, 1, 2)), ["look 007", "pay 4"])
    shown = tackroom(home, "show", result.session, code=0).out
    assert "workflow settle" in shown and 'ok       pay {"amount": 4}' in shown
    for wrong in (lambda: settle.arun("008", key="k"), lambda: settle.arun(7), lambda: settle.arun()):
        with pytest.raises(UsageError):
            await wrong()


async def test_a_branch_goes_on_while_another_waits_and_a_finally_does_not_fire_for_a_wait(world):
    @workflow(deps=world)
    async def both(flow: Flow) -> list:
        async def gated():
            try:
                approval = await flow.approve("Pay?", amount=1)
                return approval.reason if not approval else await flow.call(pay, 1)
            finally:
                await flow.call(pay, 99)

        async def free():
            return [await flow.call(pay, amount) for amount in (2, 3)]

        return await flow.parallel(gated(), free(), flow.approve("Also?"))

    waiting = await both.arun()
    assert world == ["pay 2", "pay 3"] and [item.arguments["what"] for item in waiting.pending] == ["Pay?", "Also?"]
    assert (await both.adeny(waiting.pending[0].id, "No money")).status == "ready"
    (partly,) = await both.awork()
    assert world == ["pay 2", "pay 3", "pay 99"] and partly.pending == waiting.pending[1:]
    await both.aapprove(partly.pending[0].id, by="ops")
    output = (await both.aresume(waiting.session)).output
    assert output == ["No money", ["123", "123"], {"approved": True, "by": "ops", "reason": ""}] and len(world) == 3


async def test_branches_overlap_and_gather_works_for_plain_steps():
    arrived = asyncio.Barrier(2)

    async def meet(name: str) -> str:
        await arrived.wait()
        return name

    @workflow
    async def flow_of(flow: Flow) -> list[str]:
        async def late():
            await asyncio.sleep(0.01)
            await flow.sleep(0.01)
            return await flow.call(meet, "b")

        first = await flow.parallel(flow.call(meet, "a"), late())
        await flow.ask("Go on?")
        return [*first, *await asyncio.gather(flow.call(meet, "c"), flow.call(meet, "d"))]

    waiting = await flow_of.arun()
    await flow_of.aanswer(waiting.pending[0].id, "Yes")
    assert (await flow_of.aresume(waiting.session)).output == ["a", "b", "c", "d"]


async def test_a_long_sleep_holds_no_process_and_a_worker_takes_it_up(world, home, monkeypatch):
    @workflow(deps=world)
    async def later(flow: Flow) -> None:
        await flow.sleep("1h")
        await flow.call(pay, 1)

    waiting = await later.arun()
    assert (waiting.status, waiting.reason, await later.awork()) == ("waiting", "timer", [])
    assert "is a timer" in tackroom(home, "approve", waiting.pending[0].id, code=2).err
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    (done,) = await later.awork()
    assert (done.status, world) == ("finished", ["pay 1"])


@pytest.mark.parametrize(
    ("amounts", "said"),
    [((1, 7), 'step2 was pay {"amount": 2}, and is now pay {"amount": 7}'), ((1,), "step2 was pay"), ((), "step1 was")],
)
async def test_code_that_no_longer_matches_stops_with_the_steps_name_and_does_nothing(world, amounts, said):
    def version(*amounts):
        @workflow(deps=world)
        async def paying(flow: Flow) -> None:
            for amount in amounts:
                await flow.call(pay, amount)
            if amounts:
                await flow.approve("Done?")

        return paying

    waiting = await version(1, 2).arun()
    await version(1, 2).aapprove(waiting.pending[0].id)
    failed = await version(*amounts).aresume(waiting.session)
    assert failed.status == "failed" and said in failed.error and world == ["pay 1", "pay 2"]
    assert (await version(1, 2).aresume(waiting.session)).status == "finished"


@pytest.mark.parametrize("undoes", [False, True])
async def test_a_step_whose_failure_ended_the_workflow_is_tried_again_unless_it_was_acted_on(world, undoes):
    keys = []

    def flaky(call: Call[list]) -> str:
        keys.append(call.key)
        return str(1 / (len(keys) - 1))

    @workflow(deps=world)
    async def trying(flow: Flow) -> str:
        await flow.call(pay, 1)
        try:
            return await flow.call(flaky)
        except StepFailed:
            if undoes:
                await flow.call(pay, -1)
            raise

    failed = await trying.arun()
    assert "step2 (flaky) did not succeed" in failed.error and "ZeroDivisionError" in failed.error
    again = await trying.aresume(failed.session)
    assert (again.output, world) == ((None, ["pay 1", "pay -1"]) if undoes else ("1.0", ["pay 1"]))
    assert keys == keys[:1] * (1 if undoes else 2)


async def test_rules_checks_and_errors_hold_as_for_an_agent(world):
    @workflow(
        deps=world, tools=[pay], permissions={"deny": "pay"}, checks=[lambda _, seen: bool(seen.succeeded("pay"))]
    )
    async def denied(flow: Flow, raises: bool = False) -> str:
        try:
            await flow.call(pay, 1)
        except StepFailed as error:
            return {}["x"] if raises else error.outcome

    result = await denied.arun()
    assert (result.verdict, result.output, result.denied[0].rule, world) == ("rejected", "denied", "pay", [])
    assert "raised KeyError('x') at" in (await denied.arun(True)).error
    with pytest.raises(UsageError, match="no model to read a message"):
        await denied._binding.service.resume(result.session, None, "Hello")
    with pytest.raises(UsageError, match="lists in tools="):
        workflow(permissions={"deny": "pay"})(denied._function)


async def test_a_step_in_a_task_of_its_own_is_refused(world):
    @workflow(deps=world)
    async def loose(flow: Flow) -> None:
        async def branch():
            await flow.call(pay, 1)

        await asyncio.gather(branch(), branch())

    assert "Use flow.parallel" in (await loose.arun()).error and world == []


async def test_an_agents_run_is_a_child_with_the_budget_the_list_and_its_own_branch(tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    steps = shell("touch new"), say('{"number": "1", "due": "2026-01-02"}')
    coder, model = scripted(*steps, repo=project, output=Order, permissions={"ask": "shell"}, price=Price(1, 1))

    @workflow(limits=Limits(budget=0))
    async def coding(flow: Flow) -> str:
        result = await flow.run(coder, "Make a file", input={"name": "new"})
        return f"{result.output.due.day} {result.branch}"

    paused = await coding.arun()
    assert (paused.reason, model.requests) == ("budget", [])
    waiting = await coding.aresume(paused.session, limits=Limits(budget=1))
    assert waiting.pending == await coding.apending() and waiting.pending[0].tool == "shell"
    await coding.aapprove(waiting.pending[0].id)
    (result,) = await coding.awork()
    day, branch = result.output.split()
    assert (day, git(project, "ls-tree", "--name-only", branch)) == ("2", "README\nnew") and result.usage.cost_usd > 0
    assert model.requests[0].messages[0].text == 'Make a file\n\nInput:\n{"name": "new"}'


async def test_an_agent_can_have_a_workflow_as_a_tool(world):
    @workflow(deps=world)
    async def refund(flow: Flow, amount: int) -> str:
        """Refund, once a person agrees."""
        return await flow.call(pay, amount) if await flow.approve("Refund?") else "declined"

    agent, model = scripted(call("refund", amount="x"), call("refund", amount=5), say("Done."), tools=[refund])
    waiting = await agent.arun("Refund")
    await agent.aapprove(waiting.pending[0].id)
    assert (await agent.aresume(waiting.session)).status == "finished" and world == ["pay 5"]
    assert "do not fit" in results(model)[0] and results(model)[1] == "123"
    assert model.requests[0].prompt.tools[0].description == "Refund, once a person agrees."


async def test_a_cancel_ends_a_running_step_and_a_sleep():
    begun = asyncio.Event()

    @tool(read_only=True)
    async def linger() -> None:
        begun.set()
        await asyncio.sleep(60)

    @workflow
    async def slow(flow: Flow) -> None:
        await flow.parallel(flow.call(linger), flow.sleep("2d"))

    running = asyncio.create_task(slow.arun())
    await begun.wait()
    assert (await slow.acancel("last")).status == (await running).status == "cancelled" and await slow.apending() == []


@pytest.mark.parametrize("slip", ["tested", "dropped", "dropped last"])
def test_a_step_that_is_not_awaited_fails_the_session_before_the_next(world, slip):
    @workflow(deps=world)
    async def careless(flow: Flow) -> None:
        if slip != "tested":
            flow.approve("Look?")
        if slip == "dropped" or (slip == "tested" and flow.approve("Look?")):
            await flow.call(look_up, "7")

    result = careless.run()
    assert (result.status, world) == ("failed", []) and "step1 (approval) was not awaited" in result.error


def test_a_set_is_the_same_input_and_the_same_step_in_any_order():
    def count(numbers: set[int]) -> int:
        return len(numbers)

    # These two share a slot, so a set keeps them in the order that they came in.
    order = [0, 8]

    @workflow
    async def tally(flow: Flow, numbers: set[int]) -> int:
        counted = await flow.call(count, set(order))
        await flow.approve("Right?")
        return counted

    tally.approve(tally.run(set(order), key="k").pending[0].id)
    order.reverse()
    assert tally.resume(tally.run(set(order), key="k").session).output == 2
