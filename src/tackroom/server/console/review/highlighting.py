"""The colours of a diff: its syntax, and the words in which two lines differ.

Pygments runs in a process of its own, under a time limit. A model wrote the text, and a regular expression that it
sends astray would hold the interpreter's lock, and with that the whole server.
"""

import json
import re
import subprocess
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from pathlib import Path

from tackroom.record.page.characters import Style

# Past these, text is shown without colours.
MOST_CHARACTERS = 300_000
LONGEST_LINE = 1000
SECONDS = 3
_CHARACTERS_KEPT = 4_000_000
_LEAST_ALIKE = 0.5
# Whatever is not ASCII counts as a letter, so that no mark or joiner is parted from its word.
_WORD = re.compile(r"[\w\x80-\U0010ffff]+|\s+|.")

# A file's name and its text.
Source = tuple[str, str]


class _Cache:
    """The styles of the texts that were last shown."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._known: OrderedDict[Source, list[list[Style]]] = OrderedDict()
        self._characters = 0

    def get(self, source: Source) -> list[list[Style]] | None:
        with self._lock:
            return self._known.get(source)

    def put(self, source: Source, styles: list[list[Style]]) -> None:
        with self._lock:
            if source not in self._known:
                self._characters += len(source[1])
            self._known[source] = styles
            while self._characters > _CHARACTERS_KEPT:
                self._characters -= len(self._known.popitem(last=False)[0][1])


_CACHE = _Cache()


def source_of(path: str, lines: Sequence[str], through: int) -> Source:
    """As much of a file as must be read to colour it up to a line. A little more lets a string there find its end."""
    if not through:
        return path, ""
    return path, "".join(f"{line.removesuffix(chr(13))}\n" for line in lines[: through + 200])[:MOST_CHARACTERS]


def syntax_of(sources: Sequence[Source]) -> dict[Source, list[list[Style]]]:
    """The styles of each line. A text has none if its language is unknown, or the time ran out."""
    found = {source: styles for source in sources if (styles := _CACHE.get(source)) is not None}
    wanted = [source for source in dict.fromkeys(sources) if source not in found and source[1]]
    if wanted:
        # The text at which it stopped is remembered as having none, so that it costs that time only once.
        for source, styles in zip(wanted, [*_lexed(wanted), []], strict=False):
            _CACHE.put(source, styles)
            found[source] = styles
    return {source: found.get(source, []) for source in sources}


def _lexed(sources: Sequence[Source]) -> list[list[list[Style]]]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("lexing.py"))]
    try:
        output = subprocess.run(
            command, input=json.dumps(sources).encode(), capture_output=True, timeout=SECONDS
        ).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    return [json.loads(line) for line in output.split(b"\n")[:-1]]


def changed_words(old: str, new: str) -> tuple[list[Style], list[Style]]:
    """The words that each line has and the other lacks. There are none where the lines have little in common."""
    if max(len(old), len(new)) > LONGEST_LINE:
        return [], []
    words = (_WORD.findall(old), _WORD.findall(new))
    starts = [[0, *accumulate(map(len, each))] for each in words]
    found: tuple[list[Style], list[Style]] = ([], [])
    shared = 0
    for action, *bounds in SequenceMatcher(None, *words).get_opcodes():
        if action == "equal":
            shared += len("".join(words[0][bounds[0] : bounds[1]]).strip())
            continue
        for side, (first, last) in enumerate((bounds[:2], bounds[2:])):
            if first < last:
                found[side].append((starts[side][first], starts[side][last], "w"))
    if shared < _LEAST_ALIKE * min(len(old.strip()), len(new.strip())):
        return [], []
    return found
