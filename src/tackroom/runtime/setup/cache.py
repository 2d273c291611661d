"""The cache of what `setup` steps have made, kept under `work/` for later sessions and for checks.

An entry holds all that a step and those before it left: `files/`, laid out like the project, `home/`, and in `tracked/`
the project's own files that they rewrote. It appears by one rename and never changes, so any number of sandboxes can
have it below their overlays.

Which files a step reads is known only once it has run. So the cache keeps, for each key, the lists of sources that it
has seen, and an entry is named by the key and the content of its sources.
"""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from tackroom.core.backend import Layer
from tackroom.core.frozen import frozen
from tackroom.runtime import safe_files
from tackroom.runtime.expiry import mark_used
from tackroom.runtime.flock import flock
from tackroom.runtime.setup.sources import Sources, editable_installs
from tackroom.runtime.workspace.denials import Patterns

_DOWNLOADS = (
    *(".npm", ".cache/pip", ".cache/uv", ".cache/yarn", ".cache/pnpm", ".local/share/pnpm", "go/pkg/mod"),
    *(".cargo/registry", ".cargo-sandbox/registry", ".cargo/git", ".gradle/caches/modules-2", ".m2/repository"),
    *(".cache/pypoetry/cache", ".cache/pypoetry/artifacts", ".yarn/berry", ".cache/node/corepack"),
)


class TrackedPaths:
    """The files and directories of a snapshot."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        self.files = set(paths)
        self.directories = safe_files.directories_of(self.files)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "TrackedPaths":
        return cls(map(os.fsencode, paths))

    def add_submodules(self, paths: Iterable[str]) -> None:
        """Count the directories above submodules as tracked, although a snapshot has none of their files."""
        self.directories.update(parent for path in paths for parent in safe_files.parents(os.fsencode(path)))

    def has_room_for(self, path: str) -> bool:
        """Whether the path is untracked, and its directory is tracked."""
        name = os.fsencode(path)
        return name not in self.files and name not in self.directories and os.path.dirname(name) in self.directories


@frozen
class SetupOutput:
    """A cache entry: all that a setup step and those before it left."""

    directory: Path
    # The topmost untracked files and directories that were left in the project.
    paths: tuple[str, ...]
    # The project's submodules. One in which a step has built or changed something is among the `paths`, whole.
    submodules: tuple[str, ...] = ()

    @classmethod
    def at(cls, directory: Path) -> "SetupOutput | None":
        try:
            paths = json.loads((directory / "paths.json").read_bytes())
            submodules = json.loads((directory / "submodules.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return cls(directory, tuple(paths), tuple(submodules))

    def fitting(self, tracked: TrackedPaths) -> "SetupOutput":
        """The output without the paths for which these files have no room."""
        tracked.add_submodules(self.submodules)
        return replace(self, paths=tuple(filter(tracked.has_room_for, self.paths)))

    @property
    def built_submodules(self) -> list[str]:
        return [path for path in self.submodules if path in self.paths]

    @property
    def rewritten(self) -> list[bytes]:
        """The tracked files that the steps have changed or deleted."""
        return list(map(os.fsencode, json.loads((self.directory / "tracked.json").read_bytes())))

    @property
    def layers(self) -> tuple[Layer, ...]:
        directories = (Layer(self.directory / "files" / path, path) for path in self.paths if self._is_directory(path))
        return (*directories, Layer(self.directory / "home", None))

    @property
    def sources(self) -> Sources:
        return _sources_in(self.directory / "sources.json")

    @property
    def editable_installs(self) -> set[Path]:
        return editable_installs(self.directory / "files", self.paths)

    def copy_downloads(self, home: Path) -> None:
        """Give a new home directory the caches of package managers, which hold nothing built from the project."""
        for name in _DOWNLOADS:
            parents = [*safe_files.parents(os.fsencode(name))][::-1]
            if safe_files.is_directory(self.directory / "home", os.fsencode(name)):
                has_parents = all(safe_files.make_mount_point(home, os.fsdecode(parent)) for parent in parents)
                if has_parents and safe_files.is_vacant(home, os.fsencode(name)):
                    safe_files.copy(self.directory / "home" / name, home / name)

    def rewrite_tracked(self, files: Path) -> None:
        """Do to a fresh clone's tracked files what the steps did."""
        for path in self.rewritten:
            if entry := safe_files.open_entry(self.directory / "tracked", path):
                with entry.content:
                    safe_files.put(files, path, entry)
            elif safe_files.is_file(files, path):
                safe_files.delete(files, path)

    def save_tracked(self, files: Path, paths: Collection[bytes]) -> None:
        """Copy into a draft entry the tracked files that the steps have changed, and list those that they deleted."""
        (self.directory / "tracked").mkdir()
        for path in paths:
            if entry := safe_files.open_entry(files, path):
                with entry.content:
                    safe_files.put(self.directory / "tracked", path, entry)
        (self.directory / "tracked.json").write_text(json.dumps(list(map(os.fsdecode, paths))))

    def remove_submodules(self, files: Path) -> None:
        """Delete from a fresh clone the submodules whose place the entry's take."""
        for path in self.built_submodules:
            if safe_files.is_directory(files, os.fsencode(path)):
                safe_files.remove(files / path)

    def copy_single_files(self, files: Path) -> None:
        """Copy the entry's top-level files into a sandbox that lacks them, since a file cannot be an overlay."""
        for path in (os.fsencode(path) for path in self.paths if not self._is_directory(path)):
            if safe_files.is_vacant(files, path) and (entry := safe_files.open_entry(self.directory / "files", path)):
                with entry.content:
                    safe_files.put(files, path, entry)

    def copy_all(self, files: Path, home: Path) -> None:
        safe_files.copy(self.directory / "home", home)
        self.remove_submodules(files)
        for path in self.paths:
            if safe_files.is_vacant(files, os.fsencode(path)):
                safe_files.copy(self.directory / "files" / path, files / path)
        self.rewrite_tracked(files)

    def _is_directory(self, path: str) -> bool:
        place = self.directory / "files" / path
        return place.is_dir() and not place.is_symlink()


