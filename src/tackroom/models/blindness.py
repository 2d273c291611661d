"""Going on with a model that takes no images.

Nothing says beforehand whether a server does, and an image that it refuses would be in every later request too. So
after a refusal the next attempt has a note in place of each new image, and the one after that in place of all. The
reply that then comes carries a sealed mark of where the notes begin. It is journalled like any sealed part, so every
process sends the same history, and the mark lapses with a compaction or another model.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tackroom.core.errors import ModelError
from tackroom.core.messages import AssistantMessage, Message, Sealed, ToolMessage, UserMessage, common_start
from tackroom.core.model import ModelRequest, Reply

M = TypeVar("M", bound=UserMessage | ToolMessage)

NOTE = "[An image is left out here: this model cannot take it. Say so if the task needs it.]"
# llama.cpp and Ollama refuse an image with a 500.
_ABOUT_IMAGES = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)


def _noted(message: M) -> M:
    return replace(message, text="\n".join([message.text, *[NOTE] * len(message.images)]).lstrip(), images=())


class Blindness:
    def __init__(self, model: str) -> None:
        self._model, self._origin = model, f"{model}#images"
        self._trying: int | None = None
        # By place. A backend knows the messages of its last request quickest where they are the same objects.
        self._stand_ins: dict[int, tuple[Message, Message]] = {}
        self._imageless: list[Message] = []

    def as_sent(self, request: ModelRequest) -> ModelRequest:
        messages = list(request.messages)
        if not places_of_images(messages[common_start(self._imageless, messages) :]):
            self._imageless = messages
            return request
        if (first := self._first_unseen(messages)) is None:
            return request
        for place in places_of_images(messages):
            message = messages[place]
            if place >= first and not isinstance(message, AssistantMessage):
                if self._stand_ins.get(place, (None,))[0] is not message:
                    self._stand_ins[place] = message, _noted(message)
                messages[place] = self._stand_ins[place][1]
        return replace(request, messages=messages)

    async def attempt(self, request: ModelRequest, ask: Callable[[ModelRequest], Awaitable[Reply]]) -> Reply:
        sent = self.as_sent(request)
        try:
            reply = await ask(sent)
        except ModelError as error:
            about_images = error.fault == "transient" and _ABOUT_IMAGES.search(str(error).removeprefix(self._model))
            if error.fault != "request" and not about_images:
                raise
            if not (places := places_of_images(sent.messages)):
                self._trying = None if error.fault == "request" else self._trying
                raise
            # Signed reasoning is bound to all before it, so images that were accepted stay for as long as they can.
            replies = [place for place, message in enumerate(sent.messages) if isinstance(message, AssistantMessage)]
            self._trying = replies[-1] if replies and places[-1] > replies[-1] else 0
            raise ModelError(
                f"Images are left out from here on. {error}",
                "transient",
                retry_after=0,
                billable=error.billable,
            ) from None
        first, self._trying = self._trying, None
        if first is None or sent is request:
            return reply
        return replace(reply, parts=(Sealed(self._origin, str(first)), *reply.parts))

    def _first_unseen(self, messages: Sequence[Message]) -> int | None:
        marks = [
            int(part.payload)
            for message in messages
            if isinstance(message, AssistantMessage)
            for part in message.parts[:1]
            if isinstance(part, Sealed) and part.origin == self._origin
        ]
        return min(marks if self._trying is None else [*marks, self._trying], default=None)


def places_of_images(messages: Sequence[Message]) -> list[int]:
    return [at for at, message in enumerate(messages) if not isinstance(message, AssistantMessage) and message.images]
