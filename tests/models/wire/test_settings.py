"""Each setting reaches each provider in its own words, or is refused before anything is sent."""

import pytest

from tackroom import Agent, Limits
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, Price, Usage
from tackroom.models import PRESETS, open_model
from tackroom.testing import StrictServer, reply, say, shell
from tests.models.talk import Talk, served

CONVERSATION = {
    "model",
    "stream",
    "stream_options",
    "store",
    "prompt_cache_key",
    "tools",
    "system",
    "messages",
    "input",
}
CAPS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
ADAPTIVE = {"thinking": {"type": "adaptive", "display": "summarized"}}
ENCRYPTED = {"include": ["reasoning.encrypted_content"]}


def gemini(**config):
    return {"extra_body": {"google": {"thinking_config": config}}}


def budget(tokens):
    return {"thinking": {"type": "enabled", "budget_tokens": tokens, "display": "summarized"}}


async def sent(name, settings, cap=20_000):
    with StrictServer([say("Hi")]) as server:
        async with Talk(served(server, name, settings=settings)) as talk:
            await talk.ask(cap)
    return server.requests[0]


@pytest.mark.parametrize(
    ("name", "settings", "fields"),
    [
        ("anthropic:claude-sonnet-5-5", {}, ADAPTIVE),
        ("anthropic:claude-sonnet-5-5", {"effort": "max"}, ADAPTIVE | {"output_config": {"effort": "max"}}),
        ("anthropic:claude-sonnet-5-5", {"thinking": False}, {"thinking": {"type": "between_tools"}}),
        ("anthropic:claude-opus-9", {"effort": "low"}, ADAPTIVE | {"output_config": {"effort": "low"}}),
        ("anthropic:claude-sonnet-4-6", {}, {}),
        ("anthropic:claude-sonnet-4-6", {"thinking": True}, ADAPTIVE),
        ("anthropic:claude-haiku-4-5-20251001", {"thinking": True}, budget(8192)),
        ("anthropic:claude-haiku-4-5", {"thinking": 2000}, budget(2000)),
        ("anthropic:claude-haiku-4-5", {"temperature": 0}, {"temperature": 0}),
        ("anthropic:deepseek-v4-pro", {}, {}),
        ("anthropic:claude-haiku", {}, {}),
        ("anthropic:claude-4-5-sonnet", {}, {}),
        (
            "openrouter:anthropic/claude-sonnet-4.5",
            {"effort": "low"},
            {"reasoning": {"effort": "low", "enabled": True}},
        ),
        ("openai:gpt-6.2-sol", {}, ENCRYPTED | {"reasoning": {"summary": "auto"}}),
        ("openai:gpt-6.2-sol", {"effort": "xhigh"}, ENCRYPTED | {"reasoning": {"effort": "xhigh", "summary": "auto"}}),
        ("openai:gpt-5.4", {"thinking": True}, ENCRYPTED | {"reasoning": {"effort": "medium", "summary": "auto"}}),
        ("openai:gpt-5.6", {"effort": "none", "top_p": 1}, ENCRYPTED | {"reasoning": {"effort": "none"}, "top_p": 1}),
        ("openai:gpt-4o", {"temperature": 1.5, "top_p": 0.9}, {"temperature": 1.5, "top_p": 0.9}),
        ("openai-chat:o3", {"effort": "low"}, {"reasoning_effort": "low"}),
        ("openai-chat:anything", {}, {}),
        ("openai-chat:anything", {"thinking": False}, {"reasoning_effort": "none"}),
        ("gemini:gemini-3.8-flash", {"effort": "low"}, gemini(thinking_level="low", include_thoughts=True)),
        ("gemini:gemini-2.5-flash", {"thinking": 4096}, gemini(thinking_budget=4096, include_thoughts=True)),
        ("gemini:gemini-2.5-flash", {"thinking": False}, gemini(thinking_budget=0)),
        ("openrouter:qwen/qwen3", {"effort": "high"}, {"reasoning": {"effort": "high", "enabled": True}}),
        ("openrouter:qwen/qwen3", {"thinking": 3000}, {"reasoning": {"max_tokens": 3000, "enabled": True}}),
        ("deepseek:deepseek-v4-pro", {"effort": "max"}, {"reasoning_effort": "max", "thinking": {"type": "enabled"}}),
        ("deepseek:deepseek-v4-pro", {"effort": "none"}, {"thinking": {"type": "disabled"}}),
        (
            "openai:gpt-6.2-sol",
            {"effort": "low", "extra_body": {"reasoning": {"summary": "concise"}, "user": "é"}},
            ENCRYPTED | {"reasoning": {"effort": "low", "summary": "concise"}, "user": "é"},
        ),
    ],
)
async def test_settings_are_sent_in_the_providers_own_words(name, settings, fields):
    body = (await sent(name, settings)).body
    assert {key: value for key, value in body.items() if key not in CONVERSATION | CAPS} == fields


