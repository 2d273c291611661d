"""A session's private copy of a project: its live files under `work/`, and its snapshots under `journal/`."""

import asyncio
import contextlib
import json
import os
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.grants import Enforcement, Grants, Mount, SetupStep
from tackroom.core.sandbox import SandboxHandle, ServiceNotice
from tackroom.core.workspace import (
    Base,
    Branch,
    CommitText,
    Conflict,
    Delivery,
    FileChange,
    PutBackReason,
    SetupResult,
    Snapshot,
    Undelivered,
)
from tackroom.runtime import safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.checkout.extras import Extras
from tackroom.runtime.checkout.granted_files import GrantedFiles, has_copies, remove_copies
from tackroom.runtime.checkout.visible_history import visible_history
from tackroom.runtime.git import packs
from tackroom.runtime.git.command import display_text
from tackroom.runtime.git.merging import merged
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore, require_session_id, with_objects_lock
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.workspace import idle, live_submodules
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.filter_guard import FilterGuard
from tackroom.runtime.workspace.git_directory import ensure_clone
from tackroom.runtime.workspace.ignores import MAX_NAMED, find_dependencies
from tackroom.runtime.workspace.overlay.choice import open_layer
from tackroom.runtime.workspace.overlay.layer import ProjectLayer, editing, remove_throwaway
from tackroom.runtime.workspace.seed import SeedResult
from tackroom.runtime.workspace.snapshotter import Snapshotter
from tackroom.runtime.workspace.spec import WorkspaceSpec
from tackroom.runtime.workspace.stored_files import write_stored_files

if TYPE_CHECKING:
    from tackroom.runtime.setup.cache import SetupOutput
    from tackroom.runtime.setup.rebuild import SetupNetwork
    from tackroom.runtime.workspace.check_clones import GitClones

NO_GRANTS = Grants()


