"""Which control group tackroom may make groups in, and why there is none.

Under cgroup v2, a group can limit its children only while it holds no process itself. So the processes of tackroom's
group first move into a leaf, and the sandboxes' groups lie beside that. This changes the group for all who are in it,
so it is done only in one that was delegated: by systemd, by a change of owner, or as a container's own.
"""

import contextlib
import errno
import os
import subprocess
from pathlib import Path

from tackroom.runtime.sandbox import cgroups
from tackroom.runtime.sandbox.cgroups import CgroupParent

# A sandbox never leaves a group that has one of these. `pids.max` is not one, since systemd sets it for every unit.
LIMIT_FILES = ("memory.max", "memory.high", "memory.swap.max", "cpu.max", "cpuset.cpus", "cpuset.mems", "io.max")
_UNIT_SUFFIXES = (".service", ".scope", ".slice")
_ATTEMPTS = 20


def parent_for(controller: str, own: CgroupParent) -> CgroupParent | None:
    """The group whose children can be limited with this controller, which is enabled there if it was not."""
    if own.version == 1:
        return own if os.access(own.directory, os.W_OK) else None
    # Only the machine's root group can both hold processes and limit children. What it enables is left as it is.
    if _is_enabled(controller, own.directory) and os.access(own.directory, os.W_OK):
        return own
    group = delegated_group(own.directory)
    if group is None or not os.access(group, os.W_OK) or controller not in controllers(group):
        return None
    try:
        if not _is_enabled(controller, group):
            _move_processes_to_leaf(group)
            (group / "cgroup.subtree_control").write_text(f"+{controller}")
    except OSError:
        return None
    return CgroupParent(group, 2)


def delegated_group(own: Path) -> Path | None:
    """The v2 group that a process in `own` may divide."""
    if own.name == cgroups.LEAF:
        own = own.parent
    groups = lineage(own)
    for group in groups:
        is_container_root = group == groups[-1] and (group / "cgroup.type").exists()
        if is_container_root or _is_marked(group) or _was_handed_over(group) or _is_delegated_user_unit(group):
            # `DelegateSubgroup=` starts a service in a leaf already. But sandboxes stay under a child that has limits.
            if group == own.parent and not has_limit(own, (*LIMIT_FILES, "pids.max")):
                return group
            return own
        if group.suffix in _UNIT_SUFFIXES:
            break
    return None


def lineage(group: Path) -> list[Path]:
    """A v2 group and those above it that this process can see, nearest first."""
    return [each for each in (group, *group.parents) if (each / "cgroup.controllers").exists()]


def unit_of(group: Path) -> Path | None:
    """The group of the systemd unit that holds this group."""
    return next((each for each in lineage(group) if each.suffix in _UNIT_SUFFIXES), None)


def controllers(group: Path) -> list[str]:
    return cgroups.words_in(group / "cgroup.controllers")


def has_limit(group: Path, files: tuple[str, ...]) -> bool:
    return any(cgroups.words_in(group / name)[:1] not in ([], ["max"]) for name in files)


def obstacle(controller: str, own: CgroupParent | None) -> str:
    """Why `parent_for` finds no group, and what would give it one."""
    if own is None:
        return f"No control groups with the {controller} controller are mounted here. Use `--sandbox docker`."
    unit = unit_of(own.directory)
    if _is_read_only(own.directory):
        if unit and unit.suffix == ".service":
            return f"Control groups are read-only in {unit.name}. Give it `ProtectControlGroups=no` and `Delegate=yes`."
        return (
            "Control groups are read-only here, as in most containers. Limit the container as a whole, "
            "or use `--sandbox docker` or `kubernetes`."
        )
    if own.version == 1:
        return _not_writable(own.directory)
    root = (lineage(own.directory) or [own.directory])[-1]
    if controller not in controllers(root):
        return (
            f"{root} has no {controller} controller. Enable it on the kernel's command line, "
            "or in a container, have it delegated to the engine."
        )
    group = delegated_group(own.directory)
    if group is None and unit:
        return f"systemd does not delegate {unit.name}. If that unit is tackroom's own, give it `Delegate=yes`."
    if group is None:
        return (
            f"The control group {own.directory} is not delegated to tackroom, and systemd does not manage it. "
            "Start tackroom in a group that its user owns, or use `--sandbox docker`."
        )
    if not os.access(group, os.W_OK):
        return _not_writable(group)
    if controller not in controllers(group):
        cause = f"The control group {group} is not given the {controller} controller."
        # A user's unit can have no more than the user's manager, which is a unit too.
        lacking = [
            each.name
            for each in lineage(group)
            if each.suffix in (".service", ".scope") and controller not in controllers(each)
        ]
        if lacking:
            return f"{cause} Add it to `Delegate=` of {lacking[-1]}."
        return f"{cause} Enable it in {group.parent}/cgroup.subtree_control."
    return f"The control group {group} holds processes that tackroom may not move. Start it in a group of its own."


def _not_writable(group: Path) -> str:
    if os.geteuid() == 0:
        return f"The control group {group} belongs to a user outside this container. Limit the container as a whole."
    return (
        f"This user may not write to the control group {group}. "
        "Have root make this user its owner, or run tackroom as root, or use `--sandbox docker`."
    )


def _is_enabled(controller: str, group: Path) -> bool:
    return controller in cgroups.words_in(group / "cgroup.subtree_control")


def _is_read_only(group: Path) -> bool:
    try:
        return bool(os.statvfs(group).f_flag & os.ST_RDONLY)
    except OSError:
        return False


def _is_marked(group: Path) -> bool:
    """Whether systemd has marked a unit's group as delegated. Before version 251, only root can read the mark."""
    for name in ("user.delegate", "trusted.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(group, name) == b"1"
    return False


def _was_handed_over(group: Path) -> bool:
    """Whether a group is this user's below another's. A user's systemd owns all its groups, delegated or not."""
    user = os.geteuid()
    return user != 0 and group.stat().st_uid == user and group.parent.stat().st_uid != user


def _is_delegated_user_unit(group: Path) -> bool:
    """A user's systemd marks no group, so it has to be asked.

    That takes a process, and is worth it only for a unit with limits. Beside any other, a sandbox can have a scope.
    """
    user = os.geteuid()
    is_user_unit = f"user@{user}.service" in group.parent.parts and group.suffix in (".service", ".scope")
    if not (is_user_unit and has_limit(group, LIMIT_FILES)):
        return False
    if (group / cgroups.LEAF).exists():
        return True
    command = ["systemctl", "--user", "show", "--property=Delegate", "--", group.name]
    environment = {"XDG_RUNTIME_DIR": f"/run/user/{user}"}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() == b"Delegate=yes"


def _move_processes_to_leaf(group: Path) -> None:
    leaf = group / cgroups.LEAF
    # A process that has not moved yet may start another.
    for _ in range(_ATTEMPTS):
        processes = cgroups.words_in(group / "cgroup.procs")
        if not processes:
            return
        leaf.mkdir(mode=0o755, exist_ok=True)
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                (leaf / "cgroup.procs").write_text(process)
    raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
