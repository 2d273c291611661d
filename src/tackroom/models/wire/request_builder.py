"""Turning a session's request into the bytes that are sent, with repairs, whichever way those then travel."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.messages import AssistantMessage
from tackroom.core.model import ModelRequest, Reply, WireFormat
from tackroom.models.endpoint import Endpoint
from tackroom.models.repairs import Omissions, Repairs, with_image_notes
from tackroom.models.traits import traits_of
from tackroom.models.wire.body import Encoder
from tackroom.models.wire.formats.base import CACHE_MARK, dump
from tackroom.models.wire.formats.think_tags import ThinkTagSplitter, seal_think_tags

OnText = Callable[[str], None]
# Sends the body of a request, and reads the reply.
Send = Callable[[bytes, ModelRequest, OnText], Awaitable[Reply]]


class RequestBuilder:
    """Writes one model's requests, and leaves out of them what its provider has refused."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._model = endpoint.info.name
        self._api: WireFormat = endpoint.api
        self._tag = traits_of(endpoint.base_model).think_tag
        self._encoder = Encoder(endpoint)
        self._repairs = Repairs(self._model)

    def check(self, settings: ModelSettings) -> None:
        """Raise `UsageError` for a setting that the model does not take."""
        self._encoder.settings.check(settings)

    def body(self, request: ModelRequest, reply: AssistantMessage | None, version: int) -> bytes:
        """Return the body of the attempt that got this reply, or with no reply, of the first attempt."""
        history = [*request.messages, reply] if reply else request.messages
        omitted = self._repairs.marked_in(history)
        if version == 1:
            return as_version_1(self._write(request, omissions_of_version_1(omitted))[0], self._api)
        return self._write(request, omitted)[0]

    async def ask(self, request: ModelRequest, on_text: OnText, send: Send) -> Reply:
        splitter = ThinkTagSplitter(self._tag, on_text, request.on_thought)

        async def send_written(written: tuple[bytes, ModelRequest]) -> Reply:
            return await send(*written, splitter)

        reply = await self._repairs.attempt(request, self._write, send_written)
        splitter.flush()
        return seal_think_tags(reply, self._tag, self._model)

    def _write(self, request: ModelRequest, omitted: Omissions) -> tuple[bytes, ModelRequest]:
        """Return the body, and the request that it stands for."""
        noted = with_image_notes(request, omitted)
        return self._encoder.encode(noted, omitted), noted


def omissions_of_version_1(marked: Omissions) -> Omissions:
    """Add the parts that version 1 of the body did not have, to rebuild the requests of sessions stored with it."""
    return replace(marked, reasoning_output=True, cache_marks=True, schema=True)


def as_version_1(body: bytes, api: WireFormat) -> bytes:
    """Convert a body that was written with `omissions_of_version_1` to version 1.

    The result has the fields that were sent, in another order.
    """
    fields = json.loads(body)
    if api == "anthropic":
        for marked in (fields, *fields.get("system", ())):
            marked.update(CACHE_MARK)
    elif api == "responses" and fields["input"][0].get("role") == "developer":
        fields["instructions"] = fields["input"].pop(0)["content"]
    return dump(fields)
