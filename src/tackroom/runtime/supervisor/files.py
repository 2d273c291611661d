"""File requests. They touch regular files only, since a FIFO or a device could block the one thread for ever."""

from __future__ import annotations

import contextlib
import errno
import os
import stat

MAX_ENTRIES = 20_000


def _require_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "Is a directory")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "Not a regular file")


def read(path: str, limit: int) -> bytes:
    _require_regular(os.stat(path).st_mode)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        status = os.fstat(file.fileno())
        _require_regular(status.st_mode)
        data = (file.read(limit + 1) or b"") if status.st_size <= limit else b""
    size = max(status.st_size, len(data))
    if size > limit:
        raise OSError(errno.EFBIG, f"The file has {size:,} bytes, and the limit is {limit:,}")
    return data


def write(path: str, data: bytes) -> None:
    """Replace a file atomically, so that a full disk or a kill leaves the old one whole."""
    if path.endswith("/"):
        raise OSError(errno.EISDIR, "Is a directory")
    target = os.path.realpath(path)
    mode = None
    with contextlib.suppress(FileNotFoundError):
        mode = os.stat(target).st_mode
        _require_regular(mode)
    directory = os.path.dirname(target)
    os.makedirs(directory, exist_ok=True)
    draft = os.path.join(directory, f".tackroom-draft-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            if mode is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
        os.replace(draft, target)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def entries(path: str) -> bytes:
    """A directory's sorted names, each ended by NUL."""
    names: list[bytes] = []
    with os.scandir(os.fsencode(path)) as scan:
        for entry in scan:
            if len(names) == MAX_ENTRIES:
                raise OSError(errno.EFBIG, f"The folder has more than {MAX_ENTRIES:,} entries")
            names.append(entry.name + b"/" if os.path.isdir(entry.path) else entry.name)
    return b"".join(name + b"\0" for name in sorted(names))


def send_directory(path: str, socket_number: int) -> None:
    """Send a descriptor of a directory on an inherited socket, and close that, so that no command gets it."""
    # `socket` itself takes several milliseconds to import.
    import _socket
    import sys

    directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    sender = _socket.socket(fileno=socket_number)
    try:
        sender.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, directory.to_bytes(4, sys.byteorder))])
    finally:
        sender.close()
        os.close(directory)
