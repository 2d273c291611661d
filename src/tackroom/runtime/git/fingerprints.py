"""Digests of what a change adds and removes, which stay the same when it is rebased or squashed."""

import hashlib
import os
from collections.abc import Mapping

from tackroom.runtime.git.command import Git, split

# A larger file is not compared by its lines, so it must be the very same.
_MAX_DIFFED_BYTES = 4 << 20
# Each of these would otherwise depend on the reader's settings, attributes or version of git.
_FIXED = ("--text", "--no-textconv", "--no-ext-diff", "--no-renames", "--diff-algorithm=myers", "--no-indent-heuristic")


def line_digest(line: bytes) -> str:
    """A short digest of one line.

    It need only tell the lines of one file apart, and must not give away one that was taken back.
    """
    return hashlib.sha256(line.removesuffix(b"\r")).hexdigest()[:6]


def changes_by_file(git: Git, old: str | None, new: str) -> dict[bytes, bytes] | None:
    """A digest for each path, of its modes and of the lines that it gains and loses.

    Returns None if git lacks one side.
    """
    old = old or git.text("hash-object", "-t", "tree", "--stdin")
    listed = git.attempt("diff-tree", "-r", "-z", "--raw", "--no-renames", old, new)
    if listed.returncode:
        return None
    records = split(listed.stdout)
    files = {path: facts[1:].split() for facts, path in zip(records[::2], records[1::2], strict=True)}
    sizes = git.sizes(blob for facts in files.values() for blob in facts[2:4])
    large = {
        path for path, facts in files.items() if any(sizes.get(blob, 0) > _MAX_DIFFED_BYTES for blob in facts[2:4])
    }
    excluded = (f":(top,exclude,literal){os.fsdecode(path)}" for path in large)
    patch = git.run("diff-tree", "-r", "-p", "-U0", *_FIXED, old, new, "--", ":/", *excluded)
    sections = iter((b"\n" + patch.removesuffix(b"\n")).split(b"\ndiff --git ")[1:])
    digests = {}
    for path, (old_mode, new_mode, _, blob, status) in files.items():
        digest = hashlib.sha256(b"%s %s\n" % (old_mode, new_mode) if old_mode != new_mode else b"")
        if path in large:
            digest.update(blob)
        else:
            # git shows a file that becomes a link as a deletion and an addition.
            for _ in range(2 if status == b"T" else 1):
                for hunk in next(sections).split(b"\n@@ ")[1:]:
                    digest.update(hunk.partition(b"\n")[2] + b"\n")
        digests[path] = digest.digest()
    return digests


def change_digest(by_file: Mapping[bytes, bytes]) -> str:
    return hashlib.sha256(b"".join(path + b"\0" + digest for path, digest in sorted(by_file.items()))).hexdigest()
