"""The bubblewrap backend: new namespaces of every kind, over a file system that is built from an allow-list."""

import asyncio
import glob
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tackroom.core.backend import Connection, Finding, SandboxSpec
from tackroom.core.door import DOOR_FOLDER
from tackroom.core.errors import SandboxError
from tackroom.runtime import diagnosis, tree
from tackroom.runtime.diagnosis import Machine
from tackroom.runtime.environment import command_environment, own_python
from tackroom.runtime.process import launch
from tackroom.runtime.toolchains import SYSTEM, find_toolchains, within

_HISTORY = "/run/tackroom/history"

# With the supervisor as process 1, nothing inside can signal it, and no other process there holds its pipe.
_ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL", "--hostname", "sandbox"),
)
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "debian_version"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates", "crypto-policies"),
    *("mime.types", "protocols", "services", "terminfo", "fonts", "java*", "python3*"),
)


@dataclass(frozen=True, slots=True)
class _Mount:
    target: Path
    options: tuple[str | Path, ...]


class Bubblewrap:
    name = "bwrap"
    shows_host = True

    def root(self, spec: SandboxSpec) -> str:
        # A virtual environment's scripts and editable installs name the checkout by its path.
        return str(spec.project)

    def history(self, spec: SandboxSpec) -> str:
        return _HISTORY

    async def start(self, spec: SandboxSpec, arguments: Sequence[str]) -> Connection:
        program = _program()
        if isinstance(program, Finding):
            raise SandboxError(diagnosis.as_error(program))

        def explain(said: str) -> str:
            return diagnosis.as_error(diagnosis.explain(said, program, Machine.here()))

        try:
            command = await asyncio.to_thread(_command, program, spec)
            return await launch([*command, *arguments], command_environment(spec, self.root(spec), _home()), explain)
        except OSError as error:
            raise SandboxError(explain(str(error))) from None

    async def diagnose(self) -> tuple[Finding, ...]:
        return await asyncio.to_thread(lambda: tuple(_findings()))


def _program() -> str | Finding:
    named = os.environ.get("TACKROOM_BWRAP")
    found = shutil.which(named or "bwrap")
    return os.path.realpath(found) if found else diagnosis.missing(named, Machine.here())


def _home() -> Path:
    """The empty home folder has the real one's path, where version managers look for themselves."""
    home = Path(os.path.normpath(os.path.expanduser("~")))
    return home if home.is_absolute() and home.name and home not in SYSTEM and home.is_dir() else Path("/home/agent")


def _command(program: str, spec: SandboxSpec) -> list[str]:
    # A folder is mounted before those inside it. Of two with one target, the later one shows.
    mounts = sorted([*_host_mounts(spec), *_project_mounts(spec)], key=lambda mount: len(mount.target.parts))
    options = [str(word) for mount in mounts for word in (*mount.options, mount.target)]
    # An interpreter that lives in the checkout is not in the clone.
    python = "/usr/bin/python3" if within(own_python(), (spec.project, *spec.hidden)) else str(own_python())
    return [program, *_ISOLATION, *options, "--remount-ro", "/", "--chdir", "/", "--", python]


def _host_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    home, etc = _home(), _write_etc(spec.state / "etc")
    for folder in SYSTEM:
        if folder.is_symlink():
            yield _Mount(folder, ("--symlink", folder.readlink()))
        elif folder.is_dir():
            yield _Mount(folder, ("--ro-bind", folder))
    yield _Mount(Path("/dev"), ("--dev",))
    yield _Mount(Path("/proc"), ("--proc",))
    # Started by root, the sandbox's user is the host's root, who may write the kernel's settings.
    yield _Mount(Path("/proc/sys"), ("--ro-bind", "/proc/sys"))
    for folder in dict.fromkeys((Path("/tmp"), Path("/var/tmp"), home)):
        yield _Mount(folder, ("--tmpfs",))
    for name in ("passwd", "group", "hosts", "nsswitch.conf"):
        yield _Mount(Path("/etc", name), ("--ro-bind", etc / name))
    for pattern in _ETC:
        yield from (_Mount(Path(path), ("--ro-bind-try", path)) for path in glob.glob(f"/etc/{pattern}"))

    toolchains = find_toolchains(spec, home)
    yield from (_Mount(folder, ("--ro-bind", folder)) for folder in toolchains.folders)
    for path in toolchains.masked:
        yield _Mount(path, ("--tmpfs",) if path.is_dir() else ("--ro-bind", etc / "empty"))
    for folder in (*SYSTEM, *toolchains.folders):
        real = folder.resolve()
        for secret in (*spec.hidden, home.resolve()):
            if within(secret, [real]) and not within(secret, [spec.project]) and not folder.is_symlink():
                yield _Mount(folder / secret.relative_to(real), ("--tmpfs",))


def _project_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    yield _Mount(spec.project, ("--bind", spec.files))
    if spec.door_ports is not None:
        yield _Mount(Path(DOOR_FOLDER), ("--tmpfs",))
    if spec.history:
        yield _Mount(Path(_HISTORY), ("--ro-bind", spec.history))
    for name in spec.dependencies:
        # bubblewrap would follow a link that the agent had left on the way to a mount point.
        if tree.make_mount_point(spec.files, name):
            layer = spec.state / "layers" / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
            for part in ("upper", "work"):
                (layer / part).mkdir(parents=True, exist_ok=True)
            source = (spec.project / name).resolve()
            yield _Mount(spec.project / name, ("--overlay-src", source, "--overlay", layer / "upper", layer / "work"))


def _write_etc(folder: Path) -> Path:
    user = "agent" if os.getuid() else "root"
    contents = {
        "passwd": f"{user}:x:{os.getuid()}:{os.getgid()}::{_home()}:/bin/bash\n",
        "group": f"{user}:x:{os.getgid()}:\n",
        "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "empty": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).write_bytes(os.fsencode(text))
    return folder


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
            ("sandbox", (), "A sandbox starts, with no network and no home folder."),
            ("overlays", (".venv",), "Dependency folders can be shown copy-on-write."),
        ):
            spec = SandboxSpec(trial / "project", trial / "files", trial / "state", dependencies)
            ran, said = _attempt([*_command(program, spec), "-I", "-S", "-c", "import ctypes"])
            if not ran:
                cause = diagnosis.explain(said, program, Machine.here())
                yield Finding(name, False, cause.detail, cause.fix)
                return
            yield Finding(name, True, detail)
    finally:
        tree.remove(trial)


def _attempt(command: list[str]) -> tuple[bool, str]:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace").strip()
