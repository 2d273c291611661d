"""Knowledge collections in PostgreSQL. A collection's file never changes in place, so each machine searches a copy."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tackroom.core.errors import UsageError
from tackroom.journal.storage.database import Database, Transaction
from tackroom.retrieval.knowledge.storage import collections, writing
from tackroom.sessions.storage.parts import numbered_parts, stored_parts

_VERSIONS = "SELECT file, version FROM collections WHERE part = 0"


def copies_in(home: Path, database: Database, names: Collection[str] | None = None) -> Path:
    """A home that has these collections, or all, as the database has them now."""
    copies = home / "work/shared"
    wanted = None if names is None else {name.lower() for name in names}
    with writing(copies, "copies"):
        versions = dict(database.query(_VERSIONS))
        for gone in (each for each in collections(copies) if each.path.name not in versions):
            gone.delete()
        for file, version in versions.items():
            path = copies / "knowledge" / Path(file).name
            if (wanted is None or path.stem in wanted) and _version_of(path) != version:
                _download(database, path, version)
    return copies


@contextmanager
def changing(home: Path, database: Database, name: str) -> Iterator[Path]:
    """Gives a home to change the collection in. What is there afterwards replaces it in the database."""
    before = {file: version for file, version in database.query(_VERSIONS) if Path(file).stem == name.lower()}
    copies = copies_in(home, database, [name])
    yield copies
    with database.transaction() as transaction:
        database.exclude_writers(transaction, "collections")
        now = {file: version for file, version in transaction.execute(_VERSIONS) if Path(file).stem == name.lower()}
        if now != before:
            raise UsageError(f"Somebody else changed the collection '{name}' meanwhile. Run the command again.")
        transaction.executemany("DELETE FROM collections WHERE file = ?", zip(before))
        for collection in (each for each in collections(copies) if each.name == name.lower()):
            upload(transaction, collection.path)


def upload(transaction: Transaction, path: Path) -> None:
    with path.open("rb") as file:
        for place, part in numbered_parts(file):
            transaction.execute(
                "INSERT INTO collections VALUES (?, ?, ?, ?)", (path.name, place, _version_of(path), part)
            )


def _version_of(path: Path) -> str | None:
    """When it was written, and its size. In microseconds: seconds are too coarse, and not every disk keeps more."""
    return f"{path.stat().st_mtime_ns // 1000} {path.stat().st_size}" if path.exists() else None


def _download(database: Database, path: Path, version: str) -> None:
    sql = "SELECT content FROM collections WHERE file = ? AND version = ? AND part = ?"
    draft = path.with_suffix(".download")
    with draft.open("wb") as file:
        file.writelines(stored_parts(database, sql, path.name, version))
    written = int(version.split()[0]) * 1000
    os.utime(draft, ns=(written, written))
    if _version_of(draft) != version:
        raise UsageError(f"The collection '{path.stem}' was replaced while it was being read. Try again.")
    draft.replace(path)