async def test_extra_body_replaces_a_field_of_ours_and_does_not_repeat_it():
    request = await sent("openai:gpt-6.2-sol", {"extra_body": {"store": True, "prompt_cache_key": "team"}})
    assert (request.raw.count(b'"store"'), request.raw.count(b'"prompt_cache_key"')) == (1, 1)
    assert (request.body["store"], request.body["prompt_cache_key"]) == (True, "team")


async def test_sampling_asks_for_the_version_of_anthropics_api_that_has_it():
    requests = [await sent("anthropic:claude-haiku-4-5", settings) for settings in ({}, {"top_p": 0.5})]
    assert [request.headers["anthropic-version"] for request in requests] == ["2026-10-21", "2023-06-01"]


@pytest.mark.parametrize(("cap", "fields"), [(4000, budget(3000)), (1000, {"thinking": {"type": "disabled"}})])
async def test_a_cap_that_the_budget_has_lowered_lowers_the_thinking_too(cap, fields):
    body = (await sent("anthropic:claude-haiku-4-5", {"thinking": 8000}, cap)).body
    assert (body["max_tokens"], body["thinking"]) == (cap, fields["thinking"])


@pytest.mark.parametrize("provider", [name for name, preset in PRESETS.items() if preset.default_model])
async def test_each_default_model_shows_its_reasoning_and_gets_it_back(provider):
    with StrictServer([reply(shell("ls"), text="Looking.", reasoning="I should look."), say("Done.")]) as server:
        async with Talk(served(server, f"{provider}:{PRESETS[provider].default_model}")) as talk:
            await talk.step()
            await talk.step()
    assert ("".join(talk.thoughts), "".join(talk.shown)) == ("I should look.", "Looking.Done.")


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("anthropic:claude-sonnet-5-5", {"temperature": 0.2}, "takes no `temperature`. Leave"),
        ("anthropic:claude-sonnet-5-5", {"effort": "minimal"}, "Choose one of: low, medium, high, xhigh, max"),
        ("anthropic:claude-sonnet-5-5", {"thinking": 4096}, "takes no budget"),
        ("anthropic:claude-opus-5-5", {"thinking": False}, "always reasons"),
        ("anthropic:claude-haiku-4-5", {"effort": "high"}, "give `thinking` a budget"),
        ("anthropic:claude-haiku-4-5", {"thinking": True, "top_p": 0.5}, "while it reasons"),
        ("anthropic:claude-haiku-4-5", {"temperature": 0.5, "top_p": 0.5}, "not both"),
        ("anthropic:claude-haiku-4-5", {"temperature": 1.5}, "at most 1"),
        ("anthropic:claude-haiku-4-5", {"thinking": 32_000}, "raise `max_output`"),
        ("openai:gpt-6.2-sol", {"effort": "none"}, "always reasons"),
        ("openai:gpt-6.2-sol", {"temperature": 0}, "takes no `temperature`. Leave"),
        ("openai:gpt-5.4", {"effort": "low", "temperature": 0}, "while it reasons"),
        ("openai:gpt-5.4", {"effort": "low", "thinking": False}, "only while it reasons"),
        ("openai:gpt-5.4", {"effort": "none", "thinking": True}, "turns it off"),
        ("openai:gpt-4o", {"effort": "low"}, "does not reason"),
        ("openai:gpt-4o", {"thinking": True}, "does not reason"),
        ("openai-chat:anything", {"thinking": 2048}, "takes no budget"),
        ("openrouter:qwen/qwen3", {"thinking": 2048, "effort": "low"}, "not both"),
        ("gemini:gemini-3.8-flash", {"effort": "max"}, "Choose one of: low, medium, high"),
        ("openai:gpt-6.2-sol", {"effort": "low", "extra_body": {"reasoning": {"effort": "max"}}}, "Leave one out"),
        ("gemini:gemini-3.8-flash", {"temperature": 0}, "takes no `temperature`"),
        ("local:tiny", {"temperature": 1}, "Leave `temperature` out"),
    ],
)
def test_a_setting_that_the_model_does_not_take_is_refused_when_it_is_opened(name, settings, words):
    with pytest.raises(UsageError, match=words):
        open_model(Model(name, api_key="dummy", settings=settings), {}, {})


