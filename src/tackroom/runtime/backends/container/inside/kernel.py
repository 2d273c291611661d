"""What the kernel says of this container. An engine may take a setting and then ignore it; these files do not."""

from __future__ import annotations

import os

_V1_UNLIMITED = 1 << 60
# gVisor gives this as the date on which its kernel was built.
_GVISOR = "Sun Jan 10 15:06:54 PST 2016"


def _fields(*paths: str) -> list[str]:
    """The fields of the first of these files that can be read. cgroup v2 and v1 name them differently."""
    for path in paths:
        try:
            with open(f"/sys/fs/cgroup/{path}") as file:
                return file.read().split()
        except OSError:
            continue
    return []


def _number(fields: list[str], at: int = 0) -> int | None:
    if len(fields) <= at or not fields[at].isdigit():
        return None
    number = int(fields[at])
    return number if number < _V1_UNLIMITED else None


def limits() -> dict[str, float | None]:
    cpu = _fields("cpu.max") or _fields("cpu/cpu.cfs_quota_us") + _fields("cpu/cpu.cfs_period_us")
    quota = _number(cpu)
    period = _number(cpu, 1)
    return {
        "memory": _number(_fields("memory.max", "memory/memory.limit_in_bytes")),
        "processes": _number(_fields("pids.max", "pids/pids.max")),
        "cpus": quota / period if quota and period else None,
    }


def breaches() -> dict[str, int]:
    counters = {
        "memory": (_fields("memory.events", "memory/memory.oom_control"), "oom_kill"),
        "processes": (_fields("pids.events", "pids/pids.events"), "max"),
    }
    return {name: int(fields[fields.index(key) + 1]) for name, (fields, key) in counters.items() if key in fields}


def is_gvisor() -> bool:
    return _GVISOR in os.uname().version or "gvisor" in os.uname().release


def guards() -> dict[str, bool]:
    with open("/proc/self/status") as file:
        status = {line.partition(":")[0]: line.partition(":")[2].strip() for line in file}
    return {"seccomp": status.get("Seccomp") == "2", "capabilities": int(status["CapEff"], 16) != 0}
