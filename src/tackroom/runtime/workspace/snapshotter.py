"""Taking snapshots of a workspace's files, and putting them back.

An index of the host's own matches the last snapshot, and lets git name the few paths that may have changed. Those are
read here, by `safe_files`, and handed to git as bytes. So what a snapshot holds is never up to a link or an attribute
that the agent made, and a file that changes while it is read costs nothing but another look next time.

A snapshot is the one before it and the changes that are allowed. So a path that is denied stays as it was, whatever
becomes of its file. Hidden paths are in snapshots alone: the index and the directory go without them.

Where the files are a layer over a shared checkout, the index has only the paths that the layer covers. So git looks at
no other file, and a snapshot costs the same in a project of any size.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from itertools import filterfalse
from pathlib import Path
from typing import IO

from tackroom.core.errors import GitError
from tackroom.core.util.durability import sync_path
from tackroom.core.workspace import PutBackReason, Snapshot
from tackroom.runtime import letter_case, safe_files
from tackroom.runtime.git.command import Blob, display_text, join, split
from tackroom.runtime.git.fast_import import FastImport
from tackroom.runtime.git.snapshot_store import SnapshotStore, remove_from_index, staged_blobs
from tackroom.runtime.workspace import idle, ignores
from tackroom.runtime.workspace.agent_index import AgentIndex
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.overlay.layer import ProjectLayer, editing
from tackroom.runtime.workspace.reverting import revert_paths
from tackroom.runtime.workspace.scan import Scanner
from tackroom.runtime.workspace.spec import WorkspaceSpec

MAX_SNAPSHOT_BYTES = 2 << 30

# Reading unchanged files again is cheaper than rewriting the index, up to about this much. A file counts for 16 KiB.
_WORTH_A_REFRESH = 1 << 20
_PARALLEL = {"checkout.workers": "0"}

Blobs = Mapping[bytes, Blob | None]
# Given the files, the last snapshot, and the changed paths before and after, it says which must be put back.
Guard = Callable[[Path, Snapshot, Blobs, Blobs], dict[bytes, PutBackReason]]


class Snapshotter:
    """Saves and restores one workspace's files. It is not safe for two threads at once."""

    def __init__(
        self,
        store: SnapshotStore,
        session: str,
        directory: Path,
        spec: WorkspaceSpec,
        base: Snapshot | None,
        denials: Denials | None = None,
        guard: Guard | None = None,
        layer: ProjectLayer | None = None,
    ) -> None:
        self.files = directory / "files"
        self.files.mkdir(parents=True, exist_ok=True)
        self._ignores_case = letter_case.ignores_case(self.files)
        self.base = base
        self.current: Snapshot | None = None
        self._store = store
        self._session = session
        self._ref = store.ref(session, "head")
        self._directory = directory
        self._git = store.git.on(self.files, directory / "index").configured({"index.skipHash": "true"})
        self._scanner = Scanner(self._git, spec, directory / "ignore", store.id_length)
        self._layer = layer
        # The covered paths that the index has been told about.
        self._indexed: set[bytes] = set()
        if layer:
            self._scanner.also_tracked = lambda: set(store.paths_in(layer.checkout.tree)) - self._indexed
        self._index_is_current = True
        self._deleted: list[bytes] = []
        self._denials = denials or Denials()
        self._absent: list[bytes] = []
        self._guard = guard
        self._agent_index = AgentIndex(self.files, store.id_length, lambda: store.paths(base) if base else ())
        self._never = spec.never
        self._submodules = list(map(os.fsencode, spec.submodules))
        self._excluded: list[bytes] = []
        self._invalid: set[bytes] = set()
        # A file for which this is true is put back, and its content is never stored.
        self.has_credential: Callable[[IO[bytes]], bool] = lambda _: False
        self._with_credentials: set[bytes] = set()
        self.refused: list[tuple[bytes, PutBackReason]] = []
        self.bytes_saved = 0

    def exclude(self, paths: Iterable[str]) -> None:
        """Keep these untracked paths out of snapshots, and leave them alone in a restore."""
        self._excluded = list(map(os.fsencode, paths))
        self._scanner.exclude(self._excluded)

    def left_out(self, written: Iterable[bytes]) -> list[bytes]:
        """What the last save found and did not take. `written` are the paths that file tools were aimed at."""
        provided = {name for path in (*self._excluded, *self._submodules) for name in (path, path + b"/")}
        # git names the topmost directory that has no tracked file.
        provided |= {
            parent + b"/"
            for path in (*self._excluded, *self._submodules)
            for parent in safe_files.parents(path)
            if self._holds_only(parent, provided)
        }
        ignored = self._scanner.ignored | self._invalid | {b".git/"}
        covered = [path for path in written if ignores.is_covered(path, ignored)]
        return ignores.ignored_to_report(self.files, self._scanner.ignored - provided | self._invalid, covered)

    def _holds_only(self, directory: bytes, paths: set[bytes]) -> bool:
        if directory + b"/" not in self._scanner.ignored:
            return False
        return all(ignores.is_covered(path, paths) for path in safe_files.files_under(self.files, directory))

    def begin_with_only(self, snapshot: Snapshot, blobs: Mapping[bytes, Blob]) -> None:
        """Go on from a snapshot, in a directory that stands for these of its files alone."""
        self._store.edit_index(self._git, blobs)
        self.current = snapshot

    def _is_renamed(self, path: bytes) -> bool:
        """Whether the path is gone although the file system still finds it, because its name has changed case."""
        return self._ignores_case and not letter_case.is_spelled_so(self.files, path)

    def _old_spellings(self, found: Blobs) -> Blobs:
        """The tracked paths that differ from a new one only by case. git may still find them unchanged."""
        new = {letter_case.folded(path) for path, blob in found.items() if blob is None} if self._ignores_case else ()
        if not new:
            return {}
        return {path: blob for path, blob in staged_blobs(self._git).items() if letter_case.folded(path) in new}

    def begin(self, snapshot: Snapshot) -> None:
        """Start at the snapshot that was just seeded. The directory is empty, or else as that seeding left it."""
        self._require_distinct_names(snapshot)
        if self._layer or self._denials.hidden:
            self._bring_to(snapshot)
        elif not (self._directory / "index").exists():
            self._git.configured(_PARALLEL).run("read-tree", "--reset", "-u", snapshot.tree)
        self.current = snapshot

    def _require_distinct_names(self, snapshot: Snapshot) -> None:
        if self._ignores_case:
            letter_case.require_distinct(self._store.paths(snapshot))

    def save(self, message: str, *, always: bool = False, also: Iterable[bytes] = ()) -> Snapshot:
        """Take a snapshot of the files. It is the last snapshot again where nothing differs, unless `always`.

        The paths in `also` are taken even if they are ignored.
        """
        self._ensure_accessible()
        if self.current and not self._index_is_current:
            self._load(self.current)
        self._index_is_current = False
        with FastImport(self._store.git) as importer:
            entries, wasted = self._allowed_changes(also, importer)
            self._invalid = self._scanner.record(entries) if entries else set()
            for path in self._invalid:
                del entries[path]
            if any(os.path.basename(path) == b".gitignore" for path in entries):
                entries |= self._drop_newly_ignored()
            if any(ignores.is_covered(path, self._scanner.ignored) for path in entries):
                self._scanner.list_ignored()
            if entries or always or not self.current:
                saved = importer.commit(self._ref, self.current.commit if self.current else None, message, entries)
                sync_path((self._store.snapshots / self._ref).parent)
                self.current = saved
        if None in entries.values() or not entries.keys().isdisjoint(self._deleted):
            self._update_deleted(self.current)
        if wasted > _WORTH_A_REFRESH or always:
            self._scanner.refresh()
        self._index_is_current = True
        return self.current

    def _allowed_changes(self, also: Iterable[bytes], importer: FastImport) -> tuple[dict[bytes, Blob | None], int]:
        """Store the changes that are allowed, and undo the others. Returns what `_read` does."""
        for _ in range(3):
            found = self._candidates()
            found |= self._old_spellings(found)
            # A file of the base stays tracked when it comes back, even if a pattern ignores it.
            candidates = dict.fromkeys([*self._deleted, *also, *self._force_added()]) | found
            entries, wasted = self._read(candidates, importer)
            refused = self._refused(candidates, entries)
            if refused:
                self._revert({path: candidates[path] for path in refused})
            self.refused += sorted(refused.items())
            entries = {path: blob for path, blob in entries.items() if path not in refused}
            # With a .gitignore put back, other files count.
            if all(os.path.basename(path) != b".gitignore" for path in refused):
                break
        return entries, wasted

    def _candidates(self) -> dict[bytes, Blob | None]:
        if not self._layer:
            return self._scanner.candidates()
        self._index_covered(self._layer)
        lower = self._layer.lower
        # A file of the checkout that a job has first written just now would pass for a new one. It is taken next time.
        return {
            path: blob
            for path, blob in self._scanner.candidates().items()
            if blob or path in self._indexed or not safe_files.is_file(lower, path)
        }

    def _index_covered(self, layer: ProjectLayer) -> None:
        """Give the index what the last snapshot has at the paths that the layer has newly covered."""
        assert self.current
        if new := layer.covered() - self._indexed:
            self._scanner.record({**dict.fromkeys(new), **self._store.blobs(self.current.tree, new - {*self._absent})})
            self._indexed |= new

    def _revert(self, originals: dict[bytes, Blob | None]) -> None:
        place = self._layer.writing(originals) if self._layer else contextlib.nullcontext(self.files)
        with place as files:
            revert_paths(self._store, files, originals, scratch=self._directory)

    def _refused(self, before: Blobs, entries: Blobs) -> dict[bytes, PutBackReason]:
        refused: dict[bytes, PutBackReason] = dict.fromkeys(self._with_credentials, "secret")
        if self._guard and self.current:
            stored = {path: blob for path, blob in entries.items() if path not in refused}
            refused |= self._guard(self.files, self.current, before, stored)
        if self._denials.frozen or refused:
            links = [path for path, blob in entries.items() if blob and blob.mode == safe_files.LINK]
            denied = self._denials.refused(entries, links, self._absent, refused)
            refused |= {path: "policy" for path in denied if path not in refused or self._denials.frozen.match(path)}
        return refused

    def _force_added(self) -> list[bytes]:
        """The ignored files that the agent has staged in its own git, as `git add --force` does."""
        unstageable = {
            name for path in (*self._never, *self._excluded, *self._scanner.generated) for name in (path, path + b"/")
        }
        ignored = self._scanner.ignored - unstageable
        if not ignored:
            return []
        return [
            path
            for path in self._agent_index.added()
            if ignores.is_covered(path, ignored) and not ignores.is_covered(path, unstageable)
        ]

    def _read(self, candidates: dict[bytes, Blob | None], importer: FastImport) -> tuple[dict[bytes, Blob | None], int]:
        """Store what differs. Returns those entries, and the cost of reading the candidates that had not changed."""
        entries: dict[bytes, Blob | None] = {}
        wasted = 0
        room = MAX_SNAPSHOT_BYTES
        self._with_credentials = set()
        for path, before in candidates.items():
            entry = None if self._is_renamed(path) else self._open(path)
            if entry is None:
                if before:
                    entries[path] = None
                continue
            with entry.content, tempfile.SpooledTemporaryFile(8 << 20, dir=str(self._directory)) as copy:
                if entry.size > room:
                    raise GitError(
                        f"{display_text(path)} takes one step's new files past {MAX_SNAPSHOT_BYTES >> 30} GiB, "
                        "which is the limit of a snapshot. "
                        "Files that large belong in a directory that .gitignore names."
                    )
                # The size is part of an object's id, and only a copy is sure to keep its size.
                while chunk := entry.content.read(min(1 << 20, entry.size - copy.tell())):
                    copy.write(chunk)
                size = copy.tell()
                digest = hashlib.new(self._store.algorithm, b"blob %d\0" % size)
                copy.seek(0)
                while chunk := copy.read(1 << 20):
                    digest.update(chunk)
                blob = Blob(entry.mode, digest.hexdigest().encode())
                copy.seek(0)
                if blob == before:
                    wasted += max(size, 16 << 10)
                elif self.has_credential(copy):
                    self._with_credentials.add(path)
                    entries[path] = blob
                else:
                    copy.seek(0)
                    importer.blob(copy, size)
                    entries[path] = blob
                    room -= size
                    self.bytes_saved += size
        return entries, wasted

    def _open(self, path: bytes) -> safe_files.TreeEntry | None:
        return safe_files.despite_modes(self.files, lambda: safe_files.open_entry(self.files, path))

    def _drop_newly_ignored(self) -> dict[bytes, Blob | None]:
        """Untrack the new files that are now ignored: build output is no part of the change."""
        if not (self.base and self.current):
            return {}
        added = set(self._store.differing(self.base.tree, self.current.tree, "A"))
        added = {path for path in added if not self._denials.frozen.match(path)}
        # As in git, ignoring a file does not untrack it once it is staged.
        added -= self._agent_index.added()
        dropped: dict[bytes, Blob | None] = dict.fromkeys(added.intersection(self._scanner.tracked_but_ignored()))
        if dropped:
            self._scanner.record(dropped)
            self._scanner.list_ignored()
        return dropped

    def restore(self, snapshot: Snapshot) -> None:
        """Make the files as they were. No process of the sandbox may be alive."""
        self._remove_stale_locks()
        self._ensure_accessible()
        self._move_head(snapshot)
        self._require_distinct_names(snapshot)
        self._bring_to(snapshot)

    def _bring_to(self, snapshot: Snapshot) -> None:
        with editing(self._layer):
            self._load(snapshot)
            # A layer that covers nothing, and has no file, is at the snapshot already.
            if self._layer and not self._indexed and not any(self.files.iterdir()):
                return
            try:
                self._reset()
            except (GitError, PermissionError):
                safe_files.make_readable(self.files)
                self._reset()
            self._denials.hidden.purge(self.files)
            if idle.restore_file_metadata(self._directory, snapshot):
                self._scanner.refresh()

    def _remove_stale_locks(self) -> None:
        for left_by_a_crash in (self._directory / "index.lock", self._store.snapshots / f"{self._ref}.lock"):
            left_by_a_crash.unlink(missing_ok=True)

    def _ensure_accessible(self) -> None:
        """Make sure that git can run in the directory, whose mode the agent can change."""
        self.files.mkdir(parents=True, exist_ok=True)
        if not os.access(self.files, os.R_OK | os.W_OK | os.X_OK):
            safe_files.make_readable(self.files)

    def _reset(self) -> None:
        if self._ignores_case:
            # Deleting one of these later would delete the tracked file that has taken its place.
            tracked = set(map(letter_case.folded, split(self._git.run("ls-files", "-z"))))
            for path in self._scanner.untracked():
                if letter_case.folded(path) in tracked:
                    safe_files.delete(self.files, path)
        if self._layer:
            # Its index is new, and files that are right already must keep their times.
            self._scanner.refresh()
        # Tracked files come first, since the .gitignore files among them say which of the others may stay.
        if changed := self._scanner.differing():
            self._git.configured(_PARALLEL).run("checkout-index", "--force", "-u", "-z", "--stdin", data=join(changed))
        for path in filterfalse(self._is_renamed, self._deleted):
            safe_files.delete(self.files, path)
        seen: set[bytes] = set()
        while extra := set(self._scanner.untracked()) - seen:
            seen |= extra
            for path in extra:
                safe_files.delete(self.files, path)

    def _move_head(self, snapshot: Snapshot) -> None:
        git = self._store.git
        head = git.commit(self._ref)
        if head != snapshot.commit:
            if not git.commit(snapshot.commit):
                raise GitError(
                    f"Snapshot {snapshot.commit} is not in {self._store.directory}. Restore it from a backup."
                )
            # The journal may name later snapshots, which must stay reachable.
            if head:
                git.run("update-ref", self._store.ref(self._session, f"left/{head}"), head)
            git.run("update-ref", self._ref, snapshot.commit)

    def _load(self, snapshot: Snapshot) -> None:
        self._index_is_current = False
        self.current = snapshot
        if self._layer:
            self._load_covered(self._layer, snapshot)
        else:
            self._load_whole(snapshot)
        self._update_deleted(snapshot)
        self._index_is_current = True

    def _load_whole(self, snapshot: Snapshot) -> None:
        # Merging keeps what the index knows of unchanged files. A power cut may have left it unreadable.
        if self._git.attempt("read-tree", "-m", "-i", snapshot.tree).returncode:
            (self._directory / "index").unlink(missing_ok=True)
            self._git.run("read-tree", snapshot.tree)
        self._absent = remove_from_index(self._git, self._denials.hidden) if self._denials.hidden else []

    def _load_covered(self, layer: ProjectLayer, snapshot: Snapshot) -> None:
        hidden = self._denials.hidden
        self._absent = hidden.select(self._store.paths(snapshot)) if hidden else []
        # A file that was once the layer's is written anew. The checkout's would look older than what was built since.
        layer.cover(idle.stamped_paths(self._directory))
        layer.cover((*self._store.differing(layer.checkout.tree, snapshot.tree), *self._absent))
        shutil.copyfile(layer.checkout.ignore_index, self._directory / "index")
        self._indexed = set()
        self._index_covered(layer)

    def _update_deleted(self, snapshot: Snapshot) -> None:
        self._deleted = self._store.differing(self.base.tree, snapshot.tree, "D") if self.base else []
