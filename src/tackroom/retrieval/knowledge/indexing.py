"""Making a collection match its directories. Only changed files are read, and only new passages are embedded."""

import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import field
from pathlib import Path

from tackroom.core.errors import Hint, UsageError
from tackroom.core.frozen import frozen
from tackroom.retrieval.files import explained
from tackroom.retrieval.knowledge.reading import Reading, SourceReader, is_current
from tackroom.retrieval.knowledge.sources import IGNORED, SourceFile, find_sources, repository_of
from tackroom.retrieval.knowledge.storage import PLACE_BITS, Collection, Tables, find_collection, find_or_name, writing
from tackroom.retrieval.words import indexable
from tackroom.runtime.git.command import display_text

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


@frozen
class Contents:
    """What a collection holds. `stamps` has every file that was seen, and `skipped` why each was left out."""

    folders: list[str] = field(default_factory=list)
    model: str | None = None
    stamps: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    passages: int = 0
    # For each file that was read only in part or by a guess, what there is to say of it.
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> int:
        return len(self.stamps) - len(self.skipped)

    def is_behind(self, source: SourceFile) -> bool:
        """A file that has not changed may be one that an earlier version took, and this one leaves out."""
        now_unfit = source.problem is not None and source.path not in self.skipped
        return now_unfit or not is_current(self.stamps.get(source.path), source)


@frozen
class Update:
    """A collection after a change, and how many files that concerned."""

    collection: Collection
    contents: Contents
    added: int = 0
    changed: int = 0
    removed: int = 0


def contents_of(collection: Collection) -> Contents:
    with closing(collection.read()) as tables, explained(collection.path):
        return _contents(tables)


def add(
    home: Path,
    name: str,
    directories: Sequence[Path] = (),
    *,
    private: bool = False,
    embeddings: bool = False,
    model: str | None = None,
    on_file: Callable[[int, int], None] = lambda done, of: None,
) -> Update:
    """Add these directories, and bring the collection's others up to date. It happens whole or not at all."""
    with writing(home, name):
        collection = find_or_name(home, name, private=private)
        if not directories and not collection.path.exists():
            find_collection(home, name)
        before = contents_of(collection) if collection.path.exists() else Contents()
        places = _places(collection, before.folders, directories)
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
        with collection.rewrite() as tables, closing(SourceReader()) as reader:
            writer = _Writer(tables, model)
            if model != before.model:
                tables.set_embedding_model(model)
            for place in places:
                top = repository_of(place) or (place if place.is_dir() else place.parent)
                tables.put_directory(str(place), str(top))
            for path in gone:
                writer.drop(path)
            for done, (place, source) in enumerate(stale):
                on_file(done, len(stale))
                writer.put(source.path, reader.read(source), os.path.relpath(source.path, place.parent))
            # One merged index is quicker to search, and merging is worth its time only after a large change.
            return Update(collection, writer.finish(merge=len(stale) + len(gone) > before.files / 10), **writer.counts)


def remove(home: Path, name: str, directories: Sequence[Path] = ()) -> Update:
    """Take these directories out. With none, delete the collection, which needs no key."""
    with writing(home, name):
        collection = find_collection(home, name)
        if not directories:
            collection.delete()
            return Update(collection, Contents())
        before = contents_of(collection)
        # A directory that has since become a link goes by the name that it had.
        named = (os.path.abspath(directory.expanduser()) for directory in directories)
        leaving = {path if path in before.folders else os.path.realpath(path) for path in named}
        for unknown in leaving - {*before.folders}:
            raise UsageError(f"'{collection.name}' has no directory {unknown}. It has: {', '.join(before.folders)}")
        staying = tuple(f"{directory.rstrip('/')}/" for directory in before.folders if directory not in leaving)
        with collection.rewrite() as tables:
            writer = _Writer(tables, None)
            for directory in leaving:
                tables.remove_directory(directory)
            for path in before.stamps:
                if not f"{path}/".startswith(staying):
                    writer.drop(path)
            return Update(collection, writer.finish(merge=True), **writer.counts)


def _sources(places: Sequence[Path], home: Path) -> dict[str, tuple[Path, SourceFile]]:
    """Each file by its path, with the place that it was found in."""
    sources: dict[str, tuple[Path, SourceFile]] = {}
    named = {str(place) for place in places}
    # Outer directories come last, so a file is indexed under the fullest of its names.
    for place in reversed(places):
        for source in find_sources(place, home):
            # What was added by name is wanted, though a directory around it ignores it.
            if source.problem != IGNORED or not (source.path in named or source.path in sources):
                sources[source.path] = (place, source)
    return sources


class _Writer:
    """Puts files into a collection and takes them out, and counts the changes."""

    def __init__(self, tables: Tables, model: str | None) -> None:
        self._tables = tables
        self._model = model
        self.counts = Counter[str]()

    def put(self, path: str, reading: Reading, label: str) -> None:
        tables = self._tables
        old = tables.digest_of(path)
        file = tables.put_file(path, reading.stamp, reading.digest, reading.problem, reading.note)
        if reading.digest == old:
            return
        if old is None:
            self.counts["added"] += 1
        else:
            self.counts["removed" if reading.problem else "changed"] += 1
        tables.remove_chunks(file)
        for id, chunk in enumerate(reading.chunks, start=file << PLACE_BITS):
            with_headings = f"{chunk.headings}\n{chunk.text}"
            words = indexable(f"{label}\n{with_headings}")
            tables.add_chunk(id, chunk, words=words, vector_key=self._embed(with_headings))

    def drop(self, path: str) -> None:
        self.counts["removed"] += self._tables.remove_file(path)

    def finish(self, *, merge: bool) -> Contents:
        self._tables.remove_unused_vectors()
        if merge:
            self._tables.merge_index()
        return _contents(self._tables)

    def _embed(self, text: str) -> bytes | None:
        """Store the text's vector, and give its key. That is its digest, so a chunk that has moved keeps it."""
        if self._model is None:
            return None
        key = hashlib.blake2b(text.encode(), digest_size=16).digest()
        if not self._tables.has_vector(key):
            from tackroom.retrieval.knowledge.embedding import load_embedder

            self._tables.add_vector(key, load_embedder(self._model).embed(text))
        return key


def _contents(tables: Tables) -> Contents:
    return Contents(
        folders=sorted(tables.directories(), key=Path),
        model=tables.embedding_model(),
        stamps=tables.stamps(),
        skipped=tables.skipped(),
        passages=tables.count_chunks(),
        notes=tables.notes(),
    )


def _places(collection: Collection, known: Sequence[str], new: Sequence[Path]) -> list[Path]:
    for directory in known:
        # It may only be unmounted, and its passages should not go for that.
        if not os.path.exists(directory) or os.path.realpath(directory) != directory:
            raise UsageError(
                f"{directory} is no longer there.",
                Hint(
                    "Put it back, or take it out with", f"knowledge remove {collection.name} {shlex.quote(directory)}"
                ),
            )
    places = sorted({*map(Path, known), *(directory.expanduser().resolve() for directory in new)})
    for place in places:
        if not os.access(place, os.R_OK | os.X_OK * os.path.isdir(place)):
            problem = "cannot be read" if os.path.exists(place) else "does not exist"
            raise UsageError(f"{place} {problem}. Name a directory of documents or code.")
        if display_text(bytes(place)) != str(place):
            raise UsageError(f"The path {display_text(bytes(place))} is not UTF-8. Rename the directory.")
    return places
