"""Verifying that a container has the limits and the isolation that were asked for."""

from collections.abc import Mapping
from typing import Any

from tackroom.core.grants import Enforcement, Grants, Resources
from tackroom.runtime.backends.container.backend import BackendError
from tackroom.runtime.sandbox import default_limits
from tackroom.runtime.sandbox.limits import enforcement

CPU_PERIOD = 100_000
# The supervisor, the file sync agent and a command's shell, which the user's number does not include.
OWN_PROCESSES = 3

_MARGINS = {"memory": 0, "processes": OWN_PROCESSES, "cpus": 1 / CPU_PERIOD}
_NO_DEFAULTS = Resources()


def verify_enforcement(
    grants: Grants,
    engine: str,
    *,
    observed: Mapping[str, Any],
    reported: Mapping[str, float],
    fix: str,
    defaults: Resources = _NO_DEFAULTS,
) -> tuple[Enforcement, ...]:
    """Return what is in force in a container. Raises `SandboxError` if something that was asked for is not.

    `observed` is what the container's kernel says, `reported` what the engine says, and `fix` the advice if a limit
    fails.

    A runtime with a kernel of its own does not show the host's cgroup, so there the engine's word is taken. Of
    `defaults`, those that the kernel does not hold are left out.
    """
    if observed.get("capabilities") is not False:
        raise BackendError(f"{engine} left the container with capabilities.", "Remove the setting that adds them.")
    if observed.get("reaps") is False:
        raise BackendError(
            "The container's kernel has no subreapers, so a timeout could not end all that a command started.",
            "Use a newer gVisor, or an image for the engine's own processor.",
        )
    if observed.get("gvisor") is True and not all(mount.writable for mount in grants.mounts):
        raise BackendError(
            "Under gVisor, a command could empty the files of a read-only mount.",
            "Put those files in the image, or remove `oci_runtime`.",
        )
    found = []
    effective = default_limits.filled(grants.resources, defaults)
    for name, margin in _MARGINS.items():
        asked = getattr(effective, name)
        actual = observed.get(name)
        if asked is None:
            continue
        if actual is None and grants.oci_runtime:
            actual = reported.get(name)
        if isinstance(actual, int | float) and 0 < actual <= asked + margin:
            found.append(enforcement(name, effective, grants.resources, engine))
        elif getattr(grants.resources, name) is not None:
            raise BackendError(f"{engine} does not enforce the `{name}` limit here.", f"{fix}")
    found.append(Enforcement("capabilities", "none", engine))
    if observed.get("seccomp") is True:
        found.append(Enforcement("seccomp", "on", engine))
    if observed.get("nesting") is False:
        found.append(Enforcement("user namespaces", "off", "seccomp"))
    if grants.oci_runtime:
        found.append(Enforcement("runtime", grants.oci_runtime, engine))
    return tuple(found)
