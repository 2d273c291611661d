"""The real LiteLLM, in front of the strict server. Its `openai` and `anthropic` providers stand for all the others."""

import asyncio
import sys
from importlib.util import find_spec

import pytest

from tackroom import Agent
from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Text, ToolCall, UserMessage
from tackroom.core.model import Model, Usage
from tackroom.models import open_model
from tackroom.testing import CutStream, ErrorInReply, Stall, Status, StrictServer, call, reply, say, shell
from tests.models.talk import Talk, stream
from tests.support.environment import require
from tests.support.pictures import image, picture
from tests.support.sessions import until

ROUTES = {"chat": "openai/scripted", "anthropic": "anthropic/scripted"}

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def installed():
    require(find_spec("litellm"), "the litellm extra")


def through(server, api, **settings):
    return Model(f"litellm:{ROUTES[api]}", server.base_url(api), **{"api_key": server.key} | settings)


@pytest.mark.parametrize("api", ROUTES)
async def test_text_streams_and_calls_reasoning_images_and_usage_make_the_round_trip(api):
    usage = Usage(900, 40, cached_tokens=600)
    first = reply(shell("ls"), shell("pwd"), text="Two at once.", reasoning="Why not", usage=usage)
    with StrictServer([first, say("Done.")]) as server:
        async with Talk(through(server, api), [UserMessage("Look.", images=(image(),))]) as talk:
            made = await talk.step()
            assert len(talk.shown) > 1 and "".join(talk.shown) == "Two at once."
            assert (await talk.step()).parts == (Text("Done."),)
    calls = [part for part in made.parts if isinstance(part, ToolCall)]
    assert calls == [*first.calls] and made.usage == usage and made.stop == "end"
    assert b"Why not" in server.requests[1].raw and [len(each.images) for each in server.requests] == [1, 1]
    assert not server.rejections


@pytest.mark.parametrize("api", ROUTES)
@pytest.mark.parametrize(
    ("fault", "meaning", "billable"),
    [
        (Status(429, headers={"Retry-After": "7"}), "rate_limit", False),
        (Status(429, "You exceeded your quota", "insufficient_quota"), "billing", False),
        (Status(401, "No such key: scripted-key"), "auth", False),
        (Status(400, "prompt is too long: 9 tokens > 8 maximum"), "overflow", False),
        (Status(404, "The model does not exist"), "request", False),
        (Status(500), "transient", False),
        (CutStream(), "transient", True),
        (ErrorInReply(), "transient", True),
    ],
)
async def test_a_failure_is_one_attempt_and_one_of_our_faults(api, fault, meaning, billable, capsys):
    with StrictServer([shell("ls")], faults={1: fault}) as server:
        async with Talk(through(server, api)) as talk:
            with pytest.raises(ModelError) as raised:
                await talk.ask()
    error = raised.value
    assert (error.fault, error.billable, len(server.requests)) == (meaning, billable, 1), error
    assert error.retry_after == (7 if meaning == "rate_limit" else None)
    assert server.key not in str(error) and capsys.readouterr().out == ""


@pytest.mark.parametrize("api", ROUTES)
async def test_no_key_and_no_server_cost_nothing(api):
    with StrictServer([]) as stopped:
        pass
    for key, meaning in ((None, "auth"), ("a-dummy-key", "transient")):
        async with Talk(through(stopped, api, api_key=key)) as talk:
            with pytest.raises(ModelError) as raised:
                await talk.ask()
        assert (raised.value.fault, raised.value.billable) == (meaning, False)


async def test_a_stream_that_ends_quietly_before_its_reply_does_is_a_failure():
    start = {"type": "message_start", "message": {"id": "m", "role": "assistant", "usage": {"input_tokens": 5}}}
    text = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Half"}}
    with StrictServer([], faults={1: stream(start, text)}) as server:
        async with Talk(through(server, "anthropic")) as talk:
            with pytest.raises(ModelError) as raised:
                await talk.ask()
    assert raised.value.fault == "transient"


