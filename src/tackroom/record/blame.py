"""Following one line through git: back to the commit that added it, and across to another version of its file."""

import os
import re
from codecs import escape_decode

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.record.commits import renames
from tackroom.runtime.git import Git, said

_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@", re.MULTILINE)


@frozen
class Line:
    """As it stands in `commit`, which is None for a line that is not committed."""

    commit: str | None
    path: str
    number: int
    text: str = ""


def blame(git: Git, path: str, number: int, revision: str | None = None) -> Line:
    """With no revision, the line is the working tree's. Lines that were moved, also to another file, are followed."""
    options = ("--porcelain", "--root", "--no-textconv", "-M", "-C", "--ignore-revs-file=")
    done = git.attempt("blame", *options, "-L", f"{number},{number}", *([revision] if revision else []), "--", path)
    if done.returncode:
        raise UsageError(f"git cannot trace {path}:{number}: {said(done.stderr).removeprefix('fatal: ')}.")
    first, *headers, text = done.stdout.removesuffix(b"\n").split(b"\n")
    commit, place, *_ = first.decode().split()
    name = next(line.removeprefix(b"filename ") for line in headers if line.startswith(b"filename "))
    name = escape_decode(name[1:-1])[0] if name.startswith(b'"') else name
    shown = text[1:].decode(errors="replace").removesuffix("\r")
    return Line(commit if commit.strip("0") else None, os.fsdecode(name), int(place), shown)


def across(git: Git, line: Line, tree: str) -> Line | None:
    """The same line in another tree, or None where that lacks it."""
    assert line.commit
    path = line.path
    if git.maybe("cat-file", "-e", f"{tree}:{path}") is None:
        if (renamed := renames(git, line.commit, tree).get(os.fsencode(path))) is None:
            return None
        path = os.fsdecode(renamed)
    options = ("-U0", "--inter-hunk-context=0", "--text", "--no-color", "--no-textconv", "--no-ext-diff")
    diff = git.run("diff", *options, "--ignore-cr-at-eol", f"{line.commit}:{line.path}", f"{tree}:{path}")
    shift = 0
    for start, removed, added in ((int(a), int(b or 1), int(c or 1)) for a, b, c in _HUNK.findall(diff)):
        if start <= line.number < start + removed:
            return None
        shift += added - removed if start + max(removed, 1) <= line.number else 0
    return Line(tree, path, line.number + shift, line.text)
