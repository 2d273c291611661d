"""One step: make room, ask the model, and record its reply."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from tackroom.core.harness import Use
from tackroom.core.messages import AssistantMessage, Message, Part, ToolCall
from tackroom.core.model import ModelInfo, Reply, Usage, text_bytes
from tackroom.core.util.ids import call_id
from tackroom.journal.events import Event, Halted, Replied, Routed, Warned
from tackroom.journal.state.conversation import CACHEABLE_KEPT
from tackroom.journal.state.session import State
from tackroom.steps.calls import as_the_tool_takes_it
from tackroom.steps.compaction import make_room
from tackroom.steps.request import TooLong, request
from tackroom.steps.results import offer_reader
from tackroom.steps.run import Run

# Caches are best effort, so a single miss is normal.
MISSES = CACHEABLE_KEPT


def cache_warnings(state: State, info: ModelInfo, usage: Usage) -> list[Warned]:
    """`usage` is that of the reply which `state` is about to take."""
    if info.cache_minimum is None:
        return []
    hits = [_hit(before, after, info.cache_minimum) for before, after in pairwise((*state.requests.cacheable, usage))]
    if "cache" in state.warnings.texts:
        return [Warned("cache", "")] if hits and hits[-1] else []
    if hits.count(False) < MISSES:
        return []
    text = (
        f"The prompt cache of {info.name} missed {MISSES} times in a row: {usage.cached_tokens:,} of the "
        f"last request's {usage.input_tokens:,} tokens were cached, so each step pays again for the whole "
        "conversation. Most likely a gateway or a router on the way changes the requests, or spreads them over "
        "several providers, regions or keys. Pin it to one, or use the provider's own address."
    )
    return [Warned("cache", text)]


def _hit(before: Usage, after: Usage, minimum: int) -> bool | None:
    """None: the counts cannot tell."""
    if before.estimated or after.estimated or before.input_tokens < minimum:
        return None
    return after.cached_tokens * 2 >= before.input_tokens


OVERFLOWS = 4
# No tokenizer gets this many bytes of a long conversation into one token.
_IMPOSSIBLE_DENSITY = 8
_LONG = 16_000


async def ask_model(run: Run) -> None:
    refusal = ""
    for _ in range(OVERFLOWS):
        try:
            if await make_room(run, refusal):
                await offer_reader(run)
                await request(run, partial(_replied, run))
            return
        except TooLong as error:
            refusal = str(error)
    await run.journal.append(Halted("context", refusal))


def _replied(run: Run, reply: Reply, cost: float | None) -> list[Event]:
    parts = _numbered(reply.parts, run.state.call_history.count)
    events: list[Event] = [Replied(parts, reply.stop, reply.usage, cost, stop_detail=reply.stop_detail)]
    for call in AssistantMessage(parts).calls:
        written = Use(call.name, call.arguments)
        use = as_the_tool_takes_it(run, run.harness.route(call.name, call.arguments) or written)
        if use != written:
            events.append(Routed(call.id, use.tool, use.arguments))
    return [*events, *_truncation(run, reply), *cache_warnings(run.state, run.models[run.model].info, reply.usage)]


def _numbered(parts: tuple[Part, ...], before: int) -> tuple[Part, ...]:
    numbers = iter(range(before + 1, before + 1 + len(parts)))
    return tuple(replace(part, id=call_id(next(numbers))) if isinstance(part, ToolCall) else part for part in parts)


def _truncation(run: Run, reply: Reply) -> list[Event]:
    """A server that drops what its window has no room for says so only by its count."""
    state = run.state
    counted = reply.usage.input_tokens
    if "truncation" in state.warnings.texts or reply.usage.estimated or not counted:
        return []
    # Measuring the whole history at each step would make a long session's cost grow with its square.
    if state.requests.measured:
        before, known = state.requests.measured
        if (counted - before.input_tokens) * _IMPOSSIBLE_DENSITY >= _text_in(state.conversation.messages[known:]):
            return []
    sent = text_bytes(state.prompt.instructions) + _text_in(state.conversation.messages)
    if sent < max(_LONG, counted * _IMPOSSIBLE_DENSITY):
        return []
    text = (
        f"{run.model} counted {counted:,} tokens in a request of {sent:,} bytes, so its server is dropping part of the "
        "conversation. Raise its window (OLLAMA_CONTEXT_LENGTH for Ollama), and give the same number as "
        "`context_window` for the provider or the Model."
    )
    return [Warned("truncation", text)]


def _text_in(messages: Sequence[Message]) -> int:
    return sum(text_bytes(message.text) for message in messages)
