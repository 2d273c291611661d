"""What agents remember, in PostgreSQL."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import astuple, replace

from tackroom.core.retrieval import Memory
from tackroom.core.util.ids import child_id
from tackroom.journal.storage.database import Database, Transaction
from tackroom.retrieval.memory.storage import checked_text, only_match, require_room, time_now
from tackroom.retrieval.words import indexable, query_words

_COLUMNS = "id, text, project, agent, session, written, edited"
_WORDS = "to_tsvector('english', ?)"


class SharedMemoryStore:
    """The memory store of a fleet. Its methods block, so async code reaches them through `AgentMemories`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, text: str, project: str, agent: str, session: str, key: str) -> None:
        text = checked_text(text)
        with self._database.transaction() as transaction:
            # Writers for one agent take turns, so that two cannot both find a text new.
            transaction.execute("SELECT pg_advisory_xact_lock(1, hashtext(?))", (f"{project} {agent}",))
            if not transaction.execute(
                "INSERT INTO memory_operations VALUES (?) ON CONFLICT DO NOTHING", (key,)
            ).rowcount:
                return
            sql = "SELECT COUNT(*), BOOL_OR(text = ?) FROM memories WHERE project = ? AND agent = ?"
            held, same = transaction.execute(sql, (text, project, agent)).fetchone()
            if not same:
                require_room(held)
                insert(transaction, [Memory(f"m{child_id(key)}", text, project, agent, session, time_now(), None)])

    def matching(self, query: str, project: str, agent: str, limit: int) -> list[Memory]:
        # A word has no punctuation, so between quotes it can be nothing but text.
        wanted = " | ".join(f"'{word}'" for word in query_words(_plain(query)))
        rows = self._database.query(
            f"SELECT {_COLUMNS} FROM memories, to_tsquery('english', ?) AS wanted WHERE project = ? AND agent = ? "
            "AND words @@ wanted ORDER BY ts_rank(words, wanted, 1) DESC, number DESC LIMIT ?",
            (wanted, project, agent, limit),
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
        older = "number < (SELECT number FROM memories WHERE id = ?)"
        given = {"project = ?": project, "agent = ?": agent, "session = ?": session}
        given[older] = None if before is None else self.get(before).id
        tests = {test: value for test, value in given.items() if value is not None}
        sql = f"SELECT {_COLUMNS} FROM memories WHERE {' AND '.join(tests) or 'TRUE'} ORDER BY number DESC LIMIT ?"
        return [Memory(*row) for row in self._database.query(sql, (*tests.values(), None if limit < 0 else limit))]

    def get(self, name: str) -> Memory:
        start = name.strip().lower()
        rows = self._database.query(
            f"SELECT {_COLUMNS} FROM memories WHERE id >= ? AND id < ? LIMIT 2", (start, f"{start}~")
        )
        return only_match(name, [Memory(*row) for row in rows] if start else [])

    def edit(self, name: str, text: str) -> Memory:
        memory = replace(self.get(name), text=checked_text(text), edited=time_now())
        sql = f"UPDATE memories SET text = ?, edited = ?, words = {_WORDS} WHERE id = ?"
        self._database.query(sql, (memory.text, memory.edited, _words_of(memory.text), memory.id))
        return memory

    def forget(self, names: Sequence[str]) -> list[Memory]:
        found = {memory.id: memory for memory in map(self.get, names)}
        self._database.query("DELETE FROM memories WHERE id = ANY(?)", (list(found),))
        return list(found.values())


def insert(transaction: Transaction, memories: Iterable[Memory]) -> None:
    rows = [(*astuple(memory), _words_of(memory.text)) for memory in memories]
    transaction.executemany(f"INSERT INTO memories ({_COLUMNS}, words) VALUES (?, ?, ?, ?, ?, ?, ?, {_WORDS})", rows)


def _words_of(text: str) -> str:
    """PostgreSQL would keep a path or an address as one word, which no query's words would match."""
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in indexable(_plain(text)))


def _plain(text: str) -> str:
    """Without the accents of Latin letters, as SQLite has them."""
    return unicodedata.normalize(
        "NFC", "".join(each for each in unicodedata.normalize("NFD", text) if not "\u0300" <= each <= "\u036f")
    )
