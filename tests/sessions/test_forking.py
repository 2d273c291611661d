"""`fork`, and `/undo` by the same means. The model's far end is scripted."""

import pytest

from tackroom import Agent, Limits, Price, UsageError
from tackroom.journal.storage.store import Store
from tackroom.sessions.inputs import user_message
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.queries import current_result
from tackroom.sessions.records import forking
from tackroom.sessions.records.lookup import verify_named
from tackroom.testing import call, say, shell, write_script
from tests.support.command import tackroom
from tests.support.repos import git, make_repository
from tests.support.sessions import results, scripted


def test_a_fork_has_the_files_and_history_of_its_step_and_goes_on_with_another_model(tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    steps = [shell("echo 1 >> log"), shell("echo 2 >> log"), say("Done.")]
    first = write_script(tmp_path / "first.json", steps, price=Price(1, 1))
    other = write_script(tmp_path / "other.json", [say("Unused."), shell("touch new"), say("Other.")])
    source = tackroom(project, "run", "Log", "--model", first, "--key", "k", "--json", code=0).json
    fork = tackroom(project, "fork", "last", "--at", 1, "--model", other, "--json", code=0).json
    assert [fork[key] for key in ("status", "steps", "model", "key", "branch")] == ["ready", 1, other, None, None]
    assert (fork["forked_from"], fork["usage"]["cost_usd"]) == (source["session"], 0)
    done = tackroom(project, "resume", fork["session"], "--json", code=0).json
    assert done["changed_files"] == ["log", "new"] and git(project, "show", f"{done['branch']}:log") == "1"
    assert git(project, "show", f"{source['branch']}:log") == "1\n2"
    tackroom(project, "verify", fork["session"], code=0)
    assert "from 1 to 3" in tackroom(project, "fork", source["session"], "--at", 4, code=2).err


async def test_a_fork_has_the_database_as_it_was_and_a_large_result_is_stored_once(home):
    def large() -> str:
        return "x" * 1_000_000

    def sql(query):
        return call("sql", query=query)

    steps = call("large"), sql("CREATE TABLE t AS SELECT 'early' AS a"), sql("UPDATE t SET a = 'late'"), say("Done.")
    agent, _ = scripted(*steps, tools=[large, "sql"])
    fork = await forking.fork(store := Store(home), (await agent.arun("Count")).session, 2)
    assert await agent.awork() == []
    agent, model = scripted(*steps[:2], sql("SELECT a FROM t"), say("Done."), tools=[large, "sql"])
    await agent.aresume(fork.state.id)
    assert "early" in results(model)[-1]
    assert store.database.query("SELECT COUNT(*) FROM blobs WHERE length(content) > 100000") == [(1,)]


async def test_a_fork_inherits_no_approval_and_repeats_no_effect(home):
    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    agent, _ = scripted(
        call("pay", amount=1), call("pay", amount=2), say("Done."), tools=[pay], permissions={"ask": "pay"}
    )
    waiting, store = await agent.arun("Pay"), Store(home)
    with pytest.raises(UsageError, match="has calls that have not ended"):
        await forking.fork(store, waiting.session, 1)
    await agent.aapprove(waiting.pending[0].id, always=True)
    await agent.aresume(waiting.session)
    fork = await forking.fork(store, waiting.session, 1)
    assert (await agent.aresume(fork.state.id)).status == "waiting" and paid == [1, 2]


async def test_undo_goes_back_to_before_the_latest_message(tmp_path, home):
    project = make_repository(tmp_path / "project", {"README": ""})
    steps = [shell("touch a"), say("A."), shell("touch b"), say("B.")]
    agent, store = Agent(write_script(tmp_path / "script.json", steps), repo=project), Store(home)
    session = (await agent.arun("Make a")).session
    assert await forking.undo(store, session) is None
    await agent.aresume(session, "Make b")
    undone = await forking.undo(store, session)
    assert (await current_result(undone)).changed_files == ["a"] and "Make b" not in repr(
        undone.state.conversation.messages
    )
    again = await agent.aresume(undone.state.id, "Make b after all")
    assert git(project, "rev-list", "--count", f"main..{again.branch}") == "1"
    assert (await verify_named(store, again.session, project)).commits


async def test_undo_takes_one_message_though_those_before_it_had_no_reply(home):
    def pay() -> None: ...

    agent, _ = scripted(call("pay"), say("Done."), tools=[pay], permissions={"ask": "pay"})
    session, store = (await agent.arun("First")).session, Store(home)
    for text in ("Second", "Third"):
        await LocalSessionService(store).send(session, user_message(text))
    state = (await forking.undo(store, session)).state
    assert [message.text for message in (*state.conversation.messages, *state.conversation.inbox)] == [
        "First",
        "Second",
    ] and not state.calls


@pytest.mark.parametrize("how", ["apply", "merge"])
async def test_after_an_undo_the_change_builds_on_what_was_taken_and_the_budget_is_what_was_left(tmp_path, home, how):
    project, store = make_repository(tmp_path / "project", {"log": "0\n"}), Store(home)
    steps = [shell("echo 1 >> log"), say("A."), shell("echo 2 >> log"), say("B.")]
    agent = Agent(write_script(tmp_path / "a.json", steps, price=Price(1, 1)), repo=project, limits=Limits(budget=1))
    take = getattr(LocalSessionService(store), how)
    session = (await agent.arun("One")).session
    await take(session)
    spent = (await agent.aresume(session, "Two")).usage.cost_usd
    undone = (await forking.undo(store, session)).state
    assert spent and undone.limits.budget == pytest.approx(1 - spent)
    await agent.aresume(undone.id, "Two again")
    await take(undone.id)
    assert (project / "log").read_text() == "0\n1\n2\n"
    assert (await verify_named(store, undone.id, project)).commits

    again = (await forking.undo(store, undone.id)).state.id
    await agent.aresume(again)
    await take(again)
    assert (project / "log").read_text() == "0\n1\n"
