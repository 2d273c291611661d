"""Telling webhooks that a session waits or has ended."""

from typing import Any

from tackroom.journal.log import Journal
from tackroom.sessions.result import Result


async def notify(journal: Journal, result: Result[Any]) -> None:
    raise NotImplementedError
