"""A collection's SQLite file: its name, its key, its tables, and replacing it.

A file that is in place never changes. A writer works on a copy and renames that over it, so readers need no lock, a
crash or a wrong key cannot hurt it, and there is no journal or log beside it. A private collection is encrypted page by
page by SQLite3 Multiple Ciphers, its copy too, and SQLite keeps what is temporary in memory.
"""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import apsw

from tackroom.core.errors import Hint, UsageError, did_you_mean
from tackroom.core.frozen import frozen
from tackroom.core.util.durability import FULL_SYNC_PRAGMAS
from tackroom.core.util.file_locks import locked
from tackroom.retrieval.files import explained, require_version
from tackroom.retrieval.knowledge.chunking import Chunk
from tackroom.retrieval.words import TOKENIZER, any_of
from tackroom.runtime.private_files import make_private

KEY_VARIABLE = "TACKROOM_KNOWLEDGE_KEY"
SHORTEST_KEY = 16
# A passage's id is its file's id and then its place there, so a hit names its file with no look-up.
PLACE_BITS = 16
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_PLAIN = ".sqlite"
_PRIVATE = ".private"
_VERSION = 2
_CACHE_KIB = 16_384
_TABLES = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
-- `top` is the repository that holds the folder, or else the folder itself.
CREATE TABLE folders (path TEXT PRIMARY KEY, top TEXT NOT NULL);
CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp TEXT NOT NULL, digest TEXT, skipped TEXT);
CREATE TABLE passages (id INTEGER PRIMARY KEY, digest BLOB, first_line INTEGER, last_line INTEGER, text TEXT NOT NULL);
CREATE INDEX by_digest ON passages (digest);
CREATE TABLE vectors (digest BLOB PRIMARY KEY, vector BLOB NOT NULL);
CREATE VIRTUAL TABLE words USING fts5(text, content = '', contentless_delete = 1, tokenize = "{TOKENIZER}");
PRAGMA user_version = 1;
"""
# A file of format 1 is read as it is, and gets these with its next change.
_FORMAT_2 = """
ALTER TABLE files ADD note TEXT;
ALTER TABLE passages ADD location TEXT;
PRAGMA user_version = 2;
"""


class Tables:
    """The queries on an open collection. A row of `passages` is a chunk of a file."""

    def __init__(self, connection: apsw.Connection) -> None:
        self._db = connection
        self._is_format_1 = connection.pragma("user_version") == 1

    def close(self) -> None:
        self._db.close()

    def embedding_model(self) -> str | None:
        model: str | None = self._db.execute("SELECT value FROM settings WHERE name = 'model'").get
        return model

    def set_embedding_model(self, model: str | None) -> None:
        """Drop all vectors, and mark every file as changed, so that each is embedded again."""
        self._db.execute("DELETE FROM vectors; INSERT OR REPLACE INTO settings VALUES ('model', ?)", (model,))
        self._db.execute("UPDATE files SET digest = '' WHERE digest IS NOT NULL")

    def directories(self) -> dict[str, str]:
        """Each directory that was added, with the repository that holds it, or else itself."""
        return dict(self._db.execute("SELECT path, top FROM folders"))

    def put_directory(self, path: str, top: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (path, top))

    def remove_directory(self, path: str) -> None:
        self._db.execute("DELETE FROM folders WHERE path = ?", (path,))

    def stamps(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT path, stamp FROM files"))

    def skipped(self) -> dict[str, str]:
        """Each file that was left out, with the reason."""
        return dict(self._db.execute("SELECT path, skipped FROM files WHERE skipped IS NOT NULL ORDER BY path"))

    def notes(self) -> dict[str, str]:
        """Each file that was read only in part, or by a guess, with what there is to say of it."""
        if self._is_format_1:
            return {}
        return dict(self._db.execute("SELECT path, note FROM files WHERE note IS NOT NULL ORDER BY path"))

    def path_of(self, file: int) -> Path:
        return Path(self._db.execute("SELECT path FROM files WHERE id = ?", (file,)).get)

    def digest_of(self, path: str) -> str | None:
        digest: str | None = self._db.execute("SELECT digest FROM files WHERE path = ?", (path,)).get
        return digest

    def put_file(self, path: str, stamp: str, digest: str | None, skipped: str | None, note: str | None) -> int:
        """Add or update a file, and give its id."""
        sql = (
            "INSERT INTO files VALUES (NULL, ?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT (path) DO UPDATE SET stamp = ?2, digest = ?3, skipped = ?4, note = ?5 RETURNING id"
        )
        return int(self._db.execute(sql, (path, stamp, digest, skipped, note)).get)

    def remove_file(self, path: str) -> bool:
        """Remove a file with its chunks. False: it had been left out."""
        file, skipped = self._db.execute("DELETE FROM files WHERE path = ? RETURNING id, skipped", (path,)).get
        self.remove_chunks(file)
        return skipped is None

    def count_chunks(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM passages").get)

    def chunk(self, id: int) -> tuple[int, int, str, str | None]:
        """A chunk's first line, last line, text and location."""
        location = "NULL" if self._is_format_1 else "location"
        sql = f"SELECT first_line, last_line, text, {location} FROM passages WHERE id = ?"
        found: tuple[int, int, str, str | None] = self._db.execute(sql, (id,)).get
        return found

    def add_chunk(self, id: int, chunk: Chunk, *, words: str, vector_key: bytes | None) -> None:
        row = (id, vector_key, chunk.first_line, chunk.last_line, chunk.text, chunk.location)
        self._db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?)", row)
        self._db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (id, words))

    def remove_chunks(self, file: int) -> None:
        span = (file << PLACE_BITS, (file + 1) << PLACE_BITS)
        ids = self._db.execute("DELETE FROM passages WHERE id >= ? AND id < ? RETURNING id", span).fetchall()
        self._db.executemany("DELETE FROM words WHERE rowid = ?", ids)

    def matching(self, words: Sequence[str]) -> Iterator[int]:
        """The id of every chunk that has one of the words, best first by FTS5's BM25."""
        if words:
            sql = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words), rowid"
            yield from (id for (id,) in self._db.execute(sql, (any_of(words),)))

    def merge_index(self) -> None:
        self._db.execute("INSERT INTO words (words) VALUES ('optimize')")

    def vectors(self) -> list[tuple[int, bytes]]:
        """Each chunk's id, with its embedding."""
        return list(self._db.execute("SELECT id, vector FROM passages JOIN vectors USING (digest)"))

    def has_vector(self, key: bytes) -> bool:
        return bool(self._db.execute("SELECT 1 FROM vectors WHERE digest = ?", (key,)).get)

    def add_vector(self, key: bytes, vector: bytes) -> None:
        self._db.execute("INSERT INTO vectors VALUES (?, ?)", (key, vector))

    def remove_unused_vectors(self) -> None:
        self._db.execute("DELETE FROM vectors WHERE NOT EXISTS (SELECT 1 FROM passages WHERE digest = vectors.digest)")


