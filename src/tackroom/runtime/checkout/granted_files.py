"""The untracked files that `runtime.files` grants, such as .env.

They are read from the user's checkout each time that a workspace is opened, and are never stored. A copy lies among a
sandbox's files only while the workspace is open.
"""

import io
import json
import os
import stat
from collections.abc import Collection, Iterator, Sequence
from dataclasses import field
from functools import partial
from pathlib import Path
from typing import IO

from tackroom.core.errors import UsageError
from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.util.ids import digest
from tackroom.core.workspace import Base
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.file_secrets import FileSecret, find_secrets
from tackroom.runtime.egress.scrub import spellings
from tackroom.runtime.git.command import format_paths
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.spec import WorkspaceSpec

MAX_FILES = 1000
MAX_BYTES = 64 << 20
# Beside a workspace's files. It lists the copies, so that those which a crash leaves are found without the grant.
_LISTING = "granted.json"


@frozen
class GrantedFiles:
    """The content of the granted files, by their paths from the project's root."""

    contents: dict[bytes, bytes] = field(default_factory=dict, repr=False)
    executable: frozenset[bytes] = frozenset()
    secrets: dict[str, FileSecret] = field(default_factory=dict, repr=False)
    # What the user should be told.
    notes: tuple[str, ...] = ()

    @classmethod
    def read(
        cls, store: SnapshotStore, base: Base, spec: WorkspaceSpec, grants: Grants, tracked: Collection[bytes]
    ) -> "GrantedFiles":
        """Read the files. The `tracked` ones are in the snapshot already, and a `read` denial outranks a grant."""
        root = Path(base.root)
        # Trust is not asked for again at a resume, and a change that was merged meanwhile may have made the link.
        for name, target in links_among(root, grants.files).items():
            if spec.granted_links.get(name) != target:
                raise UsageError(
                    f"{name} is in `runtime.files`, and has become a link to {target} since the session began. "
                    "Put back what was there, or start a new session."
                )
        hidden = Denials.of(grants).hidden
        missing = [os.fsencode(name) for name in grants.files if not os.path.exists(root / name)]
        sources = {path: source for name in grants.files for path, source in _files_at(root, name)}
        denied = list(filter(hidden.match, sources))
        sources = {path: source for path, source in sources.items() if path not in tracked and not hidden.match(path)}
        if sum(source.stat().st_size for source in sources.values()) > MAX_BYTES:
            raise _too_large(f"{MAX_BYTES >> 20} MiB")
        try:
            contents = {path: source.read_bytes() for path, source in sources.items()}
        except OSError as error:
            raise UsageError(f"{error.filename} is in `runtime.files`, and cannot be read: {error.strerror}.") from None

        notes = []
        if missing:
            notes.append(f"`runtime.files` names what is not in your checkout: {format_paths(missing)}.")
        if denied:
            notes.append(f"A `read` rule denies these, so `runtime.files` does not grant them: {format_paths(denied)}.")
        return cls(
            contents=contents,
            executable=frozenset(path for path, source in sources.items() if source.stat().st_mode & stat.S_IXUSR),
            secrets=find_secrets(contents, store.git, base.snapshot.tree, hidden),
            notes=tuple(notes),
        )

    @property
    def paths(self) -> list[str]:
        return list(map(os.fsdecode, self.contents))

    @property
    def fingerprint(self) -> list[str]:
        """A value that changes with the files."""
        return [digest(path + b"\0" + data) for path, data in sorted(self.contents.items())]

    def write(self, files: Path) -> None:
        """Put the copies into a clone, for its owner alone. No sandbox may be running."""
        if self.contents:
            files.with_name(_LISTING).write_text(json.dumps(self.paths))
        for path, data in self.contents.items():
            # A file or a link on the way to it is a part of the change.
            if not any(safe_files.is_file(files, parent) for parent in safe_files.parents(path)):
                safe_files.put(files, path, safe_files.TreeEntry(safe_files.FILE, len(data), io.BytesIO(data)))
                (files / os.fsdecode(path)).chmod(0o700 if path in self.executable else 0o600)

    def are_quoted_in(self, text: str) -> bool:
        """Whether a text has any of the values."""
        return any(spelling in text for secret in self.secrets for spelling in spellings(secret))

    def has_credential(self, content: IO[bytes]) -> bool:
        """Whether a file holds one of the credentials, as it is written in the granted file."""
        needles = [value.encode(errors="replace") for value, each in self.secrets.items() if each.is_credential]
        overlap = max(map(len, needles), default=0)
        window = b""
        while needles and (chunk := content.read(1 << 20)):
            window = window[-overlap:] + chunk
            if any(needle in window for needle in needles):
                return True
        return False


def has_copies(files: Path) -> bool:
    return files.with_name(_LISTING).exists()


def remove_copies(files: Path) -> None:
    """Delete the copies that `GrantedFiles.write` last put into a clone."""
    listing = files.with_name(_LISTING)
    if not listing.exists():
        return
    # A power cut may have left it empty.
    for path in map(os.fsencode, json.loads(listing.read_text() or "[]")):
        safe_files.despite_modes(files, partial(safe_files.delete, files, path))
    listing.unlink(missing_ok=True)


def links_among(root: Path, names: Sequence[str]) -> dict[str, str]:
    """The entries that are links, with where each leads."""
    return {name: os.path.realpath(root / name) for name in names if os.path.islink(root / name)}


def is_granted(path: bytes, names: Sequence[str]) -> bool:
    return any((path + b"/").startswith(os.fsencode(name) + b"/") for name in names)


def _files_at(root: Path, name: str) -> Iterator[tuple[bytes, Path]]:
    """The regular files that one entry names. The entry itself may be a link, since trust names where that leads."""
    place = root / name
    if place.parent.resolve() != place.parent:
        raise UsageError(f"{name} is in `runtime.files`, and lies behind a link. Name the link, or use `mounts`.")
    if place.is_file():
        yield os.fsencode(name), place
    count = 0
    for directory, subdirectories, files in os.walk(place):
        subdirectories[:] = [each for each in subdirectories if each != ".git"]
        count += len(files)
        if count > MAX_FILES:
            raise _too_large(f"{MAX_FILES:,} files in {name}")
        for file in (Path(directory, each) for each in files):
            if file.is_file() and not file.is_symlink():
                yield os.fsencode(file.relative_to(root)), file


def _too_large(limit: str) -> UsageError:
    return UsageError(f"`runtime.files` names more than {limit}. Share data with `mounts`, and build it in `setup`.")
