"""The bubblewrap backend: new namespaces of every kind, over a file system that is built from an allow-list."""

import asyncio
import contextlib
import functools
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Enforcement
from tackroom.runtime import safe_files
from tackroom.runtime.backends.bubblewrap import diagnosis
from tackroom.runtime.backends.bubblewrap.diagnosis import HostFacts
from tackroom.runtime.backends.bubblewrap.etc import sandbox_user
from tackroom.runtime.backends.bubblewrap.layout import HISTORY, PROGRAMS, home_directory, layout, remove_scratch
from tackroom.runtime.sandbox import limits, mounts, seccomp
from tackroom.runtime.sandbox.environment import command_environment, own_python
from tackroom.runtime.sandbox.process import launch
from tackroom.runtime.sandbox.toolchains import within
from tackroom.runtime.toolchains.public import PublicConfig
from tackroom.runtime.toolchains.settings import public_settings

# With the supervisor as process 1, nothing inside can signal it, and no other process there holds its pipe.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL", "--hostname", "sandbox"),
)
_OPEN_LOW_PORTS = 'echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start; exec "$@"'


@frozen
class _Hardening:
    """The seccomp filter, or what takes its place: bubblewrap's options, the descriptors they name, and what holds."""

    options: tuple[str, ...] = ()
    descriptors: tuple[int, ...] = ()
    enforced: tuple[Enforcement, ...] = ()


class Bubblewrap:
    """The `SandboxBackend` that runs commands in Linux namespaces on this machine."""

    name = "bwrap"
    shows_host = True

    def root(self, spec: SandboxSpec) -> str:
        # A virtual environment's scripts and editable installs name the checkout by its path.
        return str(spec.project)

    def history(self, spec: SandboxSpec) -> str:
        return HISTORY

    @property
    def user(self) -> tuple[int, int]:
        return sandbox_user()

    def can_overlay(self, directory: Path) -> bool:
        from tackroom.runtime.backends.bubblewrap.overlay_trial import overlays_work

        program = _program()
        return isinstance(program, str) and overlays_work(program, directory)

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        program = _program()
        if isinstance(program, Finding):
            raise SandboxError(diagnosis.as_error(program))

        def explain(output: str) -> str:
            return diagnosis.as_error(diagnosis.explain(output, program, HostFacts.here()))

        try:
            settings = await asyncio.to_thread(public_settings, spec.project, home_directory())
            files = await asyncio.to_thread(layout, spec, settings)
            with _hardening(program) as guards, limits.limited(spec.grants.resources, user_namespace=True) as limiter:
                command = [
                    *limiter.outer,
                    *_command(program, spec, [*guards.options, *files], limiter.inner),
                    *arguments,
                ]
                programs = [PROGRAMS] if spec.overlay or mounts.overlaid_directories(spec) else []
                for_mount = [spec.overlay.socket_for_mount()] if spec.overlay else []
                environment = command_environment(spec, self.root(spec), home_directory(), settings, programs)
                return await launch(
                    command,
                    environment,
                    explain,
                    limits=limiter,
                    guards=guards.enforced,
                    inherited=(*guards.descriptors, *for_mount),
                    clean_up=functools.partial(remove_scratch, spec),
                )
        except OSError as error:
            raise SandboxError(explain(str(error))) from None

    async def diagnose(self) -> tuple[Finding, ...]:
        return await asyncio.to_thread(lambda: tuple(_findings()))


def _program() -> str | Finding:
    """The path of `bwrap`, or the finding that it is missing."""
    named = os.environ.get("TACKROOM_BWRAP")
    found = shutil.which(named or "bwrap")
    return os.path.realpath(found) if found else diagnosis.missing(named, HostFacts.here())


