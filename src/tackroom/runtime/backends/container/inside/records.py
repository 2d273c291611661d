"""A tree of files, or what has changed in one, as a stream of records. The host and the container share this code.

A record is a header and a path, and for a file or a link its content in chunks. Chunks let a file change size while
it is read. A stamp stands for a path's status in the container, so that a path with a known stamp need not be sent.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator

    # Gives exactly so many bytes, or raises EOFError.
    Read = Callable[[int], bytes]

DIRECTORY = b"D"
FILE = b"F"
LINK = b"L"
GONE = b"X"
STAMP = b"S"
END = b"."
MAX_CHUNK = 1 << 20
MAX_PATH = 3000
MAX_DEPTH = 200
MAX_ENTRIES = 1_000_000

SIZE = struct.Struct("!I")
LAST_CHUNK = SIZE.pack(0)
_STATUS = struct.Struct("!IQQqq")
UNSURE = bytes(_STATUS.size)
# The kind, the mode, the time of the last change, the stamp and the size of the path.
HEADER = struct.Struct(f"!cHq{_STATUS.size}sH")
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO)


def quote_for_error(path: bytes) -> str:
    return repr(path[:200].decode(errors="replace"))


def record(kind: bytes, path: bytes = b"", stamp: bytes = UNSURE, mode: int = 0, changed: int = 0) -> bytes:
    return HEADER.pack(kind, mode & 0o777, _clamped(changed), stamp, len(path)) + path


def chunk(data: bytes) -> bytes:
    return SIZE.pack(len(data)) + data


def chunks(read: Read) -> Iterator[bytes]:
    while size := SIZE.unpack(read(SIZE.size))[0]:
        if size > MAX_CHUNK:
            raise ValueError("a chunk is too large")
        yield read(size)


def headers(read: Read) -> Iterator[tuple[bytes, bytes, bytes, int, int]]:
    """The arguments of each `record`, with a path that cannot lead upwards. The caller reads any content."""
    while True:
        kind, mode, changed, stamp, size = HEADER.unpack(read(HEADER.size))
        if kind == END:
            return
        path = read(size)
        parts = path.split(b"/")
        if size > MAX_PATH or len(parts) > MAX_DEPTH or b"\0" in path or {b"", b".", b".."}.intersection(parts):
            raise ValueError(f"{quote_for_error(path)} is not a plain path")
        yield kind, path, stamp, mode & 0o777, changed


def stamp_of(status: os.stat_result, now: int) -> bytes:
    """A path's stamp, which changes when the path does.

    No program can set a ctime, but the clock is coarse: a file of this very tick may change again and keep it. Such a
    file is `UNSURE`.
    """
    if stat.S_ISDIR(status.st_mode):
        return _STATUS.pack(status.st_mode, 0, 0, 0, 0)
    if status.st_ctime_ns >= now:
        return UNSURE
    times = _clamped(status.st_mtime_ns), status.st_ctime_ns
    return _STATUS.pack(status.st_mode, status.st_ino, status.st_size, *times)


def _clamped(nanoseconds: int) -> int:
    return max(0, min(nanoseconds, (1 << 63) - 1))


def scan(root: bytes, skip: Collection[bytes] = ()) -> Iterator[tuple[bytes, os.stat_result]]:
    """Directories, files and links, each after its directory. One that shuts its owner out is made readable."""
    waiting = [b""]
    count = 0
    _make_readable(root, os.stat(root).st_mode)
    while waiting:
        directory = waiting.pop()
        for name in _names(os.path.join(root, directory)):
            path = directory + name
            if path in skip:
                continue
            if len(path) > MAX_PATH or path.count(b"/") >= MAX_DEPTH:
                raise ValueError(f"{quote_for_error(path)} has more than {MAX_PATH:,} bytes or {MAX_DEPTH} parts")
            count += 1
            if count > MAX_ENTRIES:
                raise ValueError(f"there are more than {MAX_ENTRIES:,} files")
            try:
                status = os.lstat(root + b"/" + path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            mode = status.st_mode
            if stat.S_ISDIR(mode):
                waiting.append(path + b"/")
            if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
                _make_readable(root + b"/" + path, mode)
            elif not stat.S_ISLNK(mode):
                continue
            yield path, status


def _names(directory: bytes) -> list[bytes]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _make_readable(path: bytes, mode: int) -> None:
    needed = 0o500 if stat.S_ISDIR(mode) else 0o400
    if mode & needed != needed:
        with contextlib.suppress(OSError):
            os.chmod(path, stat.S_IMODE(mode) | needed)


def pack(root: bytes, path: bytes, status: os.stat_result, stamp: bytes = UNSURE) -> Iterator[bytes]:
    """One path's record. There is none if it has been removed or has changed its kind since `status`."""
    place = root + b"/" + path
    details = (stamp, status.st_mode, status.st_mtime_ns)
    if stat.S_ISDIR(status.st_mode):
        yield record(DIRECTORY, path, *details)
        return
    try:
        if stat.S_ISLNK(status.st_mode):
            yield record(LINK, path, *details) + chunk(os.readlink(place)) + LAST_CHUNK
            return
        descriptor = os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in _VANISHED:
            return
        raise
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            yield record(FILE, path, *details)
            # What a job adds meanwhile changes the stamp, and so comes next time.
            left = status.st_size
            while left:
                data = os.read(descriptor, min(left, MAX_CHUNK))
                if not data:
                    break
                left -= len(data)
                yield chunk(data)
            yield LAST_CHUNK
    finally:
        os.close(descriptor)


def whole(root: bytes, skip: Collection[bytes] = ()) -> Iterator[bytes]:
    for path, status in scan(root, skip):
        yield from pack(root, path, status)


def batches(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Records as one message: chunks of about equal size, which a reader can take without looking inside."""
    pending = bytearray()
    for piece in pieces:
        pending += piece
        while len(pending) >= MAX_CHUNK:
            yield chunk(bytes(pending[:MAX_CHUNK]))
            del pending[:MAX_CHUNK]
    rest = chunk(bytes(pending)) if pending else b""
    yield rest + chunk(record(END)) + LAST_CHUNK
