"""Comparing two trees, in a repository of tackroom's own, where no attribute of the agent's can hide a file's diff."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from tackroom.core.frozen import frozen
from tackroom.core.util.patches import Hunk, hunk_of
from tackroom.core.workspace import FileChange
from tackroom.runtime.git.command import Blob, Git, display_text, split

_STATUSES: dict[bytes, Literal["added", "deleted", "renamed"]] = {b"A": "added", b"D": "deleted", b"R": "renamed"}
_FILE_OR_HUNK = re.compile(rb"^(?:diff --git a/(\d+)|@@ [-+,\d ]+ @@)", re.MULTILINE)


@frozen
class FilePair:
    """A changed file, with its entries in both trees."""

    change: FileChange
    raw_paths: tuple[bytes, ...]
    old: Blob | None
    new: Blob | None


def differing(git: Git, old: str, new: str, kinds: str = "ADMT") -> list[bytes]:
    """The paths that differ between two revisions. `kinds` is a value of `--diff-filter`."""
    if old == new:
        return []
    return split(git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", f"--diff-filter={kinds}", old, new))


def changed_blobs(git: Git, old: str, new: str) -> dict[bytes, Blob | None]:
    """What `new` has at each path where two revisions differ. None stands for a deletion."""
    records = split(git.run("diff-tree", "-r", "-z", "--raw", "--no-renames", old, new)) if old != new else []
    blobs: dict[bytes, Blob | None] = {}
    for facts, path in zip(records[::2], records[1::2], strict=True):
        _, mode, _, id, letter = facts.split()
        blobs[path] = None if letter == b"D" else Blob(mode, id)
    return blobs


def patch(git: Git, old: str, new: str, *, binary: bool, renames: bool = False, paths: Collection[str] = ()) -> bytes:
    """The diff between two revisions, of all files or of `paths` alone. With `binary`, `git apply` takes it."""
    options = ["--binary", "--full-index"] if binary else ["--abbrev=8"]
    git = git.configured({"core.quotePath": "false"}).using(GIT_LITERAL_PATHSPECS="1")
    return git.run("diff-tree", "-r", "-p", _rename_option(renames), *options, old, new, "--", *paths)


def file_changes(git: Git, old: str, new: str, *, renames: bool) -> tuple[FileChange, ...]:
    """The files that differ, in the order that `patch` has them."""
    return tuple(pair.change for pair in file_pairs(git, old, new, renames=renames))


def file_pairs(git: Git, old: str, new: str, *, renames: bool, paths: Collection[str] = ()) -> list[FilePair]:
    options = ("-r", "-z", "--raw", "--numstat", _rename_option(renames))
    records = split(git.using(GIT_LITERAL_PATHSPECS="1").run("diff-tree", *options, old, new, "--", *paths))
    # First come each file's facts and its path, or two paths for a rename. Then come the counts, in the same order.
    listed: list[tuple[list[bytes], list[bytes]]] = []
    at = 0
    while at < len(records) and records[at].startswith(b":"):
        facts = records[at][1:].split()
        end = at + (3 if facts[-1].startswith(b"R") else 2)
        listed.append((facts, records[at + 1 : end]))
        at = end
    pairs = []
    for (old_mode, new_mode, old_id, new_id, letter), names in listed:
        status = _STATUSES.get(letter[:1])
        added, removed = (None if number == b"-" else int(number) for number in records[at].split(b"\t")[:2])
        at += 3 if status == "renamed" else 1
        old_path = display_text(names[0]) if status == "renamed" else None
        change = FileChange(display_text(names[-1]), status or "modified", added, removed, old_path)
        before = None if status == "added" else Blob(old_mode, old_id)
        after = None if status == "deleted" else Blob(new_mode, new_id)
        pairs.append(FilePair(change, tuple(names), before, after))
    return pairs


def hunks_between(git: Git, pairs: Sequence[tuple[bytes, bytes]]) -> list[list[Hunk]]:
    """The hunks, with no context, between each two blobs. It writes two trees, so `git` must be a scratch one."""
    found: list[list[Hunk]] = [[] for _ in pairs]
    if not pairs:
        return found
    trees = (b"".join(b"100644 blob %s\t%d\n" % (pair[side], n) for n, pair in enumerate(pairs)) for side in (0, 1))
    old, new = git.text("mktree", "--batch", data=b"\n".join(trees)).split()
    hunks: list[Hunk] = []
    for line in _FILE_OR_HUNK.finditer(git.run("diff-tree", "-p", "-U0", "--text", "--no-renames", old, new)):
        if hunk := hunk_of(line[0].decode()):
            hunks.append(hunk)
        else:
            hunks = found[int(line[1])]
    return found


def _rename_option(renames: bool) -> str:
    return "--find-renames" if renames else "--no-renames"
