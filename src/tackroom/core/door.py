"""The sandbox's only way out. Its supervisor listens on loopback ports, and each connection crosses the one pipe."""

from collections.abc import Mapping
from typing import Protocol

# A folder in every sandbox, where the supervisor puts a door's `files` before any command runs.
DOOR_FOLDER = "/run/tackroom/door"


class Stream(Protocol):
    """One connection. Both ways have back pressure, so a slow end holds up the other and memory stays flat."""

    async def read(self) -> bytes:
        """Some bytes, or none once the other end has finished sending. `ConnectionError` once it has gone."""

    async def write(self, data: bytes) -> None:
        """Return when there is room for more. `ConnectionError` once the other end has gone."""

    async def finish(self) -> None:
        """Say that nothing more will be written. Reading goes on."""


class Door(Protocol):
    @property
    def ports(self) -> tuple[int, ...]:
        """Where the supervisor listens, on 127.0.0.1 and, if it can, on ::1."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Variables for every command. They come before the backend's and those of `Grants.env`."""

    @property
    def files(self) -> Mapping[str, bytes]: ...

    async def serve(self, port: int, stream: Stream) -> None:
        """Handle one connection. When this returns, what was written is delivered and the connection is closed.

        It is cancelled when the sandbox ends. Nothing that it raises may end the sandbox.
        """
