"""What `setup` steps have made, kept under `work/` for later sessions and for checks.

An entry holds all that a step and those before it left: `files/`, laid out like the project, `home/`, and in `tracked/`
the project's own files that they rewrote. It appears by one rename and never changes, so any number of sandboxes can
have it below their overlays.

Which files a step reads is known only once it has run. So the cache keeps, for each key, the lists of sources that it
has seen, and an entry is named by the key and the content of its sources.
"""

import asyncio
import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

from tackroom.core.backend import Layer
from tackroom.core.frozen import frozen
from tackroom.runtime import safe_files
from tackroom.runtime.setup.sources import Sources, editable_installs
from tackroom.runtime.workspace.denials import Patterns

_DOWNLOADS = (
    *(".npm", ".cache/pip", ".cache/uv", ".cache/yarn", ".cache/pnpm", ".local/share/pnpm", "go/pkg/mod"),
    *(".cargo/registry", ".cargo-sandbox/registry", ".gradle/caches/modules-2"),
)


class Tracked:
    """The paths of a snapshot."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        self.files = set(paths)
        self.folders = {b"", *(folder for path in self.files for folder in safe_files.parents(path))}

    @classmethod
    def of(cls, paths: Iterable[str]) -> "Tracked":
        return cls(map(os.fsencode, paths))

    def has_room_for(self, path: str) -> bool:
        name = os.fsencode(path)
        return name not in self.files and name not in self.folders and os.path.dirname(name) in self.folders


@frozen
class Made:
    """`paths` are the topmost untracked files and folders that were left in the project."""

    folder: Path
    paths: tuple[str, ...]

    @classmethod
    def at(cls, folder: Path) -> "Made | None":
        try:
            return cls(folder, tuple(json.loads((folder / "paths.json").read_bytes())))
        except (FileNotFoundError, ValueError):
            return None

    @property
    def layers(self) -> tuple[Layer, ...]:
        folders = (Layer(self.folder / "files" / path, path) for path in self.paths if self._is_folder(path))
        return (*folders, Layer(self.folder / "home", None))

    @property
    def sources(self) -> Sources:
        return _sources_in(self.folder / "sources.json")

    @property
    def editable_installs(self) -> set[Path]:
        return editable_installs(self.folder / "files", self.paths)

    def copy_downloads(self, home: Path) -> None:
        """Give a new home directory the caches of package managers, which hold nothing built from the project."""
        for name in _DOWNLOADS:
            parents = [*safe_files.parents(os.fsencode(name))][::-1]
            if safe_files.is_directory(self.folder / "home", os.fsencode(name)):
                has_parents = all(safe_files.make_mount_point(home, os.fsdecode(parent)) for parent in parents)
                if has_parents and safe_files.is_vacant(home, os.fsencode(name)):
                    safe_files.copy(self.folder / "home" / name, home / name)

    def rewrite_tracked(self, files: Path) -> None:
        """Do to a fresh clone's tracked files what the steps did."""
        for path in map(os.fsencode, json.loads((self.folder / "tracked.json").read_bytes())):
            if entry := safe_files.open_entry(self.folder / "tracked", path):
                with entry.content:
                    safe_files.put(files, path, entry)
            elif safe_files.is_file(files, path):
                safe_files.delete(files, path)

    def keep_tracked(self, files: Path, paths: Collection[bytes]) -> None:
        """For a draft: these are the tracked files that the steps have changed or deleted."""
        (self.folder / "tracked").mkdir()
        for path in paths:
            if entry := safe_files.open_entry(files, path):
                with entry.content:
                    safe_files.put(self.folder / "tracked", path, entry)
        (self.folder / "tracked.json").write_text(json.dumps(list(map(os.fsdecode, paths))))

    def copy_single_files(self, files: Path) -> None:
        """A file cannot be an overlay, so each sandbox gets a copy, unless it has one."""
        for path in (os.fsencode(path) for path in self.paths if not self._is_folder(path)):
            if safe_files.is_vacant(files, path) and (entry := safe_files.open_entry(self.folder / "files", path)):
                with entry.content:
                    safe_files.put(files, path, entry)

    def copy_all(self, files: Path, home: Path) -> None:
        safe_files.copy(self.folder / "home", home)
        for path in self.paths:
            if safe_files.is_vacant(files, os.fsencode(path)):
                safe_files.copy(self.folder / "files" / path, files / path)
        self.rewrite_tracked(files)

    def _is_folder(self, path: str) -> bool:
        place = self.folder / "files" / path
        return place.is_dir() and not place.is_symlink()


@frozen
class SetupCache:
    folder: Path

    def find(self, key: str, listing: Mapping[str, str]) -> Made | None:
        """The entry that was made from the same sources as these files have."""
        for known in sorted(self.folder.glob(f"{key}.sources/*.json")):
            try:
                made = Made.at(self.folder / key_of(key, _sources_in(known).fingerprint(listing)))
            except (ValueError, KeyError):
                # A power cut may have left it empty. The step then runs again.
                continue
            if made and not _fits(made, listing):
                made = Made.at(self.folder / key_of(key, dict(listing)))
            if made:
                return made
        return None

    def add(self, key: str, listing: Mapping[str, str], draft: Made, sources: Sources) -> Made:
        """The caller has claimed the key."""
        entry = self.folder / key_of(key, sources.fingerprint(listing))
        # An entry that other files left is of no use where these track the same paths.
        if (other := Made.at(entry)) and not _fits(other, listing):
            entry = self.folder / key_of(key, dict(listing))
        text = json.dumps(asdict(sources))
        (draft.folder / "sources.json").write_text(text)
        if not Made.at(entry):
            safe_files.remove(entry)
            draft.folder.rename(entry)
        known = self.folder / f"{key}.sources" / f"{key_of(text)}.json"
        known.parent.mkdir(exist_ok=True)
        known.with_suffix(".draft").write_text(text)
        known.with_suffix(".draft").replace(known)
        return Made.at(entry) or draft


def _fits(made: Made, listing: Mapping[str, str]) -> bool:
    return all(map(Tracked.of(listing).has_room_for, made.paths))


def _sources_in(file: Path) -> Sources:
    fields = json.loads(file.read_bytes())
    lists = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return Sources(**fields | lists)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@contextlib.asynccontextmanager
async def claimed(entry: Path) -> AsyncIterator[None]:
    """One process makes an entry, and the others wait for it. A kill frees the claim."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    with entry.with_suffix(".lock").open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.05)
        yield


def keep(files: Path, home: Path, tracked: Tracked, hidden: Patterns, draft: Path) -> Made:
    """Move what a step left into a draft of an entry. Its sandbox must have ended."""
    for folder in (files, home):
        safe_files.loosen(folder)
    hidden.purge(files)
    paths = sorted(_left_in(files, tracked))
    (draft / "files").mkdir(parents=True)
    for path in paths:
        (draft / "files" / path).parent.mkdir(parents=True, exist_ok=True)
        (files / path).rename(draft / "files" / path)
    home.rename(draft / "home")
    (draft / "paths.json").write_text(json.dumps(paths))
    return Made(draft, tuple(paths))


def _left_in(files: Path, tracked: Tracked) -> Iterator[str]:
    pending = [b""]
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(os.path.join(os.fsencode(files), folder))):
            path = os.path.join(folder, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            # Bytecode is of the base's sources, and could hide an edit to them.
            wanted = path not in tracked.files and entry.name not in (b".git", b"__pycache__")
            if path in tracked.folders:
                pending += [path] if is_folder else []
            elif wanted and (is_folder or entry.is_symlink() or entry.is_file()):
                yield os.fsdecode(path)
