"""Forwarding a guest's request with the real key, and reading the reply as it passes."""

import json
from collections.abc import Callable, Mapping
from urllib.parse import quote

from tackroom.core.model import Model, Provider, Reply, WireFormat
from tackroom.models.dialects import Dialect
from tackroom.models.endpoint import formats_of, resolve
from tackroom.models.headers import without_secrets
from tackroom.models.wire.body import format_of
from tackroom.models.wire.formats.base import dump
from tackroom.models.wire.formats.gemini import GeminiAssembler
from tackroom.models.wire.guest_request import GuestRequest
from tackroom.models.wire.http import HttpTransport, RelayOptions, ResponseTap
from tackroom.models.wire.reader import ReplyReader

# These say how the body is to be read. Any other could pick an account, a route or a price.
_PASSED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")


class GuestRelay:
    """Forwards one session's guest requests to one model, in each format that its provider speaks."""

    def __init__(
        self, model: Model, providers: Mapping[str, Provider], environ: Mapping[str, str], keys: Mapping[str, str]
    ) -> None:
        self.formats: tuple[WireFormat, ...] = formats_of(model.name, providers)
        self._endpoints = {api: resolve(model, providers, keys, api) for api in self.formats}
        self._transports = {api: HttpTransport(endpoint, environ) for api, endpoint in self._endpoints.items()}
        first = self._endpoints[self.formats[0]]
        self.info = first.info
        self.model = first.model
        self._secrets = {secret for each in self._endpoints.values() for secret in (each.key or "", *each.secrets)}

    def without_key(self, data: bytes) -> bytes:
        """Redact the key and the secret headers, which a provider's error may quote."""
        return without_secrets(data, self._secrets)

    async def forward(
        self,
        request: GuestRequest,
        cap: int,
        headers: Mapping[str, str],
        tap: ResponseTap,
        on_text: Callable[[str], None],
    ) -> Reply:
        """Make one attempt, or raise `ModelError`. The guest does its own retrying."""
        endpoint = self._endpoints[request.api]
        suffix = ""
        query = {}
        passed = {name: headers[name] for name in _PASSED_HEADERS if name in headers}
        if request.api == "gemini":
            method = "streamGenerateContent" if request.streams else "generateContent"
            suffix = f"{quote(endpoint.model, safe='')}:{method}"
            query = {"alt": "sse"} if request.streams else {}
        body = request.as_sent(endpoint.model, cap, endpoint.dialect.cap_field)
        if endpoint.dialect.version_in_body:
            passed.pop("anthropic-version", None)
            body = _in_cloud_dialect(body, endpoint.dialect)
        assembler = GeminiAssembler() if request.api == "gemini" else format_of(endpoint).assembler()
        reader = ReplyReader(endpoint, assembler, on_text)
        relayed = RelayOptions(suffix=suffix, query=query, headers=passed, tap=tap, streams=request.streams)
        content_type = await self._transports[request.api].exchange(body, reader, relayed)
        return reader.finish(content_type, lambda: len(body), cap)

    async def close(self) -> None:
        for transport in self._transports.values():
            await transport.close()


def _in_cloud_dialect(body: bytes, dialect: Dialect) -> bytes:
    """Rewrite a body that the guest wrote for Anthropic's own API into a cloud's dialect."""
    fields = {name: value for name, value in json.loads(body).items() if name not in dialect.in_address}
    return dump(fields | {"anthropic_version": dialect.anthropic_version})
