"""A fresh clone of one of the store's commits, and what commands then do to its files.

A snapshot holds the bytes that the agent wrote. Whoever clones the branch gets what `git add` and `git checkout` make
of those, with the change committed. Checks and setup steps get the second kind.
"""

import hashlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.extras import Extras
from tackroom.runtime.checkout.submodules import Submodule, pins_of, store_submodules
from tackroom.runtime.git.command import Blob
from tackroom.runtime.git.conversion import autocrlf, converter, may_convert
from tackroom.runtime.git.project import Preferences
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.workspace import live_submodules
from tackroom.runtime.workspace.denials import Patterns
from tackroom.runtime.workspace.git_directory import Head, write_git_directory
from tackroom.runtime.workspace.overlay.layer import ProjectLayer
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.runtime.workspace.stored_files import write_stored_files

# The index is written with no record of the files' times, which only the sandbox knows. Until it has them, commands
# such as `git diff-index` call every file modified.
_REFRESH_INDEX = "test ! -d .git || git update-index -q --refresh >/dev/null 2>&1"
# git compares each of its paths with each that it is given, so for more it is quicker to look at all files.
_MAX_REFRESHED_BY_NAME = 100

_Stamp = tuple[int, ...] | None


@frozen
class CloneRevision:
    """A snapshot, and the commit that it becomes on `branch`. Both commits are None where git has no part in it."""

    snapshot: Snapshot
    commit: str | None = None
    base_commit: str | None = None
    branch: str | None = None


class WrittenClone:
    """A clone on disk, which can tell the tracked files that commands have rewritten.

    `base_commit` is the id that the clone's own git knows the base by.
    """

    def __init__(
        self,
        store: SnapshotStore,
        files: Path,
        layer: ProjectLayer | None,
        contents: dict[bytes, str],
        base_commit: str | None,
    ) -> None:
        self.base_commit = base_commit
        self._store = store
        self._files = files
        self._layer = layer
        self._covered = layer.covered() if layer else set()
        self._contents = contents
        self._stamps = {path: _stamp(files, path) for path in contents}

    def refresh_command(self) -> str:
        """The command that gives the clone's index its files' status. A shared checkout's have that already."""
        self._watch_covered()
        if not self._layer or len(self._contents) > _MAX_REFRESHED_BY_NAME:
            return _REFRESH_INDEX
        if not self._contents:
            return ":"
        paths = shlex.join(map(os.fsdecode, self._contents))
        return f"git --literal-pathspecs add --refresh -- {paths} >/dev/null 2>&1 || {_REFRESH_INDEX}"

    def _watch_covered(self) -> None:
        """Watch the files of a shared checkout that its layer has come to cover. No other can have changed."""
        if self._layer and (new := self._layer.covered() - self._covered):
            self._covered |= new
            contents = _content_ids(self._store.blobs(self._layer.checkout.tree, new))
            self._contents |= contents
            self._stamps |= dict.fromkeys(contents, ())

    def rewritten(self) -> dict[bytes, str]:
        """The tracked files that differ since the last call. One written again with the same bytes does not."""
        self._watch_covered()
        changed = {}
        for path, earlier in self._stamps.items():
            if (stamp := _stamp(self._files, path)) != earlier:
                self._stamps[path] = stamp
                content = _content_id(self._files, path, self._store.algorithm)
                if content != self._contents[path]:
                    self._contents[path] = content
                    changed[path] = content
        return changed


@frozen
class CloneWriter:
    """Writes fresh clones, without the `hidden` paths."""

    publisher: Publisher
    spec: WorkspaceSpec
    hidden: Patterns

    def write(
        self, revision: CloneRevision, files: Path, history: str | None, layer: ProjectLayer | None = None
    ) -> WrittenClone:
        """Write a clone of `revision` into `files`. `history` is where the sandbox will see the user's commits.

        If the files are a `layer`, the caller is editing it.
        """
        store = self.publisher.store
        source = revision.commit or revision.snapshot.tree
        stored = write_stored_files(store, source, files, self.hidden, layer)
        contents = _content_ids(stored.written)
        if self.publisher.base.kind == "folder":
            return WrittenClone(store, files, layer, contents, None)

        user = self.publisher.user
        preferences = Preferences.of_fresh_clone(user)
        smudged = []
        if revision.commit and may_convert(preferences, stored.paths):
            with converter(store, user, preferences) as convert:
                checked_out = convert.check_out(revision.commit, stored.paths, files, self.spec.filters, stored.hidden)
            smudged = checked_out.smudged
            contents |= {path: _content_id(files, path, store.algorithm) for path in (*checked_out.converted, *smudged)}
        head = Head(
            commit=revision.commit,
            branch=revision.branch,
            snapshot=revision.snapshot,
            smudged=smudged,
            autocrlf=autocrlf(preferences.settings),
            base_commit=revision.base_commit,
        )
        base_commit = write_git_directory(
            files,
            store,
            self.publisher.base,
            head,
            spec=self.spec,
            history=history,
            hidden=self.hidden,
            layer=layer,
        )
        if not all(blob.is_file for blob in stored.written.values()):
            live_submodules.ensure(store, files, self.submodules(source), self.hidden)
        return WrittenClone(store, files, layer, contents, base_commit)

    def submodules(self, commit: str) -> tuple[Submodule, ...]:
        """A commit's submodules. They are the base's, unless a person has moved one on the change's branch."""
        store = self.publisher.store
        pins = pins_of(store.git, commit)
        of_base = Extras.load(store, self.spec.extras).submodules
        if {each.path: each.commit for each in of_base if each.path in self.spec.submodules} == pins:
            return of_base
        found = store_submodules(store, self.publisher.user, commit, pins)
        # A worker of a fleet has the base's alone.
        stored = {(each.path, each.commit): each for each in of_base if each.pack}
        return tuple(stored.get((each.path, each.commit), each) for each in found)


def _content_ids(blobs: Mapping[bytes, Blob]) -> dict[bytes, str]:
    return {path: f"{blob.mode.decode()} {blob.id.decode()}" for path, blob in blobs.items() if blob.is_file}


def _stamp(files: Path, path: bytes) -> _Stamp:
    try:
        status = os.lstat(os.path.join(os.fsencode(files), path))
    except OSError:
        return None
    return (status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _content_id(files: Path, path: bytes, algorithm: str) -> str:
    """A file's mode and its id as a git blob. It is empty for one that is gone or cannot be read."""
    try:
        entry = safe_files.open_entry(files, path)
    except PermissionError:
        entry = None
    if entry is None:
        return ""
    blob = hashlib.new(algorithm, b"blob %d\0" % entry.size)
    with entry.content:
        while chunk := entry.content.read(1 << 20):
            blob.update(chunk)
    return f"{entry.mode.decode()} {blob.hexdigest()}"
