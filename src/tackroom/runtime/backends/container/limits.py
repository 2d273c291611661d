"""Holding whatever made a container to what it was asked for."""

from collections.abc import Mapping
from typing import Any

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.runtime.sandbox import default_limits
from tackroom.runtime.sandbox.limits import enforcement

CPU_PERIOD = 100_000
# The supervisor, the file sync agent and a command's shell, which the user's number does not include.
OWN_PROCESSES = 3

_MARGINS = {"memory": 0, "processes": OWN_PROCESSES, "cpus": 1 / CPU_PERIOD}
_NO_DEFAULTS = Resources()


def confirmed(
    grants: Grants,
    engine: str,
    seen: Mapping[str, Any],
    vouched: Mapping[str, float],
    fix: str,
    defaults: Resources = _NO_DEFAULTS,
) -> tuple[Enforcement, ...]:
    """`seen` is what the container's kernel says, `vouched` the engine's word, and `fix` the advice if a limit fails.

    A runtime with a kernel of its own does not show the host's cgroup, so there the engine's word is taken. Of
    `defaults`, those that the kernel does not hold are left out.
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
    held = default_limits.filled(grants.resources, defaults)
    for name, margin in _MARGINS.items():
        asked = getattr(held, name)
        actual = seen.get(name)
        if asked is None:
            continue
        if actual is None and grants.oci_runtime:
            actual = vouched.get(name)
        if isinstance(actual, int | float) and 0 < actual <= asked + margin:
            found.append(enforcement(name, held, grants.resources, engine))
        elif getattr(grants.resources, name) is not None:
            raise SandboxError(f"{engine} does not enforce the `{name}` limit here.\n{fix}")
    found.append(Enforcement("capabilities", "none", engine))
    if seen.get("seccomp") is True:
        found.append(Enforcement("seccomp", "on", engine))
    if seen.get("nesting") is False:
        found.append(Enforcement("user namespaces", "off", "seccomp"))
    if grants.oci_runtime:
        found.append(Enforcement("runtime", grants.oci_runtime, engine))
    return tuple(found)
