import asyncio
import json
import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from tackroom.core.errors import ModelError
from tackroom.core.messages import Text
from tackroom.core.model import Model, Provider
from tackroom.testing import CutStream, ErrorInReply, RawReply, Stall, Status, StrictServer, reply, say, shell
from tests.models.talk import APIS, Talk, ask_once, stream


async def failure(api, fault):
    with pytest.raises(ModelError) as caught:
        await ask_once(api, fault)
    return caught.value


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("status", "fault"),
    [
        (Status(500), "transient"),
        (Status(503), "transient"),
        (Status(529), "overloaded"),
        (Status(503, "The model is overloaded. Please try again later."), "overloaded"),
        (Status(429, "Request too large for gpt-4o in organization o on tokens per min (TPM): Limit 30"), "request"),
        (Status(408), "transient"),
        (Status(409), "transient"),
        (Status(429), "rate_limit"),
        (Status(429, "The prompt is too long for your tokens per minute"), "rate_limit"),
        (Status(429, code="insufficient_quota"), "billing"),
        (Status(400, "Your credit balance is too low"), "billing"),
        (Status(402), "billing"),
        (Status(401), "auth"),
        (Status(403), "auth"),
        (Status(400, "API key not valid. Please pass a valid API key."), "auth"),
        (Status(403, "No access", "model_not_found"), "request"),
        (Status(400), "request"),
        (Status(413), "overflow"),
        (Status(400, headers={"x-should-retry": "true"}), "transient"),
        (Status(500, headers={"x-should-retry": "false"}), "request"),
    ],
)
async def test_a_refusal_is_classified_and_costs_nothing(api, status, fault):
    error = await failure(api, status)
    assert (error.fault, error.billable) == (fault, False)


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"message": "The input token count (9000) exceeds the maximum number of tokens allowed (8192)."}}],
        {"error": {"type": "exceed_context_size_error", "message": "the request is too big"}},
        {"object": "error", "message": "This model's maximum context length is 4096 tokens."},
        {"error": "the input length exceeds the context length"},
    ],
)
async def test_each_servers_way_of_saying_too_long_is_an_overflow(body):
    assert (await failure("chat", RawReply([json.dumps(body).encode()], status=400))).fault == "overflow"


@pytest.mark.parametrize("api", APIS)
async def test_a_prompt_over_the_window_is_an_overflow(api):
    with StrictServer([say("Hi")], context_window=10) as server:
        async with Talk(server.model(api)) as talk:
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert caught.value.fault == "overflow"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"Retry-After": "7"}, 7),
        ({"retry-after-ms": "250", "Retry-After": "7"}, 0.25),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": formatdate(time.time() + 86400, usegmt=True)}, pytest.approx(86400, rel=0.1)),
    ],
)
async def test_the_retry_time_is_read_in_each_of_its_forms(headers, seconds):
    assert (await failure("chat", Status(429, headers=headers))).retry_after == seconds


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("streaming", "fault"), [(True, CutStream()), (False, CutStream()), (True, ErrorInReply())])
async def test_a_reply_that_breaks_after_its_calls_is_one_failed_attempt_that_may_have_cost(api, streaming, fault):
    with StrictServer([shell("deploy")], faults={1: fault}, streaming=streaming) as server:
        async with Talk(server.model(api)) as talk:
            with pytest.raises(ModelError) as caught:
                await talk.ask()
            assert (caught.value.fault, caught.value.billable, len(server.requests)) == ("transient", True, 1)
            assert [call.name for call in (await talk.ask()).parts] == ["shell"]
    assert server.requests[0].raw == server.requests[1].raw


@pytest.mark.parametrize(
    ("api", "event", "fault"),
    [
        ("chat", {"error": {"code": 402, "message": "Pay"}}, "billing"),
        ("chat", {"choices": [{"delta": {}, "finish_reason": "error"}]}, "transient"),
        ("anthropic", {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow"}}, "rate_limit"),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}},
            "overflow",
        ),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}}, "request"),
    ],
)
async def test_an_error_inside_a_200_is_classified_by_its_type(api, event, fault):
    assert (await failure(api, stream(event))).fault == fault


@pytest.mark.parametrize(
    ("api", "fault", "meaning", "seconds"),
    [
        ("responses", ErrorInReply("Please try again in 11.054s.", "rate_limit_exceeded", True), "rate_limit", 11.054),
        ("chat", ErrorInReply("Please try again in 11.054s.", "rate_limit_exceeded", True), "rate_limit", 11.054),
        ("anthropic", ErrorInReply(before_output=True), "overloaded", None),
        ("responses", ErrorInReply("It broke.", before_output=True), "transient", None),
        ("responses", stream({"type": "response.created"}), "transient", None),
        ("chat", RawReply([]), "transient", None),
    ],
)
async def test_a_failure_inside_a_200_is_free_before_any_output(api, fault, meaning, seconds):
    with StrictServer([say("Hi")], faults={1: fault}) as server:
        async with Talk(server.model(api)) as talk:
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert (caught.value.fault, caught.value.billable, caught.value.retry_after) == (meaning, False, seconds)


