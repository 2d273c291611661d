"""Expiring the entries of a cache directory. An entry's modification time is when it was last used.

Marking and expiring take turns by a lock on the directory, so an entry that was just marked does not go.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tackroom.runtime import safe_files
from tackroom.runtime.flock import flock

_DISCARDED = ".discarded-"


def mark_used(entry: Path) -> bool:
    """Note that an entry is used from now on. False: it is not there."""
    try:
        with _locked(entry.parent, shared=True):
            os.utime(entry)
    except FileNotFoundError:
        return False
    return True


def expire(directory: Path, entries: Iterable[Path], before: float) -> None:
    """Delete those of a directory's entries that were last used before then."""
    for entry in list(entries):
        with suppress(FileNotFoundError), _locked(directory, shared=False):
            if entry.lstat().st_mtime < before:
                # Half of an entry must never pass for a whole one.
                entry.rename(Path(tempfile.mkdtemp(dir=directory, prefix=_DISCARDED), entry.name))
    for discarded in directory.glob(f"{_DISCARDED}*"):
        with suppress(FileNotFoundError):
            safe_files.remove(discarded)


@contextmanager
def _locked(directory: Path, *, shared: bool) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        flock(descriptor, shared=shared)
        yield
    finally:
        os.close(descriptor)
