"""One driver per session. The lock is the operating system's, so it goes when its process does."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from tackroom.core.errors import Hint, SessionBusy, StoreError
from tackroom.journal.storage.database import Transaction

# `is_held` takes a lock for an instant to look, so one refusal does not prove that there is a driver.
_TRIES = 10
_PAUSE = 0.01


class DriverLocks:
    """Session locks on one machine: a locked file for each."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @asynccontextmanager
    async def hold(self, session: str) -> AsyncIterator[None]:
        path = self._directory / session
        for _ in range(_TRIES):
            if (descriptor := self._take(path)) is not None:
                break
            await asyncio.sleep(_PAUSE)
        else:
            raise SessionBusy(f"Session {session} already has a driver.", Hint("Watch it with", f"events {session} -f"))
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
            os.close(descriptor)

    def _take(self, path: Path) -> int | None:
        try:
            self._directory.mkdir(exist_ok=True)
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise StoreError(f"Cannot lock {path}: {error.strerror}. Check its disk and its permissions.") from error
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file as it leaves. A lock on a removed file excludes nobody.
            if os.fstat(descriptor).st_nlink:
                return descriptor
        except BlockingIOError:
            pass
        os.close(descriptor)
        return None

    def fence(self, transaction: Transaction) -> None:
        """No living process loses such a lock."""

    async def held_among(self, sessions: Sequence[str]) -> set[str]:
        return {session for session in sessions if await self.is_held(session)}

    def all_held(self) -> list[str]:
        """The sessions that have a driver, and `server` if one is serving the store."""
        return sorted(path.name for path in self._directory.glob("*") if self._is_locked(path.name))

    async def is_held(self, session: str) -> bool:
        return self._is_locked(session)

    def _is_locked(self, session: str) -> bool:
        try:
            with open(self._directory / session, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
