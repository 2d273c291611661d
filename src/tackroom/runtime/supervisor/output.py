"""What a command prints, held in bounded memory and bounded disk however much that is."""

from __future__ import annotations

import contextlib
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_KEEP = 1 << 20
MAX_SAVED = 16 << 20
MAX_SAVED_IN_ALL = 64 << 20


class Archive:
    """The files that hold long output. The oldest make room for the newest."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self.sizes: dict[str, int] = {}

    def save(self, data: bytearray) -> str | None:
        while self.sizes and sum(self.sizes.values()) + len(data) > MAX_SAVED_IN_ALL:
            oldest = next(iter(self.sizes))
            del self.sizes[oldest]
            with contextlib.suppress(OSError):
                os.unlink(oldest)
        path = os.path.join(self._directory, f"output-{os.urandom(4).hex()}.txt")
        try:
            os.makedirs(self._directory, exist_ok=True)
            self.sizes[path] = len(data)
            with open(path, "xb") as file:
                file.write(data)
        except OSError:
            return None
        return path


class Capture:
    """A command's output so far: its start, its end and its size."""

    def __init__(self) -> None:
        self.start = bytearray()
        self._end = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self.start += data[: MAX_SAVED - len(self.start)]
        self._end += data
        del self._end[:-MAX_KEEP]

    def report(self, keep: int, archive: Archive) -> tuple[dict[str, Any], bytes]:
        """The fields of a reply, and a payload of the head followed by the tail."""
        keep = min(keep, MAX_KEEP)
        if self._size <= keep:
            return {"head": self._size, "omitted": 0, "saved": None, "saved_bytes": 0}, bytes(self.start)
        head = self.start[: _boundary(self.start, keep // 2, -1)]
        tail = self._end[_boundary(self._end, len(self._end) - keep // 2, 1) :]
        saved = archive.save(self.start)
        omitted = self._size - len(head) - len(tail)
        fields = {"head": len(head), "omitted": omitted, "saved": saved, "saved_bytes": len(self.start) if saved else 0}
        return fields, bytes(head + tail)


def _boundary(data: bytearray, at: int, direction: int) -> int:
    """The nearest place to cut that is not inside a UTF-8 character."""
    for _ in range(3):
        if 0 < at < len(data) and data[at] & 0xC0 == 0x80:
            at += direction
    return at
