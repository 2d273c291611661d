"""Exclusive file locks, on any operating system. A lock is the system's own, so it goes when its process does."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PAUSE = 0.002


@contextmanager
def locked(path: Path, *, patience: float = math.inf) -> Iterator[None]:
    """Hold the lock on a file, waiting while another has it. The file stays.

    After `patience` seconds it goes on without the lock.
    """
    if not _has_system_lock():
        # There a file's presence is the lock, and a Python that has the system's lock leaves this one for good.
        path = path.with_name(f"{path.name}.soft")
    deadline = time.monotonic() + patience
    with ExitStack() as stack:
        while not _take(path, stack) and time.monotonic() < deadline:
            time.sleep(_PAUSE)
        yield


@contextmanager
def locked_if_free(path: Path) -> Iterator[bool]:
    """Hold the lock on a file if nobody has it, and yield whether that was so. The file goes with the lock."""
    with ExitStack() as stack:
        if not _take(path, stack):
            yield False
            return
        try:
            yield True
        finally:
            # Nobody may be left with a lock on a removed file. Windows sees to that, by refusing to remove an open one.
            if sys.platform == "win32":
                stack.close()
            with suppress(FileNotFoundError, PermissionError):
                path.unlink()


def _has_system_lock() -> bool:
    # Commands that open no store do not load it.
    import filelock

    return filelock.has_fcntl or sys.platform == "win32"


def _take(path: Path, stack: ExitStack) -> bool:
    """Try once. Closing the stack gives the lock up."""
    import filelock

    with ExitStack() as attempt:
        if not _has_system_lock():
            # This Python has no system lock at all. The library then uses a file that names its owner's process.
            try:
                attempt.enter_context(filelock.SoftFileLock(path, blocking=False, thread_local=False))
            except filelock.Timeout:
                return False
        else:
            # Not `filelock.FileLock`, which is slower and gives the user's process an audit hook.
            descriptor = _open(path)
            attempt.callback(os.close, descriptor)
            if not filelock.lock_descriptor(descriptor, blocking=False):
                return False
            attempt.callback(filelock.unlock_descriptor, descriptor)
            # The last holder removed the file as it left. A lock on a removed file excludes nobody.
            if not os.fstat(descriptor).st_nlink:
                return False
        stack.push(attempt.pop_all())
        return True


def _open(path: Path) -> int:
    """Open a lock's file, creating it if need be.

    Root gives a new one to the directory's owner, as SQLite does. One command under `sudo` would else shut them out.
    """
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
    except FileExistsError:
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    # A network share may not let root do this.
    with suppress(OSError):
        directory = path.parent.stat()
        os.fchown(descriptor, directory.st_uid, directory.st_gid)
    return descriptor
