"""Several attempts, from Python. The models are scripted."""

import os

import pytest
from pydantic import BaseModel

from tackroom import Agent, Rubric, UsageError, Veto
from tackroom.config.attempts import paired
from tackroom.core.checks import CheckResult
from tackroom.core.proof import CheckComparison, Proof
from tackroom.journal import events as e
from tackroom.journal.log import Journal
from tackroom.journal.storage.store import Store
from tackroom.steps import driver
from tackroom.steps.judging import evidence_of
from tackroom.testing import StrictServer, call, say, shell, write_script
from tests.support.guests import CHECK, FIX, hosting, project
from tests.support.sessions import events, results, scripted


def scripts(folder, *replies):
    return [write_script(folder / f"script{number}.json", each) for number, each in enumerate(replies)]


def test_models_and_guests_are_taken_in_turn():
    assert paired(None, (), ()) == [(None, None)]
    assert paired(3, ("a", "b"), ("x",)) == [("a", "x"), ("b", "x"), ("a", "x")]
    assert paired(3, ("a", "b"), ("x", "y")) == [("a", "x"), ("b", "y"), ("a", "x")]


async def test_an_attempt_has_the_settings_and_the_prompt_of_the_agent_run_alone(tmp_path, home):
    seen = []

    def guard(event):
        seen.append(event.tool)
        return Veto("No.") if "rm" in event.arguments.get("command", "") else None

    def lookup_price(item: str) -> str:
        """A price."""
        return "3"

    judge, _ = scripted(say('{"reasons": "Fine.", "met": true}'), name="judge")
    agent, _ = scripted(
        shell("rm calc.py"),
        call("lookup_price", item="tea"),
        call("read", path="secret.txt"),
        shell(FIX),
        say("Fixed."),
        repo=project(tmp_path),
        tools=[lookup_price],
        hooks={"before_call": [guard]},
        permissions={"deny": ["read(secret.txt)"]},
        rubric=Rubric("It adds.", judge=judge),
        checks=[CHECK],
    )
    alone = await agent.arun("Fix it")
    calls_alone = list(seen)
    result = await agent.arun("Fix it", attempts=2)
    assert sorted(seen) == sorted(calls_alone * 3)
    assert (result.verdict, result.checks, result.denied) == ("accepted", alone.checks, alone.denied)
    (expected,) = events(home, alone.session, e.Started)
    for attempt in result.attempts:
        (started,) = events(home, attempt.session, e.Started)
        assert (started.config, started.prompt) == (expected.config, expected.prompt)


async def test_a_rule_on_every_tool_asks_about_the_attempts_calls_and_not_about_the_attempts():
    def refund(order: str) -> str:
        """Refund an order."""
        return "Refunded."

    agent, _ = scripted(call("refund", order="7"), say("Done."), tools=[refund], permissions={"ask": ["*"]})
    waiting = await agent.arun("Refund", attempts=2)
    assert [item.tool for item in waiting.pending] == ["refund", "refund"]
    for item in waiting.pending:
        await agent.aapprove(item.id)
    (result,) = await agent.awork()
    assert (result.answer, [attempt.verdict for attempt in result.attempts]) == ("Done.", ["unchecked"] * 2)


async def test_an_attempt_delegates_as_deep_as_the_agent_does_alone():
    below, model = scripted(say("Bottom."), name="level3")
    for name in ("level2", "level1", "top"):
        below, _ = scripted(call("delegate", agent=below.name, task="Go"), say("Done."), name=name, subagents=[below])
    await below.arun("Go", attempts=2)
    assert len(model.requests) == 2


async def test_a_typed_answer_and_its_evidence_are_the_chosen_attempts(tmp_path, home):
    class Total(BaseModel):
        value: int

    wrong = [call("plan", steps=[]), *[say('{"value": 1}')] * 3]
    models = scripts(tmp_path, wrong, [say('{"value": 2}')])
    agent = Agent(models[0], output=Total, tools=["plan"], checks=[lambda total: total.value == 2])
    result = await agent.arun("Add", attempts=2, models=models)
    assert (result.output, result.verdict, result.model) == (Total(value=2), "accepted", models[1])
    store = Store(home)
    assert (await evidence_of(await Journal.open(store, result.session))).calls == ()
    store.close()


