"""Encoding a request's body incrementally, so that each message is encoded once."""

from typing import assert_never

from tackroom.core.errors import ModelError, UsageError
from tackroom.core.messages import AssistantMessage, Message, common_prefix_length
from tackroom.core.model import ModelRequest
from tackroom.models.endpoint import Endpoint
from tackroom.models.presets import GUESTS_ONLY
from tackroom.models.repairs import Omissions
from tackroom.models.traits import traits_of
from tackroom.models.wire.call_ids import CallIds
from tackroom.models.wire.formats.anthropic import AnthropicFormat
from tackroom.models.wire.formats.base import Json, RequestFormat, merged
from tackroom.models.wire.formats.chat import ChatFormat
from tackroom.models.wire.formats.responses import ResponsesFormat
from tackroom.models.wire.formats.think_tags import with_think_tags
from tackroom.models.wire.output_schema import schema_fields
from tackroom.models.wire.settings import SettingsMapper


class Encoder:
    """Encodes one model's requests, and caches the encoded messages from one request to the next."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._model = endpoint.info.name
        self._traits = traits_of(endpoint.base_model)
        self._format = format_of(endpoint)
        self.settings = SettingsMapper(endpoint)
        self._head = b""
        # All that the head and the pieces depend on, beside the messages.
        self._cache_key: tuple[object, ...] = ()
        self._clear_messages()

    def encode(self, request: ModelRequest, omitted: Omissions) -> bytes:
        if not request.messages:
            raise ModelError(f"{self._model}: a request needs at least one message.", "request")
        cache_key = (request.prompt, omitted.sealed_before, omitted.cache_marks)
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._format = format_of(self._endpoint, cache_marks=not omitted.cache_marks)
            self._head = self._format.head(request.prompt)
            self._clear_messages()
        elif common_prefix_length(self._messages, request.messages) < len(self._messages):
            self._clear_messages()
        for message in request.messages[len(self._messages) :]:
            self._add(message, with_sealed=len(self._messages) >= omitted.sealed_before)
        pieces = self._pieces.copy()
        # A summary is asked for once, and writing it to a cache would only cost more.
        if request.purpose == "reply":
            for index in self._cache_breakpoints():
                pieces[index] = self._format.with_cache_mark(pieces[index])
        tail = self._format.tail(request.max_output, self._fields(request, omitted))
        return b"".join((self._head, *pieces, tail))

    def _clear_messages(self) -> None:
        self._messages: list[Message] = []
        self._as_sent: list[Message] = []
        self._pieces: list[bytes] = []
        self._call_ids = CallIds(self._model)

    def _add(self, message: Message, *, with_sealed: bool) -> None:
        sent = message
        if isinstance(message, AssistantMessage):
            sent = with_think_tags(message, self._model) if with_sealed else message.unsealed()
        sent = self._call_ids.as_sent(sent)
        self._pieces.append(self._format.piece(sent, self._as_sent))
        self._as_sent.append(sent)
        self._messages.append(message)

    def _cache_breakpoints(self) -> list[int]:
        """Return the indexes of the messages that end this request and the one before.

        A provider looks back only 20 blocks from a mark, which one reply with many calls outruns.
        """
        last = len(self._messages) - 1
        replies = (index for index in range(last, 0, -1) if isinstance(self._messages[index], AssistantMessage))
        indexes = {last, next(replies, last + 1) - 1}
        return [index for index in indexes if not isinstance(self._messages[index], AssistantMessage)]

    def _fields(self, request: ModelRequest, omitted: Omissions) -> Json:
        fields = self.settings.fields(
            request.settings, request.max_output, reasoning_output=not omitted.reasoning_output
        )
        if self._endpoint.dialect.cache_key:
            fields["prompt_cache_key"] = request.session
        takes_schema = self._traits.takes_schema
        if request.prompt.tools:
            takes_schema &= self._endpoint.api in self._traits.schema_with_tools
        if request.output is not None and takes_schema and not omitted.schema:
            fields = merged(fields, schema_fields(self._endpoint.api, request.output))
        return merged(fields, request.settings.extra_body)


def format_of(endpoint: Endpoint, *, cache_marks: bool = True) -> RequestFormat:
    match endpoint.api:
        case "chat":
            marked = cache_marks and traits_of(endpoint.base_model).needs_cache_marks
            return ChatFormat(endpoint.model, endpoint.info.name, endpoint.dialect, marked)
        case "responses":
            return ResponsesFormat(endpoint.model, endpoint.info.name)
        case "anthropic":
            return AnthropicFormat(endpoint.model, endpoint.info.name, endpoint.dialect, cache_marks)
        case "gemini":
            raise UsageError(f"{endpoint.info.name}: {GUESTS_ONLY}")
        case _:
            assert_never(endpoint.api)
