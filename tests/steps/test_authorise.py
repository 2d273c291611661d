import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tackroom import Agent, AlreadyAnswered, UsageError, tool
from tackroom.api import functions
from tackroom.journal import events as e
from tackroom.testing import ScriptedModel, call, reply, say, shell
from tests.support.repos import git, make_repository
from tests.support.sessions import events, results, scripted


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(ask=lambda amount, **_: amount > 100)
    def pay(amount: float, to: str = "shop") -> str:
        """Pay."""
        paid.append(amount)
        return f"paid {amount:g}"

    return pay


def test_three_gated_calls_answered_in_reverse_order(home, pay, paid):
    replies = (reply(*(call("pay", amount=amount) for amount in (101, 102, 103, 5))), say("Done."))
    waiting = scripted(*replies, tools=[pay])[0].run("Pay")
    assert (waiting.status, waiting.reason, paid) == ("waiting", "approval", [5])

    agent, model = scripted(*replies, tools=[pay])
    first, second, third = agent.pending()
    assert [first, second, third] == waiting.pending and third.arguments == {"amount": 103}
    assert agent.approve(third.id, by="ops").status == "waiting"
    agent.deny(second.id, "wrong account", by="ops")
    assert agent.approve(first.id[:5], by="ops").status == "ready"
    result = agent.resume(waiting.session)

    assert sorted(paid) == [5, 101, 103]
    denial = "A person denied this call. Nothing ran. Their reason: wrong account"
    assert results(model) == ["paid 101", denial, "paid 103", "paid 5"]
    assert [(each.arguments, each.source) for each in result.denied] == [({"amount": 102}, "denied by ops")]
    decided = [(d.decision, d.rule, d.source) for d in events(home, result.session, e.CallDecided) if d.call[-1] == "1"]
    assert decided == [
        ("ask", "pay: ask", "the tool's definition"),
        ("allow", "pay: ask", f"the tool's definition, approved by ops ({first.id})"),
    ]


def test_gated_writes_are_all_asked_at_once_and_run_in_the_models_order(tmp_path):
    project = make_repository(tmp_path / "p", {"log": ""})
    batch = reply(shell("echo 1 >> log"), shell("printf '2\\n' >> log"), shell("echo 3 >> log"))
    agent, _ = scripted(batch, say("Done."), repo=project, permissions={"ask": ["shell(echo *)"]})
    first, third = (waiting := agent.run("Go")).pending
    agent.approve(third.id)
    assert (waiting.changed_files, agent.resume(waiting.session).changed_files) == ([], [])
    agent.approve(first.id)
    assert git(project, "show", f"{agent.resume(waiting.session).branch}:log") == "1\n2\n3"


@pytest.mark.parametrize("answered_in_time", [False, True])
def test_after_its_expiry_a_call_does_not_run(pay, paid, answered_in_time):
    agent, model = scripted(call("pay", amount=500), say("Ok."), tools=[pay], permissions={"approval_expiry": 2})
    waiting = agent.run("Pay")
    if answered_in_time:
        agent.approve(waiting.pending[0].id)
    time.sleep(2.1)
    with pytest.raises(AlreadyAnswered):
        agent.approve(waiting.pending[0].id)
    assert (agent.pending(), agent.get(waiting.session).status) == ([], "ready")
    assert [result.status for result in agent.work()] == ["finished"]
    assert (paid, results(model)) == ([], ["The request for approval expired. Nothing ran."])


@pytest.mark.parametrize("hangs", [False, True])
def test_an_ask_function_that_throws_or_hangs_denies(paid, monkeypatch, hangs):
    monkeypatch.setattr(functions, "ASK_SECONDS", 0.1)

    async def broken(amount):
        await asyncio.sleep(60 if hangs else 0)
        raise RuntimeError("no rates")

    def pay(amount: float):
        paid.append(amount)

    result = scripted(call("pay", amount=1), say("Ok."), tools=[tool(ask=broken)(pay)])[0].run("Pay")
    assert (paid, [each.rule for each in result.denied]) == ([], ["a guard that fails denies"])


