"""Diffing many pairs of trees in one run of git, within limits whatever the trees hold."""

import tempfile
from codecs import escape_decode, getincrementaldecoder
from collections.abc import Iterable, Iterator
from typing import IO

from tackroom.core.util.patches import FILE_START, parse_patch
from tackroom.core.util.text import storable
from tackroom.record.page.view import FileDiff
from tackroom.runtime.git.command import Git

Trees = tuple[str, str]
# Limits on one line, one file, one pair of trees, and all that is read from git.
LINE_BYTES = 1000
FILE_LINES = 400
PAIR_LINES = 2000
PAIR_FILES = 200
READ_BYTES = 32 << 20
_PLAIN = ("-r", "-p", "-M", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
_STATUSES = {"new file ": "added", "deleted file ": "deleted", "new mode ": "new mode", "Binary files ": "binary"}


def diffs_of(git: Git | None, wanted: Iterable[Trees]) -> dict[Trees, list[FileDiff]]:
    """Return the diff of each pair of trees.

    One is missing where git lacks its trees, or where it lies past the limit.
    """
    pairs = list(dict.fromkeys(wanted))
    if git is None or not pairs:
        return {}
    git = git.using(GIT_NO_LAZY_FETCH="1")
    names = "".join(f"{tree}\n" for pair in pairs for tree in pair).encode()
    known = set(git.text("cat-file", "--batch-check=%(objecttype) %(objectname)", data=names).splitlines())
    headers = {f"{a} {b}": (a, b) for a, b in pairs if {f"tree {a}", f"tree {b}"} <= known}
    with tempfile.TemporaryFile() as asked:
        asked.writelines(f"{header}\n".encode() for header in headers)
        asked.seek(0)
        with git.spawn("diff-tree", "--stdin", *_PLAIN, stdin=asked) as process:
            assert process.stdout
            try:
                return _by_pair(_lines(process.stdout), headers)
            finally:
                process.kill()


class _OutputLimitReached(Exception):
    """git printed more than may be read."""


def _lines(output: IO[bytes]) -> Iterator[str]:
    """Yield each line without its ending, and cut if it is long. Bytes that are not UTF-8 are kept as surrogates."""
    size = 0
    starts_a_line = True
    while piece := output.readline(LINE_BYTES):
        size += len(piece)
        if size > READ_BYTES:
            raise _OutputLimitReached
        ends_a_line = piece.endswith(b"\n")
        if starts_a_line:
            # The decoder holds back a character that the cut has divided.
            text = getincrementaldecoder("utf-8")("surrogateescape").decode(piece, final=ends_a_line)
            yield text[:-1] if ends_a_line else f"{text} [cut]"
        starts_a_line = ends_a_line


def _by_pair(lines: Iterator[str], headers: dict[str, Trees]) -> dict[Trees, list[FileDiff]]:
    found: dict[Trees, list[FileDiff]] = {}
    files: list[FileDiff] = []
    file = FileDiff("")
    room = 0
    try:
        for kind, line, old, new in parse_patch(lines):
            if line in headers:
                files = found.setdefault(headers[line], [])
                room = PAIR_LINES
            elif kind == "file":
                names = line.removeprefix(FILE_START)
                file = FileDiff(_path(names[: len(names) // 2]).removeprefix("a/"))
                if len(files) < PAIR_FILES:
                    files.append(file)
            elif kind == "header":
                _describe(file, line)
            else:
                if kind == "added":
                    file.added += 1
                elif kind == "removed":
                    file.removed += 1
                if room and len(file.lines) < FILE_LINES:
                    if 1 in (old, new):
                        file.first_lines.add(len(file.lines))
                    file.lines.append(storable(line))
                    room -= 1
                else:
                    file.left_out += 1
    except _OutputLimitReached:
        found.popitem()
    for each in (file for files in found.values() for file in files):
        _note_crlf(each)
    return found


def _note_crlf(file: FileDiff) -> None:
    """Say once that all lines end with CRLF. Where only some do, each of those shows it."""
    content = [line for line in file.lines if line.startswith(("+", "-", " "))]
    if content and all(line.endswith("\r") for line in content):
        file.lines = [line.removesuffix("\r") for line in file.lines]
        file.status = f"{file.status}, CRLF".removeprefix(", ")


def _describe(file: FileDiff, header: str) -> None:
    if header.startswith("rename from "):
        file.status = f"was {_path(header.removeprefix('rename from '))}"
    elif header.startswith("rename to "):
        file.path = _path(header.removeprefix("rename to "))
    else:
        status = next((word for start, word in _STATUSES.items() if header.startswith(start)), None)
        if status:
            file.status = f"{file.status}, {status}".removeprefix(", ")


def _path(name: str) -> str:
    """Decode a path as git prints it, which is quoted with C's escapes where it is unusual."""
    if not name.startswith('"'):
        return storable(name)
    try:
        return escape_decode(name[1:-1].encode(errors="surrogateescape"))[0].decode(errors="backslashreplace")
    except ValueError:
        return storable(name[1:])
