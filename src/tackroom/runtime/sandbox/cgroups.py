"""Control groups (cgroups v1 and v2) for sandboxes, made below this process's own.

A group is locked for as long as its maker lives. So one that is not locked was left by a tackroom that was killed, and
the next to make a group removes it.
"""

import contextlib
import errno
import os
import time
import uuid
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.grants import Resources
from tackroom.runtime.flock import flock

CONTROLLERS = {"memory": "memory", "processes": "pids", "cpus": "cpu"}
# Under v2, the child that takes the processes of a group that is divided among sandboxes.
LEAF = "tackroom-main"
_PERIOD = 100_000
_ATTEMPTS = 100
_PREFIX = "tackroom-sandbox-"


@frozen
class CgroupParent:
    """A control group: its directory, and its cgroup version."""

    directory: Path
    version: int


def places(membership: str, mounts: str) -> dict[str, CgroupParent]:
    """A process's group for each limit, from the text of its /proc/PID/cgroup and of /proc/self/mountinfo."""
    rows = (line.split(":", 2) for line in membership.splitlines())
    paths = {name: Path(path) for _, names, path in rows for name in names.split(",")}
    found: dict[str, CgroupParent] = {}
    for line in mounts.splitlines():
        fields = line.split(" ")
        root = fields[3]
        point = fields[4]
        kind = fields[-3]
        options = fields[-1].split(",")
        if kind not in ("cgroup", "cgroup2"):
            continue
        for limit, controller in CONTROLLERS.items():
            version = 1 if controller in paths else 2
            path = paths.get(controller if version == 1 else "")
            holds = controller in options if version == 1 else kind == "cgroup2"
            if holds and path and path.is_relative_to(root) and ".." not in path.parts:
                found.setdefault(limit, CgroupParent(point / path.relative_to(root), version))
    return found


def groups_of(process: int | str) -> dict[str, CgroupParent]:
    return places(_text(Path(f"/proc/{process}/cgroup")), _text(Path("/proc/self/mountinfo")))


def ceilings(limit: str, own: dict[str, CgroupParent]) -> list[int]:
    """What a process's group, and each group above it, allows of `memory` or `processes`."""
    if limit not in own:
        return []
    place = own[limit]
    name, _ = settings(limit, place.version, Resources())[0]
    return [
        number for directory in (place.directory, *place.directory.parents) for number in numbers_in(directory / name)
    ]


def numbers_in(path: Path) -> list[int]:
    """The numbers in a control file. There are none in one that is missing, or that says `max`."""
    return [int(word) for word in words_in(path) if word.isdigit()]


def words_in(path: Path) -> list[str]:
    return _text(path).split()


def settings(limit: str, version: int, resources: Resources) -> list[tuple[str, str]]:
    """The control files that set a limit, with their values, in order.

    Any but the first forbids swap, and is missing where swap is not counted.
    """
    if limit == "processes":
        return [("pids.max", str(resources.processes))]
    if limit == "memory":
        size = str(resources.memory)
        if version == 1:
            return [("memory.limit_in_bytes", size), ("memory.memsw.limit_in_bytes", size), ("memory.swappiness", "0")]
        return [("memory.max", size), ("memory.swap.max", "0")]
    quota = round((resources.cpus or 0) * _PERIOD)
    return [("cpu.cfs_quota_us", str(quota))] if version == 1 else [("cpu.max", f"{quota} {_PERIOD}")]


def breaches(limit: str, place: CgroupParent) -> int:
    """How often a group has hit its limit on `memory` or `processes`."""
    if limit == "processes":
        file = "pids.events"
        counter = "max"
    else:
        file = "memory.oom_control" if place.version == 1 else "memory.events"
        counter = "oom_kill"
    fields = words_in(place.directory / file)
    return int(dict(zip(fields[::2], fields[1::2], strict=True)).get(counter, 0))


class Cgroups:
    """One sandbox's groups: one for each limit under v1, and one for all under v2."""

    def __init__(self) -> None:
        self.places: dict[str, CgroupParent] = {}
        self._name = _PREFIX + uuid.uuid4().hex[:12]
        self._locks: dict[Path, int] = {}

    @property
    def join_files(self) -> list[Path]:
        """The files to which a process with one thread writes 0, to join the groups.

        Moving a whole process takes a lock of the whole machine's, and many milliseconds. v1 can move a thread without.
        """
        names = {1: "tasks", 2: "cgroup.procs"}
        return list(dict.fromkeys(place.directory / names[place.version] for place in self.places.values()))

    def add(self, limit: str, parent: CgroupParent, resources: Resources, *, may_swap: bool) -> None:
        directory = parent.directory / self._name
        if directory not in self._locks:
            _remove_abandoned(parent.directory)
            self._locks[directory] = _make_locked(directory)
        for index, (name, value) in enumerate(settings(limit, parent.version, resources)):
            if not index or (not may_swap and (directory / name).exists()):
                (directory / name).write_text(value)
        self.places[limit] = CgroupParent(directory, parent.version)

    def remove(self) -> None:
        locks = self._locks
        self._locks = {}
        for directory, lock in locks.items():
            # A group is busy until the last of its killed processes is gone.
            for _ in range(100):
                with contextlib.suppress(OSError):
                    _remove(directory)
                if not directory.exists():
                    break
                time.sleep(0.01)
            os.close(lock)


def _make_locked(directory: Path) -> int:
    """Create and lock a group, and return the descriptor that holds the lock.

    Between its making and its locking, another tackroom may take the group for abandoned and remove it. It is then made
    again. A lock on the parent would prevent that, but whoever held it could hold up every sandbox of the machine.
    """
    for _ in range(_ATTEMPTS):
        directory.mkdir(mode=0o755, exist_ok=True)
        with contextlib.suppress(FileNotFoundError, BlockingIOError):
            descriptor = _lock(directory)
            if directory.exists():
                return descriptor
            os.close(descriptor)
        time.sleep(0.002)
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))


def _lock(directory: Path) -> int:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        flock(descriptor, wait=False)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_abandoned(parent: Path) -> None:
    for directory in parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            descriptor = _lock(directory)
            try:
                _remove(directory)
            finally:
                os.close(descriptor)


def _remove(directory: Path) -> None:
    """Remove an empty group, and those that a tackroom which ran in it has made."""
    _remove_abandoned(directory)
    with contextlib.suppress(FileNotFoundError):
        (directory / LEAF).rmdir()
    directory.rmdir()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