def test_an_approval_is_void_when_the_tool_or_the_policy_has_changed(pay, paid):
    model = ScriptedModel([call("pay", amount=500), say("Ok.")])
    agent = Agent(model, tools=[pay])
    waiting = agent.run("Pay")
    agent.approve(waiting.pending[0].id)

    reworded = tool(ask=True, description="Pay, in cents.")(pay.function)
    again = Agent(model, tools=[reworded]).resume(waiting.session)
    assert again.status == "waiting" and again.pending[0].id != waiting.pending[0].id

    agent.approve(again.pending[0].id)
    denied = Agent(model, tools=[reworded], permissions={"deny": ["pay"]}).resume(waiting.session)
    assert (paid, [each.rule for each in denied.denied]) == ([], ["pay"])


def test_an_approval_is_void_when_its_file_has_changed(tmp_path):
    project = make_repository(tmp_path / "p", {"a": "one\n"})
    batch = reply(shell("sed -i s/one/two/ a"), call("write", path="a", content="three\n"))
    agent, _ = scripted(batch, say("Ok."), repo=project, permissions={"default": "ask"})
    waiting = agent.run("Go")
    assert waiting.pending[1].detail.endswith("-one\n+three")
    for item in waiting.pending:
        agent.approve(item.id)
    (again,) = agent.resume(waiting.session).pending
    assert again.detail.endswith("-two\n+three")


def test_edited_arguments_are_validated_and_authorised_afresh(pay, paid):
    replies = (call("pay", amount=500), call("pay", amount=600), say("Ok."))
    agent, model = scripted(*replies, tools=[pay], permissions={"deny": ["pay(to=me)"]})
    (item,) = agent.run("Pay").pending
    with pytest.raises(UsageError, match="'lots' is not of type 'number'"):
        agent.approve(item.id, edit={"amount": "lots"})
    agent.approve(item.id, edit={"amount": 150})
    agent.approve(agent.resume(item.session).pending[0].id, edit={"to": "me"})
    agent.resume(item.session)
    assert paid == [150]
    assert results(model)[0] == '[A person changed the arguments to {"amount": 150}]\npaid 150'
    assert results(model)[1].startswith("Denied by the rule `pay(to=me)`")


def test_of_answers_that_race_one_is_recorded(home, pay):
    def answer(how):
        try:
            getattr(Agent(ScriptedModel([]), tools=[pay]), how)(item.id)
        except AlreadyAnswered:
            return False
        return True

    (item,) = scripted(call("pay", amount=500), tools=[pay])[0].run("Pay").pending
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(answer, ["approve", "deny"] * 4)) == 1
    assert len(events(home, item.session, e.Answered)) == 1


def test_an_approval_after_a_cancel_is_a_conflict(pay):
    agent, _ = scripted(call("pay", amount=500), tools=[pay])
    (item,) = agent.run("Pay").pending
    assert agent.cancel(item.session).status == "cancelled"
    with pytest.raises(AlreadyAnswered, match="cancelled"):
        agent.approve(item.id)


@pytest.mark.parametrize(("always", "next_session"), [(True, "waiting"), ("project", "finished")])
def test_a_standing_approval_answers_later_asks_and_never_overrides_a_deny(pay, paid, always, next_session):
    replies = (reply(call("pay", amount=200), call("pay", amount=300)), call("pay", amount=400, to="me"))
    replies += (call("pay", amount=500), say("Ok."))
    agent, _ = scripted(*replies, tools=[pay], permissions={"deny": ["pay(to=me)"]})
    waiting = agent.run("Pay")
    agent.approve(waiting.pending[0].id, always=always)
    assert (agent.resume(waiting.session).status, sorted(paid)) == ("finished", [200, 300, 500])
    assert agent.run("Again").status == next_session
    assert scripted(*replies, tools=[pay], name="other")[0].run("Pay").status == "waiting"


def test_a_question_waits_and_its_answer_is_the_result():
    agent, model = scripted(call("ask_user", question="Which colour?"), say("Blue it is."), tools=["ask_user"])
    (item,) = (waiting := agent.run("Paint")).pending
    assert (waiting.reason, item.kind, item.detail) == ("question", "question", "Which colour?")
    with pytest.raises(UsageError, match="is a question"):
        agent.approve(item.id)
    agent.answer(item.id, "Blue")
    assert (agent.resume(item.session).output, results(model)) == ("Blue it is.", ["Blue"])
