"""Making a collection match its folders. Only files that have changed are read, and only new passages are embedded."""

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import field
from pathlib import Path

import apsw

from tackroom.core.errors import Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.core.util.ids import digest
from tackroom.retrieval.files import explained
from tackroom.retrieval.knowledge.chunking import cut
from tackroom.retrieval.knowledge.collection import PLACE_BITS, Collection, find_collection, find_or_name, writing
from tackroom.retrieval.knowledge.sources import (
    IGNORED,
    SourceFile,
    UnreadableSource,
    find_sources,
    read_text,
    repository_of,
)
from tackroom.retrieval.words import indexable
from tackroom.runtime.git.command import display_text

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_OPTIMISE = "INSERT INTO words (words) VALUES ('optimize')"


@frozen
class Contents:
    """`stamps` has every file that was seen, and `skipped` the reason for each that was left out."""

    folders: list[str] = field(default_factory=list)
    model: str | None = None
    stamps: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    passages: int = 0

    @property
    def files(self) -> int:
        return len(self.stamps) - len(self.skipped)

    def is_behind(self, source: SourceFile) -> bool:
        """A file that has not changed may be one that an earlier version took, and this one leaves out."""
        now_unfit = source.problem is not None and source.path not in self.skipped
        return now_unfit or self.stamps.get(source.path) != source.stamp


@frozen
class Update:
    collection: Collection
    contents: Contents
    added: int = 0
    changed: int = 0
    removed: int = 0


def contents_of(collection: Collection) -> Contents:
    with closing(collection.read()) as db, explained(collection.path):
        return _contents(db)


def add(
    home: Path,
    name: str,
    folders: Sequence[Path] = (),
    *,
    private: bool = False,
    embeddings: bool = False,
    model: str | None = None,
    on_file: Callable[[int, int], None] = lambda done, of: None,
) -> Update:
    """Add these folders, and bring the collection's others up to date. It happens whole or not at all."""
    with writing(home, name):
        collection = find_or_name(home, name, private=private)
        if not folders and not collection.path.exists():
            find_collection(home, name)
        before = contents_of(collection) if collection.path.exists() else Contents()
        places = _places(collection, before.folders, folders)
        if model or (embeddings and not before.model):
            from tackroom.retrieval.knowledge.embedding import pinned

            model = pinned(model or DEFAULT_MODEL)
        model = model or before.model
        sources = _sources(places, home)
        stale = [pair for pair in sources.values() if before.is_behind(pair[1])]
        stale = stale if model == before.model else [*sources.values()]
        gone = before.stamps.keys() - sources.keys()
        if not stale and not gone and (model, [*map(str, places)]) == (before.model, before.folders):
            return Update(collection, before)
        with collection.rewrite() as db:
            writer = _Writer(db, model)
            if model != before.model:
                db.execute("DELETE FROM vectors; INSERT OR REPLACE INTO settings VALUES ('model', ?)", (model,))
                db.execute("UPDATE files SET digest = '' WHERE digest IS NOT NULL")
            for place in places:
                top = repository_of(place) or (place if place.is_dir() else place.parent)
                db.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (str(place), str(top)))
            for path in gone:
                writer.drop(path)
            for done, (place, source) in enumerate(stale):
                on_file(done, len(stale))
                writer.put(source, os.path.relpath(source.path, place.parent))
            # One merged index is quicker to search, and merging is worth its time only after a large change.
            return Update(collection, writer.finish(merge=len(stale) + len(gone) > before.files / 10), **writer.counts)


def remove(home: Path, name: str, folders: Sequence[Path] = ()) -> Update:
    """Take these folders out. With none, delete the collection, which needs no key."""
    with writing(home, name):
        collection = find_collection(home, name)
        if not folders:
            collection.delete()
            return Update(collection, Contents())
        before = contents_of(collection)
        # A folder that has since become a link goes by the name that it had.
        named = (os.path.abspath(folder.expanduser()) for folder in folders)
        leaving = {path if path in before.folders else os.path.realpath(path) for path in named}
        for unknown in leaving - {*before.folders}:
            raise UsageError(f"'{collection.name}' has no folder {unknown}. It has: {', '.join(before.folders)}")
        staying = tuple(f"{folder.rstrip('/')}/" for folder in before.folders if folder not in leaving)
        with collection.rewrite() as db:
            writer = _Writer(db, None)
            db.executemany("DELETE FROM folders WHERE path = ?", [(folder,) for folder in leaving])
            for path in before.stamps:
                if not f"{path}/".startswith(staying):
                    writer.drop(path)
            return Update(collection, writer.finish(merge=True), **writer.counts)


