"""Going on after a provider refuses a part of a request that a session can do without.

The same refusal would meet every later request, and every resume. So the next attempt leaves that part out, once. The
reply that then comes carries a sealed mark of what is left out. It is journalled like any sealed part, so every
process sends the same request, and the mark lapses with a compaction or another model.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.messages import AssistantMessage, Message, Sealed, common_start
from tackroom.core.model import ModelRequest, Reply

_ABOUT_CACHE_MARKS = re.compile(r"cache_control|cachePoint|prompt caching", re.IGNORECASE)
_ABOUT_REASONING_OUTPUT = re.compile(
    r"reasoning[. ]summar|thinking\.[\w.]*display|include_thoughts|encrypted content is not supported|'include'",
    re.IGNORECASE,
)
_ABOUT_SEALED = re.compile(
    r"thinking`? block|redacted_thinking|signature|encrypted[_ ]content|reasoning[_ '](item|details)|\brs_\w+"
    r"|(call|tool_use)[_. `]+ids?\b",
    re.IGNORECASE,
)
_ABOUT_SCHEMA = re.compile(r"schema|response_format|output_config\.format|grammar", re.IGNORECASE)


@frozen
class Omissions:
    """What is left out of a request."""

    # The sealed parts of this many first messages. Signed reasoning may be dropped only from the front of a history.
    sealed_before: int = 0
    reasoning_output: bool = False
    cache_marks: bool = False
    schema: bool = False


NO_OMISSIONS = Omissions()


class Repairs:
    """Keeps what one model's provider has refused."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._origin = f"{model}#omissions"
        self._trying: Omissions | None = None
        self._read: list[Message] = []
        self._marked = NO_OMISSIONS

    def marked_in(self, messages: Sequence[Message]) -> Omissions:
        """What the history's latest mark says."""
        if common_start(self._read, messages) < len(self._read):
            self._read = []
            self._marked = NO_OMISSIONS
        for message in messages[len(self._read) :]:
            self._read.append(message)
            for part in _sealed_in(message):
                if part.origin == self._origin:
                    self._marked = Omissions(**json.loads(part.payload))
        return self._marked

    async def attempt(
        self,
        request: ModelRequest,
        encode: Callable[[ModelRequest, Omissions], bytes],
        send: Callable[[bytes], Awaitable[Reply]],
    ) -> Reply:
        marked = self.marked_in(request.messages)
        omitted = self._trying or marked
        body = encode(request, omitted)
        try:
            reply = await send(body)
        except ModelError as error:
            for repaired, announcement in self._candidates(error, request, omitted):
                # Leaving out what was not there would only send the same request again.
                if encode(request, repaired) != body:
                    self._trying = repaired
                    raise ModelError(
                        f"{announcement} {error}", "transient", retry_after=0, billable=error.billable
                    ) from None
            if not error.retryable:
                self._trying = None
            raise
        self._trying = None
        if omitted == marked:
            return reply
        return replace(reply, parts=(*reply.parts, Sealed(self._origin, json.dumps(asdict(omitted)))))

    def _candidates(self, error: ModelError, request: ModelRequest, omitted: Omissions) -> list[tuple[Omissions, str]]:
        """The repairs that the error speaks for, each with a sentence for the timeline."""
        said = str(error).removeprefix(self._model)
        without_schema = (replace(omitted, schema=True), "Only the prompt states the answer's schema from here on.")
        if error.fault != "request":
            # Local servers fail with a 500 where they cannot make a grammar of a schema.
            return [without_schema] if error.fault == "transient" and _ABOUT_SCHEMA.search(said) else []
        candidates = []
        if _ABOUT_CACHE_MARKS.search(said):
            candidates.append((replace(omitted, cache_marks=True), "Cache marks are left out from here on."))
        if _ABOUT_REASONING_OUTPUT.search(said):
            candidates.append((replace(omitted, reasoning_output=True), "Reasoning is not shown from here on."))
        if _ABOUT_SEALED.search(said):
            without_sealed = replace(omitted, sealed_before=len(request.messages))
            candidates.append((without_sealed, "The model's earlier reasoning is left out from here on."))
        # A server that has no structured output need not say so in any words that we know.
        return [*candidates, without_schema]


def _sealed_in(message: Message) -> list[Sealed]:
    parts = message.parts if isinstance(message, AssistantMessage) else ()
    return [part for part in parts if isinstance(part, Sealed)]
