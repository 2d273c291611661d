"""Limits on the memory, processes and CPU of a sandbox that runs on this machine's kernel.

Each is enforced by the best means at hand: a control group of our own, one from the user's systemd, or an rlimit.
A limit that the user has set must be enforced. A default is left out where it cannot be.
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
from tackroom.runtime.sandbox import cgroups, default_limits

# The launcher, the supervisor and a command's shell, which the user's number does not include.
_OWN_PROCESSES = 3
_LEAST = {"memory": 32 << 20, "processes": 1, "cpus": 0.01, "disk": 1 << 20}
_FIX = (
    "Run tackroom as root, or in a systemd login whose user manager is delegated that controller "
    "(`Delegate=cpu memory pids` for user@.service), or use `--sandbox docker`."
)
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'
# systemd accepts a limit whose controller it does not have, so only the group's own files tell.
_SHOW_OWN = 'cd "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)" && grep -H "^[0-9]" memory.max pids.max cpu.max'


def amount(limit: str, value: float) -> str:
    """A limit's value as it is shown to the user."""
    if limit in ("memory", "disk"):
        return f"{value / (1 << 30):.4g} GiB" if value >= 1 << 30 else f"{value / (1 << 20):.4g} MiB"
    return f"{value:g}"


def enforcement(limit: str, effective: Resources, asked: Resources, means: str) -> Enforcement:
    """Describe a limit that is in force. `effective` is `asked` with its defaults filled in."""
    value = amount(limit, getattr(effective, limit))
    if getattr(asked, limit) is None:
        value += " (default)"
    return Enforcement(limit, value, means)


def require_sensible(resources: Resources) -> None:
    for limit, least in _LEAST.items():
        value = getattr(resources, limit)
        if value is not None and not least <= value < math.inf:
            raise SandboxError(
                f"No command could run with `{limit}` at {amount(limit, value)}. Set {amount(limit, least)} or more."
            )


class ResourceLimiter:
    """Sets up the limits of one sandbox. `release` undoes it all.

    `outer` goes before the launcher's command, and `inner` before the supervisor's. `user_namespace` says that the
    sandbox has one, in which its processes are counted apart from the user's.
    """

    def __init__(self, resources: Resources, *, user_namespace: bool) -> None:
        self.outer: list[str] = []
        self.inner: list[str] = []
        self.enforced: tuple[Enforcement, ...] = ()
        self._asked = resources
        self._groups = cgroups.Cgroups()
        self._scoped: list[str] = []
        self._releasing = threading.Lock()
        effective = default_limits.filled(resources, default_limits.for_this_process())
        wanted = [limit for limit in cgroups.CONTROLLERS if getattr(effective, limit) is not None]
        padded = effective
        if effective.processes:
            padded = replace(effective, processes=effective.processes + _OWN_PROCESSES)
        try:
            means = self._arrange(wanted, padded, user_namespace)
        except BaseException:
            self.release()
            raise
        self.enforced = tuple(
            enforcement(limit, effective, resources, means[limit]) for limit in wanted if limit in means
        )

    def breaches(self, launcher: int) -> dict[str, int]:
        scope = cgroups.groups_of(launcher) if self._scoped else {}
        places = self._groups.places | {limit: scope[limit] for limit in self._scoped if limit in scope}
        return {limit: cgroups.breaches(limit, place) for limit, place in places.items() if limit != "cpus"}

    def release(self) -> None:
        with self._releasing:
            self._groups.remove()

    def _is_default(self, limit: str) -> bool:
        return getattr(self._asked, limit) is None

    def _arrange(self, wanted: list[str], resources: Resources, user_namespace: bool) -> dict[str, str]:
        """Set the limits up, and return the means by which each is enforced."""
        means = self._use_own_groups(wanted, resources) or self._use_systemd(wanted, resources)
        return means | self._use_rlimits([limit for limit in wanted if limit not in means], resources, user_namespace)

    def _use_own_groups(self, wanted: list[str], resources: Resources) -> dict[str, str]:
        means = {}
        own = cgroups.groups_of("self")
        for limit in wanted:
            if limit not in own or not cgroups.can_create_child(limit, own[limit]):
                continue
            try:
                # A small machine may need its swap for a large build, so a default leaves that alone.
                self._groups.add(limit, own[limit], resources, may_swap=self._is_default(limit))
            except OSError as error:
                if self._is_default(limit):
                    continue
                raise SandboxError(
                    f"The `{limit}` limit cannot be set in the control group {own[limit].directory}: "
                    f"{error.strerror}. Ask for no more than tackroom itself has, or remove the limit."
                ) from None
            means[limit] = f"cgroup v{own[limit].version}"
        if means:
            self.outer = ["/bin/sh", "-c", _JOIN, "sh", *map(str, self._groups.join_files), "--"]
        return means

    def _use_systemd(self, wanted: list[str], resources: Resources) -> dict[str, str]:
        scope = _scope_command()
        if scope is None:
            return {}
        self._scoped = [limit for limit in wanted if limit in _delegated(scope)]
        if self._scoped:
            properties = _properties(self._scoped, resources, may_swap=self._is_default("memory"))
            self.outer = [*scope, *properties, "--", "/usr/bin/env", "-i"]
        return dict.fromkeys(self._scoped, "cgroup v2, from systemd")

    def _use_rlimits(self, wanted: list[str], resources: Resources, user_namespace: bool) -> dict[str, str]:
        means = {}
        options = []
        for limit in wanted:
            # The rlimit counts memory that is only reserved, and a sanitizer reserves terabytes. So it is no default.
            if limit == "memory" and self._is_default(limit):
                continue
            if found := _rlimit(limit, resources, user_namespace):
                option, means[limit] = found
                options.append(option)
            elif not self._is_default(limit):
                raise SandboxError(
                    f"The `{limit}` limit cannot be enforced: tackroom may not make a control group with the "
                    f"{cgroups.CONTROLLERS[limit]} controller here.\n{_FIX} Or remove the limit."
                )
        if options:
            self.inner = [_bash(), "--norc", "-c", f'ulimit {" ".join(options)} && exec "$@"', "bash"]
        return means


