"""The `ModelBackend` for models over HTTP, in any of the wire formats."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tackroom.core.config.model_settings import ModelSettings
from tackroom.core.model import ModelRequest, Reply
from tackroom.models.endpoint import Endpoint
from tackroom.models.estimate import prompt_size
from tackroom.models.wire.body import format_of
from tackroom.models.wire.http import HttpTransport
from tackroom.models.wire.reader import ReplyReader
from tackroom.models.wire.request_builder import RequestBuilder


class HttpModel:
    """A model behind an HTTP API. Each `ask` is one attempt: the caller retries."""

    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str], settings: ModelSettings) -> None:
        self.info = endpoint.info
        self._endpoint = endpoint
        self._format = format_of(endpoint)
        self._request_builder = RequestBuilder(endpoint)
        self._request_builder.check(settings)
        self._http = HttpTransport(_with_api_version(settings, endpoint), environ)

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        return await self._request_builder.ask(request, on_text, self._send)

    async def _send(self, body: bytes, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        reader = ReplyReader(self._endpoint, self._format.assembler(), on_text, request.on_thought)
        content_type = await self._http.exchange(body, reader)
        return reader.finish(content_type, lambda: prompt_size(body, request.messages), request.max_output)

    async def close(self) -> None:
        await self._http.close()


def _with_api_version(settings: ModelSettings, endpoint: Endpoint) -> Endpoint:
    """Return the endpoint with an Anthropic API version that takes these settings."""
    version = endpoint.dialect.sampling_version
    if version is None or {*settings.stated, *settings.extra_body}.isdisjoint(("temperature", "top_p", "top_k")):
        return endpoint
    return replace(endpoint, dialect=replace(endpoint.dialect, anthropic_version=version))
