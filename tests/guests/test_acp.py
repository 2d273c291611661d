"""An ACP guest in a real sandbox. Only the model's far end is scripted."""

import asyncio
import shutil

import pytest

from tackroom import Limits, UsageError, tool
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.service import StartRequest
from tests.support.command import tackroom
from tests.support.connectors import small_server
from tests.support.guests import CHECK, FIX, hosting, planned, project
from tests.support.repos import git
from tests.support.servers import serving
from tests.support.sessions import events, until


def test_a_failed_check_goes_back_as_a_revision_and_the_record_tells_what_was_only_reported(tmp_path, server, home):
    plan = planned(["model"], ["run", "echo hi > note"], ["say", "Done"], ["ask", FIX], ["say", "Told: {told}"])
    result = hosting(tmp_path, server, plan, checks=[CHECK]).run("Fix add")

    assert (result.verdict, result.changed_files, result.steps) == ("accepted", ["calc.py", "note"], 1)
    assert result.answer.startswith("Told: Your work was not accepted.") and "AssertionError" in result.answer
    assert [(each.id, each.tool, each.guest) for each in events(home, result.session, e.CallMade)] == [
        ("guest00001", "shell", "reported"),
        ("guest00002", "shell", "reported"),
    ]
    assert [each.call for each in events(home, result.session, e.CallDecided)] == ["guest00002"]
    saved = [(each.call, each.paths) for each in events(home, result.session, e.Saved)]
    assert saved == [("guest00001", ("note",)), ("guest00002", ("calc.py",))]
    assert e.GuestListed("commands", ("review",)) in events(home, result.session)
    assert len(events(home, result.session, e.GuestStarted)) == 1

    git(project(tmp_path), "merge", result.branch)
    assert "the guest did not ask" in tackroom(project(tmp_path), "why", "note:1", code=0).out
    tackroom(project(tmp_path), "verify", result.session, code=0)


def test_a_guest_that_never_asks_cannot_change_a_denied_file_read_a_hidden_one_or_reach_a_port(tmp_path, server):
    with serving() as other:
        reach = f"curl -s --noproxy '' -x $HTTP_PROXY {other.url}; curl -s {other.url}"
        plan = planned(["unreported", f"{FIX}; cat secret.txt > copy; {reach}"], ["model"], ["say", "Done"])
        rules = {"deny": ["edit(calc.py)", "read(secret.txt)"]}
        result = hosting(tmp_path, server, plan, permissions=rules).run("Go")

    assert (result.status, result.changed_files, other.connections) == ("finished", ["copy"], 0)
    assert git(project(tmp_path), "show", f"{result.branch}:copy") == ""
    assert {each.tool for each in result.denied} == {"edit", "net"}


def test_rules_decide_what_a_guest_asks_for(tmp_path, server):
    plan = planned(["ask", "true && rm calc.py"], ["edit", ["a.py", "secret.txt"]], ["say", "edit: {edit}"])
    result = hosting(tmp_path, server, plan, permissions={"deny": ["shell(rm *)", "edit(secret.txt)"]}).run("Go")

    assert (result.answer, result.changed_files) == ("edit: False", [])
    assert [(each.tool, each.rule) for each in result.denied] == [
        ("shell", "shell(rm *)"),
        ("edit", "edit(secret.txt)"),
    ]


def test_an_approval_outlives_the_guest_and_its_workspace_and_is_used_once(tmp_path, server, home):
    once = "echo x >> log"
    plan = planned(["run", FIX], ["ask", once], ["say", "{told}"], ["ask", once])
    agent = hosting(tmp_path, server, plan, permissions={"ask": ["shell(echo *)"]})
    waiting = agent.run("Fix add")
    assert (waiting.status, waiting.pending[0].arguments) == ("waiting", {"command": once})
    with pytest.raises(UsageError, match="cannot be edited"):
        agent.approve(waiting.pending[0].id, edit={"command": "ls"})

    shutil.rmtree(home / "work")
    agent.approve(waiting.pending[0].id, by="ops")
    result = agent.resume(waiting.session)

    assert (result.status, result.changed_files) == ("finished", ["calc.py", "log"])
    assert "Fix add" in result.answer and "A person has approved" in result.answer
    assert [each.history for each in events(home, result.session, e.GuestStarted)] == ["new", "loaded"]
    assert "approved by ops" in events(home, result.session, e.CallDecided)[-1].source
    assert agent.resume(result.session, "Again").status == "waiting"


