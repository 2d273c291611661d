"""What the harness needs from memory, from knowledge and from a session's own database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Protocol

from tackroom.core.frozen import frozen

MEMORY_CHARACTERS = 2000
# Of a longer query, such as a whole task, only the start is searched for.
QUERY_CHARACTERS = 2000


@frozen
class Memory:
    """`session` wrote it. `edited` is when a person last changed it. Times are in ISO 8601, in UTC."""

    id: str
    text: str
    project: str
    agent: str
    session: str
    written: str
    edited: str | None = None


class Memories(Protocol):
    """One agent's, in one project."""

    async def add(self, text: str, *, session: str, key: str) -> None:
        """A second call with the same operation key does nothing."""

    async def matching(self, query: str, limit: int) -> Sequence[Memory]: ...

    async def newest(self, limit: int) -> Sequence[Memory]: ...


@frozen
class RetrievedChunk:
    """`path` is relative to the project's root where it lies within it, and absolute elsewhere."""

    collection: str
    path: str
    first_line: int
    last_line: int
    text: str

    @property
    def citation(self) -> str:
        return f"{self.path}:{self.first_line}" + (f"-{self.last_line}" if self.last_line > self.first_line else "")


class Library(Protocol):
    async def search(self, query: str, limit: int, hidden: Callable[[str], bool]) -> Sequence[RetrievedChunk]:
        """The best passages of files that are not hidden."""


@frozen
class SqlOutcome:
    """`pages` holds those that changed, by number, as text. None stands for one that is gone."""

    text: str
    failed: bool = False
    pages: Mapping[int, str | None] = field(default_factory=dict)


class SqlEngine(Protocol):
    async def __call__(self, query: str, pages: Sequence[str], room: int) -> SqlOutcome:
        """Run statements on the database that these pages make up, and answer in about `room` bytes at most."""
