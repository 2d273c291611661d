"""The index of the agent's own git repository, by gitformat-index(5).

Reading it is how `git add --force` shows. The file is the agent's, and git trusts an index that it reads, so it is
parsed here.
"""

import hashlib
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from tackroom.runtime import safe_files

_MAX_BYTES = 256 << 20
_MAX_PATH = 4096
_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_OWNER_OFFSET = 28
_EXTENDED = 0x4000


class AgentIndex:
    """The index in a workspace's files. `tracked` gives the paths that were there at the start."""

    def __init__(self, files: Path, id_length: int, tracked: Callable[[], Iterable[bytes]]) -> None:
        self._files = files
        self._id_bytes = id_length // 2
        self._tracked = tracked
        self._version: tuple[int, ...] = ()
        self._added: set[bytes] = set()

    def added(self) -> set[bytes]:
        """The new paths that it has staged. An index that is missing or damaged has none."""
        try:
            entry = safe_files.open_entry(self._files, b".git/index")
            if entry is None:
                return set()
            with entry.content:
                status = os.fstat(entry.content.fileno())
                # git writes a new file each time, so a large index is read only when it has changed.
                version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                if version != self._version:
                    data = entry.content.read(min(entry.size, _MAX_BYTES))
                    new = {path for _, path in _entries(data, self._id_bytes)}.difference(self._tracked())
                    self._added = set(filter(safe_files.is_plain, new))
                    self._version = version
            return self._added
        except (OSError, ValueError, IndexError, struct.error):
            return set()


def with_owner(index: bytes, algorithm: str, owner: tuple[int, int]) -> bytes:
    """An index in which every file has this user and group. git takes a file with another owner for a changed one."""
    id_bytes = hashlib.new(algorithm).digest_size
    edited = bytearray(index[:-id_bytes])
    for start, _ in _entries(index, id_bytes):
        struct.pack_into(">II", edited, start + _OWNER_OFFSET, *owner)
    return bytes(edited) + hashlib.new(algorithm, edited).digest()


def _entries(data: bytes, id_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield each entry's offset and path."""
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    path = b""
    start = _HEADER.size
    for _ in range(count):
        at = start + _STAT_BYTES + id_bytes
        (flags,) = struct.unpack_from(">H", data, at)
        at += 4 if flags & _EXTENDED else 2
        prefix = b""
        if version == 4:
            # The name begins with all of the one before but for so many bytes.
            dropped, at = _varint(data, at)
            prefix = path[: len(path) - dropped]
        end = data.index(b"\0", at)
        path = prefix + data[at:end]
        if len(path) > _MAX_PATH:
            raise ValueError
        yield start, path
        # Before version 4, one to eight NULs pad an entry to a multiple of eight bytes.
        start = end + 1 if version == 4 else end + 8 - (end - start) % 8


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Decode a variable-length integer, and return it with the offset after it."""
    number = data[at] & 0x7F
    while data[at] & 0x80 and number <= _MAX_PATH:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    return number, at + 1
