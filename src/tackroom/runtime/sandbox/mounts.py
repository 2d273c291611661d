"""A sandbox's mounts: checking that the granted ones are safe to make, and those inside the project."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

from tackroom.core.backend import SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.grants import CacheMount, Grants, Mount
from tackroom.runtime import safe_files
from tackroom.runtime.sandbox.toolchains import SYSTEM
from tackroom.runtime.workspace.denials import Denials

_RESERVED = (*SYSTEM, *map(Path, ("/etc", "/proc", "/sys", "/dev", "/run/tackroom")))


def read_only(grants: Grants) -> Grants:
    return replace(grants, mounts=tuple(replace(mount, writable=False) for mount in grants.mounts))


def overlaid_directories(spec: SandboxSpec) -> tuple[str, ...]:
    """The project's directories that are shown copy-on-write."""
    # A setup step has its own copy of a dependency directory, if it has one at all.
    dependencies = () if spec.home else spec.dependencies
    return tuple(dict.fromkeys((*dependencies, *(layer.target for layer in spec.layers if layer.target))))


def make_mount_points(spec: SandboxSpec) -> None:
    """Make those directories in a layer that is being edited. Later, a whiteout could be in their place."""
    if spec.overlay:
        for name in overlaid_directories(spec):
            safe_files.make_mount_point(spec.files, name)


def check_sources(spec: SandboxSpec) -> None:
    """Raise `SandboxError` if a mount's source is missing or unsafe. The rules are the same on every backend."""
    for mount in spec.grants.mounts:
        if not os.path.isabs(mount.source) or not os.path.exists(mount.source):
            raise _refused(mount, "there is nothing at that absolute path", "Create it, or correct the path")
        source = Path(mount.source).resolve()
        if not isinstance(mount, CacheMount) and any(source.is_relative_to(secret) for secret in spec.hidden):
            raise _refused(mount, "it is part of TACKROOM_HOME, which no sandbox may see", "Mount another directory")
        if _opens_a_denied_path(source, mount.writable, spec):
            cause = "it would open a path of the project that a `read` or `edit` rule denies"
            raise _refused(mount, cause, "Mount a narrower directory")
    for outer, inner in itertools.permutations(spec.grants.mounts, 2):
        top = Path(outer.source).resolve()
        path = Path(inner.source)
        # The agent could put a link in its place, to be followed at the next start.
        if outer.writable and any(directory.resolve().is_relative_to(top) for directory in path.parents):
            raise _refused(inner, f"it lies inside the writable mount {outer.source}", "Keep one of the two")


def check_targets(spec: SandboxSpec, scratch: tuple[Path, ...]) -> None:
    """Raise `SandboxError` if a mount's target collides. It may lie inside a `scratch` directory, and not cover one."""
    targets = [Path("/" + os.path.normpath(mount.target).lstrip("/")) for mount in spec.grants.mounts]
    for index, (mount, target) in enumerate(zip(spec.grants.mounts, targets, strict=True)):
        fix = "Give it a target of its own, such as /mnt/data"
        if not os.path.isabs(mount.target) or os.path.normpath(mount.target).startswith("//"):
            raise _refused(mount, "its target is not an absolute path", fix)
        if _overlap(target, spec.project):
            raise _refused(mount, f"its target collides with the project at {spec.project}", fix)
        system = [path for path in _RESERVED if _overlap(target, path)]
        system += [path for path in scratch if path.is_relative_to(target)]
        if system:
            raise _refused(mount, f"its target collides with the sandbox's own {system[0]}", fix)
        if any(_overlap(target, other) for other in targets[:index]):
            raise _refused(mount, "its target collides with that of another mount", fix)


def _opens_a_denied_path(source: Path, writable: bool, spec: SandboxSpec) -> bool:
    denials = Denials.of(spec.grants)
    denied = denials.frozen if writable else denials.hidden
    if not denied or not _overlap(source, spec.project):
        return False
    if spec.project.is_relative_to(source) or source.is_relative_to(spec.project / ".git"):
        return True
    place = os.fsencode(source.relative_to(spec.project))
    if not source.is_dir():
        return denied.match(place)
    return denials.frozen.reach_into(place) if writable else any(denials.hidden.find(source, place))


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _refused(mount: Mount, cause: str, fix: str) -> SandboxError:
    return SandboxError(f"{mount.source} cannot be mounted at {mount.target}: {cause}. {fix}.")
