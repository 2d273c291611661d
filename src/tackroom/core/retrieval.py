"""The protocols for memory, for retrieval (RAG) from knowledge collections, and for a session's own SQL database."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Protocol

from tackroom.core.frozen import frozen

MEMORY_CHARACTERS = 2000
# Of a longer query, such as a whole task, only the start is searched for.
QUERY_CHARACTERS = 2000


@frozen
class Memory:
    """One note that an agent keeps between sessions. Times are in ISO 8601, in UTC."""

    id: str
    text: str
    project: str
    agent: str
    # The session that wrote it.
    session: str
    written: str
    # When a person last changed it.
    edited: str | None = None


class Memories(Protocol):
    """One agent's memories in one project."""

    async def add(self, text: str, *, session: str, key: str) -> None:
        """Store a memory. A second call with the same operation key does nothing."""

    async def matching(self, query: str, limit: int) -> Sequence[Memory]: ...

    async def newest(self, limit: int) -> Sequence[Memory]: ...


@frozen
class RetrievedChunk:
    """A chunk of a file that a search has found."""

    collection: str
    # Relative to the project's root where it lies within it, and absolute elsewhere.
    path: str
    # Both are 0 in a document, such as a PDF, whose text has no lines that a person could look up.
    first_line: int
    last_line: int
    text: str
    # Its place in a document, such as `page 3` or `sheet "Prices", rows 4-20`.
    location: str | None = None

    @property
    def citation(self) -> str:
        if self.location:
            return f"{self.path}, {self.location}"
        if not self.first_line:
            return self.path
        if self.last_line > self.first_line:
            return f"{self.path}:{self.first_line}-{self.last_line}"
        return f"{self.path}:{self.first_line}"


class Library(Protocol):
    """The knowledge collections that an agent may search."""

    async def search(self, query: str, limit: int, hidden: Callable[[str], bool]) -> Sequence[RetrievedChunk]:
        """The best chunks of files that are not hidden."""


@frozen
class SqlOutcome:
    """The result of running SQL statements."""

    text: str
    failed: bool = False
    # The database pages that changed, by number, as text. None stands for one that is gone.
    pages: Mapping[int, str | None] = field(default_factory=dict)


class SqlEngine(Protocol):
    """Runs SQL on a session's own database."""

    async def __call__(self, query: str, pages: Sequence[str], room: int) -> SqlOutcome:
        """Run statements on the database that these pages make up, and answer in about `room` bytes at most."""
