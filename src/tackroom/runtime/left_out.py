"""Naming what the agent has made that is in no snapshot, and so will be on no branch."""

import itertools
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from tackroom.runtime import ignores, tree

MAX_NAMED = 100
# A directory with more files than this is named as a whole.
_FILES_SPELLED_OUT = 5


def is_covered(path: bytes, ignored: Collection[bytes]) -> bool:
    """`ignored` holds files, and directories with a slash at the end."""
    return path in ignored or any(parent + b"/" in ignored for parent in tree.parents(path))


def worth_naming(files: Path, ignored: Collection[bytes], written: Iterable[bytes]) -> list[bytes]:
    """Caches and dependencies go unnamed, except where a file tool has `written` there, which is done on purpose."""
    named = [path for path in written if is_covered(path, ignored) and _may_exist(files, path)]
    others = (path for path in sorted(ignored) if not ignores.is_leftover(path))
    for path in itertools.islice(others, MAX_NAMED):
        named += _spelled_out(files, path) if path.endswith(b"/") else [path]
    return list(dict.fromkeys(named))[:MAX_NAMED]


def _may_exist(files: Path, path: bytes) -> bool:
    """What is written in a dependency directory lies in an overlay, which the host does not see."""
    return ignores.is_leftover(path) or tree.mode_of(files, path) is not None


def _spelled_out(files: Path, directory: bytes) -> list[bytes]:
    inside = (path for path in tree.files_under(files, directory.rstrip(b"/")) if not ignores.is_leftover(path))
    first = list(itertools.islice(inside, _FILES_SPELLED_OUT + 1))
    return sorted(first, key=os.fsdecode) if len(first) <= _FILES_SPELLED_OUT else [directory]
