"""The disk limit: measuring how much has been written in the sandbox's own directories.

A walk is costly in a large project. So it is made when the file systems have lost enough room for the limit to have
been reached, and otherwise seldom enough to take a twentieth of the time.

With no limit set there is no walk at all, until a file system is down to its reserve. Then the allowance is the limit.
So a sandbox that fills a disk is stopped, and one that has written little goes on when something else fills it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import time

from . import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

_BLOCK = 4096
# Over the limit, a command may still write this much, so that one which cleans up can run.
_SLACK = 1 << 20
_NO_LIMIT = float("inf")


class DiskLimit:
    """Enforces the disk limit by polling.

    Only what has changed after `since` counts, so the project and its dependencies are free until written.
    """

    def __init__(self, settings: dict[str, Any], exempt: Container[str]) -> None:
        self._set_limit: float = settings["limit"] or _NO_LIMIT
        self._limit = self._set_limit
        self._allowance: int = settings["allowance"]
        self._places: list[str] = settings["places"]
        self._foreign = set(settings["foreign"])
        self._since: float = settings["since"] or time.time()
        self._exempt = exempt
        self._used = 0
        self._free = 0
        self._ceiling = self._limit
        self._measured = 0.0
        self._cost = 0.0
        self._polled = 0.0
        # A sandbox that starts over the limit may clean up too.
        self._needs_baseline = True
        self._reserves = _reserves(self._places, settings["reserve_share"], settings["largest_reserve"])

    def deadline(self, busy: bool) -> float:
        return self._polled + (0.1 if busy else 1.0)

    def before_command(self) -> None:
        """Take a new baseline if one is due, so that what stopped commands wrote last is not held against the next."""
        if self._needs_baseline:
            self._needs_baseline = False
            self._choose_limit()
            if self._limit != _NO_LIMIT:
                self._measure()
            self._ceiling = self._used + _SLACK if self._used >= self._limit else self._limit

    def overflows(self, busy: bool) -> bool:
        """Whether the limit has just been passed. `busy` says that a command is running."""
        self._polled = time.monotonic()
        if self._needs_baseline:
            return False
        changed = self._choose_limit()
        if self._limit == _NO_LIMIT:
            return False
        stale = self._polled - self._measured >= self._cost * (20 if busy else 200)
        if changed or stale or self._free - self._free_space() + _SLACK > self._ceiling - self._used:
            self._measure()
        self._ceiling = self._limit if self._used < self._limit else min(self._ceiling, self._used + _SLACK)
        self._needs_baseline = self._used >= self._ceiling
        return self._needs_baseline

    def admit(self, size: int) -> None:
        """Count a write of this size, or raise `OSError` if it would pass the limit."""
        self.before_command()
        if self._used + size >= self._ceiling:
            self._measure()
        if self._used + size >= self._ceiling:
            cause = f"That would pass the disk limit of {self._limit:,} bytes"
            if self._limit != self._set_limit:
                cause = "The disk is nearly full"
            raise OSError(errno.EDQUOT, f"{cause}. Delete files first")
        self._used += size

    def _choose_limit(self) -> bool:
        """Lower the limit to the allowance while a disk is nearly full. Returns whether the limit has changed."""
        limit = self._set_limit
        for place, reserve in self._reserves.items():
            with contextlib.suppress(OSError):
                system = os.statvfs(place)
                if system.f_bavail * system.f_frsize < reserve:
                    limit = min(limit, self._allowance)
        if limit == self._limit:
            return False
        self._limit = limit
        self._ceiling = limit
        return True

    def _free_space(self) -> int:
        rooms = {}
        for place in self._places:
            with contextlib.suppress(OSError):
                system = os.statvfs(place)
                rooms[os.stat(place).st_dev] = system.f_bfree * system.f_frsize
        return sum(rooms.values())

    def _measure(self) -> None:
        began = time.monotonic()
        self._free = self._free_space()
        used = 0
        seen = set()
        pending = list(self._places)
        while pending:
            for entry in self._entries(pending.pop()):
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                if stat.S_ISDIR(status.st_mode) and entry.path not in self._foreign and entry.path not in self._places:
                    pending.append(entry.path)
                identity = status.st_dev, status.st_ino
                if status.st_ctime > self._since and identity not in seen and entry.path not in self._exempt:
                    used += max(status.st_blocks * 512, _BLOCK)
                    if status.st_nlink > 1:
                        seen.add(identity)
        self._used = used + self._deleted_but_open()
        self._measured = time.monotonic()
        self._cost = self._measured - began

    def _deleted_but_open(self) -> int:
        """The size of the open files that have no name, as temporary files often do. No walk finds them."""
        sizes = {}
        devices = set()
        for place in self._places:
            with contextlib.suppress(OSError):
                devices.add(os.stat(place).st_dev)
        for pid in processes.descendants():
            for status in _open_files(pid):
                if status.st_nlink == 0 and status.st_dev in devices:
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
        return sum(sizes.values())

    def _entries(self, directory: str) -> list[os.DirEntry[str]]:
        with contextlib.suppress(OSError):
            if not os.statvfs(directory).f_flag & os.ST_RDONLY:
                if not os.access(directory, os.R_OK | os.X_OK):
                    os.chmod(directory, stat.S_IMODE(os.stat(directory).st_mode) | stat.S_IRUSR | stat.S_IXUSR)
                return list(os.scandir(directory))
        return []


def _open_files(pid: int) -> list[os.stat_result]:
    found = []
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.append(os.stat(f"/proc/{pid}/fd/{name}"))
    return found


def _reserves(places: list[str], share: float, largest: int) -> dict[str, float]:
    """How much to keep free on each file system, by one of its directories.

    It is at most half of what is free now, so that work can go on where the disk was nearly full from the start.
    """
    reserves = {}
    devices = set()
    for place in places:
        # In a container this is a small file system of its own, and to fill it harms nobody.
        if place == "/dev/shm":
            continue
        with contextlib.suppress(OSError):
            device = os.stat(place).st_dev
            if device not in devices:
                devices.add(device)
                system = os.statvfs(place)
                reserves[place] = min(largest, min(system.f_blocks * share, system.f_bavail / 2) * system.f_frsize)
    return reserves
