"""The default resource limits, which hold where the user has set none.

They are there to keep the host alive, and not to share it out, so each is a large part of what the machine has. Unlike
a limit that is set, a default that cannot be enforced is left out, and the sandbox starts.
"""

import os
from dataclasses import replace
from pathlib import Path

from tackroom.core.backend import Finding
from tackroom.core.grants import Resources
from tackroom.runtime.sandbox import cgroups

NAMES = ("memory", "processes", "cpus")

# Counting what a sandbox has written takes a walk over all its files. So by default only free space is watched, which
# is one system call. While a disk is into its reserve, a sandbox may hold no more than the allowance.
RESERVE_SHARE = 0.1
LARGEST_RESERVE = 10 << 30
ALLOWANCE = 256 << 20
DISK = f"{ALLOWANCE >> 20} MiB once the disk is nearly full"
DISK_FINDING = Finding("disk limit", True, f"In force: {DISK} (default). Enforced by the supervisor, which polls.")

_SHARE = 0.75
_LEAST_PROCESSES = 4096
_PROCESSES_PER_CPU = 256


def for_machine(memory: int, cpus: int) -> Resources:
    """The defaults on a machine of this size. Threads count as processes, and runtimes start some for each CPU."""
    whole_mebibytes = int(memory * _SHARE) >> 20 << 20
    return Resources(memory=whole_mebibytes or None, processes=max(_LEAST_PROCESSES, _PROCESSES_PER_CPU * cpus))


def for_this_machine() -> Resources:
    return for_machine(_physical_memory(), os.cpu_count() or 1)


def for_this_process() -> Resources:
    """This machine's defaults, lowered so that a sandbox cannot take all that tackroom itself is allowed."""
    places = cgroups.groups_of("self")
    memory = min([_physical_memory(), *cgroups.ceilings("memory", places)])
    defaults = for_machine(memory, os.cpu_count() or 1)
    allowed = cgroups.ceilings("processes", places)
    import resource

    if (own_limit := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0:
        allowed.append(own_limit)
    bounds = [int(count * _SHARE) for count in allowed]
    # All users of the machine share the kernel's tables.
    for setting in ("pid_max", "threads-max"):
        bounds += [count // 4 for count in cgroups.numbers_in(Path("/proc/sys/kernel", setting))]
    return replace(defaults, processes=min([defaults.processes or _LEAST_PROCESSES, *bounds]))


def filled(asked: Resources, defaults: Resources) -> Resources:
    """`asked`, with the default for each limit that it neither sets nor lifts."""
    unset = [name for name in NAMES if getattr(asked, name) is None and name not in asked.lifted]
    return replace(asked, **{name: getattr(defaults, name) for name in unset})


def _physical_memory() -> int:
    """In bytes, or 0 on Windows, where no sandbox starts."""
    if not hasattr(os, "sysconf"):
        return 0
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
