"""Comparing two trees, in a repository of tackroom's own, where no attribute of the agent's can hide a file's diff."""

from collections.abc import Collection

from tackroom.core.workspace import FileChange
from tackroom.runtime.git.command import Git, display_text, split


def differing(git: Git, old: str, new: str, kinds: str = "ADMT") -> list[bytes]:
    """The paths that differ between two revisions. `kinds` is a value of `--diff-filter`."""
    if old == new:
        return []
    return split(git.run("diff-tree", "-r", "-z", "--name-only", "--no-renames", f"--diff-filter={kinds}", old, new))


def patch(git: Git, old: str, new: str, *, binary: bool, renames: bool = False, paths: Collection[str] = ()) -> bytes:
    """The diff between two revisions, of all files or of `paths` alone. With `binary`, `git apply` takes it."""
    options = ["--binary", "--full-index"] if binary else ["--abbrev=8"]
    git = git.configured({"core.quotePath": "false"}).using(GIT_LITERAL_PATHSPECS="1")
    return git.run("diff-tree", "-r", "-p", _rename_option(renames), *options, old, new, "--", *paths)


def file_changes(git: Git, old: str, new: str, *, renames: bool) -> tuple[FileChange, ...]:
    """The files that differ, in the order that `patch` has them."""
    records = split(git.run("diff-tree", "-r", "-z", "--raw", "--numstat", _rename_option(renames), old, new))
    # First come each file's status and its path, or two paths for a rename. Then come the counts, in the same order.
    listed: list[tuple[bytes, list[bytes]]] = []
    at = 0
    while at < len(records) and records[at].startswith(b":"):
        letter = records[at].split()[-1][:1]
        end = at + (3 if letter == b"R" else 2)
        listed.append((letter, records[at + 1 : end]))
        at = end
    changes = []
    for letter, paths in listed:
        added, removed = (None if number == b"-" else int(number) for number in records[at].split(b"\t")[:2])
        at += 3 if letter == b"R" else 1
        path = display_text(paths[-1])
        match letter:
            case b"A":
                changes.append(FileChange(path, "added", added, removed))
            case b"D":
                changes.append(FileChange(path, "deleted", added, removed))
            case b"R":
                changes.append(FileChange(path, "renamed", added, removed, display_text(paths[0])))
            case _:
                changes.append(FileChange(path, "modified", added, removed))
    return tuple(changes)


def _rename_option(renames: bool) -> str:
    return "--find-renames" if renames else "--no-renames"
