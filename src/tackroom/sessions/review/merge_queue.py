"""A merge queue: changes go in one after another, each checked on top of those before it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

from tackroom.core.errors import StoreError, TackroomError
from tackroom.core.frozen import frozen


@frozen
class QueuedMerge:
    """What became of one change in a queue. It has a `confirmation` if it is merged, and otherwise an `error`."""

    session: str
    confirmation: str | None = None
    error: TackroomError | None = None


async def merge_in_order(sessions: Iterable[str], merge: Callable[[str], Awaitable[str]]) -> AsyncIterator[QueuedMerge]:
    """Merge each change, and yield what became of it. One that is refused is passed over."""
    for session in dict.fromkeys(sessions):
        try:
            merged = QueuedMerge(session, confirmation=await merge(session))
        except StoreError:
            # No later merge could be recorded either.
            raise
        except TackroomError as error:
            merged = QueuedMerge(session, error=error)
        yield merged
