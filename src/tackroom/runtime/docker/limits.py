"""Holding an engine to what it was asked for."""

from collections.abc import Mapping
from typing import Any

from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.runtime.container.limits import CPU_PERIOD, confirmed

_FIX = (
    "Remove the limit, or use an engine that can: "
    "a rootless one needs cgroup v2 with that controller delegated, and gVisor cannot limit processes."
)


def in_force(
    grants: Grants, engine: str, seen: Mapping[str, Any], kept: Mapping[str, Any], defaults: Resources
) -> tuple[Enforcement, ...]:
    """`kept` is the engine's own record of the container's settings.

    It cannot vouch for processes: the host would count the runtime's threads, and not those of the sandbox.
    """
    vouched = {"memory": kept.get("Memory") or 0, "cpus": (kept.get("CpuQuota") or 0) / CPU_PERIOD}
    return confirmed(grants, engine, seen, vouched, _FIX, defaults)