async def test_a_person_who_is_present_answers_a_guest_that_is_kept_alive(tmp_path, server, home):
    plan = planned(["ask", FIX], ["ask", "touch no"], ["say", "Early"], ["say", "{told}"])
    agent, store = hosting(tmp_path, server, plan, permissions={"ask": ["shell"]}), Store(home)

    async def prompt_user(state):
        ((call, asked),) = state.waiting(state.now)
        reply = UserResponse("denied", "Not that one") if "touch" in call.arguments else UserResponse("approved")
        await LocalSessionService(store).answer(asked.id, reply)
        return True

    result = (
        await LocalSessionService(store)
        .for_agent(agent._binding.spec)
        .start(StartRequest(user_message("Go")), RunCallbacks(prompt_user=prompt_user))
    )
    assert result.changed_files == ["calc.py"] and "Their reason: Not that one" in result.answer
    assert len(events(home, result.session, e.GuestStarted)) == 1


def test_a_guest_that_cannot_load_is_restarted_with_a_summary_and_the_record_says_so(tmp_path, server, home):
    plan = planned(["run", FIX], ["say", "All fixed"], ["say", "{told}"], flags=["--no-load"])
    agent = hosting(tmp_path, server, plan, instructions="Be brief.")
    result = agent.resume(agent.run("Fix add").session, "And then?")

    for part in ("Be brief.", "Fix add", "All fixed", "sed -i", "changes so far:\ncalc.py"):
        assert part in result.answer
    assert result.answer.endswith("And then?")
    started = events(home, result.session, e.GuestStarted)[-1]
    assert (started.history, started.detail) == ("summary", "it cannot load a session")


@pytest.mark.parametrize(
    ("trouble", "said"),
    [("crash", "Its exit code was 1.\nIt printed:\nWelcome!\nIt all went wrong"), ("hang", "silent for 1s")],
)
def test_a_guest_that_crashes_or_hangs_fails_clearly_keeps_its_changes_and_resumes(
    tmp_path, server, monkeypatch, trouble, said
):
    monkeypatch.setattr("tackroom.guests.host.CANCEL_SECONDS", 0.2)
    plan = planned(["print", "Welcome!"], ["unreported", FIX], [trouble], ["print", "{}"], ["say", "{told}"], silence=1)
    agent = hosting(tmp_path, server, plan)
    failed = agent.run("Fix add")
    assert (failed.status, failed.changed_files) == ("failed", ["calc.py"]) and said in failed.error

    result = agent.resume(failed.session)
    assert result.status == "finished" and "You were interrupted" in result.answer
    assert ("did not stop when it was asked" if trouble == "hang" else "not ACP on its stdout") in result.warnings[0]


@pytest.mark.parametrize(
    ("command", "said"), [(["no-such-agent"], "No such file"), (["sleep", "60"], "Does it speak ACP on its stdio?")]
)
def test_a_guest_that_is_missing_or_is_no_agent_is_named(tmp_path, server, command, said):
    result = hosting(tmp_path, server, {"command": command, "acp": True, "silence": 1}).run("Go")
    assert result.status == "failed" and said in result.error and f"The guest {command[0]}" in result.error


async def test_a_guest_that_ignores_a_cancel_is_killed_and_its_changes_are_kept(tmp_path, server, home, monkeypatch):
    monkeypatch.setattr("tackroom.guests.host.CANCEL_SECONDS", 0.2)
    agent = hosting(tmp_path, server, planned(["run", "touch begun; sleep 600"]))
    running = asyncio.create_task(agent.arun("Go"))
    await until(lambda: list(home.glob("work/sessions/*/files/begun")))
    await LocalSessionService(Store(home)).cancel(next(home.glob("work/sessions/*")).name)
    result = await running

    assert (result.status, result.changed_files) == ("cancelled", ["begun"])
    assert "so it was killed" in result.warnings[0]
    assert events(home, result.session, e.CallEnded)[0].outcome == "cancelled"


