"""Whatever a history holds, each format turns it into a request that the strict server accepts."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from tackroom.core.messages import AssistantMessage, Sealed, Text, ToolCall, ToolMessage, UserMessage
from tackroom.core.model import Prompt, Reply, Usage
from tackroom.testing import StrictServer, call, raw_call, reply, say, shell
from tests.models.talk import APIS, Talk

pytestmark = pytest.mark.parametrize("api", APIS)


@pytest.mark.parametrize("streaming", [True, False])
async def test_text_calls_and_usage_arrive_whole(api, streaming):
    usage = Usage(900, 40, cached_tokens=600, cache_write_tokens=100)
    script = [reply(shell("ls"), call("read", path="é.txt"), text="Looking 👀 now.", usage=usage)]
    with StrictServer(script, streaming=streaming) as server:
        async with Talk(server.model(api)) as talk:
            answer = await talk.ask()
    calls = (ToolCall("shell", '{"command": "ls"}'), ToolCall("read", json.dumps({"path": "é.txt"})))
    assert answer == Reply((Text("Looking 👀 now."), *calls), "end", usage)
    assert talk.shown == (["Looki", "ng 👀 ", "now."] if streaming else ["Looking 👀 now."])


async def test_the_system_prompt_the_instructions_and_the_tools_are_sent(api):
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model(api)) as talk:
            await talk.ask()
    assert rb"You are an agent.\n\nKeep it short." in server.requests[0].raw
    assert b'"name":"shell","description":"Run a command."' in server.requests[0].raw


async def test_a_prompt_may_have_no_text_and_no_tools(api):
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model(api), prompt=Prompt("")) as talk:
            assert (await talk.ask()).parts == (Text("Hi"),)


@pytest.mark.parametrize(
    ("scripted", "parts", "stop"),
    [
        (reply(), (), "end"),
        (reply(text="I cannot help.", stop="refusal"), (Text("I cannot help."),), "refusal"),
        (reply(stop="refusal"), (), "refusal"),
        (reply(text="The answer is", stop="length"), (Text("The answer is"),), "length"),
        (reply(raw_call("shell", '{"command": "rm'), stop="length"), (ToolCall("shell", '{"command": "rm'),), "length"),
        (reply(raw_call("shell", ""), stop="length"), (ToolCall("shell", ""),), "length"),
        (raw_call("list", ""), (ToolCall("list", "{}"),), "end"),
        (raw_call("list", "null"), (ToolCall("list", "{}"),), "end"),
    ],
)
async def test_empty_refused_and_cut_replies_are_told_apart_and_can_be_sent_back(api, scripted, parts, stop):
    with StrictServer([scripted, say("Next")]) as server:
        async with Talk(server.model(api)) as talk:
            first, second = await talk.step(), await talk.step()
    assert (first.parts, first.stop, second.parts) == (parts, stop, (Text("Next"),))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("", "{}"),
        ("functions.read file" + "x" * 80, "{}"),
        ("shell", "not JSON"),
        ("shell", "[1]"),
        ("shell", '{"n": NaN}'),
        ("shell", '{"n": 1e999}'),
        ("shell", r'{"command": "\ud83d"}'),
        pytest.param("shell", "[" * 5000, id="deep"),
    ],
)
@pytest.mark.parametrize("result", ["", " \n", "nul \0, lone \udc80"])
async def test_a_broken_call_and_an_odd_result_do_not_poison_the_history(api, name, arguments, result):
    history = [
        UserMessage(""),
        AssistantMessage((Text("\n"), ToolCall(name, arguments, "call00001"))),
        ToolMessage("call00001", result, failed=True),
        UserMessage("Stop."),
        UserMessage("No, go on.", "harness"),
    ]
    with StrictServer([say("First"), say("Second")]) as server:
        async with Talk(server.model(api), history) as talk:
            assert (await talk.ask()).parts == (Text("Second"),)


async def test_a_result_keeps_its_nul_and_loses_only_its_lone_surrogate(api):
    with StrictServer([shell("cat x"), say("Done")]) as server:
        async with Talk(server.model(api)) as talk:
            await talk.step("a\0b\udc80c")
            await talk.step()
    assert "a\\u0000b\ufffdc".encode() in server.requests[1].raw


async def test_a_reply_that_is_only_reasoning_can_be_sent_back(api):
    with StrictServer([reply(reasoning="Hmm", stop="length"), say("Next")]) as server:
        async with Talk(server.model(api)) as talk:
            first, second = await talk.step(), await talk.step()
    assert ([type(part) for part in first.parts], second.parts) == ([Sealed], (Text("Next"),))


async def test_reasoning_goes_back_to_its_own_model_and_to_no_other(api):
    script = [reply(shell("ls"), text="First.", reasoning="secret plan"), shell("pwd"), say("Done")]
    with StrictServer(script) as server:
        async with Talk(server.model(api)) as talk:
            await talk.step()
            await talk.step()
        async with Talk(server.model(api, "another"), talk.messages) as switched:
            await switched.ask()
    assert [b"secret plan" in request.raw for request in server.requests] == [False, True, False]
    assert talk.shown == ["Fi", "rs", "t."]


RESUME = """
import asyncio, pickle, sys
from tests.models.talk import Talk

async def main(model, messages):
    async with Talk(model, messages) as talk:
        for _ in range(10):
            await talk.step()

asyncio.run(main(*pickle.load(sys.stdin.buffer)))
"""


async def test_each_request_extends_the_last_also_in_a_new_process(api, pytestconfig):
    script = [
        reply(shell(f"echo {n}"), shell("pwd"), reasoning=f"thought {n} ☃") if n % 3 else say(f"Step {n}")
        for n in range(20)
    ]
    with StrictServer(script) as server:
        async with Talk(server.model(api)) as talk:
            for n in range(10):
                await talk.step(max_output=1000 - n)
            await talk.ask()
        talk.messages.append(UserMessage("One more thing."))
        state = pickle.dumps((server.model(api), talk.messages))
        subprocess.run([sys.executable, "-c", RESUME], input=state, cwd=pytestconfig.rootpath, check=True)
    assert [request.step for request in server.requests] == [*range(1, 12), *range(11, 21)]
    server.assert_each_request_extends_the_last()


async def test_a_message_is_encoded_once_until_another_takes_its_place(api):
    with StrictServer([say("Hi")]) as server:
        async with Talk(server.model(api), [UserMessage("first")]) as talk:
            await talk.ask()
            object.__setattr__(talk.messages[0], "text", "second")
            await talk.ask()
            talk.messages[0] = replace(talk.messages[0], text="second, and changed")
            await talk.ask()
    assert [b"second" in request.raw for request in server.requests] == [False, False, True]


async def test_a_history_of_several_megabytes_is_sent(api):
    with StrictServer([say("Read")]) as server:
        async with Talk(server.model(api), [UserMessage("x" * 3_000_000)]) as talk:
            assert (await talk.ask()).usage.input_tokens > 750_000
