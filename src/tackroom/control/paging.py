"""One page of a list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Paged(Generic[T]):
    """Where there is more, `next` is what to give as `before` for it."""

    items: list[T]
    next: str | None = None


def cut(found: Sequence[T], limit: int, name: Callable[[T], str]) -> Paged[T]:
    """`found` holds more than `limit` if there is more."""
    return Paged(list(found[:limit]), name(found[limit - 1]) if len(found) > limit else None)


def by_name(everything: Sequence[T], limit: int, before: str | None, name: Callable[[T], str]) -> Paged[T]:
    return cut(sorted((each for each in everything if before is None or name(each) > before), key=name), limit, name)
