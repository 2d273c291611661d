"""Warning of a prompt cache that should hit and does not, which makes a long session cost several times as much."""

from itertools import pairwise

from tackroom.core.model import ModelInfo, Usage
from tackroom.journal.events import Warned
from tackroom.journal.state import CACHEABLE_KEPT, State

# Caches are best effort, so a single miss is normal.
MISSES = CACHEABLE_KEPT


def cache_warnings(state: State, info: ModelInfo, usage: Usage) -> list[Warned]:
    """`usage` is that of the reply which `state` is about to take."""
    if info.cache_minimum is None:
        return []
    hits = [_hit(before, after, info.cache_minimum) for before, after in pairwise((*state.cacheable, usage))]
    if "cache" in state.warned:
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
