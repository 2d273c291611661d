"""The scripted model, which plays prepared replies.

The step's number picks the reply, so a script goes on where it was after a restart.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.messages import AssistantMessage, Part, Sealed, Text, ToolCall
from tackroom.core.model import ModelInfo, ModelRequest, Price, Reply, Stop, Usage
from tackroom.models.estimate import estimate_usage, size_of

# The answer to every request for a summary. A script holds only steps, and a summary is not one.
SUMMARY = "This is a scripted summary."


@frozen
class ScriptedReply:
    """One prepared reply of a scripted model.

    `delay` is the seconds before it begins. With `pace`, its text streams a word at a time, that many seconds apart.
    Without `usage`, tokens are estimated from the sizes of the request and the reply.
    """

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    stop: Stop = "end"
    reasoning: str | None = None
    usage: Usage | None = None
    delay: float = 0
    pace: float = 0


class ScriptedModel:
    """A model that plays prepared replies, one for each step. `requests` holds each request as it was when it came."""

    def __init__(
        self,
        replies: Iterable[ScriptedReply],
        *,
        name: str = "scripted:replies",
        price: Price | None = None,
        context_window: int | None = None,
        max_output: int | None = None,
    ) -> None:
        self.info = ModelInfo(name, max_output or 4096, context_window, price or Price(0, 0))
        self.requests: list[ModelRequest] = []
        self._replies = tuple(replies)

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        import asyncio

        self.requests.append(replace(request, messages=tuple(request.messages)))
        if request.purpose == "summary":
            return Reply((Text(SUMMARY),), "end", estimate_usage(_size(request), [Text(SUMMARY)], request.max_output))
        if not 1 <= request.step <= len(self._replies):
            raise ModelError(
                f"{self.info.name} has no reply for step {request.step}: it ends after {len(self._replies)}. "
                "Add a reply to the script.",
                "request",
            )
        reply = self._replies[request.step - 1]
        # Also with no delay: a real model lets other tasks run, a cancel among them.
        await asyncio.sleep(reply.delay)
        parts: list[Part] = []
        if reply.reasoning is not None:
            parts.append(Sealed(self.info.name, reply.reasoning))
        if reply.text:
            for piece in re.findall(r"\s*\S+|\s+", reply.text) if reply.pace else [reply.text]:
                on_text(piece)
                if reply.pace:
                    await asyncio.sleep(reply.pace)
            parts.append(Text(reply.text))
        parts += reply.calls
        usage = reply.usage or estimate_usage(_size(request), parts, request.max_output)
        usage = replace(usage, output_tokens=min(usage.output_tokens, request.max_output))
        return Reply(tuple(parts), reply.stop, usage)

    async def close(self) -> None:
        """Do nothing: a script holds nothing open."""


def _size(request: ModelRequest) -> int:
    return len(request.prompt.system + request.prompt.instructions) + sum(
        size_of(message.parts) if isinstance(message, AssistantMessage) else len(message.text)
        for message in request.messages
    )
