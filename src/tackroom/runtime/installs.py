"""The installs that a change to dependency files calls for, where no setup step makes them.

Node's packages are installed afresh, by the lock file. A Python environment may hold tools that no file names, so a
copy of it is brought up to date. The user's own directories are never written.
"""

import json
import os
import posixpath
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from tackroom.core.frozen import frozen
from tackroom.core.grants import SetupStep
from tackroom.runtime import requirements
from tackroom.runtime.requirements import NODE_LOCKS, PYTHON_LOCKS, PYTHON_MANIFESTS, package_name

Ecosystem = Literal["node", "python"]
# In the sandbox's home directory: the new packages of a Python project that has no virtual environment.
PYTHON_PACKAGES = ".tackroom-python"

_NODE_COMMANDS = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci --no-audit --no-fund",
    "npm-shrinkwrap.json": "npm ci --no-audit --no-fund",
}
_WITHOUT_A_LOCK = "npm install --no-package-lock --no-audit --no-fund"
_NOT_FOR_CHECKS = ("doc", "example", "benchmark")


@frozen
class PackageIndex:
    """Where the user's own package manager gets its packages. `variables` point a sandbox's at the same place."""

    hosts: tuple[str, ...]
    variables: Mapping[str, str]


@frozen
class Install:
    """A step, and the changed files that call for it.

    It `starts_from` a copy of that one of the user's dependency directories, and the others that it `replaces` are
    not shown.
    """

    step: SetupStep
    causes: tuple[str, ...] = ()
    starts_from: str | None = None
    replaces: tuple[str, ...] = ()


@frozen
class DependencyChange:
    """`before` and `after` hold the changed dependency files. `environments` says where each directory's content is."""

    project: Path
    paths: Collection[str]
    changed: Collection[str]
    before: Mapping[str, bytes]
    after: Mapping[str, bytes]
    environments: Mapping[str, Path]
    borrowed: Collection[str]
    index_of: Callable[[Ecosystem], PackageIndex]

    def installs(self) -> list[Install]:
        return [*self._for_node(), *self._for_python()]

    @property
    def _edited(self) -> list[str]:
        return sorted({*self.before, *self.after})

    def _step(self, ecosystem: Ecosystem, directory: str, commands: list[str]) -> SetupStep:
        index = self.index_of(ecosystem)
        start = [f"export {name}={shlex.quote(value)}" for name, value in index.variables.items()]
        start += [f"cd {shlex.quote(f'./{directory}')}"] if directory else []
        return SetupStep(" && ".join([*start, *commands]), index.hosts)

    def _for_node(self) -> Iterator[Install]:
        causes: dict[str, list[str]] = {}
        for path in filter(self._changes_node_packages, self._edited):
            directory = self._node_root(posixpath.dirname(path))
            if directory is not None:
                causes.setdefault(directory, []).append(path)
        for directory, paths in causes.items():
            command = _NODE_COMMANDS.get(self._node_lock(directory) or "", _WITHOUT_A_LOCK)
            modules = (name for name in self.borrowed if posixpath.basename(name) == "node_modules")
            replaced = tuple(name for name in modules if self._node_root(posixpath.dirname(name)) == directory)
            if not replaced:
                # With no package manager, no check can be using this project's packages.
                command = f"{{ ! command -v {command.split()[0]} >/dev/null || {command}; }}"
            yield Install(self._step("node", directory, [command]), tuple(paths), replaces=replaced)

    def _changes_node_packages(self, path: str) -> bool:
        if posixpath.basename(path) != "package.json":
            return posixpath.basename(path) in NODE_LOCKS
        old, new = (requirements.node_dependencies(side.get(path, b"")) for side in (self.before, self.after))
        return old != new

    def _node_lock(self, directory: str) -> str | None:
        return next((name for name in NODE_LOCKS if posixpath.join(directory, name) in self.paths), None)

    def _node_root(self, directory: str) -> str | None:
        """Where the package in this directory is installed from: the nearest lock file, as in a monorepo, or itself."""
        root = next(filter(self._node_lock, _ancestors(directory)), directory)
        is_in_use = not root or posixpath.join(root, "node_modules") in self.environments
        return root if is_in_use and posixpath.join(root, "package.json") in self.paths else None

    def _for_python(self) -> Iterator[Install]:
        found = [name for name, place in self.environments.items() if (place / "pyvenv.cfg").is_file()]
        by_directory: dict[str, str | None] = {"": None} | {posixpath.dirname(name): name for name in found}
        for directory, environment in by_directory.items():
            own = [
                path
                for path in self._edited
                if next(each for each in _ancestors(posixpath.dirname(path)) if each in by_directory) == directory
                and _is_for_python_checks(posixpath.relpath(path, directory or "."))
            ]
            if install := self._python_install(directory, environment, own):
                yield install

    def _python_install(self, directory: str, environment: str | None, paths: list[str]) -> Install | None:
        installed = _installed(self.environments[environment]) if environment else {}
        wanted = _PythonChange(directory, installed.keys())
        for path in paths:
            wanted.add(path, self.before.get(path, b""), self.after.get(path))
        arguments = shlex.join(wanted.arguments())
        commands = []
        if wanted.pins and arguments:
            pins = shlex.join(f"{name}=={version}" for name, version in sorted(wanted.pins.items()))
            commands.append(f"printf '%s\\n' {pins} > ~/.tackroom-pins")
            arguments += " -c ~/.tackroom-pins"

        if environment is None:
            if not arguments:
                return None
            # The interpreter on PATH is not ours to change, and may have all that is asked for already.
            pip = "python3 -m pip install --quiet"
            satisfied = f"{pip} --no-index --dry-run --break-system-packages {arguments} >/dev/null 2>&1"
            commands.append(f"{{ {satisfied} || {pip} --target ~/{PYTHON_PACKAGES} {arguments}; }}")
            return Install(self._step("python", directory, commands), tuple(wanted.causes))

        python = f"{posixpath.basename(environment)}/bin/python"
        causes = wanted.causes
        if removed := wanted.removed():
            commands.append(f"{python} -m pip uninstall --quiet --yes {shlex.join(removed)}")
        if arguments:
            commands.append(f"{python} -m pip install --quiet {arguments}")
        # A setup step that installed a copy has run again, since it read the sources.
        for source in self._installed_copies(installed) if environment in self.borrowed else ():
            again = f"{python} -m pip install --quiet --no-deps --force-reinstall"
            place = shlex.quote(f"./{posixpath.relpath(source or '.', directory or '.')}")
            commands.append(f"{{ {again} --no-build-isolation {place} || {again} {place}; }}")
            causes += [path for path in self.changed if source in _ancestors(posixpath.dirname(path))]
        if not commands:
            return None
        if "pip" not in installed:
            commands.insert(0, f"{python} -m ensurepip >/dev/null")
        starts_from = environment if environment in self.borrowed else None
        return Install(self._step("python", directory, commands), tuple(dict.fromkeys(causes)), starts_from)

    def _installed_copies(self, installed: Mapping[str, Path]) -> Iterator[str]:
        """The changed directories of the project that were installed by copying. Checks would import old code."""
        for record in installed.values():
            with suppress(OSError, ValueError, KeyError, TypeError):
                origin = json.loads((record / "direct_url.json").read_bytes())
                source = Path(unquote(origin["url"].removeprefix("file://"))).relative_to(self.project)
                directory = "/".join(source.parts)
                is_changed = any(directory in _ancestors(posixpath.dirname(path)) for path in self.changed)
                if is_changed and not origin["dir_info"].get("editable"):
                    yield directory


