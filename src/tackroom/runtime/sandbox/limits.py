"""Limits on the memory, processes and CPU of a sandbox that runs on this machine's kernel.

Each is enforced by the best means at hand: a control group of our own, a scope from systemd, or an rlimit.
A limit that the user has set must be enforced. A default is left out where it cannot be.
"""

import contextlib
import math
import os
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace

from tackroom.core.backend import Finding
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Resources
from tackroom.runtime.sandbox import cgroups, default_limits, delegation, systemd_scope
from tackroom.runtime.sandbox.cgroups import CgroupParent

# The launcher, the supervisor and a command's shell, which the user's number does not include.
_OWN_PROCESSES = 3
_LEAST = {"memory": 32 << 20, "processes": 1, "cpus": 0.01, "disk": 1 << 20}
_TRIALS = {"memory": Resources(memory=1 << 30), "processes": Resources(processes=64), "cpus": Resources(cpus=0.1)}
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'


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
    sandbox has one, in which its processes are counted apart from the user's. `obstacles` has the cause and the fix
    for each limit that got no control group.
    """

    def __init__(self, resources: Resources, *, user_namespace: bool) -> None:
        self.outer: list[str] = []
        self.inner: list[str] = []
        self.enforced: tuple[Enforcement, ...] = ()
        self.obstacles: dict[str, str] = {}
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
        own = cgroups.groups_of("self")
        means = self._use_own_groups(wanted, resources, own) or self._use_systemd(wanted, resources, own)
        rest = [limit for limit in wanted if limit not in means]
        for limit in rest:
            self.obstacles.setdefault(limit, delegation.obstacle(cgroups.CONTROLLERS[limit], own.get(limit)))
        return means | self._use_rlimits(rest, resources, user_namespace)

    def _use_own_groups(self, wanted: list[str], resources: Resources, own: dict[str, CgroupParent]) -> dict[str, str]:
        means = {}
        for limit in wanted:
            parent = delegation.parent_for(cgroups.CONTROLLERS[limit], own[limit]) if limit in own else None
            if parent is None:
                continue
            try:
                # A small machine may need its swap for a large build, so a default leaves that alone.
                self._groups.add(limit, parent, resources, may_swap=self._is_default(limit))
            except OSError as error:
                if self._is_default(limit):
                    self.obstacles[limit] = f"No group can be made in {parent.directory}: {error.strerror}."
                    continue
                raise SandboxError(
                    f"The `{limit}` limit cannot be set in the control group {parent.directory}: "
                    f"{error.strerror}. Ask for no more than tackroom itself has, or remove the limit."
                ) from None
            means[limit] = f"cgroup v{parent.version}"
        if means:
            self.outer = ["/bin/sh", "-c", _JOIN, "sh", *map(str, self._groups.join_files), "--"]
        return means

    def _use_systemd(self, wanted: list[str], resources: Resources, own: dict[str, CgroupParent]) -> dict[str, str]:
        wanted = [limit for limit in wanted if limit in own and _is_systemds(limit, own[limit])]
        if not wanted:
            return {}
        group = own[wanted[0]].directory
        try:
            scopes = systemd_scope.scopes_for(group)
        except systemd_scope.NoScope as error:
            # A group that is delegated should have needed no scope, so what is wrong with it is the cause.
            if delegation.delegated_group(group) is None:
                self.obstacles |= dict.fromkeys(wanted, str(error))
            return {}
        for limit in wanted:
            if limit in scopes.limits:
                self._scoped.append(limit)
            else:
                self.obstacles[limit] = systemd_scope.missing_controller(cgroups.CONTROLLERS[limit])
        if self._scoped:
            self.outer = scopes.prefix(self._scoped, resources, may_swap=self._is_default("memory"))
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
                    f"The `{limit}` limit cannot be enforced: it takes a control group.\n"
                    f"{self.obstacles[limit]} Or remove the limit."
                )
        if options:
            self.inner = [_bash(), "--norc", "-c", f'ulimit {" ".join(options)} && exec "$@"', "bash"]
        return means


def _is_systemds(limit: str, own: CgroupParent) -> bool:
    """Whether systemd manages this group, and has the limit's controller to give."""
    if own.version == 1 or delegation.unit_of(own.directory) is None:
        return False
    return cgroups.CONTROLLERS[limit] in delegation.controllers(delegation.lineage(own.directory)[-1])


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
    defaults = ResourceLimiter(Resources(), user_namespace=user_namespace)
    defaults.release()
    for limit, resources in _TRIALS.items():
        default = _enforcement_of(limit, defaults)
        if default:
            detail = f"In force: {default.value}. Enforced by {default.by}."
        else:
            detail = _without_default(limit, resources, user_namespace)
        yield Finding(f"{limit} limit", True, detail)
    yield default_limits.DISK_FINDING


def _without_default(limit: str, resources: Resources, user_namespace: bool) -> str:
    try:
        limiter = ResourceLimiter(resources, user_namespace=user_namespace)
    except SandboxError as error:
        return f"No default is in force, and a run that sets one is refused. {' '.join(str(error).splitlines())}"
    limiter.release()
    when_set = _enforcement_of(limit, limiter)
    assert when_set
    if limit in limiter.obstacles:
        return (
            f"No default is in force, since that takes a control group. {limiter.obstacles[limit]} "
            f"One that you set is enforced by {when_set.by}."
        )
    return f"There is no default. Enforced by {when_set.by} when it is set."


def _enforcement_of(limit: str, limiter: ResourceLimiter) -> Enforcement | None:
    return next((each for each in limiter.enforced if each.name == limit), None)