def _sources(places: Sequence[Path], home: Path) -> dict[str, tuple[Path, SourceFile]]:
    """Each file by its path, with the place that it was found in."""
    sources: dict[str, tuple[Path, SourceFile]] = {}
    named = {str(place) for place in places}
    # Outer folders come last, so a file is indexed under the fullest of its names.
    for place in reversed(places):
        for source in find_sources(place, home):
            # What was added by name is wanted, though a folder around it ignores it.
            if source.problem != IGNORED or not (source.path in named or source.path in sources):
                sources[source.path] = (place, source)
    return sources


class _Writer:
    def __init__(self, db: apsw.Connection, model: str | None) -> None:
        self._db = db
        self._model = model
        self.counts = Counter[str]()

    def put(self, source: SourceFile, label: str) -> None:
        db = self._db
        text = ""
        problem = source.problem
        try:
            text = "" if problem else read_text(source.path)
        except UnreadableSource as unfit:
            problem = str(unfit)
        content = None if problem else digest(text)
        old = db.execute("SELECT digest FROM files WHERE path = ?", (source.path,)).get
        file = db.execute(
            "INSERT INTO files VALUES (NULL, ?1, ?2, ?3, ?4) "
            "ON CONFLICT (path) DO UPDATE SET stamp = ?2, digest = ?3, skipped = ?4 RETURNING id",
            (source.path, source.stamp, content, problem),
        ).get
        if content == old:
            return
        self.counts["added" if old is None else "removed" if problem else "changed"] += 1
        self._clear(file)
        for id, chunk in enumerate(cut(source.path, text), start=file << PLACE_BITS):
            meant = f"{chunk.headings}\n{chunk.text}"
            row = (id, self._embed(meant), chunk.first_line, chunk.last_line, chunk.text)
            db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?)", row)
            db.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", (id, indexable(f"{label}\n{meant}")))

    def drop(self, path: str) -> None:
        file, skipped = self._db.execute("DELETE FROM files WHERE path = ? RETURNING id, skipped", (path,)).get
        self.counts["removed"] += skipped is None
        self._clear(file)

    def finish(self, *, merge: bool) -> Contents:
        self._db.execute("DELETE FROM vectors WHERE NOT EXISTS (SELECT 1 FROM passages WHERE digest = vectors.digest)")
        if merge:
            self._db.execute(_OPTIMISE)
        return _contents(self._db)

    def _clear(self, file: int) -> None:
        span = (file << PLACE_BITS, (file + 1) << PLACE_BITS)
        ids = self._db.execute("DELETE FROM passages WHERE id >= ? AND id < ? RETURNING id", span).fetchall()
        self._db.executemany("DELETE FROM words WHERE rowid = ?", ids)

    def _embed(self, text: str) -> bytes | None:
        """Vectors go by their text's digest, so a passage that has only moved keeps its own."""
        if self._model is None:
            return None
        name = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if not self._db.execute("SELECT 1 FROM vectors WHERE digest = ?", (name,)).get:
            from tackroom.retrieval.knowledge.embedding import load_embedder

            self._db.execute("INSERT INTO vectors VALUES (?, ?)", (name, load_embedder(self._model).embed(text)))
        return name


def _contents(db: apsw.Connection) -> Contents:
    return Contents(
        sorted((path for (path,) in db.execute("SELECT path FROM folders")), key=Path),
        db.execute("SELECT value FROM settings WHERE name = 'model'").get,
        dict(db.execute("SELECT path, stamp FROM files")),
        dict(db.execute("SELECT path, skipped FROM files WHERE skipped IS NOT NULL ORDER BY path")),
        db.execute("SELECT count(*) FROM passages").get,
    )


def _places(collection: Collection, known: Sequence[str], new: Sequence[Path]) -> list[Path]:
    for folder in known:
        # It may only be unmounted, and its passages should not go for that.
        if not os.path.exists(folder) or os.path.realpath(folder) != folder:
            raise UsageError(
                f"{folder} is no longer there.",
                Hint("Put it back, or take it out with", f"knowledge remove {collection.name} {shlex.quote(folder)}"),
            )
    places = sorted({*map(Path, known), *(folder.expanduser().resolve() for folder in new)})
    for place in places:
        if not os.access(place, os.R_OK | os.X_OK * os.path.isdir(place)):
            problem = "cannot be read" if os.path.exists(place) else "does not exist"
            raise UsageError(f"{place} {problem}. Name a folder of text, Markdown or code.")
        if display_text(bytes(place)) != str(place):
            raise UsageError(f"The path {display_text(bytes(place))} is not UTF-8. Rename the folder.")
    return places
