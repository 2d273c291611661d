"""Whole sessions on each route, against a strict server that keeps a prompt cache by its provider's rules."""

import os
from contextlib import ExitStack
from itertools import pairwise

import pytest

from tackroom import Agent
from tackroom.core.messages import UserMessage
from tackroom.core.model import Model, ModelRequest, Prompt
from tackroom.journal import events as e
from tackroom.testing import Status, StrictServer, call, reply, say
from tackroom.testing.clouds import BedrockFront, VertexFront
from tests.models.talk import Talk, served
from tests.support.sessions import events

ROUTES = [
    "anthropic:claude-sonnet-5-5",
    "bedrock:global.anthropic.claude-sonnet-5-5",
    "vertex:claude-sonnet-5-5",
    "openrouter:anthropic/claude-sonnet-5.5",
    "openai-chat:claude-sonnet-5-5",
    "litellm:anthropic/claude-sonnet-5-5",
    "openai:gpt-6.2-sol",
    "openai-chat:gpt-4.1",
    "azure:gpt-6.2-sol",
    "gemini:gemini-3.8-flash",
    "deepseek:deepseek-v4-pro",
]
INSTRUCTIONS = "Keep to the rules of this house. " * 600


def page(number: int) -> str:
    """Read a page."""
    return f"This is page {number}. " * 20


def script(steps):
    """Every tenth reply has more calls than a provider looks back over."""
    widths = [12 if step % 10 == 5 else 1 for step in range(steps - 1)]
    calls = [[call("page", number=100 * step + at) for at in range(width)] for step, width in enumerate(widths)]
    return [*(reply(*each, reasoning=f"Step {step}.") for step, each in enumerate(calls)), say("Done.")]


def model_at(server, route, stack, folder):
    if route.startswith("bedrock:"):
        os.environ.update(stack.enter_context(BedrockFront(server)).environ())
    elif route.startswith("vertex:"):
        os.environ.update(stack.enter_context(VertexFront(server)).environ(folder))
    elif route.startswith("litellm:"):
        return Model(route, server.url, server.key)
    else:
        return served(server, route)
    return route


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.slow
def test_each_of_fifty_steps_reads_the_whole_request_before_it_from_the_cache(route, home, tmp_path):
    with ExitStack() as stack:
        server = stack.enter_context(StrictServer(script(50), cache=True))
        model = model_at(server, route, stack, tmp_path)
        result = Agent(model, instructions=INSTRUCTIONS, tools=[page]).run("Read the book.")
    assert (result.status, result.warnings, server.rejections) == ("finished", [], [])
    usages = [event.usage for event in events(home, result.session, e.Replied)]
    assert len(usages) == 50
    assert [after.cached_tokens - before.input_tokens for before, after in pairwise(usages)] == [0] * 49
    assert 0.96 < result.usage.cached_tokens / result.usage.input_tokens < 0.98


def test_a_gateway_that_takes_no_cache_marks_draws_a_warning():
    refusal = Status(400, "Unknown parameter: cache_control")
    with StrictServer(script(5), cache=True, faults={1: refusal}) as server:
        model = served(server, "openai-chat:claude-sonnet-5-5")
        result = Agent(model, instructions=INSTRUCTIONS, tools=[page]).run("Read the book.")
    assert (result.status, result.usage.cached_tokens) == ("finished", 0)
    assert "missed 3 times in a row" in result.warnings[0]


async def test_a_summary_is_not_written_to_the_cache():
    request = ModelRequest(Prompt("Summarise."), [UserMessage(INSTRUCTIONS)], 2000, "s", 1, "summary")
    with StrictServer([say("Short.")], cache=True) as server:
        async with Talk(served(server, ROUTES[0])) as talk:
            assert (await talk.backend.ask(request, talk.shown.append)).usage.cache_write_tokens == 0