@frozen
class SetupCache:
    """A directory of `SetupOutput` entries."""

    directory: Path

    def find(self, key: str, listing: Mapping[str, str]) -> SetupOutput | None:
        """The entry that was made from the same sources as these files have."""
        for known in sorted(self.directory.glob(f"{key}.sources/*.json")):
            try:
                output = SetupOutput.at(self.directory / cache_key(key, _sources_in(known).fingerprint(listing)))
            except (ValueError, KeyError):
                # A power cut may have left it empty. The step then runs again.
                continue
            if output and not _fits(output, listing):
                output = SetupOutput.at(self.directory / cache_key(key, dict(listing)))
            if output and mark_used(output.directory):
                return output
        return None

    def add(self, key: str, listing: Mapping[str, str], draft: SetupOutput, sources: Sources) -> SetupOutput:
        """Move a draft into the cache, and return the entry. The caller holds the key's `entry_lock`."""
        entry = self.directory / cache_key(key, sources.fingerprint(listing))
        # An entry that other files left is of no use where these track the same paths.
        other = SetupOutput.at(entry)
        if other and not _fits(other, listing):
            entry = self.directory / cache_key(key, dict(listing))
        text = json.dumps(asdict(sources))
        (draft.directory / "sources.json").write_text(text)
        if not (mark_used(entry) and SetupOutput.at(entry)):
            safe_files.remove(entry)
            draft.directory.rename(entry)
        known = self.directory / f"{key}.sources" / f"{cache_key(text)}.json"
        known.parent.mkdir(exist_ok=True)
        known.with_suffix(".draft").write_text(text)
        known.with_suffix(".draft").replace(known)
        return SetupOutput.at(entry) or draft


def _fits(output: SetupOutput, listing: Mapping[str, str]) -> bool:
    return output.fitting(TrackedPaths.of(listing)) == output


def _sources_in(file: Path) -> Sources:
    fields = json.loads(file.read_bytes())
    lists = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Sources(**fields | lists)


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextlib.asynccontextmanager
async def entry_lock(entry: Path) -> AsyncIterator[None]:
    """Hold an entry's lock, so that one process makes it and the others wait. A kill frees the lock."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("w") as file:
        while True:
            try:
                flock(file, wait=False)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield


def collect_output(
    files: Path, home: Path, tracked: TrackedPaths, hidden: Patterns, draft: Path, submodules: tuple[str, ...]
) -> SetupOutput:
    """Move what a step left into a draft of an entry. Its sandbox must have ended."""
    for directory in (files, home):
        safe_files.make_readable(directory)
    hidden.purge(files)
    tracked.add_submodules(submodules)
    paths = sorted(_left_in(files, tracked))
    (draft / "files").mkdir(parents=True)
    for path in paths:
        (draft / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        (files / path).rename(draft / "files" / path)
    home.rename(draft / "home")
    (draft / "submodules.json").write_text(json.dumps(submodules))
    (draft / "paths.json").write_text(json.dumps(paths))
    return SetupOutput(draft, tuple(paths), submodules)


def _left_in(files: Path, tracked: TrackedPaths) -> Iterator[str]:
    pending = [b""]
    while pending:
        directory = pending.pop()
        for entry in list(os.scandir(os.path.join(os.fsencode(files), directory))):
            path = os.path.join(directory, entry.name)
            is_directory = entry.is_dir(follow_symlinks=False)
            # Bytecode is of the base's sources, and could hide an edit to them.
            wanted = path not in tracked.files and entry.name not in (b".git", b"__pycache__")
            if path in tracked.directories:
                if is_directory:
                    pending.append(path)
            elif wanted and (is_directory or entry.is_symlink() or entry.is_file()):
                yield os.fsdecode(path)
