"""The ways in which a request reaches its server: directly, or through Bedrock, Vertex AI or Ollama's own API."""

from collections.abc import Mapping
from typing import assert_never

from tackroom.models.endpoint import Endpoint
from tackroom.models.wire.transports.base import ProviderTransport
from tackroom.models.wire.transports.ollama import OllamaTransport
from tackroom.models.wire.transports.vertex import VertexTransport


def transport_for(endpoint: Endpoint, environ: Mapping[str, str]) -> ProviderTransport:
    """Return an endpoint's transport. Each is imported only when it is used, since some need an extra."""
    match endpoint.transport:
        case "direct":
            return ProviderTransport(endpoint)
        case "bedrock":
            from tackroom.models.wire.transports.bedrock import BedrockTransport

            return BedrockTransport(endpoint)
        case "vertex":
            return VertexTransport(endpoint, environ)
        case "ollama":
            return OllamaTransport(endpoint)
        case _:
            assert_never(endpoint.transport)
