"""Simulating a provider's prompt cache, as far as it shows in the usage that is reported."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate

from tackroom.core.model import Usage, WireFormat
from tackroom.models.estimate import tokens_in
from tackroom.testing.formats.rules import Json, sign

SMALLEST_PREFIX = 1024
# How many blocks before a mark Claude looks for an earlier entry.
LOOKBACK = 20


class PromptCache:
    """A simulated prompt cache.

    Claude writes a prefix only where a mark ends it. Other models keep every prefix. Nothing expires.
    """

    def __init__(self) -> None:
        self._entries: set[str] = set()

    def usage(self, api: WireFormat, body: Json, output_tokens: int) -> Usage:
        blocks = [*_blocks(api, body)]
        plain = [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
        sizes = [*accumulate(tokens_in(len(json.dumps(block))) for block in plain)]
        digests = [*accumulate(plain, sign, initial=body["model"])][1:]
        is_claude = "claude" in body["model"]
        if is_claude:
            ends = [at for at, block in enumerate(blocks) if "cache_control" in block]
            if "cache_control" in body:
                ends.append(len(blocks) - 1)
            reached = {at for end in ends for at in range(max(end - LOOKBACK + 1, 0), end + 1)}
        else:
            ends = [*range(len(blocks))]
            reached = set(ends)
        read = max((sizes[at] for at in reached if digests[at] in self._entries), default=0)
        ends = [at for at in ends if sizes[at] >= SMALLEST_PREFIX]
        self._entries |= {digests[at] for at in ends}
        written = max([read, *(sizes[at] for at in ends)]) - read
        return Usage(sizes[-1], output_tokens, read, written if is_claude else 0)


def _blocks(api: WireFormat, body: Json) -> Iterator[Json]:
    """Yield a prompt's blocks in the order in which the model reads them."""
    yield from body.get("tools") or ()
    instructions = _parts(body.get("system") or body.get("instructions"))
    instructions_last = api == "responses" and re.match(r"gpt-(6\.[2-9]|[7-9])", body["model"])
    if not instructions_last:
        yield from instructions
    for message in _parts(body.get("messages") or body.get("input") or body.get("contents")):
        rest = {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
        for block in [*_parts(message.get("content")), *message.get("tool_calls", ())] or [{}]:
            yield rest | block
    if instructions_last:
        yield from instructions


def _parts(content: str | list[Json] | None) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []
