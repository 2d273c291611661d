"""One attempt at a request over HTTP, in any of the wire formats."""

from collections.abc import Callable, Mapping

from tackroom.core.model import ModelRequest, Reply
from tackroom.core.settings import ModelSettings
from tackroom.models.blindness import Blindness
from tackroom.models.endpoint import Endpoint
from tackroom.models.estimate import prompt_size
from tackroom.models.wire.body import Encoder, format_of
from tackroom.models.wire.line import Line
from tackroom.models.wire.reader import ReplyReader


class HttpModel:
    def __init__(self, endpoint: Endpoint, environ: Mapping[str, str], settings: ModelSettings) -> None:
        self.info = endpoint.info
        self._endpoint = endpoint
        self._format = format_of(endpoint)
        self._line = Line(endpoint, environ)
        self._encoder = Encoder(self.info.name, self._format)
        self._blindness = Blindness(self.info.name)

    async def ask(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        return await self._blindness.attempt(request, lambda sent: self._attempt(sent, on_text))

    async def _attempt(self, request: ModelRequest, on_text: Callable[[str], None]) -> Reply:
        body = self._encoder.encode(request)
        reader = ReplyReader(self._endpoint, self._format.assembler(), on_text, request.on_thought)
        content_type = await self._line.exchange(body, reader)
        return reader.finish(content_type, lambda: prompt_size(body, request.messages), request.max_output)

    async def close(self) -> None:
        await self._line.close()