@pytest.mark.parametrize(
    "extra_body",
    [
        {"max_tokens": 10**6},
        {"max_completion_tokens": None},
        {"Max_Output_Tokens": 10**6},
        {"n_predict": -1},
        {"options": {"num_predict": -1}},
        {"extra_body": {"google": {"generationConfig": {"maxOutputTokens": 10**6}}}},
        {"fallbacks": [{"model": "other", "max_tokens": 10**6}]},
        {"n": 8},
        {"model": "a-dearer-one"},
        {"messages": []},
        {"stream_options": {"include_usage": False}},
        {"previous_response_id": "resp_1"},
        {"truncation": "auto"},
        {"extra_body": {"google": {"cached_content": "cachedContents/1"}}},
    ],
    ids=str,
)
def test_extra_body_can_neither_lift_the_cap_nor_replace_the_conversation(extra_body):
    with pytest.raises(UsageError, match="`extra_body` cannot set"):
        open_model(Model("openai-chat:m", api_key="dummy", settings={"extra_body": extra_body}), {}, {})


@pytest.mark.parametrize(
    ("extra_body", "field"),
    [
        ({"service_tier": "priority"}, "service_tier"),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, "ttl"),
        ({"plugins": [{"id": "web"}]}, "plugins"),
        ({"service_tier": "flex", "top_k": 20}, None),
    ],
)
def test_a_field_that_the_listed_price_does_not_cover_leaves_the_price_unknown(extra_body, field):
    info = open_model(Model("openai:gpt-6.2-sol", api_key="dummy", settings={"extra_body": extra_body}), {}, {}).info
    assert (info.unpriced_field, info.price is None) == (field, field is not None)


def test_a_budget_holds_with_a_dearer_service_only_at_a_stated_price():
    settings = {"extra_body": {"service_tier": "priority"}}
    with StrictServer([reply(text="Hi", usage=Usage(1000, 100))]) as server:
        listed = Agent(served(server, "openai:gpt-6.2-sol"), settings=settings, limits=Limits(budget=1))
        with pytest.raises(UsageError, match="price is unknown with `service_tier` in `extra_body`"):
            listed.run("Go")
        assert server.requests == []
        model = served(server, "openai:gpt-6.2-sol", price=Price(10, 100))
        assert Agent(model, settings=settings, limits=Limits(budget=1)).run("Go").usage.cost_usd == 0.02
    assert server.requests[0].body["max_output_tokens"] < 10_000


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"efort": "high"}, "Did you mean 'effort'"),
        ({"effort": "hihg"}, "Did you mean 'high'"),
        ({"temperature": "0.2"}, "a number from 0 to 2"),
        ({"top_p": float("nan")}, "a number from 0 to 1"),
        ({"thinking": 100}, "1,024 tokens or more"),
        ({"extra_body": {"when": object()}}, "only what JSON can"),
        ({"extra_body": {"text": "x" * 70_000}}, "may have 65,536"),
        ("high", "not a model's settings"),
    ],
)
def test_settings_that_no_model_takes_are_refused_at_once(settings, words):
    with pytest.raises(UsageError, match=words):
        Model("openai:m", settings=settings)
