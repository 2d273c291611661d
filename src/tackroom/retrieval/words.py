"""Tokenising for full-text search: the terms that an index holds, and those that a query looks for.

SQLite splits at spaces and punctuation, drops accents and stems English. Two things are added here. An identifier
counts as a whole and by its parts, so `parse_config`, `parseConfig` and "parse config" find one another. A script that
has no spaces counts by pairs of characters. A change to either needs a new version of each store.
"""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from tackroom.core.retrieval import QUERY_CHARACTERS

TOKENIZER = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7af"
    "\U00020000-\U000323af]+"
)
_IDENTIFIER = re.compile(r"\b(?=\w*?(?:[^\W_]_+[^\W_]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]{2}))\w++")
_JOINT = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about am an and any are as at be been but by can could did do does for from had has have he her his how i "
        "if in into is it its me my of on or our please s she should so some t than that the their them then there "
        "these they this those to us was we were what when where which who why will with would you your",
    )
)


def indexable(text: str) -> str:
    """The text to put in a full-text index."""
    return _expand(text, single_characters=True)


def query_words(query: str) -> list[str]:
    """The terms to search for. Stop words are left out, unless the query has no others."""
    runs = groupby(
        _expand(query[:QUERY_CHARACTERS], single_characters=False), lambda each: unicodedata.category(each)[0] in "LNM"
    )
    words = list(dict.fromkeys("".join(run) for is_word, run in runs if is_word))
    return [word for word in words if word not in _STOP_WORDS] or words


def any_of(words: Iterable[str]) -> str:
    """An FTS5 expression. A word has no punctuation, so between quotes it can be nothing but text."""
    return "(" + " OR ".join(f'"{word}"' for word in words) + ")"


def _expand(text: str, *, single_characters: bool) -> str:
    def pairs(found: re.Match[str]) -> str:
        run = found[0]
        alone = run if single_characters or len(run) == 1 else ""
        return f" {' '.join([*(run[at : at + 2] for at in range(len(run) - 1)), *alone])} "

    def parts(found: re.Match[str]) -> str:
        return f"{found[0].replace('_', '')} {_JOINT.sub(' ', found[0])}"

    if not text.isascii():
        text = _UNSPACED.sub(pairs, unicodedata.normalize("NFKC", text))
    return _IDENTIFIER.sub(parts, text).casefold()
