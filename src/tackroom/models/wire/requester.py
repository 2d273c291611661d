"""All that stands between a session's request and the bytes that are sent, whichever way those then travel."""

from collections.abc import Awaitable, Callable
from functools import partial

from tackroom.core.model import ModelRequest, Reply
from tackroom.core.settings import ModelSettings
from tackroom.models.blindness import Blindness
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire.body import Encoder
from tackroom.models.wire.repairs import Repairs
from tackroom.models.wire.think_tags import ThinkTagSplitter, seal_think_tags

OnText = Callable[[str], None]
# Sends the body of a request, and reads the reply.
Send = Callable[[bytes, ModelRequest, OnText], Awaitable[Reply]]


class Requester:
    """Writes one model's requests, and leaves out of them what its provider has refused."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._model = endpoint.info.name
        self._encoder = Encoder(endpoint)
        self._blindness = Blindness(self._model)
        self._repairs = Repairs(self._model)

    def check(self, settings: ModelSettings) -> None:
        """Raise `UsageError` for a setting that the model does not take."""
        self._encoder.settings.check(settings)

    def body(self, request: ModelRequest) -> bytes:
        """The body of a first attempt."""
        return self._encoder.encode(self._blindness.as_sent(request), self._repairs.marked_in(request.messages))

    async def ask(self, request: ModelRequest, on_text: OnText, send: Send) -> Reply:
        async def attempt(sent: ModelRequest) -> Reply:
            return await self._repairs.attempt(sent, self._encoder.encode, partial(self._send, send, sent, on_text))

        return await self._blindness.attempt(request, attempt)

    async def _send(self, send: Send, request: ModelRequest, on_text: OnText, body: bytes) -> Reply:
        splitter = ThinkTagSplitter(on_text, request.on_thought)
        reply = await send(body, request, splitter)
        splitter.flush()
        return seal_think_tags(reply, self._model)