def test_the_limit_on_steps_pauses_a_guest(tmp_path, server, monkeypatch):
    monkeypatch.setattr("tackroom.guests.host.CANCEL_SECONDS", 0.2)
    agent = hosting(tmp_path, server, planned(*[["model"]] * 3, ["say", "Done"]), limits=Limits(steps=2))
    paused = agent.run("Go")
    assert (paused.status, paused.reason, len(server.requests)) == ("paused", "steps", 2)
    assert agent.resume(paused.session, limits=Limits(steps=5)).steps == 3


def test_the_agents_tools_reach_a_guest_over_mcp_and_pass_the_pipeline(tmp_path, server, home):
    refunds = []

    @tool(ask=True)
    def refund(order: str) -> str:
        """Refund an order."""
        refunds.append(order)
        return "refunded"

    plan = [["mcp"], ["say", "{mcp}"], ["mcp", "remember", {"text": "Tabs"}], ["mcp", "refund", {"order": "7"}]]
    connectors = {"tickets": small_server(tmp_path / "server", "search")}
    agent = hosting(tmp_path, server, planned(*plan), tools=[refund], memory=True, name="clerk", connectors=connectors)
    listed = agent.run("Go")
    assert all(f"'{name}'" in listed.answer for name in ("refund", "remember", "recall")) and "search" in listed.answer
    assert "'shell'" not in listed.answer

    waiting = agent.resume(listed.session, "Refund it")
    assert (waiting.pending[0].tool, refunds) == ("refund", [])
    agent.approve(waiting.pending[0].id)
    agent.resume(listed.session)

    assert refunds == ["7"]
    assert 'refund {"order": "7"}: succeeded. refunded' in events(home, listed.session, e.GuestPrompted)[-1].text
    assert [each.tool for each in events(home, listed.session, e.CallMade) if each.guest == "served"] == [
        "remember",
        "refund",
    ]
    assert "Tabs" in tackroom(project(tmp_path), "memory", "list", code=0).out


def test_a_changed_prompt_restarts_the_guest_with_the_new_instructions(tmp_path, server, home):
    plan = planned(*[["say", "{told}"]] * 3)
    first = hosting(tmp_path, server, plan, instructions="Old rule.").run("One")
    same = hosting(tmp_path, server, plan, instructions="Old rule.").resume(first.session, "Two")
    changed = hosting(tmp_path, server, plan, instructions="New rule.").resume(first.session, "Three")

    assert [each.answer for each in (first, same, changed)] == ["Old rule.\n\nOne", "Two", "New rule.\n\nThree"]
    one, two, three = events(home, first.session, e.GuestStarted)
    assert one.projection == two.projection != three.projection and "have changed" in three.detail


def test_an_approval_covers_a_call_that_is_first_reported_in_other_terms_and_whose_end_is_never_reported(
    tmp_path, server, home
):
    agent = hosting(tmp_path, server, planned(["reworded", FIX], ["say", "Done"]), permissions={"ask": ["shell"]})
    waiting = agent.run("Fix add")
    agent.approve(waiting.pending[0].id)
    result = agent.resume(waiting.session)

    assert (result.status, result.changed_files) == ("finished", ["calc.py"])
    (ended,) = events(home, result.session, e.CallEnded)
    assert ended.outcome == "succeeded" and "without reporting" in ended.text


def test_a_notice_from_before_the_model_was_asked_is_no_part_of_the_answer(tmp_path, server):
    plan = planned(["notice", "Unknown model. "], ["unreported", "sleep 0.2"], ["model"], ["say", "Hello"])
    assert hosting(tmp_path, server, plan).run("Go").answer == "Hello"
