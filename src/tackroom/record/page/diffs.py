"""The differences between many pairs of trees, from one run of git, and within limits whatever the trees hold."""

import tempfile
from codecs import escape_decode
from collections.abc import Iterable, Iterator
from typing import IO

from tackroom.record.page.view import FileDiff
from tackroom.runtime.git.command import Git

Trees = tuple[str, str]
# Of one line, one file, one pair of trees, and all that git is let print.
LINE_BYTES, FILE_LINES, PAIR_LINES, PAIR_FILES, READ_BYTES = 1000, 400, 2000, 200, 32 << 20
_PLAIN = ("-r", "-p", "-M", "--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/")
_STATUSES = {b"new file ": "added", b"deleted file ": "deleted", b"new mode ": "new mode", b"Binary files ": "binary"}


def diffs_of(git: Git | None, wanted: Iterable[Trees]) -> dict[Trees, list[FileDiff]]:
    """A pair is missing from the answer where git lacks its trees, or where it lies past the limit."""
    pairs = list(dict.fromkeys(wanted))
    if git is None or not pairs:
        return {}
    git = git.using(GIT_NO_LAZY_FETCH="1")
    names = "".join(f"{tree}\n" for pair in pairs for tree in pair).encode()
    known = set(git.text("cat-file", "--batch-check=%(objecttype) %(objectname)", data=names).splitlines())
    headers = {f"{a} {b}\n".encode(): (a, b) for a, b in pairs if {f"tree {a}", f"tree {b}"} <= known}
    with tempfile.TemporaryFile() as asked:
        asked.writelines(headers)
        asked.seek(0)
        with git.spawn("diff-tree", "--stdin", *_PLAIN, stdin=asked) as process:
            assert process.stdout
            try:
                return _parse(_lines(process.stdout), headers)
            finally:
                process.kill()


def _lines(output: IO[bytes]) -> Iterator[bytes | None]:
    """None says that there was more than may be read."""
    size, starts_a_line = 0, True
    while piece := output.readline(LINE_BYTES):
        if (size := size + len(piece)) > READ_BYTES:
            yield None
            return
        if starts_a_line:
            yield piece if piece.endswith(b"\n") else piece + b" [cut]\n"
        starts_a_line = piece.endswith(b"\n")


def _parse(lines: Iterator[bytes | None], headers: dict[bytes, Trees]) -> dict[Trees, list[FileDiff]]:
    found: dict[Trees, list[FileDiff]] = {}
    files, file, room, in_hunks = list[FileDiff](), FileDiff(""), 0, False
    # A line of content starts with a sign or a space, so none can pass for a header.
    for line in lines:
        if line is None:
            found.popitem()
        elif line in headers:
            files, room = found.setdefault(headers[line], []), PAIR_LINES
        elif line.startswith(b"diff --git "):
            names = line[len(b"diff --git ") : -1]
            file, in_hunks = FileDiff(_path(names[: len(names) // 2])[2:]), False
            if len(files) < PAIR_FILES:
                files.append(file)
        elif in_hunks := in_hunks or line.startswith(b"@@"):
            file.added, file.removed = file.added + (line[:1] == b"+"), file.removed + (line[:1] == b"-")
            if room and len(file.lines) < FILE_LINES:
                file.lines.append(line[:-1].decode(errors="backslashreplace"))
                room -= 1
            else:
                file.left_out += 1
        elif line.startswith(b"rename from "):
            file.status = f"was {_path(line[len(b'rename from ') : -1])}"
        elif line.startswith(b"rename to "):
            file.path = _path(line[len(b"rename to ") : -1])
        elif status := next((word for start, word in _STATUSES.items() if line.startswith(start)), None):
            file.status = f"{file.status}, {status}".removeprefix(", ")
    return found


def _path(name: bytes) -> str:
    try:
        name = escape_decode(name[1:-1])[0] if name.startswith(b'"') else name
    except ValueError:
        name = name[1:]
    return name.decode(errors="backslashreplace")
