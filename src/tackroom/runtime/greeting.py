"""What a supervisor is told when it starts."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.door import DOOR_FOLDER, Door
from tackroom.runtime import default_limits


def greeting(
    backend: SandboxBackend, spec: SandboxSpec, given: Mapping[str, str], ignore: str, door: Door | None
) -> dict[str, Any]:
    """`given` are the backend's variables."""
    resources = spec.grants.resources
    return {
        "op": "hello",
        "root": backend.root(spec),
        "environment": {**given, **spec.grants.env, **(door.environment if door else {})},
        "ignore": ignore,
        "ports": spec.door_ports or (),
        # A mount may hold a larger file that the agent is meant to add to.
        "largest_file": None if any(mount.writable for mount in spec.grants.mounts) else resources.disk,
        "disk": None if "disk" in resources.lifted else _disk(backend, spec, given),
    }


def _disk(backend: SandboxBackend, spec: SandboxSpec, given: Mapping[str, str]) -> dict[str, Any]:
    # A backend that names a temporary folder shares the usual ones with others.
    temporary = [given["TMPDIR"]] if "TMPDIR" in given else ["/tmp", "/var/tmp", "/dev/shm", DOOR_FOLDER]
    return {
        "limit": spec.grants.resources.disk,
        "reserve_share": default_limits.RESERVE_SHARE,
        "largest_reserve": default_limits.LARGEST_RESERVE,
        "allowance": default_limits.ALLOWANCE,
        "places": list(dict.fromkeys([backend.root(spec), given.get("HOME", "/tmp"), *temporary])),
        "foreign": [os.path.normpath(mount.target) for mount in spec.grants.mounts],
        "since": _first_start(spec) if backend.shows_host else None,
    }


def _first_start(spec: SandboxSpec) -> float:
    """Kept in a file's date, so that a restart does not forgive what was written before it."""
    mark = spec.state / f"began-{hashlib.sha256(repr(spec.layers).encode()).hexdigest()[:16]}"
    if not mark.exists():
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    return mark.stat().st_mtime
