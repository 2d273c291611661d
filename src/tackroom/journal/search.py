"""What a search for sessions asks for, and how a text is cut into the words that it is found by.

The words are made here and not by the database, so that SQLite and PostgreSQL find the same sessions.
"""

import re
import unicodedata
from dataclasses import KW_ONLY
from datetime import UTC, date, datetime, time
from typing import Literal

from tackroom.core.checks import Acceptance
from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen

StatusFilter = Literal["active", "waiting", "paused", "failed", "cancelled", "finished"]
MOST_QUERY_WORDS = 100
_WORD_CHARACTERS = 64
_DAY_SECONDS = 86_400
_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
# It takes several milliseconds to compile, which `re` does at the first search.
_WORD = f"[{_UNSPACED}]|[^\\W_{_UNSPACED}]+"
_TERM = re.compile(r'["“”„]([^"“”„]*)["“”„]|(\S+)')


@frozen
class SessionFilter:
    """What sessions must have to be listed. `since` and `until` are the first and the last UTC day of their start."""

    _: KW_ONLY
    text: str = ""
    status: StatusFilter | None = None
    verdict: Acceptance | None = None
    # Who started it. Only a server knows.
    person: str | None = None
    agent: str | None = None
    since: date | None = None
    until: date | None = None

    def __post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise UsageError(f"The first day, {self.since}, is after the last, {self.until}. Swap them.")

    @property
    def needs_index(self) -> bool:
        return bool(self.text or self.verdict or self.since or self.until)

    @property
    def period(self) -> tuple[float, float]:
        """The earliest time that fits, and the first that is too late."""
        first = datetime.combine(self.since or date.min, time(), UTC)
        last = datetime.combine(self.until or date.max, time(), UTC)
        return first.timestamp(), last.timestamp() + _DAY_SECONDS


NO_FILTER = SessionFilter()


def words_of(text: str) -> list[str]:
    """Letters and digits, without case or accents. Anything else parts two words, also `_`, `.` and `/`."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return [word[:_WORD_CHARACTERS] for word in re.findall(_WORD, unicodedata.normalize("NFC", plain))]


def phrases_of(query: str) -> list[list[str]]:
    """The runs of words that a text must all have. What is in quotes, or has no space in it, is one run."""
    phrases = [words for quoted, bare in _TERM.findall(query) if (words := words_of(quoted or bare))]
    if sum(map(len, phrases)) > MOST_QUERY_WORDS:
        raise UsageError(f"The search has over {MOST_QUERY_WORDS} words, which is the limit. Give fewer.")
    if query.strip() and not phrases:
        raise UsageError("The search has no letter or digit, and only those are searched.")
    return phrases
