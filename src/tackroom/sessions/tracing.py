"""Sending a session's trace to an OpenTelemetry collector, where the standard variables name one."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tackroom.journal.log import Journal


@asynccontextmanager
async def traced(journal: Journal) -> AsyncIterator[None]:
    """Around each stretch of driving a session, a child's too."""
    yield
