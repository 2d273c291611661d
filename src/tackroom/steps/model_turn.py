"""One model step: compact if need be, ask the model, and record its reply with any warnings."""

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
from tackroom.steps.calls import with_decoded_arguments
from tackroom.steps.compaction import compact_if_needed
from tackroom.steps.request import ContextOverflow, request
from tackroom.steps.results import offer_reader
from tackroom.steps.run import Run

# Caches are best effort, so a single miss is normal.
CACHE_MISSES_TO_WARN = CACHEABLE_KEPT
MAX_OVERFLOW_RETRIES = 4
# No tokenizer gets this many bytes of a long conversation into one token.
_IMPOSSIBLE_DENSITY = 8
_LONG_REQUEST_BYTES = 16_000


def cache_warnings(state: State, info: ModelInfo, usage: Usage) -> list[Warned]:
    """Raise or withdraw the warning that the prompt cache misses. `usage` is that of the reply about to be folded."""
    if info.cache_minimum is None:
        return []
    hits = [
        _was_cache_hit(before, after, info.cache_minimum)
        for before, after in pairwise((*state.requests.cacheable, usage))
    ]
    if "cache" in state.warnings.texts:
        return [Warned("cache", "")] if hits and hits[-1] else []
    if hits.count(False) < CACHE_MISSES_TO_WARN:
        return []
    text = (
        f"The prompt cache of {info.name} missed {CACHE_MISSES_TO_WARN} times in a row: {usage.cached_tokens:,} of the "
        f"last request's {usage.input_tokens:,} tokens were cached, so each step pays again for the whole "
        "conversation. Most likely a gateway or a router on the way changes the requests, or spreads them over "
        "several providers, regions or keys. Pin it to one, or use the provider's own address."
    )
    return [Warned("cache", text)]


def _was_cache_hit(before: Usage, after: Usage, minimum: int) -> bool | None:
    """Whether a request found the one before it in the cache, or None if the counts cannot tell."""
    if before.estimated or after.estimated or before.input_tokens < minimum:
        return None
    return after.cached_tokens * 2 >= before.input_tokens


async def ask_model(run: Run) -> None:
    refusal = ""
    for _ in range(MAX_OVERFLOW_RETRIES):
        try:
            if await compact_if_needed(run, refusal):
                await offer_reader(run)
                await request(run, partial(_replied, run))
            return
        except ContextOverflow as error:
            refusal = str(error)
    await run.journal.append(Halted("context", refusal))


def _replied(run: Run, reply: Reply, cost: float | None) -> list[Event]:
    parts = _numbered(reply.parts, run.state.call_history.count)
    events: list[Event] = [Replied(parts, reply.stop, reply.usage, cost, stop_detail=reply.stop_detail)]
    for call in AssistantMessage(parts).calls:
        written = Use(call.name, call.arguments)
        use = with_decoded_arguments(run, run.harness.route(call.name, call.arguments) or written)
        if use != written:
            events.append(Routed(call.id, use.tool, use.arguments))
    return [
        *events,
        *_truncation_warnings(run, reply),
        *cache_warnings(run.state, run.models[run.model].info, reply.usage),
    ]


def _numbered(parts: tuple[Part, ...], before: int) -> tuple[Part, ...]:
    numbers = iter(range(before + 1, before + 1 + len(parts)))
    return tuple(replace(part, id=call_id(next(numbers))) if isinstance(part, ToolCall) else part for part in parts)


def _truncation_warnings(run: Run, reply: Reply) -> list[Event]:
    """Warn of a server that drops what its context window has no room for. Only its token count shows that."""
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
    if sent < max(_LONG_REQUEST_BYTES, counted * _IMPOSSIBLE_DENSITY):
        return []
    text = (
        f"{run.model} counted {counted:,} tokens in a request of {sent:,} bytes, so its server is dropping part of the "
        "conversation. Raise its context window (OLLAMA_CONTEXT_LENGTH for Ollama), and give the same number as "
        "`context_window` for the provider or the Model."
    )
    return [Warned("truncation", text)]


def _text_in(messages: Sequence[Message]) -> int:
    return sum(text_bytes(message.text) for message in messages)
