"""One driver per session. The lock is the operating system's, so it goes when its process does."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from tackroom.core.errors import Hint, SessionBusy, StoreError
from tackroom.core.util.file_locks import locked, locked_if_free
from tackroom.journal.storage.database import Transaction

# `is_held` takes a lock for an instant to look, so one refusal does not prove that there is a driver.
_TRIES = 10
_PAUSE = 0.01
# How long one who looks waits for another to finish. That one may have been suspended.
_TURN_SECONDS = 0.2


class DriverLocks:
    """Session locks on one machine: a locked file for each."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        for _ in range(_TRIES):
            with ExitStack() as stack:
                with self._explained():
                    self._directory.mkdir(exist_ok=True)
                    is_ours = stack.enter_context(locked_if_free(self._directory / session))
                if is_ours:
                    yield
                    return
            await asyncio.sleep(_PAUSE)
        raise SessionBusy(f"Session {session} already has a driver.", Hint("Watch it with", f"events {session} -f"))

    def fence(self, transaction: Transaction) -> None:
        """No living process loses such a lock."""

    async def held_among(self, sessions: Sequence[str]) -> set[str]:
        return self._held(sessions)

    def all_held(self) -> list[str]:
        """The sessions that have a driver, and `server` if one is serving the store."""
        return sorted(self._held(path.name for path in self._directory.glob("*")))

    async def is_held(self, session: str) -> bool:
        return bool(self._held([session]))

    def _held(self, sessions: Iterable[str]) -> set[str]:
        present = [session for session in sessions if (self._directory / session).exists()]
        held: set[str] = set()
        if not present:
            return held
        # Those who look take turns, or each could take the other for a driver.
        with self._explained(), locked(self._directory.with_name("looking.lock"), patience=_TURN_SECONDS):
            for session in present:
                with locked_if_free(self._directory / session) as is_free:
                    if not is_free:
                        held.add(session)
        return held

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path = error.filename or self._directory
            raise StoreError(f"Cannot lock {path}: {error.strerror}. Check its disk and its permissions.") from error
