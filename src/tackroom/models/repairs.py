"""Request repairs: carrying on after a provider refuses a part of a request that a session can do without.

Nothing says beforehand what a server takes, and the same refusal would meet every later request and every resume. So
the next attempt leaves that part out. The reply that then comes carries a `Sealed` part that marks what is left out. It
is journalled like any sealed part, so every process sends the same request, and the mark lapses with a compaction or
another model.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.core.messages import OMISSIONS, AssistantMessage, Message, Sealed, common_prefix_length
from tackroom.core.model import ModelRequest, Reply

# A request in its encoded form.
_Payload = TypeVar("_Payload")

IMAGE_NOTE = "[An image is left out here: this model cannot take it. Say so if the task needs it.]"

_ABOUT_CACHE_MARKS = re.compile(r"cache_control|cachePoint|prompt caching", re.IGNORECASE)
_ABOUT_REASONING_OUTPUT = re.compile(
    r"reasoning[. ]summar|thinking\.[\w.]*(display|type)|adaptive|include_thoughts"
    r"|encrypted content is not supported|'include'",
    re.IGNORECASE,
)
_ABOUT_SEALED = re.compile(
    r"thinking`? block|redacted_thinking|signature|encrypted[_ ]content|reasoning[_ '](item|details)|\brs_\w+"
    r"|(call|tool_use)[_. `]+ids?\b",
    re.IGNORECASE,
)
_ABOUT_SCHEMA = re.compile(r"schema|response_format|output_config\.format|grammar", re.IGNORECASE)
_ABOUT_IMAGES = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)


@frozen
class Omissions:
    """The parts of a request that are left out."""

    # The sealed parts of this many first messages. Signed reasoning may be dropped only from the front of a history.
    sealed_before: int = 0
    # The index of the first message that has notes in place of its images.
    images_from: int | None = None
    reasoning_output: bool = False
    cache_marks: bool = False
    schema: bool = False


NO_OMISSIONS = Omissions()


def with_image_notes(request: ModelRequest, omitted: Omissions) -> ModelRequest:
    """Return the request with a note in place of each image that is left out."""
    if omitted.images_from is None:
        return request
    later = list(request.messages[omitted.images_from :])
    noted = list(map(_replace_images, later))
    if noted == later:
        return request
    return replace(request, messages=[*request.messages[: omitted.images_from], *noted])


def _replace_images(message: Message) -> Message:
    if isinstance(message, AssistantMessage) or not message.images:
        return message
    return replace(message, text="\n".join([message.text, *[IMAGE_NOTE] * len(message.images)]).lstrip(), images=())


class Repairs:
    """Tracks what one model's provider has refused, and leaves it out of later requests."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._origin = model + OMISSIONS
        self._trying: Omissions | None = None
        self._took_schema = False
        self._scanned: list[Message] = []
        self._marked = NO_OMISSIONS

    def marked_in(self, messages: Sequence[Message]) -> Omissions:
        """Return the omissions that the history's latest mark records."""
        if common_prefix_length(self._scanned, messages) < len(self._scanned):
            self._scanned = []
            self._marked = NO_OMISSIONS
        for message in messages[len(self._scanned) :]:
            self._scanned.append(message)
            for part in _sealed_in(message):
                if part.origin == self._origin:
                    self._marked = Omissions(**json.loads(part.payload))
                # The mark as release 0.1.0 stored it.
                elif part.origin == f"{self._model}#images":
                    self._marked = replace(self._marked, images_from=int(part.payload))
        return self._marked

    async def attempt(
        self,
        request: ModelRequest,
        write: Callable[[ModelRequest, Omissions], _Payload],
        send: Callable[[_Payload], Awaitable[Reply]],
    ) -> Reply:
        """Make one attempt at a request.

        If a refusal can be repaired, the error says so, and the next attempt has the repair.
        """
        marked = self.marked_in(request.messages)
        omitted = self._trying or marked
        sent = write(request, omitted)
        try:
            reply = await send(sent)
        except ModelError as error:
            for repaired, announcement in self._candidates(error, request, omitted):
                # Leaving out what was not there would only send the same request again.
                if write(request, repaired) != sent:
                    self._trying = repaired
                    raise ModelError(
                        f"{announcement} {error}", "transient", billable=error.billable, repaired=True
                    ) from None
            if not error.retryable:
                self._trying = None
            raise
        self._trying = None
        self._took_schema |= request.output is not None and not omitted.schema
        if omitted == marked:
            return reply
        return replace(reply, parts=(Sealed(self._origin, json.dumps(asdict(omitted))), *reply.parts))

    def _candidates(
        self, error: ModelError, request: ModelRequest, omitted: Omissions
    ) -> Iterator[tuple[Omissions, str]]:
        """Yield the repairs that the error suggests, the likeliest first, each with a sentence for the timeline."""
        if error.fault not in ("request", "transient"):
            return
        error_text = str(error).removeprefix(self._model)
        # Local servers answer an image or a schema that they cannot take with a 500.
        is_refusal = error.fault == "request"
        without_schema = (replace(omitted, schema=True), "Only the prompt states the answer's schema from here on.")
        if is_refusal and _ABOUT_CACHE_MARKS.search(error_text):
            yield replace(omitted, cache_marks=True), "Cache marks are left out from here on."
        if is_refusal and _ABOUT_REASONING_OUTPUT.search(error_text):
            yield replace(omitted, reasoning_output=True), "Reasoning is not shown from here on."
        if is_refusal and _ABOUT_SEALED.search(error_text):
            without_sealed = replace(omitted, sealed_before=len(request.messages))
            yield without_sealed, "The model's earlier reasoning is left out from here on."
        if _ABOUT_SCHEMA.search(error_text):
            yield without_schema
        # A server that takes no images, or has no structured output, need not say so in any words that we know.
        if is_refusal or _ABOUT_IMAGES.search(error_text):
            for first in _indexes_to_drop_images_from(request.messages, omitted):
                yield replace(omitted, images_from=first), "Images are left out from here on."
        if is_refusal and not self._took_schema:
            yield without_schema


def _indexes_to_drop_images_from(messages: Sequence[Message], omitted: Omissions) -> list[int]:
    """Return the message indexes from which to try dropping images.

    Signed reasoning is bound to all before it, so images that were accepted stay for as long as they can.
    """
    replies = [index for index, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    if replies and omitted.images_from is None:
        return [replies[-1], 0]
    return [0]


def _sealed_in(message: Message) -> list[Sealed]:
    parts = message.parts if isinstance(message, AssistantMessage) else ()
    return [part for part in parts if isinstance(part, Sealed)]
