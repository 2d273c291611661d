"""A provider gets back what it sent, and what it refuses is left out once and for good."""

import json
from dataclasses import replace

import pytest

from tackroom import Agent
from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Sealed, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import ModelRequest, Prompt
from tackroom.journal.storage.store import Store
from tackroom.models import request_body
from tackroom.record.record import from_store
from tackroom.record.requests import request_at
from tackroom.testing import Status, StrictServer, reply, say, shell
from tests.models.talk import APIS, PROMPT, Talk, served
from tests.support.pictures import image


def with_ids(*ids):
    return replace(shell("ls"), calls=tuple(ToolCall("shell", "{}", each) for each in ids))


async def repaired(talk):
    """One step whose first attempt is refused."""
    with pytest.raises(ModelError) as caught:
        await talk.ask()
    assert (caught.value.fault, caught.value.repaired, caught.value.billable) == ("transient", True, False)
    await talk.step()
    return str(caught.value)


@pytest.mark.parametrize("api", APIS)
async def test_a_provider_gets_its_own_ids_and_another_model_gets_ours(api):
    with StrictServer([with_ids("theirs-A", "theirs-B"), say("Done")]) as server:
        async with Talk(server.model(api)) as talk:
            first = await talk.step()
            await talk.ask()
        async with Talk(server.model(api, "another"), talk.messages) as switched:
            await switched.ask()
    assert [part.id for part in first.parts] == ["", ""]
    counts = [(each.raw.count(b'"theirs-A"'), each.raw.count(b'"call00100"')) for each in server.requests[1:]]
    assert counts == [(2, 0), (0, 2)]


@pytest.mark.parametrize("api", APIS)
async def test_an_id_that_a_server_gives_twice_is_sent_once(api):
    # The second is also the id that the journal gives to the third.
    with StrictServer([with_ids("same"), with_ids("call00500"), with_ids("same", "same"), say("Done")]) as server:
        async with Talk(server.model(api)) as talk:
            for _ in range(4):
                last = await talk.step()
    assert last.parts == (Text("Done"),)
    server.assert_each_request_extends_the_last()


async def test_geminis_signature_goes_back_through_openrouter_under_the_id_of_its_call():
    with StrictServer([shell("ls"), say("Done")]) as server:
        async with Talk(served(server, "openrouter:google/gemini-3.8-flash")) as talk:
            await talk.step()
            await talk.step()
    turn = server.requests[1].body["messages"][2]
    assert turn["reasoning_details"][0]["id"] == turn["tool_calls"][0]["id"] == "call_1_0"


async def test_the_encrypted_reasoning_that_azure_sends_last_is_asked_for_and_kept():
    with StrictServer([reply(shell("ls"), reasoning="Look first."), say("Done")]) as server:
        async with Talk(served(server, "azure:prod")) as talk:
            await talk.step()
            await talk.step()
    assert server.requests[1].body["input"][2]["encrypted_content"]


async def test_the_system_prompt_leads_the_input_of_a_response():
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model("responses")) as talk:
            await talk.ask()
    body = server.requests[0].body
    assert "instructions" not in body
    assert body["input"][0] == {"role": "developer", "content": "You are an agent.\n\nKeep it short."}


async def test_thinking_that_no_longer_fits_its_history_is_dropped_once_and_for_every_process():
    script = [reply(shell("ls"), reasoning=f"thought {step}") for step in range(1, 6)]
    changed = replace(PROMPT, system="It is noon.")
    with StrictServer(script) as server:
        async with Talk(server.model("anthropic")) as talk:
            await talk.step()
        async with Talk(server.model("anthropic"), talk.messages, prompt=changed) as talk:
            assert "earlier reasoning is left out" in await repaired(talk)
            await talk.step()
        async with Talk(server.model("anthropic"), talk.messages, prompt=changed) as talk:
            await talk.step()
    assert len(server.rejections) == 1
    last = server.requests[-1].raw
    assert [f"thought {step}".encode() in last for step in (1, 2, 3)] == [False, True, True]
    assert request_body("anthropic:scripted", {}, talk.request, in_dialect=False) == last


