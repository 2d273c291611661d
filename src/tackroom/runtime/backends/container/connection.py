"""The connection to a supervisor in a container: its pipe, its file sync, and its removal."""

import abc
import asyncio
from collections.abc import Mapping, Sequence

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement
from tackroom.runtime.backends.container.channel import Channel
from tackroom.runtime.backends.container.file_sync import FileSyncClient, source
from tackroom.runtime.sandbox.pipe import printable

ANSWER_SECONDS = 60


def guarded(seccomp: bytes, arguments: Sequence[str]) -> tuple[str, ...]:
    """The arguments of a Python that takes on this filter, and then runs with `arguments`."""
    return ("-c", source("guard"), seccomp.hex(), *arguments)


class ContainerConnection(abc.ABC):
    """The `Connection` to a container.

    A subclass makes the container, sets `_stdio` to that of the guard (`inside/guard.py`), and awaits
    `_wait_for_guard`.
    """

    def __init__(self, spec: SandboxSpec) -> None:
        self.environment: Mapping[str, str] = {}
        self.enforced: tuple[Enforcement, ...] = ()
        self._spec = spec
        self._stdio: Channel | None = None
        self._file_sync: FileSyncClient | None = None
        self._closing: asyncio.Task[None] | None = None

    @abc.abstractmethod
    async def _python(self, arguments: Sequence[str]) -> Channel:
        """Start another Python in the container, or raise `OSError`."""

    @abc.abstractmethod
    async def _remove(self) -> None:
        """Undo as much as the start has done. It runs once."""

    @abc.abstractmethod
    def _start_error(self, cause: str = "") -> SandboxError:
        """The error for a failed start. `cause` stands in where the container printed nothing."""

    def failure(self) -> str:
        return str(self._start_error())

    async def _wait_for_guard(self, seccomp: bytes) -> FileSyncClient:
        """Wait until the guard's seccomp filter is on, and return the file sync client.

        The guard then writes one byte. All that follows on the pipe is the supervisor's.
        """
        await self._pipe.receive(1, idle_timeout=ANSWER_SECONDS)
        self._file_sync = FileSyncClient(self._spec, self._python, seccomp)
        return self._file_sync

    @property
    def _pipe(self) -> Channel:
        assert self._stdio
        return self._stdio

    @property
    def _open_parts(self) -> list[FileSyncClient | Channel]:
        return [part for part in (self._file_sync, self._stdio) if part]

    def _last_output(self, otherwise: str) -> str:
        stderr = self._stdio.stderr_tail if self._stdio else ""
        return printable(stderr or otherwise or "it ended without a word", 4000)

    async def breaches(self) -> Mapping[str, int]:
        assert self._file_sync
        return await self._file_sync.breaches()

    async def pull(self, *, everything: bool = False) -> None:
        assert self._file_sync
        await self._file_sync.pull(everything=everything)

    async def send(self, data: bytes) -> None:
        await self._pipe.send(data)

    async def receive(self, size: int) -> bytes:
        return await self._pipe.receive(size)

    async def close(self) -> None:
        """Remove the container. A cancel waits for the removal, or the container would be left running."""
        if self._closing is None:
            self._closing = asyncio.create_task(self._remove())
        try:
            await asyncio.shield(self._closing)
        except asyncio.CancelledError:
            await asyncio.wait([self._closing])
            raise
