"""Holding an engine to what it was asked for."""

from collections.abc import Mapping
from typing import Any

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants
from tackroom.runtime.docker.settings import CPU_PERIOD, OWN_PROCESSES
from tackroom.runtime.limits import amount

_MARGINS = {"memory": 0, "processes": OWN_PROCESSES, "cpus": 1 / CPU_PERIOD}
_SETTINGS = {"memory": ("Memory", 1), "cpus": ("CpuQuota", CPU_PERIOD)}


def in_force(grants: Grants, engine: str, seen: Mapping[str, Any], kept: Mapping[str, Any]) -> tuple[Enforcement, ...]:
    """`seen` is what the container's kernel says, and `kept` the engine's own record of its settings.

    A runtime with a kernel of its own does not show the host's cgroup, so there the engine's word is taken for memory
    and cpus. It is not for processes: the host would count the runtime's threads, and not those of the sandbox.
    """
    if seen.get("capabilities") is not False:
        raise SandboxError(f"{engine} left the container with capabilities.\nRemove the setting that adds them.")
    if seen.get("reaps") is False:
        raise SandboxError(
            "The container's kernel has no subreapers, so a timeout could not end all that a command started.\n"
            "Use a newer gVisor, or an image for the engine's own processor."
        )
    if seen.get("gvisor") is True and not all(mount.writable for mount in grants.mounts):
        raise SandboxError(
            "Under gVisor, a command could empty the files of a read-only mount.\n"
            "Put those files in the image, or remove `oci_runtime`."
        )
    found = []
    for name, margin in _MARGINS.items():
        asked, actual = getattr(grants.resources, name), seen.get(name)
        if asked is None:
            continue
        if actual is None and grants.oci_runtime and name in _SETTINGS:
            actual = (kept.get(_SETTINGS[name][0]) or 0) / _SETTINGS[name][1]
        if not isinstance(actual, int | float) or not 0 < actual <= asked + margin:
            raise SandboxError(
                f"{engine} does not enforce the `{name}` limit here.\nRemove the limit, or use an engine that can: "
                "a rootless one needs cgroup v2 with that controller delegated, and gVisor cannot limit processes."
            )
        found.append(Enforcement(name, amount(name, asked), engine))
    found.append(Enforcement("capabilities", "none", engine))
    if seen.get("seccomp") is True:
        found.append(Enforcement("seccomp", "on", engine))
    if seen.get("nesting") is False:
        found.append(Enforcement("user namespaces", "off", "seccomp"))
    if grants.oci_runtime:
        found.append(Enforcement("runtime", grants.oci_runtime, engine))
    return tuple(found)
