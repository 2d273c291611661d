"""Searching collections."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, islice, zip_longest
from pathlib import Path

from tackroom.core.retrieval import QUERY_CHARACTERS, RetrievedChunk
from tackroom.retrieval.files import explained
from tackroom.retrieval.knowledge.storage import PLACE_BITS, Collection, find_collection
from tackroom.retrieval.words import query_words
from tackroom.runtime.blocking import off_loop

# How far down each ranking a passage can still gain from being in the other.
_MERGE_DEPTH = 50
# The usual constant of reciprocal rank fusion.
_DAMPING = 60


class OpenLibrary:
    """The collections that a session or a command searches."""

    def __init__(self, home: Path, names: Sequence[str], project: Path | None = None) -> None:
        self._home = home
        self._names = names
        self._project = project
        self._readers: dict[str, _Reader] = {}
        self._mutex = threading.RLock()

    def open(self) -> None:
        """Raises for a collection that is missing or locked. One that has been replaced is opened anew."""
        with self._mutex:
            for name in self._names:
                collection = find_collection(self._home, name)
                old = self._readers.get(name)
                with explained(collection.path):
                    # An open file keeps its inode, so a new one never has the same.
                    if old is None or old.inode != collection.path.stat().st_ino:
                        self._readers[name] = _Reader(collection, self._project)
                        if old:
                            old.tables.close()

    def close(self) -> None:
        with self._mutex:
            while self._readers:
                self._readers.popitem()[1].tables.close()

    def find(self, query: str, limit: int, hidden: Callable[[str], bool] = lambda _: False) -> list[RetrievedChunk]:
        """Scores of different collections cannot be compared, so the collections take turns."""
        with self._mutex:
            self.open()
            rankings = [reader.find(query[:QUERY_CHARACTERS], limit, hidden) for reader in self._readers.values()]
        found: dict[tuple[str, str], RetrievedChunk] = {}
        for passage in filter(None, chain.from_iterable(zip_longest(*rankings))):
            found.setdefault((passage.citation, passage.text), passage)
        return [*found.values()][:limit]

    async def search(self, query: str, limit: int, hidden: Callable[[str], bool]) -> list[RetrievedChunk]:
        return await off_loop(lambda: self.find(query, limit, hidden))


class _Reader:
    """One open collection."""

    def __init__(self, collection: Collection, project: Path | None) -> None:
        self._collection = collection
        self._project = project
        self._vectors = None
        self.inode = collection.path.stat().st_ino
        self.tables = collection.read()
        self._directories = [(Path(path), Path(top)) for path, top in self.tables.directories().items()]
        if model := self.tables.embedding_model():
            from tackroom.retrieval.knowledge.embedding import Vectors, load_embedder

            self._vectors = Vectors(load_embedder(model), self.tables.vectors())

    def find(self, query: str, limit: int, hidden: Callable[[str], bool]) -> list[RetrievedChunk]:
        @cache
        def cited(file: int) -> str | None:
            names = self._names_of(self.tables.path_of(file))
            return None if any(map(hidden, names)) else names[0]

        def visible(ranking: Iterable[int], most: int) -> list[int]:
            """Filtered before it is cut, so that hidden passages take no place."""
            return [*islice((id for id in ranking if cited(id >> PLACE_BITS)), most)]

        with explained(self._collection.path):
            by_words = self.tables.matching(query_words(query))
            if self._vectors and query.strip():
                rankings = (by_words, self._vectors.nearest(query))
                best = _merged(visible(ranking, max(limit, _MERGE_DEPTH)) for ranking in rankings)[:limit]
            else:
                best = visible(by_words, limit)
            name = self._collection.name
            return [RetrievedChunk(name, cited(id >> PLACE_BITS) or "", *self.tables.chunk(id)) for id in best]

    def _names_of(self, path: Path) -> list[str]:
        """First the name to cite, then any other by which a rule may mean this file.

        Rules are written from a project's root. For a file outside the project, that could be the directory that was
        added, the one above it, or its repository, which may be another checkout of the project.
        """
        if self._project and path.is_relative_to(self._project):
            return [path.relative_to(self._project).as_posix()]
        around = (
            (directory, directory.parent, top) for directory, top in self._directories if path.is_relative_to(directory)
        )
        others = {path.relative_to(root).as_posix() for root in chain(*around) if root in path.parents}
        return [path.as_posix(), *others]


def _merged(rankings: Iterable[Iterable[int]]) -> list[int]:
    """One ranking out of several, by reciprocal rank fusion."""
    scores = defaultdict[int, float](float)
    for ranking in rankings:
        for rank, id in enumerate(ranking, start=1):
            scores[id] += 1 / (_DAMPING + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)
