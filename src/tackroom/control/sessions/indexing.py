"""Keeping a server's search index up to date."""

import asyncio

from tackroom.control.plane import ControlPlane
from tackroom.sessions.storage.indexing import update_search_index

_PAUSE_SECONDS = 5


async def update_index(plane: ControlPlane) -> None:
    async with plane.indexing:
        await update_search_index(plane.store)


async def keep_indexing(plane: ControlPlane) -> None:
    """A search updates the index itself. This leaves it little to do."""
    while True:
        await update_index(plane)
        await asyncio.sleep(_PAUSE_SECONDS)
