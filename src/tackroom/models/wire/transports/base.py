"""How a request in a wire format reaches its server, and how the reply comes back into that format.

Most servers take the format as it is. A cloud or Ollama has an envelope of its own around it, which is a subclass here.
Above a transport, every reply is server-sent events or plain JSON, and every refusal is a `ModelError`.
"""

from collections.abc import Callable, Mapping
from dataclasses import field

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import errors

# Turns each chunk of one reply into the format's own bytes. It raises `ValueError` at what it cannot read.
Decoder = Callable[[bytes], bytes]


@frozen
class Outgoing:
    """The names of `headers` are in lower case. `streams` says whether the reply is wanted as a stream."""

    url: str
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    streams: bool = True


class ProviderTransport:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        # Credentials that were fetched for a request, which a refusal may quote.
        self.secrets: tuple[str, ...] = ()

    async def prepare(self, request: Outgoing) -> Outgoing:
        """The request as it goes out, or `ModelError`."""
        return request

    def decoder(self, content_type: str, request: Outgoing) -> Decoder | None:
        """For a reply with the status 200. None if that is in the format already."""
        return None

    def refused(self, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
        return errors.refused(self.endpoint, status, headers, body)
