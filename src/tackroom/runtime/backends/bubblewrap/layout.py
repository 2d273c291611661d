"""The file system of a bubblewrap sandbox, built from an allow-list."""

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
from tackroom.runtime.backends.bubblewrap import git_mv, rm
from tackroom.runtime.backends.bubblewrap.etc import etc_files, own_file
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.toolchains import SYSTEM, find_toolchains, within
from tackroom.runtime.toolchains.cargo import cargo_home, locked_clones
from tackroom.runtime.toolchains.local_sources import local_sources
from tackroom.runtime.toolchains.public import PublicConfig, directory_in
from tackroom.runtime.toolchains.settings import write_settings
from tackroom.runtime.toolchains.uv_records import redate_editable_installs
from tackroom.runtime.workspace.denials import Denials, Patterns

HISTORY = "/run/tackroom/history"
# The wrappers that make `rm` and `git` work on overlays.
PROGRAMS = Path("/run/tackroom/bin")

_TEMPORARY = (Path("/tmp"), Path("/var/tmp"))


@frozen
class _Mount:
    """One mount: its target, and the options of bubblewrap's that go before that."""

    target: Path
    options: tuple[str | Path, ...]


def home_directory() -> Path:
    """The path of the sandbox's home directory. It is the real one's, where version managers look for themselves."""
    home = Path(os.path.normpath(os.path.expanduser("~")))
    return home if home.is_absolute() and home.name and home not in SYSTEM and home.is_dir() else Path("/home/agent")


def layout(spec: SandboxSpec, settings: PublicConfig) -> list[str]:
    """bubblewrap's options for the file system. No process of an earlier sandbox with this `state` may be alive."""
    home = home_directory()
    mounts.check_targets(spec, (*_TEMPORARY, home))
    remove_scratch(spec)
    if not _home_layer(spec):
        write_settings(settings, spec.home or _own_directory(spec.state / "scratch", home))
    wanted = [
        *_scratch_mounts(spec, home),
        *_host_mounts(spec, home, settings),
        *_download_mounts(spec, home),
        *_granted_mounts(spec),
        *_project_mounts(spec),
    ]
    if filled := spec.home or _home_layer(spec):
        _refuse_links(filled, [mount.target.relative_to(home) for mount in wanted if within(mount.target, [home])])
    # A directory is mounted before those inside it. Of two with one target, the later one shows.
    wanted.sort(key=lambda mount: len(mount.target.parts))
    options = [str(word) for mount in wanted for word in (*mount.options, mount.target)]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/"]


def remove_scratch(spec: SandboxSpec) -> None:
    """Delete the temporary directories of a sandbox that has ended."""
    safe_files.remove(spec.state / "scratch")


def _empty(spec: SandboxSpec, target: Path) -> _Mount:
    """An empty, writable directory.

    It is on disk: files in memory would take the host's, and no kill would free them.
    """
    return _Mount(target, ("--bind", _own_directory(spec.state / "scratch", target)))


def _home_layer(spec: SandboxSpec) -> Path | None:
    return next((layer.source for layer in spec.layers if layer.target is None), None)


def _own_directory(parent: Path, name: str | Path) -> Path:
    directory = parent / hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def _overlay(target: Path, sources: list[Path], layer: Path) -> _Mount:
    """An overlay mount whose writes go to `layer`. Of the sources, the last is on top."""
    for part in ("upper", "work"):
        (layer / part).mkdir(exist_ok=True)
    lower = (word for source in sources for word in ("--overlay-src", str(source)))
    return _Mount(target, (*lower, "--overlay", layer / "upper", layer / "work"))


def _scratch_mounts(spec: SandboxSpec, home: Path) -> Iterator[_Mount]:
    scratch = spec.state / "scratch"
    empty = [*_TEMPORARY, Path("/dev/shm")]
    if spec.door_ports is not None:
        empty.append(Path(EGRESS_DIRECTORY))
    if not spec.home and not _home_layer(spec):
        empty.append(home)
    for directory in dict.fromkeys(empty):
        yield _empty(spec, directory)
    if spec.home:
        yield _Mount(home, ("--bind", spec.home))
    elif source := _home_layer(spec):
        yield _overlay(home, [source], _own_directory(scratch, "home"))


def _refuse_links(home: Path, mount_points: list[Path]) -> None:
    """Raise `SandboxError` for a link on the way to a mount point.

    bubblewrap would follow it, while it still sees the host's files.
    """
    for point in mount_points:
        if link := next((path for path in (*reversed(point.parents), point) if (home / path).is_symlink()), None):
            raise SandboxError(f"A setup step made ~/{link} a link, and a directory is mounted there. Change the step.")


