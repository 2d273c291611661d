"""One page of a list."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")
_TURN_SECONDS = 0.02


@dataclass(frozen=True)
class Paged(Generic[T]):
    """Where there is more, `next` is what to give as `before` for it."""

    items: list[T]
    next: str | None = None


def cut(found: Sequence[T], limit: int, name: Callable[[T], str]) -> Paged[T]:
    """`found` holds more than `limit` if there is more."""
    return Paged(list(found[:limit]), name(found[limit - 1]) if len(found) > limit else None)


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """A list may fold many journals, and running sessions must not wait for them all."""
    began = time.monotonic()
    for item in items:
        if time.monotonic() > began + _TURN_SECONDS:
            await asyncio.sleep(0)
            began = time.monotonic()
        yield item


def by_name(everything: Sequence[T], limit: int, before: str | None, name: Callable[[T], str]) -> Paged[T]:
    return cut(sorted((each for each in everything if before is None or name(each) > before), key=name), limit, name)
