"""The strict server is judged by the vendors' own clients, and by requests that are wrong in one way each."""

import copy
import json
import urllib.error
import urllib.request

import anthropic
import openai
import pytest

from tackroom.core.model import Usage
from tackroom.testing import StrictServer, reply, say, shell
from tests.models.talk import APIS, Talk

SCRIPT = [reply(shell("ls"), text="Looking.", reasoning="A plan"), say("Done.")]
GO = [{"role": "user", "content": "Go"}]


def post(server, path, body, key="scripted-key"):
    headers = {"Authorization": f"Bearer {key}", "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(server.url + path, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request) as response:
            response.read()
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code


@pytest.mark.parametrize("streaming", [True, False])
def test_the_official_chat_client_reads_a_reply(streaming):
    with StrictServer(SCRIPT) as server, openai.OpenAI(base_url=server.base_url("chat"), api_key=server.key) as client:
        if streaming:
            with client.chat.completions.stream(model="m", messages=GO) as events:
                completion = events.get_final_completion()
        else:
            completion = client.chat.completions.create(model="m", messages=GO)
    message = completion.choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == ("Looking.", '{"command": "ls"}')


def test_the_official_responses_client_holds_a_conversation():
    with StrictServer(SCRIPT) as server, openai.OpenAI(base_url=server.base_url("chat"), api_key=server.key) as client:
        first = client.responses.create(model="m", input=GO)
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "ok"}
        history = [*GO, *(item.to_dict() for item in first.output), result]
        with client.responses.stream(model="m", input=history) as events:
            assert (first.output_text, events.get_final_response().output_text) == ("Looking.", "Done.")


def test_the_official_anthropic_client_holds_a_conversation():
    with StrictServer(SCRIPT) as server, anthropic.Anthropic(base_url=server.url, api_key=server.key) as client:
        with client.messages.stream(model="m", max_tokens=99, messages=GO) as events:
            first = events.get_final_message()
        result = {"type": "tool_result", "tool_use_id": first.content[-1].id, "content": "ok"}
        history = [*GO, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
        second = client.messages.create(model="m", max_tokens=99, messages=history)
    assert (first.content[-1].input, second.content[0].text) == ({"command": "ls"}, "Done.")


GONE = object()
# The format, the place in a good second request, what is put there, and what the server says of it.
DAMAGE = [
    ("chat", ["colour"], "red", "colour: Extra inputs"),
    ("chat", ["messages", 2, "tool_calls", 0, "function", "colour"], "red", "function.colour: Extra inputs"),
    ("chat", ["max_tokens"], "9", "max_tokens: Input should be a valid integer"),
    ("chat", ["messages", 3], GONE, "No result directly follows"),
    ("chat", ["messages", 3, "tool_call_id"], "other", "answers no open call"),
    ("chat", ["messages", 2, "tool_calls", 0, "id"], "x" * 41, "is illegal"),
    ("chat", ["messages", 2, "tool_calls", 0, "function", "arguments"], "{", "not a JSON object"),
    ("chat", ["messages", 2, "reasoning_content"], "Another plan", "was altered"),
    ("chat", ["messages", 2, "reasoning_content"], GONE, "was not sent back"),
    ("chat", ["messages", 1, "content"], "\ud83d", "lone surrogate"),
    ("chat", ["tools", 0, "function", "name"], "a.b", "is illegal"),
    ("chat", ["model"], "another", "comes from another model"),
    ("responses", ["input", 2, "summary", 0, "colour"], "red", "colour: Extra inputs"),
    ("responses", ["input", 5], GONE, "No result directly follows"),
    ("responses", ["input", 4, "name"], "", "is illegal"),
    ("responses", ["input", 2, "encrypted_content"], "x", "was altered"),
    ("responses", ["input", 3], {"role": "assistant", "content": "Looking."}, "without the item that followed it"),
    ("responses", ["input", 2], GONE, "was not sent back"),
    ("anthropic", ["messages", 1, "content", 2, "colour"], "red", "colour: Extra inputs"),
    ("anthropic", ["max_tokens"], GONE, "max_tokens: Field required"),
    ("anthropic", ["messages", 2, "content"], "No result", "No result directly follows"),
    ("anthropic", ["messages", 2], GONE, "must end with a user message"),
    ("anthropic", ["messages", 1, "content", 1, "text"], " ", "A text block is empty"),
    ("anthropic", ["messages", 1, "content", 2, "id"], "a:b", "is illegal"),
    ("anthropic", ["messages", 1, "content", 0, "thinking"], "Another plan", "was altered"),
    ("anthropic", ["thinking"], {"type": "enabled", "budget_tokens": 5000}, "less than max_tokens"),
    ("anthropic", ["output_config"], {"format": {"type": "json_schema", "schema": {"minimum": 1}}}, "not supported"),
    ("chat", ["messages", 1, "content"], [{"type": "text", "text": "Go", "cache_control": {}}], "cache_control"),
    ("chat", ["messages", 2, "reasoning_details"], [{"id": "other", "data": ""}], "Corrupted thought signature"),
    ("anthropic", ["system", 0, "text"], "It is noon.", "bound to a different conversation"),
]


@pytest.mark.parametrize(("api", "place", "value", "words"), DAMAGE)
async def test_a_request_that_is_wrong_in_one_way_is_rejected(api, place, value, words):
    with StrictServer(SCRIPT) as server:
        async with Talk(server.model(api)) as talk:
            await talk.step()
            await talk.step()
        good = server.requests[1]
        parent = body = copy.deepcopy(good.body)
        for key in place[:-1]:
            parent = parent[key]
        if value is GONE:
            del parent[place[-1]]
        else:
            parent[place[-1]] = value
        assert [post(server, good.path, good.body), post(server, good.path, body)] == [200, 400]
    (rejection,) = server.rejections
    assert words in rejection


def test_a_wrong_key_a_wrong_route_and_the_end_of_the_script_are_refused():
    body = {"model": "m", "messages": GO}
    with StrictServer([]) as server:
        statuses = [post(server, "/chat/completions", body, "wrong"), post(server, "/chat", body)]
        statuses.append(post(server, "/chat/completions", body))
    assert statuses == [401, 404, 400]
    assert server.rejections[-1] == "The script has no reply for step 1: it ends after 0."


@pytest.mark.parametrize("api", APIS)
async def test_a_function_picks_the_reply_and_reported_usage_stays_within_the_cap(api):
    with StrictServer(lambda request: reply(text=f"Step {request.step}", usage=Usage(5, 10**9))) as server:
        async with Talk(server.model(api)) as talk:
            replies = [await talk.step(max_output=cap) for cap in (300, 20)]
    assert [(r.parts[0].text, r.usage) for r in replies] == [("Step 1", Usage(5, 300)), ("Step 2", Usage(5, 20))]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ({"messages": [{"role": "user", "content": "Go on"}]}, "Request 2 differs at byte"),
        ({"messages": [{"content": "Go", "role": "user"}]}, "Request 2 differs at byte"),
        ({"messages": GO, "temperature": 1}, "Request 2 changes"),
    ],
)
def test_a_request_that_does_not_extend_the_last_fails_the_assertion(second, words):
    with StrictServer([say("Hi")]) as server:
        post(server, "/chat/completions", {"model": "m", "messages": GO})
        post(server, "/chat/completions", {"model": "m"} | second)
    with pytest.raises(AssertionError, match=words):
        server.assert_each_request_extends_the_last()
