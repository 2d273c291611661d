"""Making the snapshots for a new base, and for merged files on top of it. Updates and rechecks start from these."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.grants import Grants
from tackroom.core.workspace import DEFAULT_BRANCHES, Base, MergeResult, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.checkout.extras import store_extras
from tackroom.runtime.checkout.submodules import store_submodules
from tackroom.runtime.git.command import Blob, Git
from tackroom.runtime.git.project import Preferences, Project, is_partial, settings
from tackroom.runtime.git.snapshot_store import SnapshotStore
from tackroom.runtime.git.trial_merge import MergeSpace
from tackroom.runtime.workspace.git_workspace import session_directory
from tackroom.runtime.workspace.seed import seed
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.runtime.workspace.working_forms import WorkingForm, working_form


@frozen
class Rebaser:
    """Makes snapshots that follow on from a session's `base`. The caller holds the objects' lock, and adds refs."""

    home: Path
    store: SnapshotStore
    base: Base
    # None in a plain directory.
    user: Git | None
    grants: Grants

    def import_commit(self, commit: str) -> None:
        assert self.user
        self.store.import_history(self.user, commit, shallow=is_partial(settings(self.user)))

    def base_at(self, commit: str) -> Base:
        """The base that is one of the user's commits."""
        self.import_commit(commit)
        assert self.user
        files = self._working_form(commit)
        start = self.base.target or (f"refs/heads/{self.base.branch}" if self.base.branch else "")
        submodules = store_submodules(self.store, self.user, commit, files.pins)
        extras = store_extras(self.store, self.user, settings(self.user), commit, start=start, submodules=submodules)
        spec = replace(files.spec, extras=extras)
        snapshot = self._base_snapshot(files.tree, spec, "The checkout", self.base.snapshot)
        return replace(self.base, kind="commit", commit=commit, snapshot=snapshot, updated=None)

    def base_from_working_tree(self, session: str) -> tuple[Base, tuple[str, ...]]:
        """The base that is the user's files as they are now, with notes about what was taken in."""
        name = f"{session}-update"
        directory = session_directory(self.home, name)
        refs = self.store.snapshots / self.store.ref(name, "")
        project = Project(Path(self.base.root), self.user is not None, self.base.family)
        try:
            for left_by_a_crash in (directory, refs):
                safe_files.remove(left_by_a_crash)
            seeded = seed(
                self.home,
                name,
                directory,
                project,
                dirty=True,
                branches=DEFAULT_BRANCHES,
                grants=self.grants,
                stored_under=Path(self.base.stored_under),
            )
        finally:
            safe_files.remove(directory)
            safe_files.remove(refs)
        fresh = seeded.base
        # Line attribution leaves out the base's ancestors, so the new base must descend from the old.
        snapshot = self.base.snapshot
        if fresh.kind == "dirty":
            clean = self.store.snapshot(f"{fresh.snapshot.commit}^")
            snapshot = self._base_snapshot(clean.tree, seeded.spec, "The checkout", snapshot)
        snapshot = self._base_snapshot(fresh.snapshot.tree, seeded.spec, "The working tree", snapshot)
        base = replace(self.base, kind=fresh.kind, commit=fresh.commit, snapshot=snapshot, updated=None)
        return base, () if fresh.kind == "folder" else seeded.notes

    def merged_files(
        self, space: MergeSpace, base: Base, tree: str, *, below: str, ours: Snapshot, changed: Collection[bytes]
    ) -> MergeResult:
        """A merged tree as a snapshot on top of `base`, whose own files git stores as `below`.

        `changed` are the paths where the tree differs from the session's files, `ours`. Every other file keeps its very
        bytes, so a line that the agent wrote stays its own, whatever a checkout would make of it.
        """
        store = self.store
        commit = space.keep(tree, base.commit)
        paths = set(store.differing(below, tree))
        merged = self._working_form(commit).tree if self.user else tree
        blobs: dict[bytes, Blob | None] = dict.fromkeys(paths)
        blobs |= store.blobs(ours.tree, paths.difference(changed))
        blobs |= store.blobs(merged, paths.intersection(changed))
        files = store.with_blobs(base.snapshot.tree, blobs)
        return MergeResult(commit, self._snapshot(files, "Update", ours.commit, base.snapshot.commit))

    def _working_form(self, commit: str) -> WorkingForm:
        assert self.user
        excluded = WorkspaceSpec.of(self.store, self.base.snapshot).excluded
        preferences = Preferences.of_repository(self.user)
        top = self.store.snapshot(commit).tree
        return working_form(self.store, self.user, preferences, top, excluded=excluded, filters=self.grants.filters)

    def _base_snapshot(self, tree: str, spec: WorkspaceSpec, subject: str, earlier: Snapshot) -> Snapshot:
        spec = replace(spec, granted_links=WorkspaceSpec.of(self.store, self.base.snapshot).granted_links)
        return self._snapshot(tree, spec.as_message(subject), earlier.commit, *spec.parents)

    def _snapshot(self, tree: str, message: str, *parents: str) -> Snapshot:
        options = (word for parent in parents for word in ("-p", parent))
        return Snapshot(self.store.git.text("commit-tree", tree, *options, data=f"{message}\n".encode()), tree)
