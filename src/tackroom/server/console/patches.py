"""A change's patch as files of numbered lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from tackroom.control.review import Change
from tackroom.core.frozen import frozen
from tackroom.core.workspace import FileChange

# Of a page with all files, and of a page with one.
PAGE_LINES, FILE_LINES = 5000, 50_000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
# The rest of a file's header tells what its name and status do not, such as that it is now a program or a link.
_PLAIN_HEADER = ("index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode 100644")


@frozen
class Line:
    kind: Literal["added", "removed", "kept", "remark"]
    text: str
    old: int | None = None
    new: int | None = None


@dataclass(slots=True)
class Patch:
    """`left_out` counts the lines that the page had no room for. One that is `cut` goes on past the patch's limit."""

    number: int
    file: FileChange
    lines: list[Line] = field(default_factory=list)
    left_out: int = 0
    cut: bool = False


def patches_of(change: Change, only: int | None) -> list[Patch]:
    """git lists the files in the order of the patch, so no name has to be read out of it."""
    sections, room, found = _sections(change.diff), PAGE_LINES if only is None else FILE_LINES, []
    for number, (file, section) in enumerate(zip_longest(change.files, sections[: len(change.files)])):
        if only in (None, number):
            found.append(patch := Patch(number, file, cut=not change.diff_is_whole and number >= len(sections) - 1))
            for line in _numbered(section or []):
                if len(patch.lines) < room:
                    patch.lines.append(line)
                else:
                    patch.left_out += 1
            room -= len(patch.lines)
    return found


def _sections(diff: str) -> list[list[str]]:
    """A line of content starts with a sign or a space, so none can pass for a header.

    A file that became a link, or the reverse, has the same header twice.
    """
    sections: list[list[str]] = []
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith("diff --git ") and not (sections and sections[-1][0] == line):
            sections.append([])
        if sections:
            sections[-1].append(line)
    return sections


def _numbered(section: list[str]) -> Iterator[Line]:
    old, new, in_hunks = 0, 0, False
    for text in section:
        if text.startswith("diff --git "):
            in_hunks = False
        elif hunk := _HUNK.match(text):
            old, new, in_hunks = int(hunk[1]), int(hunk[2]), True
            yield Line("remark", text)
        elif in_hunks and text.startswith("+"):
            yield Line("added", text[1:], None, new)
            new += 1
        elif in_hunks and text.startswith("-"):
            yield Line("removed", text[1:], old)
            old += 1
        elif in_hunks and text.startswith(" "):
            yield Line("kept", text[1:], old, new)
            old, new = old + 1, new + 1
        elif not text.startswith(_PLAIN_HEADER):
            yield Line("remark", text)
