"""The base classes of transports, which carry a wire format's request to its server and the reply back.

Most servers take the format as it is. A cloud or Ollama has an envelope of its own around it, and so a subclass. Above
a transport, every reply is server-sent events or plain JSON, and every refusal is a `ModelError`.
"""

import asyncio
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import field
from typing import TypeVar

from tackroom.core.errors import ModelError
from tackroom.core.frozen import frozen
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import errors
from tackroom.models.wire.formats.base import Json

# Turns each chunk of one reply into the format's own bytes. It raises `ValueError` at what it cannot read.
Decoder = Callable[[bytes], bytes]

_T = TypeVar("_T")


@frozen
class OutgoingRequest:
    """An HTTP request on its way to a provider."""

    url: str
    # By name in lower case.
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    # Whether the reply is wanted as a stream.
    streams: bool = True


class ProviderTransport:
    """The direct transport, for a server that takes the wire format as it is. The others derive from it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        # Credentials that were fetched for a request, which a refusal may quote.
        self.secrets: tuple[str, ...] = ()

    async def prepare(self, request: OutgoingRequest) -> OutgoingRequest:
        """Return the request as it goes out, or raise `ModelError`."""
        return request

    def decoder(self, content_type: str, request: OutgoingRequest) -> Decoder | None:
        """Return the decoder for a reply with the status 200, or None if that is in the wire format already."""
        return None

    def refused(self, status: int, headers: Mapping[str, str], body: bytes) -> ModelError:
        """Return the error for any other status."""
        return errors.error_for_status(self.endpoint, status, headers, body)


class CloudTransport(ProviderTransport):
    """The base of Bedrock and Vertex AI, which have errors of their own, and credentials that expire."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._renewed = False

    def decoder(self, content_type: str, request: OutgoingRequest) -> Decoder | None:
        # The credentials were accepted, so the next ones to expire get their second chance too.
        self._renewed = False
        return None

    def denied(self, what: str, detail: str, fix: str) -> ModelError:
        detail = errors.sanitise(self.endpoint, detail).rstrip(".")
        return ModelError(f"{self.endpoint.info.name}: {what} ({detail}). {fix}", "auth")

    def retried_once(self, error: ModelError) -> ModelError:
        """Make the first authentication error retryable: a user may have signed in since the credentials were read."""
        if self._renewed:
            return error
        self._renewed = True
        return ModelError(str(error), "transient")

    def as_anthropic(self, status: int, kind: str, message: str, headers: Mapping[str, str]) -> ModelError:
        """Return the error that Anthropic's own API would give for the same trouble."""
        return errors.error_for_status(
            self.endpoint, status, headers, json.dumps(anthropic_error(kind, message)).encode()
        )


def anthropic_error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


async def run_in_daemon_thread(blocking: Callable[[], _T]) -> _T:
    """Run a function in a daemon thread, which the process does not wait for: a credential helper may never answer."""
    future: Future[_T] = Future()

    def run() -> None:
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(blocking())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="cloud-credentials", daemon=True).start()
    return await asyncio.wrap_future(future)
