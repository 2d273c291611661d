"""What agents remember, in one SQLite file under `memory/`.

Nothing else refers to it, and it is open only for the length of one operation. So it can be deleted at any moment.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol, TypeVar

import apsw

from tackroom.core.errors import Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.retrieval import MEMORY_CHARACTERS, Memory
from tackroom.core.util.durability import FULL_SYNC_PRAGMAS
from tackroom.core.util.ids import child_id
from tackroom.retrieval.files import explained, require_version
from tackroom.retrieval.words import TOKENIZER, any_of, indexable, query_words
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.private_files import make_private

T = TypeVar("T")
MAX_ENTRIES = 10_000
_VERSION = 1
_TABLES = f"""
CREATE TABLE memories (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, project TEXT NOT NULL,
    agent TEXT NOT NULL, session TEXT NOT NULL, written TEXT NOT NULL, edited TEXT
);
CREATE INDEX by_owner ON memories (project, agent);
-- These outlive their entries, so that a call which runs again cannot bring back what a person has since removed.
CREATE TABLE operations (key TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE VIRTUAL TABLE words USING fts5(text, tokenize = "{TOKENIZER}");
INSERT INTO words (words, rank) VALUES ('secure-delete', 1);
PRAGMA user_version = {_VERSION};
"""
_COLUMNS = "id, memories.text, project, agent, session, written, edited"


class AnyMemoryStore(Protocol):
    """A memory store, in a file or in PostgreSQL. Its methods block."""

    def add(self, text: str, project: str, agent: str, session: str, key: str) -> None: ...

    def matching(self, query: str, project: str, agent: str, limit: int) -> list[Memory]: ...

    def newest(
        self,
        project: str | None = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        before: str | None = None,
        limit: int = -1,
    ) -> list[Memory]: ...

    def get(self, name: str) -> Memory: ...

    def edit(self, name: str, text: str) -> Memory: ...

    def forget(self, names: Sequence[str]) -> list[Memory]: ...


class MemoryStore:
    """The memory store of one machine."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._path = home / "memory" / "memory.sqlite"

    def add(self, text: str, project: str, agent: str, session: str, key: str) -> None:
        text = checked_text(text)
        with self._open(write=True) as db:
            if not db.execute("INSERT OR IGNORE INTO operations VALUES (?) RETURNING 1", (key,)).fetchall():
                return
            held, same = db.execute(
                "SELECT count(*), max(text = ?) FROM memories WHERE project = ? AND agent = ?", (text, project, agent)
            ).get
            if same:
                return
            require_room(held)
            row = (f"m{child_id(key)}", text, project, agent, session, time_now())
            db.execute("INSERT INTO memories VALUES (NULL, ?, ?, ?, ?, ?, ?, NULL)", row)
            db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (db.last_insert_rowid(), indexable(text)))

    def matching(self, query: str, project: str, agent: str, limit: int) -> list[Memory]:
        if not (words := query_words(query)):
            return []
        with self._open() as db:
            rows = db.execute(
                f"SELECT {_COLUMNS} FROM words CROSS JOIN memories ON number = words.rowid "
                "WHERE words MATCH ? AND project = ? AND agent = ? ORDER BY bm25(words), number DESC LIMIT ?",
                (any_of(words), project, agent, limit),
            )
            return [Memory(*row) for row in rows]

    def newest(
        self,
        project: str | None = None,
        agent: str | None = None,
        *,
        session: str | None = None,
        before: str | None = None,
        limit: int = -1,
    ) -> list[Memory]:
        """None stands for any."""
        with self._open() as db:
            bound = None if before is None else _find(db, before)[0]
            given = {"project = ?": project, "agent = ?": agent, "session = ?": session, "number < ?": bound}
            tests = {test: value for test, value in given.items() if value is not None}
            rows = db.execute(
                f"SELECT {_COLUMNS} FROM memories WHERE {' AND '.join(tests) or 1} ORDER BY number DESC LIMIT ?",
                (*tests.values(), limit),
            )
            return [Memory(*row) for row in rows]

    def get(self, name: str) -> Memory:
        with self._open() as db:
            return _find(db, name)[1]

    def edit(self, name: str, text: str) -> Memory:
        text = checked_text(text)
        now = time_now()
        with self._open(write=True) as db:
            number, memory = _find(db, name)
            db.execute("UPDATE memories SET text = ?, edited = ? WHERE number = ?", (text, now, number))
            db.execute("UPDATE words SET text = ? WHERE rowid = ?", (indexable(text), number))
        return replace(memory, text=text, edited=now)

    def forget(self, names: Sequence[str]) -> list[Memory]:
        """All of them, or with one that is unknown, none."""
        with self._open(write=True) as db:
            found = dict(_find(db, name) for name in names)
            for number in found:
                db.execute("DELETE FROM memories WHERE number = ?; DELETE FROM words WHERE rowid = ?", (number, number))
        return list(found.values())

    def operations(self) -> list[str]:
        with self._open() as db:
            return [key for (key,) in db.execute("SELECT key FROM operations")]

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[apsw.Connection]:
        with explained(self._path):
            if write:
                make_private(self._home)
            with closing(apsw.Connection(str(self._path) if write or self._path.exists() else ":memory:")) as db:
                db.set_busy_timeout(60_000)
                db.pragma("secure_delete", 1)
                for pragma, value in FULL_SYNC_PRAGMAS.items():
                    db.pragma(pragma, value)
                db.execute("BEGIN IMMEDIATE")
                if not db.execute("SELECT count(*) FROM sqlite_schema").get:
                    db.execute(_TABLES)
                require_version(db, self._path, _VERSION)
                yield db
                db.execute("COMMIT")


@frozen
class AgentMemories:
    """One agent's memories, for async code: each call runs on a thread."""

    store: AnyMemoryStore
    project: str
    agent: str

    async def add(self, text: str, *, session: str, key: str) -> None:
        await off_loop(lambda: self.store.add(text, self.project, self.agent, session, key))

    async def matching(self, query: str, limit: int) -> list[Memory]:
        return await off_loop(lambda: self.store.matching(query, self.project, self.agent, limit))

    async def newest(self, limit: int) -> list[Memory]:
        return await off_loop(lambda: self.store.newest(self.project, self.agent, limit=limit))


def _find(db: apsw.Connection, name: str) -> tuple[int, Memory]:
    """By an id or its start."""
    start = name.strip().lower()
    rows = db.execute(f"SELECT number, {_COLUMNS} FROM memories WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2", (start,))
    return only_match(name, [(number, Memory(*row)) for number, *row in rows] if start else [])


def require_room(held: int) -> None:
    if held >= MAX_ENTRIES:
        raise UsageError(f"The memory is full, at {held:,} entries. A person must run `tackroom memory forget`.")


def only_match(name: str, found: Sequence[T]) -> T:
    if len(found) != 1:
        problem = "Several memories start with" if found else "There is no memory"
        raise UsageError(f"{problem} '{name}'.", Hint("See their ids with", "memory list --all"))
    return found[0]


def checked_text(text: str) -> str:
    text = text.encode(errors="replace").decode().replace("\r\n", "\n").strip()
    if not 0 < len(text) <= MEMORY_CHARACTERS:
        raise UsageError(f"A memory has 1 to {MEMORY_CHARACTERS:,} characters, and this has {len(text):,}.")
    return text


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