@frozen
class Collection:
    """A knowledge collection, by the path of its file."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def private(self) -> bool:
        return self.path.suffix == _PRIVATE

    def read(self) -> Tables:
        with explained(self.path):
            db = self._connect(f"{self.path.as_uri()}?immutable=1", apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI)
            try:
                require_version(db, self.path, _VERSION, oldest=1)
            except (apsw.NotADBError, apsw.CorruptError):
                if not self.private:
                    raise
                raise UsageError(
                    f"The key in ${self._key_variable()} does not open the collection '{self.name}'. Set it to the key "
                    "that the collection was made with. If it is that key, the file is damaged. Nothing was changed."
                ) from None
            db.pragma("cache_size", -_CACHE_KIB)
            return Tables(db)

    @contextmanager
    def rewrite(self) -> Iterator[Tables]:
        """Change a copy, which then replaces the file. Only while `writing` is held."""
        draft = self.path.with_suffix(".draft")
        exists = self.path.exists()
        if self.private and not exists and len(self._key()) < SHORTEST_KEY:
            raise UsageError(
                f"The key in ${self._key_variable()} could be guessed. Use {SHORTEST_KEY} characters or more, such as "
                "the output of `openssl rand -hex 32`."
            )
        with explained(self.path):
            try:
                draft.unlink(missing_ok=True)
                draft.touch(mode=0o600)
                if exists:
                    shutil.copyfile(self.path, draft)
                with closing(self._connect(str(draft), apsw.SQLITE_OPEN_READWRITE)) as db:
                    db.execute("PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; BEGIN").fetchall()
                    if not exists:
                        db.execute(_TABLES)
                    if db.pragma("user_version") == 1:
                        db.execute(_FORMAT_2)
                    yield Tables(db)
                    db.execute("COMMIT")
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def delete(self) -> None:
        with explained(self.path):
            self.path.with_suffix(".draft").unlink(missing_ok=True)
            self.path.unlink()

    def _connect(self, name: str, flags: int) -> apsw.Connection:
        key = self._key() if self.private else None
        db = apsw.Connection(name, flags)
        # Plain SQLite would ignore these pragmas, and write the text as it is.
        if key and (db.pragma("cipher", "chacha20"), db.pragma("key", key)) != ("chacha20", "ok"):
            raise UsageError("This apsw cannot encrypt. Uninstall the package apsw, and reinstall apsw-sqlite3mc.")
        db.pragma("temp_store", "memory")
        for pragma, value in FULL_SYNC_PRAGMAS.items():
            db.pragma(pragma, value)
        return db

    def _key_variable(self) -> str:
        own = f"{KEY_VARIABLE}_{self.name.upper().replace('-', '_')}"
        return own if os.environ.get(own) else KEY_VARIABLE

    def _key(self) -> str:
        if not (key := os.environ.get(self._key_variable(), "").strip()):
            raise UsageError(f"The collection '{self.name}' is private. Put its key in ${KEY_VARIABLE}.")
        return key.encode(errors="backslashreplace").decode()


def collections(home: Path) -> list[Collection]:
    return [Collection(path) for path in sorted((home / "knowledge").glob("*")) if path.suffix in (_PLAIN, _PRIVATE)]


def find_collection(home: Path, name: str) -> Collection:
    known = {each.name: each for each in collections(home)}
    if (name := _checked(name)) not in known:
        hint = f" {did_you_mean(name, known)}" if known else ""
        raise UsageError(
            f"There is no collection '{name}'.{hint}", Hint("Make it with", f"knowledge add {name} FOLDER")
        )
    return known[name]


def find_or_name(home: Path, name: str, *, private: bool) -> Collection:
    """The collection of this name, or the one that would be made."""
    new = Collection(home / "knowledge" / f"{_checked(name)}{_PRIVATE if private else _PLAIN}")
    found = next((each for each in collections(home) if each.name == new.name), new)
    if private and not found.private:
        raise UsageError(
            f"The collection '{found.name}' exists, and is not private.",
            Hint("Choose another name, or first run", f"knowledge remove {found.name}"),
        )
    return found


@contextmanager
def writing(home: Path, name: str) -> Iterator[None]:
    """Lock a collection, so that its writers take turns."""
    path = home / "knowledge" / f".{_checked(name)}.lock"
    with ExitStack() as stack:
        with explained(path):
            make_private(home)
            stack.enter_context(locked(path))
        yield


def _checked(name: str) -> str:
    if not _NAME.fullmatch(name.lower()):
        raise UsageError(
            f"'{name}' cannot be a collection's name.",
            Hint("Use up to 64 letters, digits, - and _, as in", "knowledge add handbook ./docs"),
        )
    return name.lower()
