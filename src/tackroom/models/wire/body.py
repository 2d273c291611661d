"""A request's body, with each message encoded once."""

from typing import assert_never

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import Message, common_start
from tackroom.core.model import ModelRequest, Prompt
from tackroom.models.blindness import Blindness
from tackroom.models.endpoint import Endpoint
from tackroom.models.presets import GUESTS_ONLY
from tackroom.models.wire.anthropic import AnthropicFormat
from tackroom.models.wire.chat import ChatFormat
from tackroom.models.wire.format import Format
from tackroom.models.wire.responses import ResponsesFormat


class Encoder:
    def __init__(self, model: str, format: Format) -> None:
        self._model, self._format = model, format
        self._head: tuple[Prompt, str, bytes] | None = None
        self._messages: list[Message] = []
        self._pieces: list[bytes] = []

    def encode(self, request: ModelRequest) -> bytes:
        if not request.messages:
            raise ModelError(f"{self._model}: a request needs at least one message.", "request")
        if self._head is None or self._head[:2] != (request.prompt, request.session):
            self._head = (request.prompt, request.session, self._format.head(request.prompt, request.session))
        kept = common_start(self._messages, request.messages)
        del self._messages[kept:], self._pieces[kept:]
        for message in request.messages[kept:]:
            self._pieces.append(self._format.piece(message, self._messages))
            self._messages.append(message)
        return b"".join((self._head[2], *self._pieces, self._format.tail(request.max_output)))


def body_of(endpoint: Endpoint, request: ModelRequest) -> bytes:
    """The body of a request, as a backend with no attempt behind it writes it."""
    name = endpoint.info.name
    return Encoder(name, format_of(endpoint)).encode(Blindness(name).as_sent(request))


def format_of(endpoint: Endpoint) -> Format:
    match endpoint.api:
        case "chat":
            return ChatFormat(endpoint.model, endpoint.info.name, endpoint.dialect)
        case "responses":
            return ResponsesFormat(endpoint.model, endpoint.info.name, endpoint.dialect)
        case "anthropic":
            return AnthropicFormat(endpoint.model, endpoint.info.name, endpoint.dialect)
        case "gemini":
            raise UsageError(f"{endpoint.info.name}: {GUESTS_ONLY}")
        case _:
            assert_never(endpoint.api)