def _bash() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else os.path.realpath(shutil.which("bash") or "/bin/bash")


def _rlimit(limit: str, resources: Resources, user_namespace: bool) -> tuple[str, str] | None:
    if limit == "memory" and resources.memory and sys.platform == "linux":
        return f"-d {resources.memory >> 10}", "rlimit, for each process alone"
    # The kernel exempts root, and before 5.14 it counts all of the user's processes on the machine.
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if limit == "processes" and user_namespace and os.getuid() and kernel >= (5, 14):
        return f"-u {resources.processes}", "rlimit"
    return None


def _scope_command() -> tuple[str, ...] | None:
    program = shutil.which("systemd-run")
    directory = os.environ.get("XDG_RUNTIME_DIR")
    if not (program and directory):
        return None
    # Without `Delegate`, systemd would stop the whole scope when one process is killed for memory.
    options = ("--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes")
    return ("/usr/bin/env", f"XDG_RUNTIME_DIR={directory}", program, *options)


def _properties(limits: list[str], resources: Resources, *, may_swap: bool = False) -> list[str]:
    swap = () if may_swap else ("MemorySwapMax=0",)
    known = {
        "memory": (f"MemoryMax={resources.memory}", *swap),
        "processes": (f"TasksMax={resources.processes}",),
        "cpus": (f"CPUQuota={round((resources.cpus or 0) * 100)}%",),
    }
    return [f"--property={setting}" for limit in limits for setting in known[limit]]


@functools.cache
def _delegated(scope: tuple[str, ...]) -> tuple[str, ...]:
    """The limits that the user's systemd can enforce, found by trying them."""
    trial = _properties(list(cgroups.CONTROLLERS), Resources(1 << 30, 64, 1.0))
    try:
        command = [*scope, *trial, "--", "/bin/sh", "-s"]
        shown = subprocess.run(command, input=_SHOW_OWN, capture_output=True, text=True, env={}, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return tuple(limit for limit, controller in cgroups.CONTROLLERS.items() if f"{controller}.max:" in shown)


@contextlib.contextmanager
def limited(resources: Resources, *, user_namespace: bool) -> Iterator[ResourceLimiter]:
    """Yield a `ResourceLimiter`, which is released if the block fails."""
    limits = ResourceLimiter(resources, user_namespace=user_namespace)
    try:
        yield limits
    except BaseException:
        limits.release()
        raise


def findings(*, user_namespace: bool) -> Iterator[Finding]:
    """Report for `doctor` how each limit is enforced.

    One that cannot be enforced is no fault of the machine's until a manifest asks for it.
    """
    by_default = _try(Resources(), user_namespace)
    trials = {"memory": Resources(memory=1 << 30), "processes": Resources(processes=64), "cpus": Resources(cpus=0.1)}
    for limit, resources in trials.items():
        default = by_default.get(limit)
        when_set = _try(resources, user_namespace).get(limit)
        if default:
            detail = f"In force: {default.value}. Enforced by {default.by}."
        elif when_set is None:
            detail = f"No default is in force. It cannot be enforced, so a run that sets it is refused. {_FIX}"
        elif limit == "cpus":
            detail = f"There is no default. Enforced by {when_set.by} when it is set."
        else:
            detail = f"No default is in force, since that takes a control group. {_FIX} "
            detail += f"One that you set is enforced by {when_set.by}."
        yield Finding(f"{limit} limit", True, detail)
    yield default_limits.DISK_FINDING


def _try(resources: Resources, user_namespace: bool) -> dict[str, Enforcement]:
    try:
        limits = ResourceLimiter(resources, user_namespace=user_namespace)
    except SandboxError:
        return {}
    limits.release()
    return {each.name: each for each in limits.enforced}
