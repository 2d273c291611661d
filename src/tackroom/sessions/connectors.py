"""An agent's MCP servers."""

from tackroom.harness.capability import Capability
from tackroom.sessions.capabilities import Ground


async def open_connectors(ground: Ground) -> Capability:
    raise NotImplementedError
