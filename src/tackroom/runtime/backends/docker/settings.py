"""The settings that a container is created with."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from tackroom.core.backend import SandboxSpec
from tackroom.core.frozen import frozen
from tackroom.core.grants import Mount, Resources
from tackroom.runtime.backends.container.backend import IN_MEMORY, PATH, VOLUME, BackendError
from tackroom.runtime.backends.container.limits import CPU_PERIOD, OWN_PROCESSES
from tackroom.runtime.sandbox import default_limits, seccomp

LABEL = "tackroom.created"

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
# Podman may put the host's subscription keys in /run/secrets, unless something is mounted there.
_IN_MEMORY = (*IN_MEMORY, "/run/secrets")
_RESERVED = (VOLUME, "/run/tackroom", "/proc", "/sys", "/dev")
_PROXIES = [f"{kind}_proxy" for kind in ("http", "https", "ftp", "all", "no")]


@frozen
class ContainerImage:
    """An image that the engine has."""

    name: str
    id: str
    architecture: str
    user: str
    variables: Mapping[str, str]

    @property
    def seccomp(self) -> bytes:
        """The seccomp filter for its processor. It is empty for one that there is no filter for."""
        return seccomp.program(_MACHINES.get(self.architecture, "")) or b""


def container_settings(
    spec: SandboxSpec,
    image: ContainerImage,
    user: str,
    command: Sequence[str],
    socket: Path | None,
    defaults: Resources,
) -> dict[str, Any]:
    """The body of the request that creates a container.

    `socket` is the engine's, and None for an engine on another computer.
    """
    # Podman hands its own proxy variables to a container that does not set them.
    blank = dict.fromkeys([*_PROXIES, *map(str.upper, _PROXIES)], "")
    low_port = any(port < 1024 for port in spec.door_ports or ())
    return {
        "Image": image.id,
        "Entrypoint": ["python3"],
        "Cmd": list(command),
        "User": user,
        "Env": [f"{name}={value}" for name, value in {"PATH": PATH, **image.variables, **blank}.items()],
        "WorkingDir": "/",
        "Hostname": "sandbox",
        "Labels": {LABEL: str(int(time.time()))},
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGKILL",
        "Volumes": {VOLUME: {}},
        # The supervisor ends with its input, which ends with our connection, however this process dies.
        **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout", "AttachStderr"), True),
        "Tty": False,
        "HostConfig": {
            "AutoRemove": True,
            "NetworkMode": "none",
            # This is a setting of the container's own network, which holds nothing but loopback.
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"} if low_port else {},
            "IpcMode": "private",
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Init": False,
            # What a command installed into the image would be in no layer, and so be missing at the next start.
            "ReadonlyRootfs": True,
            "Tmpfs": dict.fromkeys(_IN_MEMORY, "rw,exec,nosuid,nodev,mode=1777"),
            # A log would store all that crosses the pipe.
            "LogConfig": {"Type": "none"},
            "Mounts": [_bind(mount, spec.hidden, socket) for mount in spec.grants.mounts],
            "Runtime": spec.grants.oci_runtime or "",
            **_limits(spec.grants.resources, defaults),
        },
    }


def _limits(asked: Resources, defaults: Resources) -> dict[str, int]:
    resources = default_limits.filled(asked, defaults)
    limits: dict[str, int] = {}
    if resources.memory is not None:
        limits |= {"Memory": resources.memory}
    # A small machine may need its swap for a large build, so a default leaves that to the engine.
    if asked.memory is not None:
        limits |= {"MemorySwap": asked.memory}
    # Podman has a default of its own.
    if "processes" in asked.lifted:
        limits |= {"PidsLimit": -1}
    if resources.processes is not None:
        limits |= {"PidsLimit": resources.processes + OWN_PROCESSES}
    if resources.cpus is not None:
        limits |= {"CpuPeriod": CPU_PERIOD, "CpuQuota": round(resources.cpus * CPU_PERIOD)}
    return limits


def _bind(mount: Mount, hidden: Iterable[Path], socket: Path | None) -> dict[str, Any]:
    source = Path(mount.source).resolve()
    target = PurePosixPath("/", mount.target.lstrip("/"))
    for secret in hidden:
        if _overlap(source, secret.resolve()):
            raise BackendError(
                f"The mount {mount.source} would show {secret}, which holds tackroom's own records.",
                "Mount a narrower directory, or move TACKROOM_HOME.",
            )
    if ".." in target.parts or any(_overlap(target, PurePosixPath(place)) for place in _RESERVED):
        raise BackendError(
            f"Nothing can be mounted at {mount.target} in a container.",
            f"Choose a target outside {', '.join(_RESERVED)}.",
        )
    # Podman joins a mount's fields with commas, so one in a path would be read as another option.
    if set(',"\n') & set(f"{source}{target}"):
        raise BackendError(f"The mount {mount.source} has a comma, a quote or a newline in a path.", "Rename it.")
    if socket and socket.resolve().is_relative_to(source):
        raise BackendError(
            f"The mount {mount.source} holds the engine's socket, by which a command could leave the sandbox.",
            "Mount a narrower directory.",
        )
    # Podman would make it.
    if socket and not source.exists():
        raise BackendError(f"The mount {mount.source} does not exist.", "Make it, or correct its path.")
    # A file system that is mounted below the source would not be read-only with it.
    options = {} if mount.writable else {"ReadOnly": True, "BindOptions": {"NonRecursive": True}}
    return {"Type": "bind", "Source": str(source), "Target": str(target), **options}


def _overlap(one: PurePosixPath | Path, other: PurePosixPath | Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)
