"""A transient systemd scope for each sandbox, for a tackroom whose own cgroup v2 group is not delegated to it.

Root asks the system's manager, and any other user their own. systemd removes a scope when its last process ends.
"""

import functools
import os
import shutil
import subprocess
from itertools import takewhile
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.grants import Resources
from tackroom.runtime.sandbox import cgroups, delegation

# Without `Delegate`, systemd would stop the whole scope when one process is killed for memory.
_OPTIONS = ("--scope", "--quiet", "--collect", "--description=tackroom sandbox", "--property=Delegate=yes")
# From version 258, systemd would replace `$NAME` in the command. Before 254, it does not know this option.
_VERBATIM = "--expand-environment=no"
# systemd accepts a limit whose controller it does not have, so only the group's own files tell.
_SHOW_OWN = """
while IFS=: read -r id _ path; do [ "$id" = 0 ] && cd "/sys/fs/cgroup$path"; done < /proc/self/cgroup
for file in memory.max pids.max cpu.max; do read -r value < $file && echo "$file:$value"; done 2>/dev/null
exit 0
"""
_TRIAL = Resources(memory=1 << 30, processes=64, cpus=1.0)
_TRIAL_SECONDS = 10


class NoScope(Exception):
    """systemd cannot give a sandbox a scope. The message says why, and how to mend it."""


@frozen
class Scopes:
    """The command that starts a scope, and the limits that one enforces."""

    command: tuple[str, ...]
    limits: tuple[str, ...]

    def prefix(self, limits: list[str], resources: Resources, *, may_swap: bool) -> list[str]:
        """What goes before a command, to run it under these limits with an empty environment."""
        return [*self.command, *_properties(limits, resources, may_swap=may_swap), "--", "/usr/bin/env", "-i"]


def scopes_for(own: Path) -> Scopes:
    """The scopes that a process in the v2 group `own` can have. Raises `NoScope`."""
    return _try(command_for(own, os.geteuid()))


def command_for(own: Path, user: int) -> tuple[str, ...]:
    """The `systemd-run` command for a scope that is as near to `own` as this user's manager can put it."""
    groups = delegation.lineage(own)
    unit = delegation.unit_of(own) or own
    delegate = f"If {unit.name} is tackroom's own, give it `Delegate=yes`."
    manager = groups[-1]
    prefix = []
    options = list(_OPTIONS)
    if user != 0:
        manager = manager / f"user.slice/user-{user}.slice/user@{user}.service"
        runtime = _runtime_directory(user, is_logged_in=manager.parent in groups)
        if runtime is None:
            login = (
                "log in as this user, not through su or sudo, or run `loginctl enable-linger` and set XDG_RUNTIME_DIR"
            )
            cause = f"systemd does not delegate {unit.name}, and this user has no systemd manager to ask."
            if unit.suffix == ".service":
                raise NoScope(f"{cause} {delegate} Otherwise {login}.")
            raise NoScope(f"{cause} To get one, {login}.")
        prefix = ["/usr/bin/env", f"XDG_RUNTIME_DIR={runtime}"]
        options.append("--user")
    destination = manager
    if manager in groups:
        slices = list(takewhile(lambda name: name.endswith(".slice"), own.relative_to(manager).parts))
        destination = manager.joinpath(*slices)
        options += [f"--slice={name}" for name in slices[-1:]]
    for group in groups:
        if not destination.is_relative_to(group) and delegation.has_limit(group, delegation.LIMIT_FILES):
            raise NoScope(
                f"{group.name} has a limit on memory, CPU or I/O, which a sandbox in a scope of its own would escape. "
                f"{delegate}"
            )
    program = shutil.which("systemd-run") or shutil.which("systemd-run", path=os.defpath)
    if program is None:
        raise NoScope(f"systemd does not delegate {unit.name}, and systemd-run is not installed. {delegate}")
    return (*prefix, program, *options)


def missing_controller(controller: str) -> str:
    """Why a scope does not enforce a limit."""
    if os.geteuid() == 0:
        return f"systemd gives a scope no {controller} controller. Remove it from `DisableControllers=` of the slice."
    return (
        f"This user's systemd manager is not delegated the {controller} controller. "
        "Have root set `Delegate=cpu memory pids` with `systemctl edit user@.service`, and log in again."
    )


def _runtime_directory(user: int, *, is_logged_in: bool) -> str | None:
    """Where the user's manager listens. After `su`, the variable may still name another user's."""
    candidates = [os.environ.get("XDG_RUNTIME_DIR", "")]
    # A service must not come to depend on a manager that ends when its user logs out.
    if is_logged_in:
        candidates.append(f"/run/user/{user}")
    for directory in filter(None, candidates):
        if os.path.exists(f"{directory}/systemd/private") and os.stat(directory).st_uid == user:
            return directory
    return None


def _properties(limits: list[str], resources: Resources, *, may_swap: bool) -> list[str]:
    # A scope has a default limit on processes, which must not hold where the user has lifted ours.
    settings = {"TasksMax": "infinity"}
    if "processes" in limits:
        settings["TasksMax"] = str(resources.processes)
    if "memory" in limits:
        settings["MemoryMax"] = str(resources.memory)
        if not may_swap:
            settings["MemorySwapMax"] = "0"
    if "cpus" in limits:
        settings["CPUQuota"] = f"{round((resources.cpus or 0) * 100)}%"
    return [f"--property={name}={value}" for name, value in settings.items()]


@functools.cache
def _try(command: tuple[str, ...]) -> Scopes:
    """Start one scope, to see which limits hold in it. A failure may pass, so it is not remembered."""
    properties = _properties(list(cgroups.CONTROLLERS), _TRIAL, may_swap=True)
    for variant in ((*command, _VERBATIM), command):
        try:
            trial = [*variant, *properties, "--", "/bin/sh", "-s"]
            done = subprocess.run(
                trial, input=_SHOW_OWN, capture_output=True, text=True, env={}, timeout=_TRIAL_SECONDS
            )
        except OSError as error:
            output = str(error)
            break
        except subprocess.TimeoutExpired:
            output = f"no answer in {_TRIAL_SECONDS} seconds"
            break
        if done.returncode == 0:
            held = [line.partition(".")[0] for line in done.stdout.splitlines() if ":max" not in line]
            return Scopes(variant, tuple(limit for limit, name in cgroups.CONTROLLERS.items() if name in held))
        output = done.stderr.strip()
    raise NoScope(
        f"systemd-run could not start a scope ({output}). Mend that, or run tackroom in a unit with `Delegate=yes`."
    )
