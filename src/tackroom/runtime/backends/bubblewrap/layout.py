"""The file system of a bubblewrap sandbox, built from an allow-list."""

import glob
import hashlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from tackroom.core.backend import SandboxSpec
from tackroom.core.egress import EGRESS_DIRECTORY
from tackroom.core.errors import SandboxError
from tackroom.core.frozen import frozen
from tackroom.runtime import safe_files
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.toolchains import SYSTEM, find_toolchains, within
from tackroom.runtime.workspace.denials import Denials, Patterns

HISTORY = "/run/tackroom/history"

_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "debian_version"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/tls/certs", "pki/ca-trust", "ca-certificates", "crypto-policies"),
    *("mime.types", "protocols", "services", "terminfo", "fonts", "java*", "python3*"),
)


@frozen
class _Mount:
    target: Path
    options: tuple[str | Path, ...]


def home_folder() -> Path:
    """The sandbox's home folder has the real one's path, where version managers look for themselves."""
    home = Path(os.path.normpath(os.path.expanduser("~")))
    return home if home.is_absolute() and home.name and home not in SYSTEM and home.is_dir() else Path("/home/agent")


def layout(spec: SandboxSpec) -> list[str]:
    """bubblewrap's options. No process of an earlier sandbox with this `state` may be alive."""
    home = home_folder()
    mounts.check_targets(spec, (*_TEMPORARY, home))
    remove_scratch(spec)
    wanted = [*_scratch_mounts(spec, home), *_host_mounts(spec, home), *_granted_mounts(spec), *_project_mounts(spec)]
    if filled := spec.home or _home_layer(spec):
        _refuse_links(filled, [mount.target.relative_to(home) for mount in wanted if within(mount.target, [home])])
    # A folder is mounted before those inside it. Of two with one target, the later one shows.
    wanted.sort(key=lambda mount: len(mount.target.parts))
    options = [str(word) for mount in wanted for word in (*mount.options, mount.target)]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/"]


def remove_scratch(spec: SandboxSpec) -> None:
    """Delete the temporary folders of a sandbox that has ended."""
    safe_files.remove(spec.state / "scratch")


def _empty(spec: SandboxSpec, target: Path) -> _Mount:
    """An empty, writable folder. It is on disk: files in memory would take the host's, and no kill would free them."""
    return _Mount(target, ("--bind", _own_folder(spec.state / "scratch", target)))


def _home_layer(spec: SandboxSpec) -> Path | None:
    return next((layer.source for layer in spec.layers if layer.target is None), None)


def _own_folder(parent: Path, name: str | Path) -> Path:
    folder = parent / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _overlay(target: Path, sources: list[Path], layer: Path) -> _Mount:
    """Of the sources, the last is on top."""
    for part in ("upper", "work"):
        (layer / part).mkdir(exist_ok=True)
    lower = (word for source in sources for word in ("--overlay-src", str(source)))
    return _Mount(target, (*lower, "--overlay", layer / "upper", layer / "work"))


def _scratch_mounts(spec: SandboxSpec, home: Path) -> Iterator[_Mount]:
    scratch = spec.state / "scratch"
    empty = [*_TEMPORARY, Path("/dev/shm"), *([Path(EGRESS_DIRECTORY)] if spec.door_ports is not None else ())]
    empty += [] if spec.home or _home_layer(spec) else [home]
    for folder in dict.fromkeys(empty):
        yield _empty(spec, folder)
    if spec.home:
        yield _Mount(home, ("--bind", spec.home))
    elif source := _home_layer(spec):
        yield _overlay(home, [source], _own_folder(scratch, "home"))


def _refuse_links(home: Path, mount_points: list[Path]) -> None:
    """bubblewrap would follow a link on the way to a mount point, while it still sees the host's files."""
    for point in mount_points:
        if link := next((path for path in (*reversed(point.parents), point) if (home / path).is_symlink()), None):
            raise SandboxError(f"A setup step made ~/{link} a link, and a folder is mounted there. Change the step.")


