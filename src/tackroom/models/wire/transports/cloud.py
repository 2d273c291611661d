"""What Bedrock and Vertex have in common: credentials that a library finds and that expire, and errors of their own."""

import asyncio
import json
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TypeVar

from tackroom.core.errors import ModelError
from tackroom.models.endpoint import Endpoint
from tackroom.models.wire import errors
from tackroom.models.wire.formats.base import Json
from tackroom.models.wire.transports.base import Decoder, Outgoing, ProviderTransport

_T = TypeVar("_T")


class CloudTransport(ProviderTransport):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._renewed = False

    def decoder(self, content_type: str, request: Outgoing) -> Decoder | None:
        # The credentials were accepted, so the next ones to expire get their second chance too.
        self._renewed = False
        return None

    def denied(self, what: str, said: str, fix: str) -> ModelError:
        said = errors.quotable(self.endpoint, said).rstrip(".")
        return ModelError(f"{self.endpoint.info.name}: {what} ({said}). {fix}", "auth")

    def retried_once(self, error: ModelError) -> ModelError:
        """A person may have signed in again since the credentials were read, so they are read once more."""
        if self._renewed:
            return error
        self._renewed = True
        return ModelError(str(error), "transient")

    def as_anthropic(self, status: int, kind: str, message: str, headers: Mapping[str, str]) -> ModelError:
        """The error that the same trouble is at Anthropic's own API."""
        return errors.refused(self.endpoint, status, headers, json.dumps(anthropic_error(kind, message)).encode())


def anthropic_error(kind: str, message: str) -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


async def off_the_loop(blocking: Callable[[], _T]) -> _T:
    """In a thread that the process does not wait for at exit, since a credential helper may never answer."""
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