async def test_a_failed_response_that_reports_unseen_output_is_not_free():
    failed = {"error": {"code": "server_error"}, "usage": {"input_tokens": 9, "output_tokens": 500}}
    assert (await failure("responses", stream({"type": "response.failed", "response": failed}))).billable
    chunk = {"error": {"code": 502}, "usage": {"prompt_tokens": 9, "completion_tokens": 500}}
    assert (await failure("chat", stream(chunk))).billable


@pytest.mark.parametrize(
    ("words", "seconds"),
    [
        ("Please try again in 20ms. Visit", 0.02),
        ("Please try again in 1m2.5s.", 62.5),
        ("Please retry after 6 seconds. To increase", 6),
        ("Please retry in 41.5s.", 41.5),
        ("Try again in 2 minutes", 120),
        ("Try again in a while", None),
    ],
)
async def test_a_delay_that_is_given_in_words_is_read(words, seconds):
    assert (await failure("responses", Status(429, words))).retry_after == seconds


@pytest.mark.parametrize("status", [200, 400])
async def test_the_error_that_openrouter_wraps_is_classified_and_shown(status):
    raw = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8 maximum"}}
    body = {"error": {"code": 400, "message": "Provider returned error", "metadata": {"raw": json.dumps(raw)}}}
    error = await failure("chat", RawReply([json.dumps(body).encode()], "application/json", status))
    assert error.fault == "overflow"
    assert "prompt is too long: 9 > 8 maximum" in str(error)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_refusal_comes_with_anthropics_explanation(streaming):
    with StrictServer([reply(stop="refusal")], streaming=streaming) as server:
        async with Talk(server.model("anthropic")) as talk:
            refusal = await talk.ask()
    assert (refusal.stop, refusal.stop_detail) == ("refusal", "general_harms: The script refuses.")


async def test_a_wrong_key_is_named_by_its_variable_and_never_shown():
    echo = Status(401, "Incorrect key:\x1b[31m scripted-key.")
    with StrictServer([], faults={1: echo}) as server:
        async with Talk(Model("openai:m"), environ=server.environ("responses")) as talk:
            with pytest.raises(ModelError) as caught:
                await talk.ask()
    assert str(caught.value) == (
        "openai:m: the provider did not accept the key (HTTP 401: Incorrect key: [31m [key]). Check OPENAI_API_KEY."
    )


@pytest.mark.parametrize(
    ("api", "fault", "words"),
    [
        ("anthropic", Status(404, "model: scripted"), "has no model called 'scripted'"),
        ("chat", Status(404, "The model `scripted` does not exist"), "has no model called 'scripted'"),
        ("chat", RawReply([b"Not Found"], "text/plain", 404), "Check the model's base_url"),
        ("chat", RawReply([b"<html>Sign in</html>"], "text/html"), "answered with text/html"),
    ],
)
async def test_a_wrong_name_or_address_is_not_retried_and_says_what_to_check(api, fault, words):
    error = await failure(api, fault)
    assert error.fault == "request"
    assert words in str(error)


async def test_a_key_does_not_follow_a_redirect():
    with StrictServer([say("Hi")]) as elsewhere:
        error = await failure("anthropic", Status(307, headers={"Location": f"{elsewhere.url}/v1/messages"}))
    assert (error.fault, elsewhere.requests) == ("request", [])


async def test_a_server_that_is_down_was_never_reached():
    with StrictServer([]) as server:
        model = server.model("chat")
    async with Talk(model) as talk:
        with pytest.raises(ModelError, match="cannot reach") as caught:
            await talk.ask()
    assert (caught.value.fault, caught.value.billable) == ("transient", False)


def with_deadlines(server, api, **deadlines):
    provider = replace(Provider(api, server.base_url(api)), **deadlines)
    return Talk(Model("lab:m", api_key=server.key), providers={"lab": provider})


@pytest.mark.parametrize("api", APIS)
@pytest.mark.slow
async def test_a_slow_first_token_is_not_held_to_the_idle_deadline(api):
    with StrictServer([say("Hi")], faults={1: Stall(1.5)}) as server:
        async with with_deadlines(server, api, idle_timeout=1) as talk:
            assert (await talk.ask()).parts == (Text("Hi"),)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("fault", "deadline", "words"),
    [
        (Stall(), "first_token_timeout", "no first token in 0.1 s"),
        (Stall(midway=True), "idle_timeout", "silent for 0.1 s"),
    ],
)
async def test_each_deadline_ends_its_own_kind_of_silence(api, fault, deadline, words):
    with StrictServer([say("Hi")], faults={1: fault}) as server:
        async with with_deadlines(server, api, **{deadline: 0.1}) as talk:
            with pytest.raises(ModelError, match=words) as caught:
                await talk.ask()
    assert (caught.value.fault, caught.value.billable) == ("transient", True)


async def test_a_cancelled_request_leaves_the_backend_usable():
    with StrictServer([say("Hi")], faults={1: Stall(midway=True)}) as server:
        async with Talk(server.model("chat")) as talk:
            asking = asyncio.create_task(talk.ask())
            while not talk.shown:
                await asyncio.sleep(0.01)
            asking.cancel()
            with pytest.raises(asyncio.CancelledError):
                await asking
            assert (await talk.ask()).parts == (Text("Hi"),)
