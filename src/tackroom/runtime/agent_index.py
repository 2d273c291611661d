"""The paths in the agent's own git index, which is how `git add --force` shows.

The file is the agent's, and git trusts an index that it reads. So it is parsed here, by gitformat-index(5).
"""

import hashlib
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from tackroom.runtime import tree

_MAX_BYTES = 256 << 20
_MAX_PATH = 4096
_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_EXTENDED = 0x4000


class AgentIndex:
    """`tracked` gives the paths that were there at the start."""

    def __init__(self, files: Path, id_length: int, tracked: Callable[[], Iterable[bytes]]) -> None:
        self._files = files
        self._id_bytes = id_length // 2
        self._tracked = tracked
        self._digest = b""
        self._added: set[bytes] = set()

    def added(self) -> set[bytes]:
        """The new paths that it has staged. An index that is missing or damaged has none."""
        try:
            entry = tree.open_entry(self._files, b".git/index")
            if entry is None:
                return set()
            with entry.content:
                data = entry.content.read(min(entry.size, _MAX_BYTES))
            if (digest := hashlib.sha256(data).digest()) != self._digest:
                self._added = set(filter(tree.is_plain, set(_paths(data, self._id_bytes)).difference(self._tracked())))
                self._digest = digest
            return self._added
        except (OSError, ValueError, IndexError, struct.error):
            return set()


def _paths(data: bytes, id_bytes: int) -> list[bytes]:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise ValueError
    paths = []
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
        paths.append(path)
        # Before version 4, one to eight NULs pad an entry to a multiple of eight bytes.
        start = end + 1 if version == 4 else end + 8 - (end - start) % 8
    return paths


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and the place after it."""
    number = data[at] & 0x7F
    while data[at] & 0x80 and number <= _MAX_PATH:
        at += 1
        number = (number + 1) << 7 | data[at] & 0x7F
    return number, at + 1
