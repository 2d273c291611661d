"""Finding a line again in a later version of its file, by its text and its neighbours.

It needs no copy of the earlier version, which may have been a trial merge that was never stored.
"""

import zlib
from collections.abc import Sequence
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.util.text import storable

# The file before a change, or after it.
Side = Literal["old", "new"]
_NEIGHBOURS = 3
_QUOTED = 300
_DIGITS = 8


@frozen
class LineAnchor:
    """A line as it was: the start of its text, digests of it and its neighbours, and whether no other was like it."""

    text: str
    digests: str
    is_unique: bool


def anchor_of(lines: Sequence[str], number: int) -> LineAnchor:
    text = lines[number - 1]
    quoted = storable(text[:_QUOTED]).removesuffix("\r")
    return LineAnchor(quoted, "".join(_around(lines, number)), lines.count(text) == 1)


def find_line(lines: Sequence[str], anchor: LineAnchor, was_at: int) -> int | None:
    """The line's number now, or None if it has changed or is gone."""
    then = [anchor.digests[start : start + _DIGITS] for start in range(0, len(anchor.digests), _DIGITS)]
    # Mostly the line has not moved, and a long file need not be searched for each of its comments.
    if _around(lines, was_at) == then:
        return was_at
    equal = [number for number, line in enumerate(lines, 1) if _digest(line) == then[_NEIGHBOURS]]
    if anchor.is_unique and len(equal) == 1:
        return equal[0]
    scores = {number: sum(map(str.__eq__, _around(lines, number), then)) for number in equal}
    best = max(equal, key=lambda number: (scores[number], -abs(number - was_at)), default=None)
    # A brace or a blank line is the same one only if half of its neighbours are.
    return best if best and scores[best] > _NEIGHBOURS else None


def _around(lines: Sequence[str], number: int) -> list[str]:
    places = range(number - 1 - _NEIGHBOURS, number + _NEIGHBOURS)
    return [_digest(lines[place]) if 0 <= place < len(lines) else "-" * _DIGITS for place in places]


def _digest(line: str) -> str:
    data = line.removesuffix("\r").encode(errors="surrogateescape")
    return f"{zlib.crc32(data):08x}"