class GitWorkspace:
    """The `Workspace` that keeps its snapshots in git. Made by `create_workspace` and `open_workspace`."""

    def __init__(
        self,
        home: Path,
        session: str,
        base: Base,
        snapshot: Snapshot,
        backend: SandboxBackend,
        *,
        grants: Grants = NO_GRANTS,
        egress: EgressListener | None = None,
        project_is_remote: bool = False,
        seeded: SeedResult | None = None,
    ) -> None:
        """Bring the files to `snapshot`.

        With `project_is_remote`, the project's checkout is on another machine, so nothing at its path is read or
        written. With `seeded`, the session has only just begun, so there are no earlier files to look at.
        """
        self.base = base
        self._session = session
        self._backend = backend
        self._egress = egress
        self._home = home
        self._denials = Denials.of(grants)
        self._setup_output: SetupOutput | None = None
        self._directory = session_directory(home, session)
        self._store = SnapshotStore.existing(home, base)
        self._normalised: dict[str, tuple[str | None, str]] = {}
        self._workspace_spec = seeded.spec if seeded else WorkspaceSpec.of(self._store, base.snapshot)
        remote_autocrlf = self._workspace_spec.autocrlf if project_is_remote else None
        self._publisher = Publisher(self._store, session, base, remote_autocrlf)
        self._filters: FilterGuard | None = None
        if base.kind != "folder":
            self._filters = FilterGuard(self._publisher, may_filter=self._workspace_spec.may_filter)
        self._layer = open_layer(self._store, self._directory, backend, base.snapshot.tree, grants)
        self._snapshotter = Snapshotter(
            self._store,
            session,
            self._directory,
            self._workspace_spec,
            base=base.snapshot,
            denials=self._denials,
            guard=self._filters.refused if self._filters else None,
            layer=self._layer,
        )
        self._extras = Extras.load(self._store, self._workspace_spec.extras)
        self._edits_in_submodules: list[bytes] = []
        self._remove_granted()
        self.granted = GrantedFiles()
        if grants.files and not project_is_remote:
            in_snapshot = set(self._store.paths(snapshot))
            self.granted = GrantedFiles.read(self._store, base, self._workspace_spec, grants, in_snapshot)
            self._snapshotter.has_credential = self.granted.has_credential
            self._exclude(())
        if grants.setup:
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._exclude(json.loads((self._directory / "made.json").read_bytes()))
        if seeded:
            self._snapshotter.begin(snapshot)
        else:
            self._snapshotter.restore(snapshot)
        safe_files.remove(self._directory / "checks")
        self._last = snapshot
        self._refusals_reported = 0
        self._writing = asyncio.Lock()
        root = Path(base.root)
        dependencies = tuple[str, ...]()
        if backend.shows_host and not project_is_remote:
            dependencies = find_dependencies(root, self._store.paths(base.snapshot), home)
        self._spec = SandboxSpec(
            project=root,
            files=self._snapshotter.files,
            state=self._directory / "state",
            dependencies=dependencies,
            history=visible_history(self._store, base, self._workspace_spec, self._extras, self._denials.hidden),
            hidden=(home,),
            grants=grants,
            session=session,
        )
        self._spec_before_setup = self._spec
        self._spec = replace(self._spec, overlay=self._layer)
        self._sandbox = self._sandbox_for(self._spec, egress, self._layer)
        self._sandbox.services = grants.services
        self._checks: list[RunningSandbox] = []
        # For setup steps that run on the agent's files. With none, they have no network.
        self.setup_network: SetupNetwork | None = None

    @cached_property
    def clones(self) -> "GitClones":
        # Its imports take 10 ms, which a sandbox with no setup and no checks need not pay.
        from tackroom.runtime.workspace.check_clones import GitClones
        from tackroom.runtime.workspace.fresh_clone import CloneWriter

        return GitClones(
            CloneWriter(self._publisher, self._workspace_spec, self._denials.hidden),
            home=self._home,
            directory=self._directory,
            backend=self._backend,
            spec=self._spec_before_setup,
            checkout=self._layer.checkout if self._layer else None,
            egress=self._egress,
            network=self.setup_network,
            granted=self.granted,
            normalise=self._normalise,
            sandbox_for=self._clone_sandbox,
        )

    @property
    def _built_submodules(self) -> Sequence[str]:
        return self._setup_output.built_submodules if self._setup_output else ()

    def _exclude(self, made_by_setup: Collection[str]) -> None:
        self._snapshotter.exclude((*self.granted.paths, *made_by_setup))

    @property
    def sandbox(self) -> RunningSandbox:
        return self._sandbox

    @property
    def sandbox_seconds(self) -> float:
        return sum(sandbox.seconds for sandbox in (self._sandbox, *self._checks))

    @property
    def enforced(self) -> tuple[Enforcement, ...]:
        """The limits and guards that are in force. It is empty until the sandbox has started."""
        return self._sandbox.enforced

    async def attach(self, argv: Sequence[str], *, stdin: int, stdout: int, stderr: int) -> int:
        """Run a program in the root on these descriptors of the host's, and give its exit code. Cancelling ends it."""
        return await self._sandbox.attach(argv, stdin=stdin, stdout=stdout, stderr=stderr)

    async def set_up(
        self, egress_for: Callable[[SetupStep], EgressListener | None], on_step: Callable[[SetupStep], None]
    ) -> tuple[SetupResult, ...]:
        """Run the `setup` steps that are not cached, up to the first failure. Call it before the sandbox is used."""
        if not self._spec.grants.setup:
            return ()
        async with self._writing:
            results, output = await self.clones.set_up(egress_for, on_step)
            if output:
                await self._sandbox.close()
                await off_loop(lambda: self._mount_setup_output(output))
        return results

    def _mount_setup_output(self, output: "SetupOutput") -> None:
        from tackroom.runtime.setup.cache import TrackedPaths

        # What the agent has put at one of these paths is part of its change, and must not be covered.
        self._setup_output = output.fitting(TrackedPaths(self._store.paths(self._last)))
        self._exclude(self._setup_output.paths)
        (self._directory / "made.json").write_text(json.dumps(self._setup_output.paths))
        own = tuple(name for name in self._spec.dependencies if name not in self._setup_output.paths)
        self._spec = replace(self._spec, dependencies=own, layers=self._setup_output.layers)
        self._sandbox.spec = self._spec

    def add_mount(self, mount: Mount) -> None:
        """Mount one more directory in the session's own sandbox, before it starts. Setup and checks do not see it."""
        spec = self._sandbox.spec
        self._sandbox.spec = replace(spec, grants=replace(spec.grants, mounts=(*spec.grants.mounts, mount)))

    async def start(self) -> None:
        """Start the sandbox now, so that a machine that cannot is found out before anything is spent."""
        await self._sandbox.start()

    async def start_services(self) -> tuple[ServiceNotice, ...]:
        """Start the services now and not before the first command, and say what was wrong with any."""
        return await self._sandbox.start_services()

    async def snapshot(self, label: str) -> tuple[Snapshot, tuple[str, ...]] | None:
        # Compared with what the caller was last given, since a call that was cancelled may have saved one more.
        def save() -> tuple[Snapshot, tuple[str, ...]] | None:
            saved = self._snapshotter.save(label)
            if self._workspace_spec.submodules:
                self._edits_in_submodules = live_submodules.edits(self._store, self._directory, self._built_submodules)
            if saved.tree == self._last.tree:
                return None
            return saved, tuple(map(display_text, self._store.differing(self._last.tree, saved.tree)))

        async with self._writing:
            await self._sandbox.pull()
            refused = len(self._snapshotter.refused)
            try:
                if result := await with_objects_lock(self._home, save):
                    self._last = result[0]
            finally:
                # A container has its own copy of the files, and gets the host's when it starts.
                if len(self._snapshotter.refused) != refused and not self._backend.shows_host:
                    await self._sandbox.close()
            return result

    def take_undelivered(self, written: Collection[str] = ()) -> Undelivered:
        put_back: dict[PutBackReason, list[str]] = {}
        for path, reason in sorted(set(self._snapshotter.refused[self._refusals_reported :])):
            put_back.setdefault(reason, []).append(display_text(path))
        self._refusals_reported = len(self._snapshotter.refused)
        ignored = self._snapshotter.left_out(path.encode(errors="replace") for path in written)
        in_submodules = (path for path in self._edits_in_submodules if path not in self.granted.contents)
        ignored = list(dict.fromkeys((*ignored, *in_submodules)))[:MAX_NAMED]
        return Undelivered(
            {reason: tuple(paths) for reason, paths in put_back.items()}, tuple(map(display_text, ignored))
        )

    @property
    def bytes_saved(self) -> int:
        return self._snapshotter.bytes_saved

    async def additions(self, snapshot: Snapshot, since: Snapshot) -> tuple[int, int]:
        return await off_loop(lambda: self._store.additions(since.tree, snapshot.tree))

    async def restore(self, snapshot: Snapshot) -> None:
        async with self._writing:
            await self._sandbox.close()
            await off_loop(lambda: self._snapshotter.restore(snapshot))
            self._last = snapshot

    @contextlib.asynccontextmanager
    async def fresh(self, snapshot: Snapshot) -> AsyncIterator[SandboxHandle]:
        directory = self._directory / "checks" / uuid.uuid4().hex[:8]
        grants = mounts.read_only(self._spec.grants)
        files = directory / "files"
        layer = ProjectLayer(self._layer.checkout, files) if self._layer else None
        spec = replace(self._spec, files=files, overlay=layer, state=directory / "state", grants=grants)
        sandbox = self._sandbox_for(spec, self._egress, layer)
        # Its time counts, and it ends with the session's own.
        self._checks.append(sandbox)

        def write() -> None:
            with editing(layer):
                write_stored_files(self._store, snapshot.tree, files, self._denials.hidden, layer)

        try:
            await off_loop(write)
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()
            await off_loop(lambda: remove_throwaway(directory, layer))

    async def changes(
        self, snapshot: Snapshot, since: Snapshot | None = None, *, renames: bool = False
    ) -> tuple[FileChange, ...]:
        return await off_loop(lambda: self._store.changes(since or self.base.snapshot, snapshot, renames=renames))

    async def patch(self, snapshot: Snapshot, since: Snapshot) -> str:
        patch = await off_loop(lambda: self._store.patch(since.tree, snapshot.tree, binary=False))
        return display_text(patch)

    async def merged(self, ours: Snapshot, theirs: Snapshot, origin: Snapshot) -> Snapshot | Conflict:
        return await with_objects_lock(
            self._home, lambda: merged(self._store, self._session, ours=ours, theirs=theirs, origin=origin)
        )

    async def publish(
        self, snapshot: Snapshot, text: CommitText, previous: Branch | None, dropped: Collection[str] = ()
    ) -> Branch | None:
        normalised = self._normalised.get(snapshot.tree)
        return await with_objects_lock(
            self._home, lambda: self._publisher.publish(snapshot, text, previous, dropped, normalised)
        )

    async def delivery(self, snapshot: Snapshot, previous: Branch | None, saved: Collection[str]) -> Delivery | None:
        if self.base.kind == "folder":
            return None

        def describe() -> Delivery:
            start, tree = self._normalise(snapshot)
            return self._publisher.delivery(snapshot, start, tree, previous=previous, saved=saved)

        return await with_objects_lock(self._home, describe)

    def _normalise(self, snapshot: Snapshot) -> tuple[str | None, str]:
        """`Publisher.normalised`, cached for the latest snapshot.

        What was judged is kept for `publish`, since a filter that encrypts need not give the same bytes twice.
        """
        if known := self._normalised.get(snapshot.tree):
            return known
        start, tree = self._publisher.normalised(snapshot)
        # What is made here has no ref until it is published.
        is_current = snapshot.tree == self._last.tree
        held = {"tree" if is_current else "other-tree": tree, "start": start}
        packs.update_refs(
            self._store.git, {self._store.ref(self._session, name): id for name, id in held.items() if id}
        )
        if is_current:
            self._normalised = {snapshot.tree: (start, tree)}
        return start, tree

    async def encrypting_filters(self, snapshot: Snapshot) -> list[str]:
        guard = self._filters
        return await off_loop(lambda: guard.encrypting(snapshot)) if guard else []

    async def put_record(self, record: bytes, *, has_content: bool) -> str:
        return await with_objects_lock(self._home, lambda: self._publisher.put_record(record, has_content=has_content))

    async def close(self) -> None:
        for sandbox in (self._sandbox, *self._checks):
            await sandbox.close()
        self._remove_granted()
        if self._layer:
            self._layer.unmount()
            self._layer.checkout.release()

    def _remove_granted(self) -> None:
        if has_copies(self._snapshotter.files):
            with editing(self._layer):
                remove_copies(self._snapshotter.files)

    async def shrink(self) -> None:
        """Delete all that can be made again. The workspace must be closed."""
        await shrink_workspace(self._home, self._session, self.base, self._last)

    def _clone_sandbox(self, spec: SandboxSpec, egress: EgressListener | None) -> RunningSandbox:
        """A sandbox for files that have their .git already. Its time counts, and it ends with the session's own."""

        async def prepare() -> None:
            if isinstance(spec.overlay, ProjectLayer):
                await off_loop(spec.overlay.wait_until_unmounted)

        ignore = self._workspace_spec.ignore
        self._checks.append(RunningSandbox(self._backend, spec, ignore=ignore, egress=egress, prepare=prepare))
        return self._checks[-1]

    def _sandbox_for(
        self, spec: SandboxSpec, egress: EgressListener | None, layer: ProjectLayer | None
    ) -> RunningSandbox:
        async def prepare() -> None:
            await off_loop(lambda: self._prepare(sandbox.spec, layer))

        sandbox = RunningSandbox(
            self._backend, spec, ignore=self._workspace_spec.ignore, egress=egress, prepare=prepare
        )
        return sandbox

    def _prepare(self, spec: SandboxSpec, layer: ProjectLayer | None) -> None:
        """Add to a snapshot's files all else that a checkout has."""
        output = self._setup_output
        submodules = live_submodules.as_mount_points(self._extras.submodules, self._built_submodules)
        added = [*spec.dependencies, *self.granted.paths, *(output.paths if output else ())]
        added += [each.path for each in submodules]
        with editing(layer, list(map(os.fsencode, added))):
            ensure_clone(
                spec.files,
                self._store,
                self.base,
                spec=self._workspace_spec,
                history=self._backend.history(spec) if spec.history else None,
                hidden=self._denials.hidden,
                layer=layer,
            )
            live_submodules.ensure(self._store, spec.files, submodules, self._denials.hidden)
            if output:
                output.copy_single_files(spec.files)
            self.granted.write(spec.files)
            mounts.make_mount_points(spec)


async def shrink_workspace(home: Path, session: str, base: Base, snapshot: Snapshot) -> None:
    """Delete all of a closed workspace that `snapshot` can give back."""
    directory = session_directory(home, session)
    await off_loop(lambda: idle.shrink(SnapshotStore.of_base(home, base), directory, snapshot, base.snapshot))


def session_directory(home: Path, session: str) -> Path:
    return home.resolve() / "work/sessions" / require_session_id(session)
