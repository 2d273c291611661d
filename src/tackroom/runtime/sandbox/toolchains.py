"""Which of the host's folders a sandbox needs, read-only, for the programs on the user's PATH to run.

This is an allow-list. A program's folder brings the rest of its installation, and never the folder around that.
"""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tackroom.core.backend import SandboxSpec
from tackroom.core.frozen import frozen
from tackroom.runtime.sandbox.environment import TOOLCHAIN_FOLDERS, own_python, search_path

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")))

# Their shims and launchers reach all over the root.
_MANAGERS = {
    *(".pyenv", ".rbenv", ".nodenv", ".goenv", ".nvm", ".asdf", ".volta", ".cargo", ".rustup", ".sdkman", ".bun"),
    *(".ghcup", ".opam", ".linuxbrew", ".fnm"),
}
_SHARED_MANAGERS = {"mise", "fnm", "pnpm"}
_SHARED_PLACES = tuple(map(Path, ("/tmp", "/var/tmp", "/run", "/etc", "/home", "/proc", "/sys", "/dev")))
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "conf")
_CREDENTIALS = (
    *("credentials", "credentials.toml", "config", "config.toml", "etc/npmrc", ".npmrc", "npmrc", ".condarc"),
    *("condarc", "pip.conf", ".netrc", ".env"),
)


@frozen
class Toolchains:
    """`masked` are files and folders inside the others that are known to hold credentials."""

    folders: tuple[Path, ...]
    masked: tuple[Path, ...]


def within(path: Path, folders: Iterable[Path]) -> bool:
    text = f"{path}/"
    return any(text.startswith(f"{folder}/") for folder in folders)


def find_toolchains(spec: SandboxSpec, home: Path) -> Toolchains:
    wanted = [Path(os.environ[name]) for name in TOOLCHAIN_FOLDERS if os.path.isabs(os.environ.get(name, ""))]
    wanted += [*_installation(own_python().parent, home), *_installation(Path(sys.base_prefix, "bin"), home)]
    for folder in search_path():
        if not within(folder.resolve(), (*SYSTEM, spec.project)):
            wanted += _installation(folder, home)
            wanted += _link_targets(folder, home)
        elif not within(folder, (*SYSTEM, spec.project)):
            wanted.append(folder)
    wanted += _link_targets(Path("/usr/local/bin"), home)
    for name in spec.dependencies:
        real = (spec.project / name).resolve()
        wanted += [real, *_base_python(real, home)]

    # None of these is ever shown whole, nor a folder around one, whatever PATH says.
    private = (home, home.resolve(), spec.project, *_SHARED_PLACES)
    folders: list[Path] = []
    for folder in sorted({place for path in set(wanted) for place in (path, path.resolve())}):
        real = folder.resolve()
        covered = within(folder, (*SYSTEM, *folders, spec.project)) or within(real, (spec.project, *spec.hidden))
        if not covered and os.path.isdir(real) and not any(path.is_relative_to(real) for path in private):
            folders.append(folder)
    return Toolchains(tuple(folders), tuple(_masked(folders)))


def _installation(programs: Path, home: Path) -> list[Path]:
    """The folders that the programs in this one need."""
    for folder in (programs, *programs.parents):
        if folder.name in _MANAGERS or (folder.name in _SHARED_MANAGERS and folder.parent.name == "share"):
            return [folder, folder.with_name(".rustup")] if folder.name == ".cargo" else [folder]
    if "node_modules" in programs.parts:
        return [Path(*programs.parts[: programs.parts.index("node_modules") + 1])]
    prefix = programs.parent
    if programs.name not in ("bin", "sbin") or home.is_relative_to(prefix):
        return [programs]
    if prefix.name == ".local":
        return [programs, prefix / "lib"]
    if any(os.path.exists(prefix / mark) for mark in ("pyvenv.cfg", "conda-meta", "pkg/tool")):
        return [prefix, *_base_python(prefix, home)]
    return [programs, *(prefix / part for part in _PARTS)]


def _base_python(environment: Path, home: Path) -> Iterator[Path]:
    """The installations on the way from a virtual environment's `python` to the real one."""
    step = environment / "bin/python"
    for _ in range(8):
        if not os.path.islink(step):
            return
        step = Path(os.path.normpath(step.parent / step.readlink()))
        # The link may have come with a downloaded folder, so it opens nothing but a Python that is really there.
        is_python = step.name.startswith(("python", "pypy")) and os.path.isfile(step)
        if is_python and not within(step, (environment, *SYSTEM)):
            yield from _installation(step.parent, home)


def _link_targets(programs: Path, home: Path) -> Iterator[Path]:
    """pipx, uv and npm put links on PATH, and the programs elsewhere."""
    targets = set()
    with contextlib.suppress(OSError), os.scandir(programs) as scan:
        targets = {Path(os.path.realpath(entry)).parent for entry in scan if entry.is_symlink()}
    for folder in targets - {programs}:
        if not within(folder, SYSTEM) and (folder.name == "bin" or "node_modules" in folder.parts):
            yield from _installation(folder, home)


def _masked(folders: list[Path]) -> Iterator[Path]:
    for folder in (Path("/usr/etc"), Path("/usr/local/etc")):
        if folder.is_dir() and not folder.is_symlink():
            yield folder
    for folder in folders:
        files = [folder / name for name in _CREDENTIALS if folder.name not in ("bin", "sbin") or name[0] == "."]
        if folder.name == ".nvm":
            files += folder.glob("versions/node/*/etc/npmrc")
        yield from (file for file in files if os.path.isfile(file) and not file.is_symlink())
