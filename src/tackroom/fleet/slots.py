"""How many of a pool's sessions a worker runs at once.

It starts a session only while it runs fewer than its concurrency. It takes one over at up to twice that, since a slot
may not come free for hours. Both kinds count, so a worker that is over its concurrency starts nothing until it is back.

Temporal reserves a slot before each poll, uses it if a task comes, and then releases it.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)

# Temporal's own default. A workflow task takes milliseconds, and there are no local activities or Nexus tasks.
_OTHER_SLOTS = 100


class PoolSlots:
    """One worker's slots for one pool. It is made on the event loop, and changed only there."""

    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._for_starts: set[SlotPermit] = set()
        self._for_takeovers: set[SlotPermit] = set()
        self._used: set[SlotPermit] = set()
        # Runs that go on although Temporal has given their activity up, and so has released its slot.
        self._detached: set[asyncio.Task[None]] = set()

    def tuner(self, *, for_takeovers: bool) -> WorkerTuner:
        other = FixedSizeSlotSupplier(_OTHER_SLOTS)
        return WorkerTuner.create_composite(
            activity_supplier=_Supplier(self, for_takeovers),
            workflow_supplier=other,
            local_activity_supplier=other,
            nexus_supplier=other,
        )

    async def reserve(self, *, for_takeover: bool) -> SlotPermit:
        while not self._has_room(for_takeover):
            self._changed.clear()
            await self._changed.wait()
        permit = SlotPermit()
        reserved = self._for_takeovers if for_takeover else self._for_starts
        reserved.add(permit)
        return permit

    def _has_room(self, for_takeover: bool) -> bool:
        taken = len(self._used) + len(self._detached) + len(self._for_starts)
        if not for_takeover:
            return taken < self._concurrency
        # A poll for a takeover seldom brings one, so it must leave the starts their room.
        polls = len(self._for_takeovers)
        return polls < self._concurrency and taken + polls < 2 * self._concurrency

    def use(self, permit: SlotPermit) -> None:
        self.release(permit)
        self._used.add(permit)

    def release(self, permit: SlotPermit) -> None:
        for permits in (self._for_starts, self._for_takeovers, self._used):
            permits.discard(permit)
        self._changed.set()

    def detach(self, run: asyncio.Task[None]) -> None:
        """Count a run that no activity waits for, until it ends or one does."""
        self._detached.add(run)
        run.add_done_callback(self.attach)

    def attach(self, run: asyncio.Task[None]) -> None:
        self._detached.discard(run)
        self._changed.set()

    def soon(self, change: Callable[[SlotPermit], None], permit: SlotPermit) -> None:
        """Make a change from one of Temporal's threads."""
        # At the worker's exit, the event loop may have closed already.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(change, permit)


class _Supplier(CustomSlotSupplier):
    """The slots as one of the pool's two task queues sees them."""

    def __init__(self, slots: PoolSlots, for_takeovers: bool) -> None:
        self._slots = slots
        self._for_takeovers = for_takeovers

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        return await self._slots.reserve(for_takeover=self._for_takeovers)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuse an eager activity, which would pass the sessions that are queued."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        self._slots.soon(self._slots.use, ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._slots.soon(self._slots.release, ctx.permit)