class _PythonChange:
    """What the dependency files of one environment now ask for, and no longer ask for."""

    def __init__(self, directory: str, installed: Collection[str]) -> None:
        self.causes: list[str] = []
        self.pins: dict[str, str] = {}
        self._directory = directory or "."
        self._installed = installed
        self._arguments: list[str] = []
        self._old: set[str] = set()
        self._new: set[str] = set()

    def add(self, path: str, before: bytes, after: bytes | None) -> None:
        if posixpath.basename(path) in PYTHON_LOCKS:
            pins = dict(requirements.python_pins(after or b"").items() - requirements.python_pins(before).items())
            self.pins |= pins
            self._arguments += sorted(name for name in pins if name in self._installed)
            self.causes += [path] if pins else []
            return
        old = requirements.python_requirements(path, before)
        new = requirements.python_requirements(path, after or b"")
        if old == new:
            return
        self.causes.append(path)
        self._old |= old
        self._new |= new
        place = f"./{posixpath.relpath(path, self._directory)}"
        if not requirements.is_requirements_file(path):
            self._arguments += sorted(new - old)
        elif "constraints" in posixpath.basename(path) and new - old:
            moved = sorted(name for name in _names(new - old) if name in self._installed)
            self._arguments += ["-c", place, *moved] if moved else []
        elif new - old:
            self._arguments += ["-r", place]

    def removed(self) -> list[str]:
        return sorted(name for name in _names(self._old) - _names(self._new) if name in self._installed)

    def arguments(self) -> list[str]:
        """After a removal the rest are named again, which brings back a package that one of them needs."""
        kept = sorted(name for name in _names(self._new) if name in self._installed) if self.removed() else []
        return [*self._arguments, *kept]


def _is_for_python_checks(path: str) -> bool:
    """`path` is from the directory of the environment."""
    if path in (*PYTHON_MANIFESTS, *PYTHON_LOCKS):
        return True
    directory = posixpath.dirname(path)
    is_usual = directory in ("", "requirements", "test", "tests")
    return requirements.is_requirements_file(path) and is_usual and not any(word in path for word in _NOT_FOR_CHECKS)


def _installed(environment: Path) -> dict[str, Path]:
    records = environment.glob("lib/*/site-packages/*.dist-info")
    return {name: record for record in records if (name := package_name(record.name.partition("-")[0]))}


def _names(lines: Collection[str]) -> set[str]:
    return set(filter(None, map(package_name, lines)))


def _ancestors(directory: str) -> list[str]:
    """The directory itself first, and the root last."""
    parts = directory.split("/") if directory else []
    return [os.sep.join(parts[:depth]) for depth in range(len(parts), -1, -1)]