async def test_the_stronger_proof_beats_the_smaller_diff_and_becomes_the_sessions(tmp_path, monkeypatch):
    checks = (CheckComparison("test", "failed", "passed"),)

    async def evaluate(run):
        """A scripted judgement, which gives the attempt that adds a test the stronger proof."""
        new_tests = "fail_without_change" if "test_calc.py" in run.state.workspace.changed else "none"
        results = (CheckResult("test", "command", "passed"),)
        await run.journal.append(e.Checked("accepted", results, proof=Proof(checks, new_tests=new_tests)))

    monkeypatch.setattr(driver, "evaluate", evaluate)
    models = scripts(tmp_path, [shell(FIX), say("Bare.")], [shell(f"{FIX}; seq 5 > test_calc.py"), say("Tested.")])
    result = await Agent(models[0], repo=project(tmp_path)).arun("Fix it", attempts=2, models=models)
    assert (result.answer, result.proof) == ("Tested.", Proof(checks, new_tests="fail_without_change"))
    assert [attempt.proof.new_tests for attempt in result.attempts] == ["none", "fail_without_change"]


def test_a_guest_makes_attempts_and_the_chosen_one_takes_a_follow_up(tmp_path):
    guest = {"command": ["sh", "-c", f"{FIX}; echo x >> turns; wc -l < turns"]}
    with StrictServer(lambda _: say("Hello")) as server:
        agent = hosting(tmp_path, server, guest, checks=[CHECK])
        result = agent.run("Fix it", attempts=2)
        assert (result.verdict, result.answer, result.guest) == ("accepted", "1", "sh")
        assert [attempt.guest for attempt in result.attempts] == ["sh", "sh"]
        assert agent.resume(result.session, "Again").answer == "2"
        own = agent.run("Fix it", attempts=2, guests=["none"])
        assert (own.verdict, own.answer, own.guest) == ("rejected", "Hello", None)


def test_a_stream_ends_with_the_result_and_one_attempt_is_a_plain_session():
    agent, model = scripted(call("plan", steps=[]), say("Done."), tools=["plan"])
    assert len(list(agent.stream("Go", attempts=3))[-1].result.attempts) == 3
    plain = agent.run("Go", attempts=1)
    assert (plain.attempts, plain.children, len(results(model))) == ([], [], 1)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"attempts": "3"}, "whole number"),
        ({"attempts": True}, "whole number"),
        ({"models": ["local"]}, "Add attempts="),
        ({"attempts": 2, "models": "local"}, "list of names"),
        ({"attempts": 2, "models": ["gpt"]}, "PROVIDER:NAME"),
        ({"attempts": 2, "guests": ["codex"]}, "Only a sandbox binds a guest"),
        ({"attempts": 2, "read_only": True}, "could not be compared"),
        ({"read_only": "yes"}, "read_only"),
    ],
)
def test_wrong_options_are_refused(options, advice):
    with pytest.raises(UsageError, match=advice):
        scripted(say("Done."))[0].run("Go", **options)


def test_in_a_shared_store_a_machine_with_an_empty_disk_goes_on_with_the_chosen_attempt(tmp_path, postgres):
    url, repo = postgres.new_database(), project(tmp_path)
    models = scripts(tmp_path, [say("No.")] * 3, [shell(FIX), say("Fixed."), shell("touch more"), say("More.")])
    first = Agent(models[0], repo=repo, checks=[CHECK], store=url).run("Fix it", attempts=2, models=models)
    os.environ["TACKROOM_HOME"] = str(tmp_path / "another")
    result = Agent(models[0], repo=repo, checks=[CHECK], store=url).resume(first.session, "More")
    assert (result.verdict, result.changed_files, result.model) == ("accepted", ["calc.py", "more"], models[1])


async def test_a_key_that_is_repeated_with_other_models_is_refused(tmp_path):
    models = scripts(tmp_path, [say("One.")], [say("Two.")])
    agent = Agent(models[0], repo=project(tmp_path))
    first = await agent.arun("Fix it", attempts=2, models=models, key="k")
    assert (await agent.arun("Fix it", attempts=2, models=models, key="k")).session == first.session
    with pytest.raises(UsageError, match="has other models or guests"):
        await agent.arun("Fix it", attempts=2, models=[models[1]], key="k")
