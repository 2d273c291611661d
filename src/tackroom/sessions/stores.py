"""Skills, memory, knowledge and `sql`."""

from tackroom.harness.capability import Capability
from tackroom.sessions.capabilities import Ground


async def open_stores(ground: Ground) -> list[Capability]:
    return []