def _host_mounts(spec: SandboxSpec, home: Path, settings: PublicConfig) -> Iterator[_Mount]:
    for directory in SYSTEM:
        if directory.is_symlink():
            yield _Mount(directory, ("--symlink", directory.readlink()))
        elif directory.is_dir():
            yield _Mount(directory, ("--ro-bind", directory))
    yield _Mount(Path("/dev"), ("--dev",))
    yield _Mount(Path("/proc"), ("--proc",))
    # Started by root, the sandbox's user is the host's root, who may write the kernel's settings.
    yield _Mount(Path("/proc/sys"), ("--ro-bind", "/proc/sys"))
    yield from (_Mount(target, ("--ro-bind-try", source)) for target, source in etc_files(spec, home))

    toolchains = find_toolchains(spec, home, list(local_sources(settings.sources)))
    yield from (_Mount(directory, ("--ro-bind", directory)) for directory in toolchains.directories)
    # Maven refuses an empty file.
    blanks = {".xml": own_file(spec, "empty.xml", "<settings/>\n")}
    empty = own_file(spec, "empty", "")
    for path in toolchains.masked:
        yield _empty(spec, path) if path.is_dir() else _Mount(path, ("--ro-bind", blanks.get(path.suffix, empty)))
    for directory in (*SYSTEM, *toolchains.directories):
        real = directory.resolve()
        for secret in (*spec.hidden, home.resolve()):
            if within(secret, [real]) and not within(secret, [spec.project]) and not directory.is_symlink():
                yield _empty(spec, directory / secret.relative_to(real))


def _download_mounts(spec: SandboxSpec, home: Path) -> Iterator[_Mount]:
    """What the project's toolchain has downloaded for the user, copy-on-write: crates, and Corepack's programs."""
    downloads = {}
    # What a setup step downloads is kept in its home directory, so that must not be covered.
    if not spec.home and any(any(spec.project.glob(f"{depth}Cargo.toml")) for depth in ("", "*/", "*/*/")):
        downloads[".cargo/registry"] = cargo_home() / "registry"
        downloads |= {f".cargo/{name}": cargo_home() / name for name in locked_clones(spec.project)}
    if (spec.project / "package.json").exists():
        downloads[".cache/node/corepack"] = directory_in("XDG_CACHE_HOME", "~/.cache") / "node/corepack"
    from_setup = _home_layer(spec)
    for name, source in downloads.items():
        if os.path.isdir(source) and not within(source.resolve(), spec.hidden):
            sources = [source.resolve()]
            if from_setup and safe_files.is_directory(from_setup, os.fsencode(name)):
                sources.append(from_setup / name)
            yield _overlay(home / name, sources, _own_directory(spec.state / "scratch", name))


def _granted_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    for mount in spec.grants.mounts:
        source = Path(mount.source).resolve()
        target = Path(os.path.normpath(mount.target))
        yield _Mount(target, ("--bind" if mount.writable else "--ro-bind", source))
        for inside in (secret.relative_to(source) for secret in spec.hidden if secret.is_relative_to(source)):
            yield _empty(spec, target / inside)
            # A mount point cannot be renamed, so the secret is still under its cover at the next start.
            if mount.writable:
                for directory in inside.parents[:-1]:
                    yield _Mount(target / directory, ("--bind", source / directory))


def _project_mounts(spec: SandboxSpec) -> Iterator[_Mount]:
    names = mounts.overlaid_directories(spec)
    lower = spec.overlay.lower if spec.overlay else None
    if lower:
        work = spec.state / "project-work"
        work.mkdir(parents=True, exist_ok=True)
        yield _Mount(spec.project, ("--overlay-src", lower, "--overlay", spec.files, work))
        yield _program(spec, "git", git_mv.git_script(spec.project, (spec.project / name for name in names)))
    else:
        yield _Mount(spec.project, ("--bind", spec.files))
    if spec.history:
        yield _Mount(Path(HISTORY), ("--ro-bind", spec.history))
    hidden = Denials.of(spec.grants).hidden
    from_setup = {layer.target: layer.source for layer in spec.layers if layer.target}
    if names:
        yield _program(spec, "rm", rm.rm_script(spec.project / name for name in names))
    for name in names:
        source = from_setup.get(name) or (spec.project / name).resolve()
        place = os.fsencode(name)
        mask = [] if name in from_setup else _mask(source, place, hidden, spec.state / "scratch")
        if mask and not within(source, [spec.project]):
            # Where a dependency directory is a link, its target is shown too, as a toolchain.
            yield _Mount(source, ("--overlay-src", source, "--overlay-src", *mask, "--ro-overlay"))
        # bubblewrap would follow a link that the agent had left on the way to a mount point.
        if safe_files.make_mount_point(spec.files, name):
            layer = _own_directory(spec.state / "layers", from_setup.get(name, name))
            if not (layer / "upper").exists():
                redate_editable_installs(source, layer / "upper", spec.project, spec.files, lower)
            yield _overlay(spec.project / name, [source, *mask], layer)
            hidden.purge(layer / "upper", place)


def _program(spec: SandboxSpec, name: str, script: str) -> _Mount:
    file = own_file(spec, name, script)
    file.chmod(0o755)
    return _Mount(PROGRAMS / name, ("--ro-bind", file))


def _mask(source: Path, place: bytes, hidden: Patterns, scratch: Path) -> list[Path]:
    """A layer of whiteouts for the hidden files of a dependency directory, if it has any."""
    paths = list(hidden.find(source, place))
    if not paths:
        return []
    directory = _own_directory(scratch, os.fsdecode(place) + "/mask")
    for path in paths:
        whiteout = directory / os.fsdecode(path)
        whiteout.parent.mkdir(parents=True, exist_ok=True)
        os.mknod(whiteout, stat.S_IFCHR, 0)
    return [directory]
