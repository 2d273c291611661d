"""Finding what a change would destroy in a working tree.

git protects uncommitted edits, and treats all that it ignores as expendable: a merge replaces an ignored file, or a
whole ignored directory, without a word. So the disk is asked here, and not the index.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.git.command import Git, quote_path
from tackroom.runtime.git.filters import LFS, filters_of


def untracked_in_the_way(root: Path, added: Iterable[bytes], removed: Iterable[bytes]) -> set[bytes]:
    """The files and links that stand at, above or below a path to be added, and that the change does not remove."""
    found = set[bytes]()
    for path in added:
        for place in (*reversed(list(safe_files.parents(path))), path):
            mode = safe_files.mode_of(root, place)
            if mode is None:
                break
            if not stat.S_ISDIR(mode):
                found.add(place)
                break
            if place == path:
                found.update(_files_under(root, path))
    return found.difference(removed)


def _files_under(root: Path, directory: bytes) -> Iterator[bytes]:
    with os.scandir(root / os.fsdecode(directory)) as entries:
        for entry in entries:
            path = directory + b"/" + os.fsencode(entry.name)
            if entry.is_dir(follow_symlinks=False):
                yield from _files_under(root, path)
            else:
                yield path


def regular_files(root: Path, paths: Iterable[bytes]) -> list[bytes]:
    return [path for path in paths if stat.S_ISREG(safe_files.mode_of(root, path) or 0)]


def edited(git: Git, blobs: Mapping[bytes, str]) -> set[bytes]:
    """The files whose content is not their blob's. `git status` misses those that are marked `assume-unchanged`."""
    files = regular_files(git.directory, blobs)
    asked = b"".join(quote_path(path) + b"\n" for path in files)
    lenient = git.configured({"core.safecrlf": "false"})
    cleaned = lenient.text("hash-object", "--stdin-paths", data=asked).split()
    raw = lenient.text("hash-object", "--no-filters", "--stdin-paths", data=asked).split()
    return {path for path, *ids in zip(files, cleaned, raw, strict=True) if blobs[path] not in ids}


def lost_in_filtering(git: Git, blobs: Mapping[bytes, str]) -> set[bytes]:
    """The files that hold more than their filter lets into git, such as a notebook with its outputs."""
    lost = set[bytes]()
    for path, name in filters_of(git, regular_files(git.directory, blobs)).items():
        if name == LFS:
            continue
        content = (git.directory / os.fsdecode(path)).read_bytes()
        stored = git.run("cat-file", "blob", blobs[path])
        smudge = ("cat-file", "--filters", f"--path={os.fsdecode(path)}", blobs[path])
        if content != stored and content != git.run(*smudge):
            lost.add(path)
    return lost
