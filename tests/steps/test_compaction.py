"""Context: a session outlives its window. The model's far end is scripted."""

import json
import random
import re
from dataclasses import replace

import pytest

from tackroom import Agent, Limits, Price, tool
from tackroom.core.harness import Clear
from tackroom.core.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Usage, messages_bytes
from tackroom.harness.context import shrink
from tackroom.journal import events as e
from tackroom.journal.storage.store import Store
from tackroom.record.record import from_store
from tackroom.record.requests import request_at
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.interactive.compacting import compact
from tackroom.testing import ScriptedModel, StrictServer, call, reply, say, shell, write_script
from tests.support.command import tackroom
from tests.support.repos import make_repository
from tests.support.sessions import assert_paired, events, results, scripted


@tool(read_only=True)
async def page(number: int, size: int = 1500) -> str:
    return f"<page {number}> " + f"word{number} " * (size // len(f"word{number} ")) + f"</page {number}>"


def pages(count, **arguments):
    return [reply(call("page", number=n, **arguments), text=f"Thought {n}. " * 20) for n in range(1, count + 1)]


def windowed(*replies, window=4000, **settings):
    model = ScriptedModel(replies, context_window=window, max_output=500)
    return Agent(model, tools=[page, *settings.pop("tools", ())], **settings), model


def counting(steps, summary=lambda: say("So far, pages."), *, reasons=False):
    """Goes by the last page in the request, since a compaction takes the earlier turns away."""

    def play(request):
        text = request.raw.decode()
        if "<transcript>" in text:
            assert not request.body.get("tools")
            return summary()
        last = max(map(int, re.findall(r"Thought (\d+)", text)), default=0)
        thought = {"text": f"Thought {last + 1}. " * 20, "reasoning": f"why {last + 1}" if reasons else None}
        return say("Done.") if last == steps else reply(call("page", number=last + 1), **thought)

    return play


async def test_results_are_cleared_before_anything_is_summarised_and_the_words_plan_and_files_survive(home, tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    opening = [call("plan", plan="- [ ] read every page"), call("write", path="notes.md", content="x")]
    agent, model = windowed(*opening, *pages(70), say("Done."), window=6000, tools=["plan"], repo=project)
    result = await agent.arun("Read the pages, and keep it under 80 columns.")
    moves = [type(event) for event in events(home, result.session, e.Cleared | e.Summarised)]
    assert result.status == "finished" and moves[0] is e.Cleared and moves.count(e.Summarised) >= 5
    first, summary = model.requests[-1].messages[:2]
    assert first == UserMessage("Read the pages, and keep it under 80 columns.")
    assert "- [ ] read every page" in summary.text and "changed: notes.md" in summary.text
    assert (result.steps, result.plan) == (73, "- [ ] read every page")
    for request in model.requests:
        assert_paired(request.messages)


async def test_an_old_result_is_found_in_a_file_also_by_a_new_sandbox(tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    later = [shell("grep -l 'page 2>' /tmp/tackroom-results/*; grep -c . /tmp/tackroom-results/index.txt"), say("Ok.")]
    agent, model = windowed(*pages(12), say("Done."), *later, window=6000, repo=project)
    session = (await agent.arun("Read")).session
    assert results(model)[1] == "[Cleared to make room. The whole result is in /tmp/tackroom-results/call00002.txt]"
    await agent.aresume(session, "What was on page 2?")
    assert results(model)[-1] == "/tmp/tackroom-results/call00002.txt\n12\n[exit code 0]"


async def test_a_large_result_is_previewed_stored_once_and_read_from_its_file(home, tmp_path):
    project = make_repository(tmp_path / "project", {"README": ""})
    path = "/tmp/tackroom-results/call00001.txt"
    large = call("page", number=7, size=5_000_000)
    replies = [large, large, shell(f"wc -c < {path}"), call("read", path=path, offset=10_000), say("Done.")]
    agent, model = scripted(*replies, tools=[page], repo=project)
    await agent.arun("Read")
    preview, _, size, end = results(model)
    assert len(preview) < 4200 and preview.startswith("<page 7>") and preview.endswith("</page 7>") and path in preview
    assert size.startswith("5000016\n") and end.endswith("</page 7>")
    assert Store(home).database.query("SELECT COUNT(*) FROM blobs WHERE length(content) > 1000000") == [(1,)]


async def test_an_agent_with_no_sandbox_gets_a_reader_only_once_it_needs_one():
    finding = call("read_result", id="call00002", find="</page")
    agent, model = scripted(*pages(1), *pages(1, size=200_000), finding, say("Done."), say("Yes."), tools=[page])
    await agent.aresume((await agent.arun("Read")).session, "Sure?")
    assert [len(request.prompt.tools) for request in model.requests] == [1, 1, 2, 2, 2]
    assert results(model)[-1].endswith("word1 </page 1>")


async def test_results_of_one_reply_that_together_overflow_are_cleared():
    agent, model = windowed(reply(*(call("page", number=n, size=2900) for n in range(12))), say("Done."))
    assert (await agent.arun("Read")).status == "finished"
    assert 0 < sum("Cleared" in text for text in results(model)) < 12


async def test_a_history_twice_the_window_is_summarised_in_pieces(home):
    turns = [
        [{"role": "user", "content": f"q{n}"}, {"role": "assistant", "content": f"a{n} " * 400}] for n in range(24)
    ]
    agent, model = windowed(say("Done."))
    result = await agent.session(history=[message for turn in turns for message in turn]).arun("Go on")
    summaries = [request for request in model.requests if request.purpose == "summary"]
    assert result.status == "finished" and len(summaries) >= 3
    assert all(messages_bytes(request.messages) < 12_000 for request in model.requests)
    assert all("scripted summary" in request.messages[0].text for request in summaries[1:])
    said = [message.text for message in model.requests[-1].messages if getattr(message, "source", "") == "user"]
    assert said == [*(f"q{n}" for n in range(24)), "Go on"]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_a_window_that_is_smaller_than_we_knew_is_learnt_from_its_refusals(api, home):
    with StrictServer(counting(30, reasons=True), context_window=4000) as server:
        result = await Agent(server.model(api, price=Price(1, 1)), tools=[page]).arun("Read")
    assert (result.status, result.steps) == ("finished", 31), result.error
    assert 1 <= len(server.rejections) == len(events(home, result.session, e.RequestFailed)) <= 6
    assert 'why 1"' not in server.requests[-1].raw.decode()
    spent = events(home, result.session, e.Replied | e.Summarised)
    assert result.usage.cost_usd == pytest.approx(sum(event.cost for event in spent))


@pytest.mark.parametrize("summary", [reply(), reply(text="So", stop="length"), call("page", number=1)])
async def test_a_failed_summary_loses_nothing_and_three_pause_the_session(home, summary):
    failing = [True]
    with StrictServer(counting(60, lambda: summary if failing else say("So far."))) as server:
        model = server.model("chat")
        agent = Agent(replace(model, context_window=4000), tools=[page])
        result = await agent.arun("Read")
        assert (result.status, result.reason) == ("paused", "context") and "4,000 tokens" in result.error
        assert not events(home, result.session, e.Summarised)
        assert ["<transcript>" in request.raw.decode() for request in server.requests[-4:]] == [False, True, True, True]
        failing.clear()
        assert (await agent.aresume(result.session)).status == "finished"


async def test_words_that_alone_overflow_pause_with_their_size_before_any_spend():
    agent, model = windowed(say("Done."))
    result = await agent.arun("word " * 10_000)
    assert (result.reason, model.requests) == ("context", []) and "your own messages (50,032 bytes)" in result.error


async def test_a_server_that_truncates_is_warned_of_once(home):
    replies = [reply(call("page", number=n, size=9000), usage=Usage(min(2000 * n, 4096), 9)) for n in range(1, 9)]
    result = await scripted(*replies, say("Done."), tools=[page])[0].arun("Read")
    (warning,) = events(home, result.session, e.Warned)
    assert "OLLAMA_CONTEXT_LENGTH" in warning.text and result.warnings == [warning.text]
    honest = await scripted(*pages(8, size=9000), say("Done."), tools=[page])[0].arun("Read")
    assert honest.warnings == []


async def test_a_person_can_ask_for_a_summary_of_a_finished_session(home, tmp_path):
    project = make_repository(tmp_path / "project", {"README": "text\n" * 300})
    model = write_script(tmp_path / "script.json", [call("read", path="README"), say("Done."), say("Again.")])
    agent = Agent(model, repo=project)
    session = (await agent.arun("Read")).session
    before, after = await compact(Store(home), session, RunCallbacks())
    assert after < before / 3 and (await agent.aget(session)).answer == "Done."
    assert (await agent.aresume(session, "More")).answer == "Again."


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
async def test_the_request_of_any_step_is_made_again_exactly(home, api):
    with StrictServer(counting(25)) as server:
        agent = Agent(replace(server.model(api), context_window=4000), tools=[page])
        session = (await agent.arun("Read")).session
    sent = [request.raw for request in server.requests if b"<transcript>" not in request.raw]
    assert len(sent) < len(server.requests)
    record = await from_store(Store(home), session)
    assert [request_at(record, step).body for step in range(1, 27)] == sent
    shown = tackroom(home, "show", session, "--context", 3, "--json", code=0).json
    assert shown["body"] == json.loads(sent[2]) and shown["bytes"]["your messages"] == 4
    assert re.search(
        r"Step 26.*\nPART.*\n(.*\n)*results +[\d,]+ +\d+%", tackroom(home, "show", session, "--context").out
    )
    assert "Its last step is 26" in tackroom(home, "show", session, "--context", 99, code=2).err


@pytest.mark.parametrize("seed", range(40))
def test_no_cut_parts_a_call_from_its_result_and_shrinking_ends(seed):
    chance, messages, calls = random.Random(seed), [UserMessage("task")], 0
    for _ in range(chance.randrange(1, 40)):
        ids = [f"call{(calls := calls + 1):05d}" for _ in range(chance.choice([0, 1, 1, 5]))]
        text = "x" * chance.choice([1, 500, 20_000])
        messages.append(AssistantMessage((Text(text), *(ToolCall("t", "{}", id) for id in ids))))
        messages += [ToolMessage(id, "y" * chance.choice([1, 900, 9000])) for id in ids] or [UserMessage("more")]
    words = [message for message in messages if isinstance(message, UserMessage)]
    for _ in range(200):
        if (move := shrink(messages, 8000, wholly=False)) is None:
            break
        if isinstance(move, Clear):
            messages = [
                ToolMessage(m.call_id, "gone") if getattr(m, "call_id", 0) in move.calls else m for m in messages
            ]
        else:
            assert len(move.request) < 8500
            kept = [m for m in messages[: move.through] if getattr(m, "source", "") == "user"]
            messages = [*kept, UserMessage("short", "summary"), *messages[move.through :]]
        assert_paired(messages)
    assert move is None and messages_bytes(messages) <= 8000
    assert [message for message in messages if getattr(message, "source", "") == "user"] == words


async def test_twice_the_steps_take_twice_the_disk(tmp_path):
    async def stored(steps):
        agent, _ = windowed(*pages(steps), say("Done."), limits=Limits(steps=5000), store=tmp_path / str(steps))
        await agent.arun("Read")
        return Store(tmp_path / str(steps)).database.query("SELECT SUM(length(body)) FROM events")[0][0]

    assert 1.9 < await stored(500) / await stored(250) < 2.1
