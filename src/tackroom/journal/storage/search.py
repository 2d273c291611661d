"""The full-text index of root sessions: FTS5 on SQLite, and a GIN index on PostgreSQL.

An append only marks a session as unindexed, so a session pays nothing for being searchable. Whoever searches first
brings the index up to date, with `sessions/storage/indexing.py`.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from tackroom.core.frozen import frozen
from tackroom.journal.search import SessionFilter, phrases_of, words_of
from tackroom.journal.storage.database import Database, Dialect, Transaction

# PostgreSQL takes 1 MB of words for a row, and a character has up to four bytes.
TEXT_CHARACTERS = 50_000
SESSION_CHARACTERS = 200_000
_HAS_WORDS: dict[Dialect, str] = {
    "sqlite": "number IN (SELECT rowid FROM searchable_words WHERE searchable_words MATCH ?)",
    "postgresql": "array_to_tsvector(string_to_array(btrim(words), ' ')) @@ CAST(? AS tsquery)",
}


@frozen
class Searchable:
    """A session as searches see it."""

    session: str
    created: float
    verdict: str | None
    texts: Sequence[str]


def put(transaction: Transaction, entry: Searchable) -> None:
    transaction.execute(
        "INSERT INTO searchable (session, created, verdict, words) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (session) DO UPDATE SET verdict = excluded.verdict, words = excluded.words",
        (entry.session, entry.created, entry.verdict, _words([entry.session, *entry.texts])),
    )


def _words(texts: Iterable[str]) -> str:
    """Each word has a space before it, so that LIKE finds a phrase from the start of a word."""
    words = ""
    for text in texts:
        words += "".join(f" {word}" for word in words_of(text[:TEXT_CHARACTERS]))
        if len(words) > SESSION_CHARACTERS:
            return words[:SESSION_CHARACTERS]
    return words


def matching(dialect: Dialect, column: str, wanted: SessionFilter) -> tuple[str, list[Any]]:
    """Conditions, and their parameters, on the session in `column`: the filter's text, verdict and days."""
    conditions = list[tuple[str, object]]()
    if phrases := phrases_of(wanted.text):
        conditions.append((_HAS_WORDS[dialect], _query(dialect, phrases)))
        conditions += [("words LIKE ?", f"% {' '.join(words)}%") for words in phrases if len(words) > 1]
    if wanted.verdict:
        conditions.append(("verdict = ?", wanted.verdict))
    if wanted.since or wanted.until:
        conditions += zip(("created >= ?", "created < ?"), wanted.period, strict=True)
    if not conditions:
        return "", []
    where = " AND ".join(condition for condition, _ in conditions)
    return f" AND {column} IN (SELECT session FROM searchable WHERE {where})", [value for _, value in conditions]


def _query(dialect: Dialect, phrases: list[list[str]]) -> str:
    """Each word matches the start of one. A word has only letters and digits, so nothing in it is an operator."""
    words = dict.fromkeys(word for phrase in phrases for word in phrase)
    if dialect == "sqlite":
        return " AND ".join(f'"{word}"*' for word in words)
    return " & ".join(f"'{word}':*" for word in words)


class SearchIndex:
    """Which sessions the index lacks, and adding them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def unindexed(self, after: int, limit: int) -> list[tuple[int, str, int]]:
        """Sessions after the row `after`, each with its row's number and its mark."""
        sql = (
            "SELECT number, id, unindexed FROM sessions WHERE unindexed IS NOT NULL AND root IS NULL AND number > ? "
            "ORDER BY number LIMIT ?"
        )
        return await self._database.fetch(sql, (after, limit))

    async def update(self, entries: Sequence[tuple[str, int, Searchable | None]]) -> None:
        """Take each session with the mark that it had before it was read. One that has moved since stays marked."""

        def write(transaction: Transaction) -> None:
            for session, mark, entry in entries:
                sql = "UPDATE sessions SET unindexed = NULL WHERE id = ? AND unindexed = ?"
                if transaction.execute(sql, (session, mark)).rowcount and entry:
                    put(transaction, entry)

        await self._database.write(write)
