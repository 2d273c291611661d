"""Writing a model request's deltas to the store while it streams."""

import asyncio
from contextlib import suppress
from typing import Self, get_args

from tackroom.core.errors import StoreError
from tackroom.journal.storage.deltas import Delta, DeltaKind, Deltas

# Tokens are written this many seconds' worth at a time, so a quick reply costs no write.
BATCH_SECONDS = 0.05


class DeltaWriter:
    """The deltas of one request. A write that fails is made up for by the next, and never fails the request."""

    def __init__(self, deltas: Deltas, session: str, request: int) -> None:
        self._deltas = deltas
        self._session = session
        self._request = request
        self._parts: dict[DeltaKind, list[str]] = {kind: [] for kind in get_args(DeltaKind)}
        # By kind: how many parts are stored, and how many characters those have.
        self._stored: dict[DeltaKind, tuple[int, int]] = dict.fromkeys(self._parts, (0, 0))
        self._has_written = False
        self._has_news = asyncio.Event()
        self._writer: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop_writing()

    def add(self, kind: DeltaKind, text: str) -> None:
        if not text:
            return
        self._parts[kind].append(text)
        self._has_news.set()
        self._writer = self._writer or asyncio.create_task(self._write_batches())

    async def finish(self) -> None:
        """Call this before the reply is journalled. The journal has no reasoning, so all of that must be here first."""
        await self._stop_writing()
        await self._write("reasoning")

    async def compact(self, reply: str) -> None:
        """Call this once the reply is journalled. It keeps only what cannot be read from there."""
        if not self._has_written:
            return
        streamed = {kind: "".join(parts) for kind, parts in self._parts.items()}
        if reply.startswith(streamed["text"]):
            del streamed["text"]
        kept = [Delta(kind, len(text), text) for kind, text in streamed.items() if text]
        with suppress(StoreError):
            await self._deltas.replace(self._session, self._request, kept)

    async def _stop_writing(self) -> None:
        if self._writer and self._writer.cancel():
            await asyncio.wait([self._writer])

    async def _write_batches(self) -> None:
        while await self._has_news.wait():
            await asyncio.sleep(BATCH_SECONDS)
            self._has_news.clear()
            await self._write(*self._parts)

    async def _write(self, *kinds: DeltaKind) -> None:
        batch = []
        stored = dict(self._stored)
        for kind in kinds:
            count, length = stored[kind]
            if text := "".join(self._parts[kind][count:]):
                batch.append(Delta(kind, length + len(text), text))
                stored[kind] = (len(self._parts[kind]), length + len(text))
        if batch:
            self._has_written = True
            with suppress(StoreError):
                await self._deltas.add(self._session, self._request, batch)
                self._stored = stored
