"""A model whose input limit or price threshold is below its window. Only its far end is scripted."""

from dataclasses import replace

from tackroom import Agent, tool
from tackroom.core.model import Model
from tackroom.journal import events as e
from tackroom.testing import ScriptedModel, StrictServer, call, reply, say
from tests.support.sessions import events

LIMIT = 8000


@tool(read_only=True)
async def page(number: int, size: int = 1500) -> str:
    return f"{number} " + "word " * (size // 5)


def limited(steps, summary=None, text=""):
    """Gives the model, and the list that it adds each request for a summary to."""
    replies = [reply(call("page", number=n, size=10 if text else 1500), text=text) for n in range(steps)]
    summaries = []

    class Limited(ScriptedModel):
        async def ask(self, request, on_text):
            answer = await super().ask(request, on_text)
            if request.purpose != "summary":
                return answer
            summaries.append(request)
            return replace(answer, stop=summary or answer.stop)

    model = Limited([*replies, say("Done.")], context_window=100_000, max_output=500)
    model.info = replace(model.info, input_limit=LIMIT)
    return model, summaries


def largest_prompt(home, result):
    return max(each.usage.input_tokens for each in events(home, result.session, e.Replied))


async def test_a_session_is_compacted_before_the_price_rises(home):
    def play(request):
        return say("Done.") if request.step > 24 else reply(call("page", number=request.step, size=24_000))

    sizes = {}
    for stated in (None, 1_000_000):
        with StrictServer(play) as server:
            model = Model("anthropic:claude-haiku-5-5", server.url, server.key, context_window=stated)
            result = await Agent(model, tools=[page]).arun("Read.")
        assert result.status == "finished"
        sizes[stated] = largest_prompt(home, result)
    assert 50_000 < sizes[None] < 100_000 < sizes[1_000_000]


async def test_each_compaction_makes_room_for_many_steps(home):
    result = await Agent(limited(60)[0], tools=[page]).arun("Read.")
    assert result.status == "finished" and largest_prompt(home, result) < LIMIT
    assert 1 < len(events(home, result.session, e.Cleared)) < 12


async def test_a_task_that_is_itself_over_the_limit_goes_on_and_nothing_is_compacted(home):
    model, summaries = limited(20)
    result = await Agent(model, tools=[page]).arun("Read. " * LIMIT)
    assert result.status == "finished" and largest_prompt(home, result) > LIMIT
    assert (summaries, events(home, result.session, e.Cleared)) == ([], [])


async def test_a_compaction_that_fails_is_not_tried_again_at_each_step(home):
    model, summaries = limited(60, summary="refusal", text="Thinking. " * 60)
    result = await Agent(model, tools=[page]).arun("Read.")
    assert result.status == "finished" and largest_prompt(home, result) > LIMIT
    assert 0 < len({request.step for request in summaries}) <= 5