async def test_usage_that_the_provider_did_not_report_is_labelled_an_estimate():
    chunk = {"id": "c", "choices": [{"index": 0, "delta": {"content": "Hi."}, "finish_reason": "stop"}]}
    with StrictServer([], faults={1: stream(chunk, "[DONE]")}) as server:
        async with Talk(through(server, "chat")) as talk:
            made = await talk.ask()
    assert made.parts == (Text("Hi."),) and made.usage.estimated


@pytest.mark.parametrize("api", ROUTES)
@pytest.mark.parametrize("stop", ["length", "refusal"])
async def test_a_reply_that_was_cut_or_refused_says_so(api, stop):
    with StrictServer([reply(shell("ls") if stop == "length" else reply(), stop=stop)]) as server:
        async with Talk(through(server, api)) as talk:
            assert (await talk.ask()).stop == stop


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm", "deepseek"])
async def test_a_refusal_in_words_is_a_refusal_with_those_words(provider):
    words = "I cannot help with that request."
    with StrictServer([reply(text=words, stop="refusal")]) as server:
        async with Talk(Model(f"litellm:{provider}/scripted", server.base_url("chat"), api_key=server.key)) as talk:
            made = await talk.ask()
    assert (made.stop, made.parts, "".join(talk.shown)) == ("refusal", (Text(words),), words)


async def test_a_request_can_be_cancelled():
    with StrictServer([say("Slow")], faults={1: Stall(midway=True)}) as server:
        async with Talk(through(server, "chat")) as talk:
            asking = asyncio.ensure_future(talk.ask())
            await until(lambda: talk.shown)
            asking.cancel()
            with pytest.raises(asyncio.CancelledError):
                await asking


@pytest.mark.parametrize("api", ROUTES)
def test_an_agent_sees_its_tools_image_and_works_again_on_another_event_loop(api):
    def chart() -> bytes:
        """Draw."""
        return picture()

    with StrictServer([call("chart"), say("Red.")]) as server:
        agent = Agent(through(server, api), tools=[chart])
        assert [agent.run("Draw").answer for _ in range(2)] == ["Red.", "Red."]
    assert [len(request.images) for request in server.requests] == [0, 1, 0, 1] and not server.rejections


def test_price_and_window_come_from_the_list_that_litellm_ships():
    def info(name):
        return open_model(Model(f"litellm:{name}"), {}, {}).info

    listed, tiered, unknown = info("openai/gpt-4o"), info("gemini/gemini-2.5-pro"), info("mistral/gpt-4o")
    assert (listed.price.input, listed.price.output, listed.context_window) == pytest.approx((2.5, 10, 128_000))
    assert tiered.price.long_above == 200_000 and tiered.price.long.input > tiered.price.input
    assert (unknown.price, unknown.context_window) == (None, None)
    source = sys.modules["litellm.litellm_core_utils.get_model_cost_map"].get_model_cost_map_source_info()
    assert source["source"] == "local" and source["is_env_forced"]
    with pytest.raises(UsageError, match="Did you mean 'mistral'"):
        info("mistrel/large")


async def test_settings_and_headers_arrive_and_extra_body_sets_none_of_litellms_own_options():
    settings = {"temperature": 0.5, "extra_body": {"user": "ann"}}
    with StrictServer([say("Hi")]) as server:
        async with Talk(through(server, "chat", settings=settings, headers={"X-Team": "search"})) as talk:
            await talk.ask()
        elsewhere = {"extra_body": {"api_base": "http://127.0.0.1:1"}}
        async with Talk(through(server, "chat", settings=elsewhere)) as talk:
            with pytest.raises(ModelError, match="api_base: Extra inputs"):
                await talk.ask()
    first = server.requests[0]
    assert (first.body["temperature"], first.body["user"], first.headers["x-team"]) == (0.5, "ann", "search")


async def test_a_header_that_an_error_quotes_is_hidden():
    with StrictServer([], faults={1: Status(400, "Bad token made-up-secret")}) as server:
        async with Talk(through(server, "chat", headers={"X-Token": "made-up-secret"})) as talk:
            with pytest.raises(ModelError, match=r"Bad token \[key\]"):
                await talk.ask()
