"""The stdio of a process in a container, as plain bytes."""

import abc
import asyncio

STDOUT = 1

_LAST_WORDS = 4000


class Channel(abc.ABC):
    def __init__(self) -> None:
        self._held = bytearray()
        self._errors = bytearray()

    @abc.abstractmethod
    async def send(self, data: bytes) -> None:
        """In one piece. Raises `OSError` once the process has gone."""

    @abc.abstractmethod
    async def close(self) -> None: ...

    @abc.abstractmethod
    async def _next(self) -> tuple[int, bytes] | None:
        """The number of a stream and some of its bytes, or None at the end."""

    @property
    def last_words(self) -> str:
        return self._errors.decode(errors="replace").strip()

    async def receive(self, size: int, *, patience: float | None = None) -> bytes:
        """`patience` is how many seconds it may be silent."""
        while len(self._held) < size:
            async with asyncio.timeout(patience):
                message = await self._next()
            if message is None:
                raise EOFError
            stream, data = message
            if stream == STDOUT:
                self._held += data
            else:
                self._errors += data
                del self._errors[:-_LAST_WORDS]
        data = bytes(self._held[:size])
        del self._held[:size]
        return data
