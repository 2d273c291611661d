"""Cursor pagination."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Paged(Generic[T]):
    """One page of a list. Where there is more, `next` is what to give as `before` for it."""

    items: list[T]
    next: str | None = None


def first_page(found: Sequence[T], limit: int, name: Callable[[T], str]) -> Paged[T]:
    """The first `limit` items. `found` holds more than that if there is more."""
    if len(found) > limit:
        return Paged(list(found[:limit]), name(found[limit - 1]))
    return Paged(list(found))


async def cooperatively(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with pauses for other tasks. A list may fold many journals, and sessions must not wait for all."""
    began = time.monotonic()
    for item in items:
        if time.monotonic() > began + _TURN_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
        yield item


def by_name(everything: Sequence[T], limit: int, before: str | None, name: Callable[[T], str]) -> Paged[T]:
    """A page of a whole list, in the order of its names."""
    rest = [each for each in everything if before is None or name(each) > before]
    return first_page(sorted(rest, key=name), limit, name)
