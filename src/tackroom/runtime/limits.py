"""Limits on the memory, processes and CPU of a sandbox that runs on this machine's kernel.

Each is enforced by the best means at hand: a control group of our own, one from the user's systemd, or an rlimit.
"""

import contextlib
import functools
import math
import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace

from tackroom.core.backend import Finding
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Resources
from tackroom.runtime import cgroups

# The launcher, the supervisor and a command's shell, which the user's number does not include.
_OWN_PROCESSES = 3
_LEAST = {"memory": 32 << 20, "processes": 1, "cpus": 0.01, "disk": 1 << 20}
_FIX = (
    "Run tackroom as root, or in a systemd login whose user manager is delegated that controller "
    "(`Delegate=cpu memory pids` for user@.service), or use `--sandbox docker`."
)
_JOIN = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
# systemd accepts a limit whose controller it does not have, so only the group's own files tell.
_SHOW_OWN = 'cd "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)" && grep -H "^[0-9]" memory.max pids.max cpu.max'


def amount(limit: str, value: float) -> str:
    if limit in ("memory", "disk"):
        return f"{value / (1 << 30):.4g} GiB" if value >= 1 << 30 else f"{value / (1 << 20):.4g} MiB"
    return f"{value:g}"


def require_sensible(resources: Resources) -> None:
    for limit, least in _LEAST.items():
        value = getattr(resources, limit)
        if value is not None and not least <= value < math.inf:
            raise SandboxError(
                f"No command could run with `{limit}` at {amount(limit, value)}. Set {amount(limit, least)} or more."
            )


class Limits:
    """`outer` goes before the launcher's command, and `inner` before the supervisor's. `release` undoes it all.

    `own_users` says that the sandbox has a user namespace, in which its processes are counted apart from the user's.
    """

    def __init__(self, resources: Resources, *, own_users: bool) -> None:
        self.outer: list[str] = []
        self.inner: list[str] = []
        self.enforced: tuple[Enforcement, ...] = ()
        self._groups = cgroups.Groups()
        self._scoped: list[str] = []
        self._releasing = threading.Lock()
        if wanted := [limit for limit in cgroups.CONTROLLERS if getattr(resources, limit) is not None]:
            padded = replace(resources, processes=resources.processes and resources.processes + _OWN_PROCESSES)
            try:
                means = self._arrange(wanted, padded, own_users)
            except BaseException:
                self.release()
                raise
            self.enforced = tuple(Enforcement(n, amount(n, getattr(resources, n)), means[n]) for n in wanted)

    def breaches(self, launcher: int) -> dict[str, int]:
        scope = cgroups.places_of(launcher) if self._scoped else {}
        places = self._groups.places | {limit: scope[limit] for limit in self._scoped if limit in scope}
        return {limit: cgroups.breaches(limit, place) for limit, place in places.items() if limit != "cpus"}

    def release(self) -> None:
        with self._releasing:
            self._groups.remove()

    def _arrange(self, wanted: list[str], resources: Resources, own_users: bool) -> dict[str, str]:
        means, own = {}, cgroups.places_of("self")
        for limit in wanted:
            if limit in own and cgroups.is_ours_to_divide(limit, own[limit]):
                try:
                    self._groups.add(limit, own[limit], resources)
                except OSError as error:
                    raise SandboxError(
                        f"The `{limit}` limit cannot be set in the control group {own[limit].folder}: "
                        f"{error.strerror}. Ask for no more than tackroom itself has, or remove the limit."
                    ) from None
                means[limit] = f"cgroup v{own[limit].version}"
        if means:
            self.outer = ["/bin/sh", "-c", _JOIN, "sh", *map(str, self._groups.folders), "--"]
        elif (scope := _scope_command()) and (delegated := [n for n in wanted if n in _delegated(scope)]):
            self._scoped = delegated
            self.outer = [*scope, *_properties(delegated, resources), "--", "/usr/bin/env", "-i"]
            means = dict.fromkeys(delegated, "cgroup v2, from systemd")
        options = []
        for limit in (limit for limit in wanted if limit not in means):
            option, means[limit] = _rlimit(limit, resources, own_users)
            options.append(option)
        if options:
            self.inner = [_bash(), "--norc", "-c", f'ulimit {" ".join(options)} && exec "$@"', "bash"]
        return means


def _bash() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else os.path.realpath(shutil.which("bash") or "/bin/bash")


def _rlimit(limit: str, resources: Resources, own_users: bool) -> tuple[str, str]:
    if limit == "memory" and resources.memory and sys.platform == "linux":
        return f"-d {resources.memory >> 10}", "rlimit, for each process alone"
    # The kernel exempts root, and before 5.14 it counts all of the user's processes on the machine.
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if limit == "processes" and own_users and os.getuid() and kernel >= (5, 14):
        return f"-u {resources.processes}", "rlimit"
    raise SandboxError(
        f"The `{limit}` limit cannot be enforced: tackroom may not make a control group with the "
        f"{cgroups.CONTROLLERS[limit]} controller here.\n{_FIX} Or remove the limit."
    )


def _scope_command() -> tuple[str, ...] | None:
    program, folder = shutil.which("systemd-run"), os.environ.get("XDG_RUNTIME_DIR")
    if not (program and folder):
        return None
    # Without `Delegate`, systemd would stop the whole scope when one process is killed for memory.
    options = ("--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes")
    return ("/usr/bin/env", f"XDG_RUNTIME_DIR={folder}", program, *options)


def _properties(limits: list[str], resources: Resources) -> list[str]:
    known = {
        "memory": (f"MemoryMax={resources.memory}", "MemorySwapMax=0"),
        "processes": (f"TasksMax={resources.processes}",),
        "cpus": (f"CPUQuota={round((resources.cpus or 0) * 100)}%",),
    }
    return [f"--property={setting}" for limit in limits for setting in known[limit]]


@functools.cache
def _delegated(scope: tuple[str, ...]) -> tuple[str, ...]:
    trial = _properties(list(cgroups.CONTROLLERS), Resources(1 << 30, 64, 1.0))
    try:
        command = [*scope, *trial, "--", "/bin/sh", "-s"]
        shown = subprocess.run(command, input=_SHOW_OWN, capture_output=True, text=True, env={}, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return tuple(limit for limit, controller in cgroups.CONTROLLERS.items() if f"{controller}.max:" in shown)


@contextlib.contextmanager
def limited(resources: Resources, *, own_users: bool) -> Iterator[Limits]:
    """Limits that are released if the launch fails."""
    limits = Limits(resources, own_users=own_users)
    try:
        yield limits
    except BaseException:
        limits.release()
        raise


def findings(*, own_users: bool) -> Iterator[Finding]:
    """A limit that cannot be enforced is no fault of the machine's until a manifest asks for it."""
    trials = {"memory": Resources(memory=1 << 30), "processes": Resources(processes=64), "cpus": Resources(cpus=0.1)}
    for limit, resources in trials.items():
        try:
            limits = Limits(resources, own_users=own_users)
        except SandboxError:
            yield Finding(f"{limit} limit", True, f"Cannot be enforced, so a run that sets it is refused. {_FIX}")
        else:
            limits.release()
            yield Finding(f"{limit} limit", True, f"Enforced by {limits.enforced[0].by}.")
    yield Finding("disk limit", True, "Enforced by the supervisor, which polls.")
