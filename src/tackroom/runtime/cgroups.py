"""Control groups below this process's own.

A group is locked for as long as its maker lives. So one that is not locked was left by a tackroom that was killed, and
the next to make a group removes it.
"""

import contextlib
import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.grants import Resources

CONTROLLERS = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
_PERIOD = 100_000
_PREFIX = "tackroom-sandbox-"


@frozen
class Place:
    folder: Path
    version: int


def places(membership: str, mounts: str) -> dict[str, Place]:
    """A process's group for each limit, from the text of its /proc/PID/cgroup and of /proc/self/mountinfo."""
    rows = (line.split(":", 2) for line in membership.splitlines())
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found: dict[str, Place] = {}
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, point, kind, options = fields[3], fields[4], fields[-3], fields[-1].split(",")
        for limit, controller in CONTROLLERS.items() if kind in ("cgroup", "cgroup2") else ():
            version = 1 if controller in paths else 2
            path = paths.get(controller if version == 1 else "")
            holds = controller in options if version == 1 else kind == "cgroup2"
            if holds and path and path.is_relative_to(root) and ".." not in path.parts:
                found.setdefault(limit, Place(point / path.relative_to(root), version))
    return found


def places_of(process: int | str) -> dict[str, Place]:
    return places(_text(Path(f"/proc/{process}/cgroup")), _text(Path("/proc/self/mountinfo")))


def is_ours_to_divide(limit: str, place: Place) -> bool:
    handed_down = place.version == 1 or CONTROLLERS[limit] in _text(place.folder / "cgroup.subtree_control").split()
    return handed_down and os.access(place.folder, os.W_OK)


def settings(limit: str, version: int, resources: Resources) -> list[tuple[str, str]]:
    """Files and their values, in order. Any but the first is missing where the kernel does not count swap."""
    if limit == "processes":
        return [("pids.max", str(resources.processes))]
    if limit == "memory":
        size = str(resources.memory)
        if version == 1:
            return [("memory.limit_in_bytes", size), ("memory.memsw.limit_in_bytes", size), ("memory.swappiness", "0")]
        return [("memory.max", size), ("memory.swap.max", "0")]
    quota = round((resources.cpus or 0) * _PERIOD)
    return [("cpu.cfs_quota_us", str(quota))] if version == 1 else [("cpu.max", f"{quota} {_PERIOD}")]


def breaches(limit: str, place: Place) -> int:
    file = "pids.events" if limit == "processes" else "memory.oom_control" if place.version == 1 else "memory.events"
    words = _text(place.folder / file).split()
    return int(dict(zip(words[::2], words[1::2], strict=True)).get("max" if limit == "processes" else "oom_kill", 0))


class Groups:
    """One sandbox's groups: one for each limit under v1, and one for all under v2."""

    def __init__(self) -> None:
        self.places: dict[str, Place] = {}
        self._name = _PREFIX + uuid.uuid4().hex[:12]
        self._locks: dict[Path, int] = {}

    @property
    def folders(self) -> list[Path]:
        return list(self._locks)

    def add(self, limit: str, parent: Place, resources: Resources) -> None:
        folder = parent.folder / self._name
        if folder not in self._locks:
            # Nobody may find the new group between its making and its locking.
            with _locked(parent.folder, fcntl.LOCK_EX):
                _remove_abandoned(parent.folder)
                folder.mkdir(mode=0o755)
                self._locks[folder] = os.open(folder, os.O_RDONLY)
                fcntl.flock(self._locks[folder], fcntl.LOCK_EX)
        for index, (name, value) in enumerate(settings(limit, parent.version, resources)):
            if not index or (folder / name).exists():
                (folder / name).write_text(value)
        self.places[limit] = Place(folder, parent.version)

    def remove(self) -> None:
        locks, self._locks = self._locks, {}
        for folder, lock in locks.items():
            # A group is busy until the last of its killed processes is gone.
            for _ in range(100):
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                time.sleep(0.01)
            os.close(lock)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            folder.rmdir()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
