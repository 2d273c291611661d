"""Reading a git patch: its files, its hunks and its numbered lines. The patch may be cut off anywhere."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tackroom.core.workspace import FileChange

FILE_START = "diff --git "
_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")


class Hunk(NamedTuple):
    """A hunk's header: where it starts in the old file and in the new one, and how many lines it has in each."""

    old_start: int
    old_count: int
    new_start: int
    new_count: int


class DiffLine(NamedTuple):
    """One line of a patch, with its numbers in the old file and the new one.

    A `file` line starts a file, and `header` lines describe it. A `remark` is a hunk's header, or git's note in a hunk.
    """

    kind: Literal["file", "header", "remark", "added", "removed", "kept"]
    raw: str
    old: int | None = None
    new: int | None = None

    @property
    def text(self) -> str:
        """The line without its sign."""
        return self.raw[1:] if self.kind in ("added", "removed", "kept") else self.raw


def hunk_of(line: str) -> Hunk | None:
    """The hunk that this line starts, if it starts one."""
    if found := _HUNK.match(line):
        return Hunk(*map(int, found.groups(default="1")))
    return None


def parse_patch(lines: Iterable[str]) -> Iterator[DiffLine]:
    """Each line with its kind. A line of content starts with a sign or a space, so none can pass for a header."""
    old = 0
    new = 0
    in_hunks = False
    for line in lines:
        if in_hunks and line.startswith("+"):
            yield DiffLine("added", line, None, new)
            new += 1
        elif in_hunks and line.startswith("-"):
            yield DiffLine("removed", line, old)
            old += 1
        elif in_hunks and line.startswith(" "):
            yield DiffLine("kept", line, old, new)
            old += 1
            new += 1
        elif line.startswith(FILE_START):
            in_hunks = False
            yield DiffLine("file", line)
        elif hunk := hunk_of(line):
            old = hunk.old_start
            new = hunk.new_start
            in_hunks = True
            yield DiffLine("remark", line)
        else:
            yield DiffLine("remark" if in_hunks else "header", line)


def sections_of(diff: str) -> list[list[str]]:
    """The lines of each file. A file that became a link, or the reverse, has the same header twice."""
    sections: list[list[str]] = []
    for line in diff.removesuffix("\n").split("\n"):
        if line.startswith(FILE_START) and not (sections and sections[-1][0] == line):
            sections.append([])
        if sections:
            sections[-1].append(line)
    return sections


def diff_of(paths: Collection[str], files: Sequence[FileChange], diff: str) -> str:
    """The part of a whole patch that is about `paths`. git lists `files` in its order, so no name is parsed."""
    sections = zip(files, sections_of(diff), strict=True)
    return "".join(f"{line}\n" for file, lines in sections if file.path in paths for line in lines)