@pytest.mark.parametrize(
    ("api", "refusal"),
    [
        ("responses", Status(400, "The encrypted content gAAA could not be verified.", "invalid_encrypted_content")),
        ("chat", Status(400, "Corrupted thought signature.")),
        ("anthropic", Status(400, "messages.1.content.0: Invalid `signature` in `thinking` block")),
    ],
)
async def test_a_history_that_is_refused_after_its_repair_too_fails(api, refusal):
    with StrictServer([reply(shell("ls"), reasoning="my plan")], faults={2: refusal, 3: refusal}) as server:
        async with Talk(server.model(api)) as talk:
            await talk.step()
            faults = []
            for _ in range(2):
                with pytest.raises(ModelError) as caught:
                    await talk.ask()
                faults.append(caught.value.fault)
    assert faults == ["transient", "request"]
    assert [b"my plan" in request.raw for request in server.requests] == [False, True, False]


async def test_a_refusal_about_something_else_leaves_the_history_alone():
    with StrictServer([reply(shell("ls"), reasoning="my plan")], faults={2: Status(400, "Bad user field.")}) as server:
        async with Talk(server.model("anthropic")) as talk:
            await talk.step()
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert caught.value.fault == "request"


@pytest.mark.parametrize(
    ("name", "refusal", "field"),
    [
        ("openai:gpt-6.2-sol", "Your organization must be verified to generate reasoning summaries.", b'"summary"'),
        ("anthropic:claude-opus-9", "adaptive thinking is not supported on this model", b'"thinking"'),
        ("azure:prod", "Encrypted content is not supported with this model.", b'"include"'),
        ("openai-chat:claude-sonnet-5-5", "Unknown parameter: content[0].cache_control", b"cache_control"),
        ("anthropic:claude-sonnet-5-5", "cache_control: Extra inputs are not permitted", b"cache_control"),
    ],
)
async def test_what_was_only_asked_for_by_default_is_left_out_once_it_is_refused(name, refusal, field):
    with StrictServer([shell("ls"), say("Done")], faults={1: Status(400, refusal)}) as server:
        async with Talk(served(server, name)) as talk:
            await repaired(talk)
        async with Talk(served(server, name), talk.messages) as resumed:
            await resumed.step()
    assert [field in request.raw for request in server.requests] == [True, False, False]


async def test_a_turn_that_was_stored_without_the_providers_ids_keeps_those_that_it_was_sent_with():
    stored = [
        UserMessage("Begin."),
        AssistantMessage((ToolCall("shell", "{}", "call00001"),)),
        ToolMessage("call00001", "ok"),
    ]
    with StrictServer([shell("ls"), shell("pwd"), say("Done")]) as server:
        async with Talk(server.model("chat"), stored) as talk:
            await talk.step()
            await talk.step()
    results = [
        each["tool_call_id"] for each in json.loads(server.requests[1].raw)["messages"] if each["role"] == "tool"
    ]
    assert results == ["call00001", "call_1_0"]


async def test_the_record_has_the_body_that_was_answered_and_not_the_one_that_was_refused(home):
    refusal = Status(400, "Your organization must be verified to generate reasoning summaries.")
    with StrictServer([shell("ls"), say("Hi")], faults={1: refusal}) as server:
        result = await Agent(served(server, "openai:gpt-6.2-sol")).arun("Go")
    record = await from_store(Store(home), result.session)
    assert request_at(record, 1).body == server.requests[1].raw != server.requests[0].raw
    # The mark and the call's id are sealed, and are no reasoning.
    assert "reasoning" not in request_at(record, 2).sizes


async def test_images_stay_left_out_where_the_first_release_marked_them():
    marked = AssistantMessage((Sealed("openai-chat:scripted#images", "0"), Text("I cannot see it.")))
    with StrictServer([say("First"), say("Second")], vision=False) as server:
        async with Talk(
            server.model("chat"), [UserMessage("Look", images=(image(),)), marked, UserMessage("Go")]
        ) as talk:
            assert (await talk.ask()).parts == (Text("Second"),)


MARK = {"cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        (
            "anthropic:claude-sonnet-5-5",
            {
                **MARK,
                "system": [{"type": "text", "text": "Work.", **MARK}],
                "messages": [{"role": "user", "content": [{"type": "text", "text": "Go"}]}],
                "max_tokens": 99,
            },
        ),
        (
            "openai:gpt-6.2-sol",
            {
                "store": False,
                "prompt_cache_key": "s",
                "instructions": "Work.",
                "input": [{"role": "user", "content": "Go"}],
                "max_output_tokens": 99,
            },
        ),
    ],
)
def test_a_request_of_the_first_release_is_rebuilt_as_that_sent_it(name, sent):
    body = request_body(name, {}, ModelRequest(Prompt("Work."), [UserMessage("Go")], 99, "s", 1), version=1)
    assert json.loads(body) == {"model": name.partition(":")[2], "stream": True, **sent}
