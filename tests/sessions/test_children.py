"""Subagents. The model's far end is scripted."""

import asyncio
import json
from dataclasses import replace

import pytest

from tackroom import Agent, Limits, Price, UsageError, Veto, tool
from tackroom.core.model import Usage
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store
from tackroom.testing import Status, StrictServer, call, reply, say, shell, write_script
from tests.support.command import tackroom
from tests.support.repos import git, make_repository
from tests.support.sessions import events, results, scripted, until


def delegating(*agents):
    return reply(*(call("delegate", agent=agent, task=f"Task {n}") for n, agent in enumerate(agents)))


def child(name, *replies, **settings):
    return scripted(*replies, name=name, **settings)[0]


@pytest.fixture
def project(tmp_path):
    return make_repository(tmp_path / "project", {"a": "1\n2\n3\n4\n5\n", "secret": "key\n"})


async def test_a_child_has_a_fresh_context_and_its_cost_counts_for_its_parent():
    helper, seen = scripted(
        reply(text="42", usage=Usage(1000, 0)), name="helper", description="Adds.", price=Price(1, 1)
    )
    agent, model = scripted(delegating("helper", "nobody"), say("Done."), subagents=[helper])
    result = await agent.arun("A long story")
    assert [message.text for message in seen.requests[0].messages] == ["Task 0"]
    assert results(model)[0] == "42" and "no agent called 'nobody'" in results(model)[1]
    assert model.requests[0].prompt.tools[0].description.endswith("- helper: Adds.")
    assert result.usage.cost_usd == 0.001 and (await agent.aget(result.children[0])).parent == result.session
    assert (await agent.aget("last")).session == result.session


async def test_parallel_changes_are_merged_and_one_that_conflicts_changes_nothing(project):
    top = child("top", shell("cat mine > seen; sed -i s/1/one/ a"), say("Top."), repo=project)
    end = child("end", shell("sed -i s/5/five/ a"), say("End."), repo=project)
    rival = child("rival", shell("sed -i s/1/uno/ a; touch extra"), say("Rival."), repo=project)
    replies = shell("echo early > mine"), delegating("top", "end", "rival"), shell("cat a"), say("Done.")
    agent, model = scripted(*replies, subagents=[top, end, rival], repo=project)
    result = await agent.arun("Work")
    _, first, second, third, content = results(model)
    assert (first, second) == (
        "Top.\n[Its changes are now in your files: a, seen]",
        "End.\n[Its changes are now in your files: a]",
    )
    # The timeline shows a failure's first line, which must not be the child's own word that all is well.
    assert third.startswith("[None of its changes is in your files.]\nRival.")
    assert "conflict with yours in a" in third and "+uno" in third and content.startswith("one\n2\n3\n4\nfive\n")
    assert result.changed_files == ["a", "mine", "seen"] and git(project, "show", f"{result.branch}:seen") == "early"
    assert git(project, "branch", "--list", "tackroom/*").split() == [result.branch]
    assert (await agent.aget(result.children[1])).changed_files == ["a"]


async def test_a_rejected_child_gives_its_reasons_and_no_change(project):
    sloppy = child("sloppy", shell("echo x >> a"), say("Fine."), repo=project, checks="echo broken; false", revisions=0)
    agent, model = scripted(delegating("sloppy"), say("Done."), subagents=[sloppy], repo=project)
    assert (await agent.arun("Work")).changed_files == []
    assert "failed its checks: echo broken; false: broken" in results(model)[0] and "+x" in results(model)[0]


async def test_a_child_has_no_more_rights_than_its_parent(project):
    attempts = (
        shell("cat secret"),
        shell("touch vetoed"),
        shell("git clean -n"),
        shell("echo > a"),
        call("fetch", url="x"),
    )
    allowed = {"allow": ["shell", "read", "edit", "net(example.com)"]}
    eager, seen = scripted(*attempts, say("Tried."), name="eager", repo=project, tools=["fetch"], permissions=allowed)
    agent, _ = scripted(
        delegating("eager"),
        say("Done."),
        subagents=[eager],
        repo=project,
        permissions={"deny": ["read(secret)", "shell(git clean *)", "edit(a)"]},
        hooks={"before_call": lambda event: Veto("No.") if "vetoed" in str(event.arguments) else None},
    )
    assert (await agent.arun("Work")).changed_files == []
    expected = ["No such file", "A hook stopped", "Denied by the rule", "Denied by the rule", "no tool called 'fetch'"]
    assert [text in result for text, result in zip(expected, results(seen), strict=True)] == [True] * 5


async def test_a_childs_request_is_in_its_parents_list_and_waiting_holds_no_sibling_up():
    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    payer = child("payer", call("pay", amount=5), say("Paid."), tools=[pay])
    lead = child("lead", delegating("payer"), say("Led."), subagents=[payer])
    quick = child("quick", say("Quick."))
    agent, model = scripted(
        delegating("lead", "quick"), say("Done."), subagents=[lead, quick], permissions={"ask": "pay"}
    )
    result = await agent.arun("Work")
    assert (result.status, result.reason, paid) == ("waiting", "approval", [])
    assert result.pending == await agent.apending() == (await agent.aresume(result.session)).pending
    assert await agent.awork() == []
    with pytest.raises(UsageError, match=f"tackroom resume {result.session}"):
        await agent.aresume(result.pending[0].session)
    answered = await agent.aapprove(result.pending[0].id)
    assert (answered.session, answered.status) == (result.session, "ready")
    assert [each.status for each in await agent.awork()] == ["finished"]
    assert paid == [5] and results(model) == ["Led.", "Quick."]