def _host_mounts(spec: SandboxSpec, home: Path) -> Iterator[_Mount]:
    etc = _write_etc(spec.state / "etc", home)
    for folder in SYSTEM:
        if folder.is_symlink():
            yield _Mount(folder, ("--symlink", folder.readlink()))
        elif folder.is_dir():
            yield _Mount(folder, ("--ro-bind", folder))
    yield _Mount(Path("/dev"), ("--dev",))
    yield _Mount(Path("/proc"), ("--proc",))
    # Started by root, the sandbox's user is the host's root, who may write the kernel's settings.
    yield _Mount(Path("/proc/sys"), ("--ro-bind", "/proc/sys"))
    for name in ("passwd", "group", "hosts", "nsswitch.conf"):
        yield _Mount(Path("/etc", name), ("--ro-bind", etc / name))
    for pattern in _ETC:
        yield from (_Mount(Path(path), ("--ro-bind-try", path)) for path in glob.glob(f"/etc/{pattern}"))

    toolchains = find_toolchains(spec, home)
    yield from (_Mount(folder, ("--ro-bind", folder)) for folder in toolchains.folders)
    for path in toolchains.masked:
        yield _empty(spec, path) if path.is_dir() else _Mount(path, ("--ro-bind", etc / "empty"))
    for folder in (*SYSTEM, *toolchains.folders):
        real = folder.resolve()
        for secret in (*spec.hidden, home.resolve()):
            if within(secret, [real]) and not within(secret, [spec.project]) and not folder.is_symlink():
                yield _empty(spec, folder / secret.relative_to(real))


def _granted_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    for mount in spec.grants.mounts:
        source = Path(mount.source).resolve()
        target = Path(os.path.normpath(mount.target))
        yield _Mount(target, ("--bind" if mount.writable else "--ro-bind", source))
        for inside in (secret.relative_to(source) for secret in spec.hidden if secret.is_relative_to(source)):
            yield _empty(spec, target / inside)
            # A mount point cannot be renamed, so the secret is still under its cover at the next start.
            for folder in inside.parents[:-1] if mount.writable else ():
                yield _Mount(target / folder, ("--bind", source / folder))


def _project_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    yield _Mount(spec.project, ("--bind", spec.files))
    if spec.history:
        yield _Mount(Path(HISTORY), ("--ro-bind", spec.history))
    hidden = Denials.of(spec.grants).hidden
    made = {layer.target: layer.source for layer in spec.layers if layer.target}
    # A setup step has its own copy of a dependency folder, if it has one at all.
    for name in dict.fromkeys((*(() if spec.home else spec.dependencies), *made)):
        source = made.get(name) or (spec.project / name).resolve()
        place = os.fsencode(name)
        mask = [] if name in made else _mask(source, place, hidden, spec.state / "scratch")
        if mask and not within(source, [spec.project]):
            # Where a dependency folder is a link, its target is shown too, as a toolchain.
            yield _Mount(source, ("--overlay-src", source, "--overlay-src", *mask, "--ro-overlay"))
        # bubblewrap would follow a link that the agent had left on the way to a mount point.
        if safe_files.make_mount_point(spec.files, name):
            layer = _own_folder(spec.state / "layers", made.get(name, name))
            yield _overlay(spec.project / name, [source, *mask], layer)
            hidden.purge(layer / "upper", place)


def _mask(source: Path, place: bytes, hidden: Patterns, scratch: Path) -> list[Path]:
    """A layer of whiteouts for the hidden files of a dependency folder, if it has any."""
    if not (paths := list(hidden.find(source, place))):
        return []
    folder = _own_folder(scratch, os.fsdecode(place) + "/mask")
    for path in paths:
        whiteout = folder / os.fsdecode(path)
        whiteout.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(whiteout, stat.S_IFCHR, 0)
    return [folder]


def _write_etc(folder: Path, home: Path) -> Path:
    user = "agent" if os.getuid() else "root"
    contents = {
        "passwd": f"{user}:x:{os.getuid()}:{os.getgid()}::{home}:/bin/bash\n",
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
