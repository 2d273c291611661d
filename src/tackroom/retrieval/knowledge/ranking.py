"""Ranking passages by their words, and merging rankings.

BM25 costs time for each passage that it scores, and a sentence has some word in common with nearly all of them. But a
score comes mostly from the rare words. So a query's rarest words choose a bounded set of passages, and its commoner
words add to those passages' scores. Only if the caller wants more do the next rarest words choose another set.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice

import apsw

from tackroom.retrieval.words import any_of, query_words

# How many passages one round scores, how many words choose them, and how many more words add to their scores.
_SCORED, _CHOOSING, _ADDING = 8000, 32, 8
_COMMON = 2 * _SCORED
# The usual constant of reciprocal rank fusion.
_DAMPING = 60
_COUNT = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
_SCORE = "SELECT bm25(words), rowid FROM words WHERE words MATCH ?"


def by_words(db: apsw.Connection, query: str) -> Iterator[int]:
    """The id of every passage that has a word of the query, best first."""
    counts = _counts(db, query_words(query))
    words, seen = sorted(filter(counts.get, counts), key=counts.__getitem__), set[int]()
    while words:
        fitting = sum(total <= _SCORED for total in accumulate(counts[word] for word in words[:_CHOOSING]))
        rare, words = words[: fitting or 1], words[fitting or 1 :]
        choose, add = any_of(rare), any_of(words[:_ADDING])
        rounds = [[f"{choose} AND {add}", f"{choose} NOT {add}"] if words else [choose]]
        if words and not fitting:
            # Every word is common. Passages that have them all are fewer, and the likeliest to be meant.
            rounds.insert(0, [" AND ".join(any_of([word]) for word in (*rare, *words[:_ADDING]))])
        for parts in rounds:
            for id in _scored(db, parts):
                if id not in seen:
                    seen.add(id)
                    yield id


def _scored(db: apsw.Connection, expressions: list[str]) -> Iterator[int]:
    """A word that is nearly everywhere says little, so its passages are ranked a batch at a time."""
    rows = db.execute(" UNION ALL ".join([_SCORE] * len(expressions)), expressions)
    while batch := sorted(islice(rows, _COMMON)):
        yield from (id for _, id in batch)


def merged(rankings: Iterable[Iterable[int]]) -> list[int]:
    scores = defaultdict[int, float](float)
    for ranking in rankings:
        for rank, id in enumerate(ranking, start=1):
            scores[id] += 1 / (_DAMPING + rank)
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _counts(db: apsw.Connection, words: list[str]) -> dict[str, int]:
    """How many passages have each word. Counting stops early, and the earlier the more words there are."""
    most = max(min(25 * _SCORED // (len(words) or 1), _COMMON), 1000)
    found = {word: db.execute(_COUNT, (any_of([word]), most)).get for word in words}
    return {word: count if count < most else _COMMON for word, count in found.items()}