@contextlib.contextmanager
def _hardening(program: str) -> Iterator[_Hardening]:
    if rules := seccomp.program(os.uname().machine):
        source, sink = os.pipe()
        os.write(sink, rules)
        os.close(sink)
        enforced = Enforcement("seccomp", "on", "bwrap"), Enforcement("user namespaces", "off", "seccomp")
        try:
            yield _Hardening(("--seccomp", str(source)), (source,), enforced)
        finally:
            os.close(source)
    elif _can_disable_user_namespaces(program):
        yield _Hardening(("--disable-userns",), (), (Enforcement("user namespaces", "off", "bwrap"),))
    else:
        yield _Hardening()


@functools.cache
def _can_disable_user_namespaces(program: str) -> bool:
    return _attempt([program, "--unshare-user", "--disable-userns", "--ro-bind", "/", "/", "/bin/sh", "-c", ":"])[0]


def _command(program: str, spec: SandboxSpec, options: Sequence[str], inner: Sequence[str] = ()) -> list[str]:
    # An interpreter that lives in the checkout is not in the clone.
    python = "/usr/bin/python3" if within(own_python(), (spec.project, *spec.hidden)) else str(own_python())
    uid, gid = sandbox_user()
    user = ("--uid", str(uid), "--gid", str(gid))
    return [*_with_own_network(program, spec), *_ISOLATION, *user, *options, "--chdir", "/", "--", *inner, python]


def _with_own_network(program: str, spec: SandboxSpec) -> list[str]:
    if all(port >= 1024 for port in spec.door_ports or ()):
        return [program, "--unshare-net"]
    # Only the owner of a network namespace can open its low ports, and the sandbox must own nothing. So an outer
    # bubblewrap makes the namespace and changes that one setting of it, and the sandbox starts inside.
    outer = ("--unshare-user", "--unshare-net", "--uid", "0", "--gid", "0", "--cap-add", "ALL", "--die-with-parent")
    opening = ("--dev-bind", "/", "/", "--", "/bin/sh", "-c", _OPEN_LOW_PORTS, "sh")
    return [program, *outer, *opening, program]


def _findings() -> Iterator[Finding]:
    program = _program()
    if isinstance(program, Finding):
        yield program
        return
    ran, version = _attempt([program, "--version"])
    if not ran:
        yield Finding("bubblewrap", False, f"{program} does not run. ({version})", "Install bubblewrap again.")
        return
    yield Finding("bubblewrap", True, f"{version} at {program}")
    # The trial is made where workspaces will be, since not every file system can hold an overlay.
    store = os.environ.get("TACKROOM_HOME", "")
    trial = Path(tempfile.mkdtemp(dir=store if os.access(store, os.W_OK) else None)).resolve()
    try:
        for name in ("project/.venv", "files"):
            (trial / name).mkdir(parents=True)
        for name, dependencies, detail in (
            ("sandbox", (), "A sandbox starts, with no network and no home directory."),
            ("overlays", (".venv",), "Dependency directories can be shown copy-on-write."),
        ):
            spec = SandboxSpec(trial / "project", trial / "files", trial / "state", dependencies)
            with _hardening(program) as guards:
                command = _command(program, spec, [*guards.options, *layout(spec, PublicConfig())])
                ran, output = _attempt([*command, "-I", "-S", "-c", "import ctypes"], guards.descriptors)
            if not ran:
                cause = diagnosis.explain(output, program, HostFacts.here())
                yield Finding(name, False, cause.detail, cause.fix)
                return
            yield Finding(name, True, detail)
    finally:
        safe_files.remove(trial)
    if seccomp.program(os.uname().machine):
        yield Finding("seccomp", True, "Dangerous system calls and new user namespaces are refused.")
    else:
        nesting = "refused" if guards.enforced else "allowed"
        yield Finding("seccomp", True, f"There is no filter for {os.uname().machine}. User namespaces are {nesting}.")
    yield from limits.findings(user_namespace=True)


def _attempt(command: list[str], inherited: Sequence[int] = ()) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=30, pass_fds=inherited
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace").strip()
