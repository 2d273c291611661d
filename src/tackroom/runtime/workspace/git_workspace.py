"""A session's private copy of a project: its live files under `work/`, and its snapshots under `journal/`."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.egress import EgressListener
from tackroom.core.grants import Enforcement, Grants, Mount, SetupStep
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.workspace import (
    Base,
    Branch,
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
from tackroom.runtime.git import packs
from tackroom.runtime.git.command import shown
from tackroom.runtime.git.history_views import history_view
from tackroom.runtime.git.merging import merged
from tackroom.runtime.git.publish import Publisher
from tackroom.runtime.git.snapshot_store import SnapshotStore, checked, holding_objects
from tackroom.runtime.sandbox import mounts
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.runtime.workspace import idle
from tackroom.runtime.workspace.denials import Denials
from tackroom.runtime.workspace.filter_guard import FilterGuard
from tackroom.runtime.workspace.git_directory import ensure_clone
from tackroom.runtime.workspace.ignores import find_dependencies
from tackroom.runtime.workspace.seed import Seeded
from tackroom.runtime.workspace.snapshotter import Snapshotter
from tackroom.runtime.workspace.spec import WorkspaceSpec

if TYPE_CHECKING:
    from tackroom.runtime.setup.cache import Made
    from tackroom.runtime.setup.rebuild import SetupNetwork
    from tackroom.runtime.workspace.check_clones import GitClones

NO_GRANTS = Grants()


class GitWorkspace:
    """Made by `create_workspace` and `open_workspace`."""

    def __init__(
        self,
        home: Path,
        session: str,
        base: Base,
        snapshot: Snapshot,
        backend: SandboxBackend,
        grants: Grants = NO_GRANTS,
        egress: EgressListener | None = None,
        away: bool = False,
        *,
        seeded: Seeded | None = None,
    ) -> None:
        """`away`: the project's checkout is on another machine, so nothing at its path is read or written.

        `seeded`: the files have just been made, and need not be looked at again.
        """
        self.base = base
        self._session = session
        self._backend = backend
        self._egress = egress
        self._home = home
        self._denials = Denials.of(grants)
        self._made: Made | None = None
        self._folder = session_folder(home, session)
        self._store = SnapshotStore.holding(home, base)
        self._normalised: dict[str, tuple[str | None, str]] = {}
        self._workspace_spec = seeded.spec if seeded else WorkspaceSpec.of(self._store, base.snapshot)
        self._publisher = Publisher(self._store, session, base, self._workspace_spec.autocrlf if away else None)
        self._filters = (
            None if base.kind == "folder" else FilterGuard(self._publisher, may_filter=self._workspace_spec.may_filter)
        )
        guard = self._filters.refused if self._filters else None
        self._snapshotter = Snapshotter(
            self._store, session, self._folder, self._workspace_spec, base.snapshot, self._denials, guard
        )
        if grants.setup:
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._snapshotter.exclude(json.loads((self._folder / "made.json").read_bytes()))
        (self._snapshotter.take_over if seeded else self._snapshotter.restore)(snapshot)
        safe_files.remove(self._folder / "checks")
        self._last = snapshot
        self._taken = 0
        self._writing = asyncio.Lock()
        root = Path(base.root)
        dependencies = tuple[str, ...]()
        if backend.shows_host and not away:
            dependencies = find_dependencies(root, (seeded and seeded.paths) or self._store.paths(base.snapshot), home)
        self._spec = SandboxSpec(
            project=root,
            files=self._snapshotter.files,
            state=self._folder / "state",
            dependencies=dependencies,
            history=None if base.kind == "folder" or self._denials.hidden else self._history(),
            hidden=(home,),
            grants=grants,
            session=session,
        )
        self._sandbox = self._sandbox_for(self._spec, egress)
        self._checks: list[RunningSandbox] = []
        self._spec_before_setup = self._spec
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
            folder=self._folder,
            backend=self._backend,
            spec=self._spec_before_setup,
            egress=self._egress,
            network=self.setup_network,
            normalise=self._normalise,
            sandbox_for=self._bare,
        )

    def _history(self) -> Path:
        working = (
            self._store.blobs(self.base.snapshot.tree, self._workspace_spec.smudged_paths)
            if self._workspace_spec.smudged
            else {}
        )
        return history_view(self._store, self.base.commit, {blob.id for blob in working.values()})

    @property
    def sandbox(self) -> SandboxHandle:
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
            results, made = await self.clones.set_up(egress_for, on_step)
            if made:
                await self._sandbox.close()
                await off_loop(lambda: self._show(made))
        return results

    def _show(self, made: "Made") -> None:
        from tackroom.runtime.setup.cache import Tracked

        # What the agent has put at one of these paths is part of its change, and must not be covered.
        tracked = Tracked(self._store.paths(self._last))
        self._made = replace(made, paths=tuple(filter(tracked.has_room_for, made.paths)))
        self._snapshotter.exclude(self._made.paths)
        (self._folder / "made.json").write_text(json.dumps(self._made.paths))
        own = tuple(name for name in self._spec.dependencies if name not in self._made.paths)
        self._spec = self._sandbox.spec = replace(self._spec, dependencies=own, layers=self._made.layers)

    def lend(self, mount: Mount) -> None:
        """Show one more folder to the session's own sandbox, before it starts. Setup and checks do not see it."""
        spec = self._sandbox.spec
        self._sandbox.spec = replace(spec, grants=replace(spec.grants, mounts=(*spec.grants.mounts, mount)))

    async def start(self) -> None:
        """Start the sandbox now, so that a machine that cannot is found out before anything is spent."""
        await self._sandbox.start()

    async def snapshot(self, label: str) -> tuple[Snapshot, tuple[str, ...]] | None:
        # Compared with what the caller was last given, since a call that was cancelled may have saved one more.
        def save() -> tuple[Snapshot, tuple[str, ...]] | None:
            saved = self._snapshotter.save(label)
            if saved.tree == self._last.tree:
                return None
            return saved, tuple(map(shown, self._store.differing(self._last.tree, saved.tree)))

        async with self._writing:
            await self._sandbox.pull()
            refused = len(self._snapshotter.refused)
            try:
                if result := await holding_objects(self._home, save):
                    self._last = result[0]
            finally:
                # A container has its own copy of the files, and gets the host's when it starts.
                if len(self._snapshotter.refused) != refused and not self._backend.shows_host:
                    await self._sandbox.close()
            return result

    def take_undelivered(self, written: Collection[str] = ()) -> Undelivered:
        put_back: dict[PutBackReason, list[str]] = {}
        for path, reason in sorted(set(self._snapshotter.refused[self._taken :])):
            put_back.setdefault(reason, []).append(shown(path))
        self._taken = len(self._snapshotter.refused)
        ignored = self._snapshotter.left_out(path.encode(errors="replace") for path in written)
        return Undelivered({reason: tuple(paths) for reason, paths in put_back.items()}, tuple(map(shown, ignored)))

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
        folder = self._folder / "checks" / uuid.uuid4().hex[:8]
        grants = mounts.read_only(self._spec.grants)
        spec = replace(self._spec, files=folder / "files", state=folder / "state", grants=grants)
        sandbox = self._aside(spec, self._egress)
        try:
            await off_loop(lambda: self._store.export(snapshot.tree, folder / "files", self._denials.hidden))
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()
            await off_loop(lambda: safe_files.remove(folder))

    async def changes(self, snapshot: Snapshot, since: Snapshot | None = None) -> tuple[FileChange, ...]:
        return await off_loop(lambda: self._store.changes(since or self.base.snapshot, snapshot))

    async def patch(self, snapshot: Snapshot, since: Snapshot) -> str:
        patch = await off_loop(lambda: self._store.patch(since.tree, snapshot.tree, binary=False))
        return shown(patch)

    async def merged(self, ours: Snapshot, theirs: Snapshot, origin: Snapshot) -> Snapshot | Conflict:
        return await holding_objects(self._home, lambda: merged(self._store, self._session, ours, theirs, origin))

    async def publish(self, snapshot: Snapshot, message: str, previous: Branch | None) -> Branch | None:
        normalised = self._normalised.get(snapshot.tree)
        return await holding_objects(
            self._home, lambda: self._publisher.publish(snapshot, message, previous, normalised)
        )

    async def branch_tree(self, snapshot: Snapshot) -> str | None:
        """The tree that `publish` would commit. None where there is no repository."""
        return (
            None
            if self.base.kind == "folder"
            else (await holding_objects(self._home, lambda: self._normalise(snapshot)))[1]
        )

    async def delivery(self, snapshot: Snapshot, previous: Branch | None, saved: Collection[str]) -> Delivery | None:
        if self.base.kind == "folder":
            return None
        return await holding_objects(
            self._home, lambda: self._publisher.delivery(snapshot, *self._normalise(snapshot), previous, saved)
        )

    def _normalise(self, snapshot: Snapshot) -> tuple[str | None, str]:
        """What was judged is kept for `publish`, since a filter that encrypts need not give the same bytes twice."""
        if known := self._normalised.get(snapshot.tree):
            return known
        start, tree = self._publisher.normalised(snapshot)
        # What is made here has no ref until it is published.
        is_current = snapshot.tree == self._last.tree
        held = {"tree" if is_current else "other-tree": tree, "start": start}
        packs.point(self._store.git, {self._store.ref(self._session, name): id for name, id in held.items() if id})
        if is_current:
            self._normalised = {snapshot.tree: (start, tree)}
        return start, tree

    async def encrypting_filters(self, snapshot: Snapshot) -> list[str]:
        guard = self._filters
        return await off_loop(lambda: guard.encrypting(snapshot)) if guard else []

    async def put_record(self, record: bytes, *, has_content: bool) -> str:
        return await holding_objects(self._home, lambda: self._publisher.put_record(record, has_content=has_content))

    async def close(self) -> None:
        for sandbox in (self._sandbox, *self._checks):
            await sandbox.close()

    async def put_away(self) -> None:
        """Once it is closed, delete all that can be made again."""
        await put_away_workspace(self._home, self._session, self.base, self._last)

    def _aside(self, spec: SandboxSpec, egress: EgressListener | None) -> RunningSandbox:
        """A sandbox beside the session's own, whose time counts and which ends with it."""
        self._checks.append(self._sandbox_for(spec, egress))
        return self._checks[-1]

    def _bare(self, spec: SandboxSpec, egress: EgressListener | None) -> RunningSandbox:
        """Like `_aside`, for files that have their .git already."""
        self._checks.append(RunningSandbox(self._backend, spec, ignore=self._workspace_spec.ignore, egress=egress))
        return self._checks[-1]

    def _sandbox_for(self, spec: SandboxSpec, egress: EgressListener | None) -> RunningSandbox:
        def prepare() -> None:
            history = self._backend.history(spec) if spec.history else None
            ensure_clone(spec.files, self._store, self.base, self._workspace_spec, history, self._denials.hidden)
            if self._made:
                self._made.copy_single_files(spec.files)

        return RunningSandbox(
            self._backend, spec, ignore=self._workspace_spec.ignore, egress=egress, prepare=lambda: off_loop(prepare)
        )


async def put_away_workspace(home: Path, session: str, base: Base, snapshot: Snapshot) -> None:
    """Delete all of a closed workspace that `snapshot` can give back."""
    await off_loop(lambda: idle.put_away(SnapshotStore.of_base(home, base), session_folder(home, session), snapshot))


def session_folder(home: Path, session: str) -> Path:
    return home.resolve() / "work/sessions" / checked(session)
