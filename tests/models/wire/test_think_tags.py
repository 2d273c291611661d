import json

import pytest

from tackroom import Agent
from tackroom.core.messages import AssistantMessage, Sealed, Text
from tackroom.models.wire.formats.think_tags import ThinkTagSplitter
from tackroom.testing import StrictServer, reply, say, shell
from tests.models.talk import APIS, Talk, stream


@pytest.mark.parametrize(
    ("text", "thought", "answer"),
    [
        ("<think>a < b</think>\n\nYes </think>", "a < b", "Yes </think>"),
        ("\n<think>Why</think>Because", "Why", "Because"),
        ("<thought>Carpe diem</thought>", "", "<thought>Carpe diem</thought>"),
        ("<think>Cut off </th", "Cut off </th", ""),
        ("<thing>No tag", "", "<thing>No tag"),
        ("  Use <think>tags</think>", "", "  Use <think>tags</think>"),
        ("<th", "", "<th"),
    ],
)
def test_reasoning_and_answer_are_told_apart_wherever_the_stream_is_cut(text, thought, answer):
    for size in range(1, len(text) + 1):
        thoughts, words = [], []
        splitter = ThinkTagSplitter("think", words.append, thoughts.append)
        for start in range(0, len(text), size):
            splitter(text[start : start + size])
        splitter.flush()
        assert ("".join(thoughts), "".join(words)) == (thought, answer)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("answer", ["Looking.", ""])
async def test_the_tags_are_no_part_of_the_answer_and_go_back_only_to_their_model(api, answer):
    written = f"<think>\nI should look.\n</think>\n\n{answer}"
    with StrictServer([reply(shell("ls"), text=written), say("Done")]) as server:
        async with Talk(server.model(api)) as talk:
            first = await talk.step()
            await talk.ask()
        async with Talk(server.model(api, "another"), talk.messages) as switched:
            await switched.ask()
    assert AssistantMessage(first.parts).text == answer
    assert json.dumps(written).encode() in server.requests[1].raw
    assert b"I should look" not in server.requests[2].raw


@pytest.mark.parametrize("text", ["<think> opens a block of reasoning.", "<thought>Carpe diem</thought> Horace"])
async def test_a_tag_that_is_never_closed_or_is_another_models_is_kept_in_the_answer(text):
    with StrictServer([say(text)]) as server:
        async with Talk(server.model("chat")) as talk:
            assert (await talk.ask()).parts == (Text(text),)


async def test_geminis_flag_for_thoughts_is_not_sent_back_and_its_signature_is():
    deltas = [
        {"content": "<thought>Hmm", "extra_content": {"google": {"thought": True}}},
        {"content": "</thought>Four", "extra_content": {"google": {"thought_signature": "s"}}},
    ]
    thoughts = stream(*({"choices": [{"delta": delta}]} for delta in deltas), "[DONE]")
    with StrictServer([], faults={1: thoughts}) as server:
        async with Talk(server.model("chat", "gemini-3.8-flash")) as talk:
            answer = await talk.ask()
    signature = '{"message":{"extra_content":{"google":{"thought_signature":"s"}}}}'
    assert answer.parts == (Sealed("openai-chat:gemini-3.8-flash", signature), Text("Four"))


def test_a_right_answer_after_reasoning_is_accepted_at_once():
    with StrictServer([say('<think>It is {"not": "this"}.</think>\n[4, 2]')]) as server:
        result = Agent(server.model("chat"), output=list[int]).run("Count.")
    assert (result.output, len(server.requests)) == ([4, 2], 1)
