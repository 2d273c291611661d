"""The hint after an `edit` that missed: the nearest text, and the differences that a reader cannot see."""

import difflib
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate, groupby, islice

from tackroom.harness.tools.base import numbered

# Comparing holds up the event loop, so it looks at no more than this.
_LINES_COMPARED = 20_000
_CHARACTERS_COMPARED = 200
_CHARACTERS_SEARCHED = 2000
_LINES_EXPLAINED = 100
_DIFFERENCES_NAMED = 5
# A difference of more characters than this is plain to see.
_CHARACTERS_NAMED = 6

_BLANK = re.compile("[\\s\u00ad\u061c\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]+")
_TYPED_AS = {
    "'": re.compile("[\u2018-\u201b\u2032\u02bc]"),
    '"': re.compile("[\u201c-\u201f\u00ab\u00bb]"),
    "-": re.compile("[\u2010-\u2015\u2212]"),
}
# Unicode gives control characters no name.
_CONTROLS = {"\t": "TAB", "\r": "CARRIAGE RETURN", "\f": "FORM FEED", "\v": "VERTICAL TAB"}


def nearest_text(lines: list[str], old: str) -> str:
    wanted = old.strip("\n").split("\n")
    start = _closest_start(lines, wanted)
    if start is None:
        return "Nothing in it is close: read the file again."
    found = lines[start : start + len(wanted)]
    differences = islice(_hidden_differences(found, wanted, start + 1), _DIFFERENCES_NAMED)
    shown = numbered([line.removesuffix("\r") for line in found], start + 1)
    return "\n".join(["The nearest text is this; mind its spaces and tabs:", *shown, *differences])


def _appearance(text: str) -> str:
    """Normalise a text, so that texts which look alike become equal."""
    text = _BLANK.sub("", unicodedata.normalize("NFKD", text))
    for plain, typographic in _TYPED_AS.items():
        text = typographic.sub(plain, text)
    return text


def _closest_start(lines: list[str], wanted: list[str]) -> int | None:
    """Return the index of the line at which `wanted` fits best. Its longest line finds the candidates."""
    present = [_appearance(line[:_CHARACTERS_SEARCHED]) for line in lines[:_LINES_COMPARED]]
    sought = [_appearance(line[:_CHARACTERS_SEARCHED]) for line in wanted]
    longest = max(sought, key=len)
    if not longest:
        return None
    places = [index for index, line in enumerate(present) if longest in line]
    if not places:
        heads = [line[:_CHARACTERS_COMPARED] for line in present]
        close = difflib.get_close_matches(longest[:_CHARACTERS_COMPARED], set(heads), n=1, cutoff=0.5)
        places = [index for index, head in enumerate(heads) if head in close]
    anchor = sought.index(longest)
    starts = [max(place - anchor, 0) for place in places[:100]]
    unique = set(sought)
    return max(starts, key=lambda start: len(unique.intersection(present[start : start + len(wanted)])), default=None)


def _hidden_differences(found: list[str], wanted: list[str], first: int) -> Iterator[str]:
    for index, (line, sought) in enumerate(zip(found[:_LINES_EXPLAINED], wanted, strict=False)):
        sought = sought[:_CHARACTERS_SEARCHED]
        # `old` may begin and end in the middle of a line, so what lies beyond it is no difference.
        is_first = index == 0
        is_last = index == len(wanted) - 1
        line = _part_like(sought, line[:_CHARACTERS_SEARCHED], cut_start=is_first, cut_end=is_last)
        for change, start, end, old_start, old_end in difflib.SequenceMatcher(None, line, sought).get_opcodes():
            if change == "equal" or (is_first and old_end == 0) or (is_last and old_start == len(sought)):
                continue
            present = line[start:end]
            given = sought[old_start:old_end]
            if _is_hard_to_see(present + given):
                yield f"Line {first + index} has {_named(present)} where `old` has {_named(given)}."


def _part_like(sought: str, line: str, *, cut_start: bool, cut_end: bool) -> str:
    """Return the part of the line that looks like `sought`, or the whole line if none does."""
    pieces = [_appearance(character) for character in line]
    appearance = _appearance(sought)
    place = "".join(pieces).find(appearance)
    if place < 0 or not appearance:
        return line
    # Blanks take no room in an appearance, so several characters share one offset. They are kept where they count.
    offsets = [0, *accumulate(map(len, pieces))]
    start = bisect_left(offsets, place)
    end = bisect_right(offsets, place + len(appearance)) - 1
    if cut_start and not _BLANK.match(sought[0]):
        start = bisect_right(offsets, place) - 1
    if cut_end and not _BLANK.match(sought[-1]):
        end = bisect_left(offsets, place + len(appearance))
    return line[start:end]


def _is_hard_to_see(characters: str) -> bool:
    if len(list(groupby(characters))) > _CHARACTERS_NAMED:
        return False
    return characters.isspace() or not characters.isascii() or not characters.isprintable()


def _named(characters: str) -> str:
    names = []
    for character, run in groupby(characters):
        name = unicodedata.name(character, _CONTROLS.get(character, ""))
        label = f"U+{ord(character):04X} {name}".strip()
        count = len(list(run))
        if count > 1:
            label += f" ({count} times)"
        names.append(label)
    return " + ".join(names) or "nothing"
