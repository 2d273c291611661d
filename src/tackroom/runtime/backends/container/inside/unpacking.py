"""Applying records to a directory.

On the host they come from the sandbox, and may say anything. So a path is walked one descriptor at a time, no link is
ever followed, and only directories, new files and links are made: no hard link, device or set-id bit.
"""

from __future__ import annotations

import contextlib
import os
import stat

from . import records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_NAMES = 128 << 20
_BLOCK = 4096


class SyncedDirectory:
    """A directory that is kept in step with another, with the stamp of each path in it.

    What it is sent may add up to `limit` bytes.
    """

    def __init__(self, root: bytes, limit: int) -> None:
        self.stamps: dict[bytes, bytes] = {}
        self._root = root
        self._limit = limit
        self._sizes: dict[bytes, int] = {}
        self._used = 0
        self._names = 0

    def apply(self, read: records.Read) -> None:
        for kind, path, stamp, mode, changed in records.headers(read):
            try:
                if kind == records.GONE:
                    self._delete(path)
                    continue
                if kind == records.STAMP:
                    self._note(path, records.UNSURE)
                else:
                    self._make(kind, path, read, mode=mode, changed=changed)
                self.stamps[path] = stamp
            except OSError as error:
                raise OSError(error.errno, f"{records.quote_for_error(path)}: {error.strerror}") from None

    def _note(self, path: bytes, stamp: bytes) -> None:
        if path not in self.stamps:
            if len(self.stamps) >= records.MAX_ENTRIES or self._names + len(path) > _MAX_NAMES:
                raise ValueError("there are too many files")
            self._names += len(path)
        self.stamps[path] = stamp

    def _count(self, path: bytes, size: int) -> None:
        if self._used + size > self._limit:
            raise ValueError(f"{records.quote_for_error(path)} takes the new files past {self._limit:,} bytes")
        self._sizes[path] = self._sizes.get(path, 0) + size
        self._used += size

    def _delete(self, path: bytes) -> None:
        with contextlib.suppress(FileNotFoundError), self._parent(path) as (directory, name):
            _remove(directory, name)
        self._used -= self._sizes.pop(path, 0)
        if self.stamps.pop(path, None):
            self._names -= len(path)

    def _make(self, kind: bytes, path: bytes, read: records.Read, *, mode: int, changed: int) -> None:
        if kind not in (records.DIRECTORY, records.FILE, records.LINK):
            raise ValueError("a record is of no known kind")
        self._used -= self._sizes.pop(path, 0)
        self._count(path, _BLOCK)
        with self._parent(path) as (directory, name):
            before = _mode(directory, name)
            if before and path not in self.stamps:
                _require_own_name(directory, path)
            # Should this be cut short, the path has to be sent again.
            self._note(path, records.UNSURE)
            if before and not (kind == records.DIRECTORY and stat.S_ISDIR(before)):
                _remove(directory, name)
            if kind == records.DIRECTORY:
                if not stat.S_ISDIR(before):
                    os.mkdir(name, 0o700, dir_fd=directory)
                with _opened(name, _DIRECTORY_FLAGS, directory) as made:
                    os.fchmod(made, mode | 0o700)
            elif kind == records.LINK:
                os.symlink(_target(read), name, dir_fd=directory)
            else:
                with _opened(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW, directory) as made:
                    self._fill(made, path, read)
                    os.fchmod(made, mode | 0o400)
                    # Build tools go by these times. But git would miss a rewrite that kept both its size and its time.
                    if not before:
                        os.utime(made, ns=(changed, changed))

    def _fill(self, file: int, path: bytes, read: records.Read) -> None:
        for data in records.chunks(read):
            self._count(path, len(data))
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(file, rest) :]

    @contextlib.contextmanager
    def _parent(self, path: bytes) -> Iterator[tuple[int, bytes]]:
        *directories, name = path.split(b"/")
        descriptor = os.open(self._root, _DIRECTORY_FLAGS)
        try:
            for directory in directories:
                outer = descriptor
                descriptor = os.open(directory, _DIRECTORY_FLAGS, dir_fd=descriptor)
                os.close(outer)
            yield descriptor, name
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _opened(name: bytes, flags: int, directory: int) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=directory)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _mode(directory: int, name: bytes) -> int:
    try:
        return os.lstat(name, dir_fd=directory).st_mode
    except FileNotFoundError:
        return 0


def _require_own_name(directory: int, path: bytes) -> None:
    """Refuse a new path that the file system takes for another, as that of macOS does if they differ only by case."""
    above, slash, name = path.rpartition(b"/")
    names = [os.fsencode(each) for each in os.listdir(directory)]
    if name in names:
        return
    found = os.lstat(name, dir_fd=directory)
    other = next((each for each in names if os.path.samestat(os.lstat(each, dir_fd=directory), found)), b"")
    both = " and ".join(records.quote_for_error(each) for each in (above + slash + other, path))
    raise ValueError(f"{both} differ only by case, and this disk cannot hold both")


def _target(read: records.Read) -> bytes:
    target = b""
    for data in records.chunks(read):
        target += data
        if len(target) > _BLOCK:
            raise ValueError("a link's target is too long")
    return target


def _remove(directory: int, name: bytes) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=directory).st_mode):
        os.unlink(name, dir_fd=directory)
        return
    with _opened(name, _DIRECTORY_FLAGS, directory) as inner:
        os.fchmod(inner, 0o700)
        for entry in os.listdir(inner):
            _remove(inner, os.fsencode(entry))
    os.rmdir(name, dir_fd=directory)
