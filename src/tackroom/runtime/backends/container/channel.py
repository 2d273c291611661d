"""The stdio of a process in a container, as plain bytes."""

import abc
import asyncio

STDOUT = 1

_KEPT_STDERR_BYTES = 4000


class Channel(abc.ABC):
    """The stdio of one process in a container. Each backend has its own subclass."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._errors = bytearray()

    @abc.abstractmethod
    async def send(self, data: bytes) -> None:
        """Write to its stdin, in one piece. Raises `OSError` once the process has gone."""

    @abc.abstractmethod
    async def close(self) -> None: ...

    @abc.abstractmethod
    async def _next(self) -> tuple[int, bytes] | None:
        """The number of a stream and some of its bytes, or None at the end."""

    @property
    def stderr_tail(self) -> str:
        return self._errors.decode(errors="replace").strip()

    async def receive(self, size: int, *, idle_timeout: float | None = None) -> bytes:
        """Read exactly `size` bytes of its stdout. `idle_timeout` is how many seconds it may be silent."""
        while len(self._unread) < size:
            async with asyncio.timeout(idle_timeout):
                message = await self._next()
            if message is None:
                raise EOFError
            stream, data = message
            if stream == STDOUT:
                self._unread += data
            else:
                self._errors += data
                del self._errors[:-_KEPT_STDERR_BYTES]
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data
