"""Finding the address of the container engine."""

import os
from collections.abc import Mapping
from pathlib import Path

from tackroom.core.errors import SandboxError
from tackroom.runtime.backends.container.backend import BackendError

_START = "Start Docker, or Podman's API with `systemctl --user start podman.socket` or `podman machine start`"


def usual_sockets(environment: Mapping[str, str]) -> list[Path]:
    """The paths where engines listen: Docker's before Podman's, and of each the user's before the machine's."""
    places = (
        ("HOME", ".docker/run/docker.sock"),
        ("HOME", ".docker/desktop/docker.sock"),
        ("HOME", ".colima/default/docker.sock"),
        ("HOME", ".orbstack/run/docker.sock"),
        ("HOME", ".rd/docker.sock"),
        ("XDG_RUNTIME_DIR", "docker.sock"),
        ("", "/var/run/docker.sock"),
        ("XDG_RUNTIME_DIR", "podman/podman.sock"),
        ("TMPDIR", "podman/podman-machine-default-api.sock"),
        ("HOME", ".local/share/containers/podman/machine/podman.sock"),
        ("", "/run/podman/podman.sock"),
    )
    return [Path(environment.get(base, ""), rest) for base, rest in places if not base or environment.get(base)]


def engine_address(named: str | None, usual: list[Path]) -> str:
    """The URL of the engine to use. `named` is DOCKER_HOST, and where it is set no other engine is ever tried."""
    if not named:
        found = next((path for path in usual if os.path.exists(path)), None)
        if found is None:
            raise BackendError("No container engine was found.", f"{_START}, or name one in DOCKER_HOST.")
        named = f"unix://{found}"
    scheme, _, place = named.partition("://")
    if scheme not in ("unix", "tcp", "http", "https") or not place:
        raise BackendError(
            f"DOCKER_HOST is '{named}', which tackroom cannot use.",
            "Give unix://PATH or tcp://HOST:PORT. For an engine behind SSH, forward its socket with `ssh -L`.",
        )
    if scheme == "unix" and os.path.exists(place) and not os.access(place, os.R_OK | os.W_OK):
        raise BackendError(
            f"You have no permission to use the container engine at {place}.",
            "Use a rootless engine, or join the socket's group (`sudo usermod -aG docker $USER`) and log in again.",
        )
    return named


def unreachable(address: str, cause: str) -> SandboxError:
    return BackendError(f"No container engine answers at {address}. ({cause})", f"{_START}, or correct DOCKER_HOST.")