async def test_an_answer_that_comes_while_a_sibling_works_is_taken_up():
    release = asyncio.Event()

    async def linger() -> None:
        await release.wait()

    payer = child("payer", call("pay"), say("Paid."), tools=[tool(name="pay", ask=True)(lambda: None)])
    slow = child("slow", call("linger"), say("Slow."), tools=[linger])
    agent, _ = scripted(delegating("payer", "slow"), say("Done."), subagents=[payer, slow])
    running = asyncio.create_task(agent.arun("Work"))
    while not (pending := await agent.apending()) or (await agent.aget(pending[0].session)).status != "waiting":
        await asyncio.sleep(0.01)
    await agent.aapprove(pending[0].id)
    release.set()
    assert (await running).status == "finished"


async def test_a_child_that_fails_gives_its_reason_and_its_siblings_go_on():
    looping = child("looping", *[call("none", n=n) for n in range(3)], limits=Limits(steps=2))
    team = [child("broken"), looping, child("fine", say("Fine."))]
    agent, model = scripted(delegating("broken", "looping", "fine"), say("Done."), subagents=team)
    assert (await agent.arun("Work")).status == "finished"
    broken, stopped, fine = results(model)
    assert "has no reply for step 1" in broken and "paused, steps" in stopped and fine == "Fine."


@pytest.mark.parametrize("driven", [True, False], ids=["running", "waiting"])
async def test_cancelling_the_parent_stops_all(driven):
    begun = []

    @tool(read_only=True, ask=not driven)
    async def linger() -> None:
        begun.append(1)
        await asyncio.sleep(60)

    lead = child("lead", delegating("slow"), subagents=[slow := child("slow", call("linger"), tools=[linger])])
    agent, _ = scripted(delegating("slow", "lead"), subagents=[slow, lead])
    running = asyncio.create_task(agent.arun("Work"))
    await until(lambda: len(begun) == 2 or running.done())
    result = await agent.acancel("last")
    await running
    first, second = [await agent.aget(each) for each in result.children]
    assert {result.status, first.status, second.status, (await agent.aget(second.children[0])).status} == {"cancelled"}
    assert await agent.apending() == []


async def test_eight_children_with_retries_and_summaries_stay_within_one_budget(home):
    def play(request):
        text = request.raw.decode()
        if "<transcript>" in text:
            return say("So far, nothing.")
        return (
            delegating(*["worker"] * 8)
            if "delegate" in text
            else reply(call("none", n=len(server.requests)), text="x" * 2000)
        )

    with StrictServer(play, faults={n: Status(500, headers={"retry-after": "0"}) for n in range(3, 200, 7)}) as server:
        model = replace(server.model("chat", price=Price(1, 1)), context_window=3000, max_output=700)
        agent = Agent(model, subagents=[Agent(model, name="worker")], limits=Limits(budget=0.1))
        result = await agent.arun("Work")
        assert (result.status, result.reason) == ("paused", "budget") and 0.09 < result.usage.cost_usd <= 0.1
        # The children share the budget in no set order, so only their total is certain.
        assert sum(len(events(home, each, e.Summarised)) for each in result.children) >= 8
        requests = len(server.requests)
        assert (await agent.aresume(result.session)).reason == "budget" and len(server.requests) == requests
        result = await agent.aresume(result.session, limits=Limits(budget=0.12))
    assert len(result.children) == 8 and 0.11 < result.usage.cost_usd <= 0.12
    assert sum(spend.cost_usd for spend in await Store(home).ledger.report("agent")) == pytest.approx(
        result.usage.cost_usd
    )


async def test_a_childs_own_budget_stops_that_child_alone():
    dear = child("dear", say("Never."), price=Price(1000, 1000), limits=Limits(budget=0.01))
    agent, model = scripted(delegating("dear"), say("Done."), subagents=[dear], limits=Limits(budget=5))
    assert (await agent.arun("Work")).status == "finished" and "paused, budget" in results(model)[0]


def test_children_of_a_manifest_nest_to_the_stated_depth_and_show_under_their_parent(tmp_path):
    model = write_script(tmp_path / "script.json", [delegating("coder"), say("Done.")])
    manifest = "version: 1\nagents:\n  coder:\n    harness: {subagents: coder}\n"
    project = make_repository(tmp_path / "project", {"tackroom.yaml": manifest})
    result = tackroom(project, "run", "Work", "--model", model, "--json", code=0).json
    lines = tackroom(project, "show", "last").out.splitlines()
    assert [line.count("|") for line in lines if "session" in line] == [0, 1, 2, 3]
    assert [line.count("|") for line in lines if "no tool called 'delegate'" in line] == [3]
    assert [each["session"] for each in json.loads(tackroom(project, "sessions", "--json").out)] == [result["session"]]
