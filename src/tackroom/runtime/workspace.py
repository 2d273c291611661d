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
from tackroom.core.door import Door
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
from tackroom.runtime import idle, mounts, packs, tree
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.clone import ensure_clone
from tackroom.runtime.denials import Denials
from tackroom.runtime.filter_guard import FilterGuard
from tackroom.runtime.git import shown
from tackroom.runtime.history_views import history_view
from tackroom.runtime.ignores import find_dependencies
from tackroom.runtime.merging import merged
from tackroom.runtime.publish import Publisher
from tackroom.runtime.recipe import Recipe
from tackroom.runtime.sandbox import Sandbox
from tackroom.runtime.seed import Seeded
from tackroom.runtime.store import Store, checked, holding_objects
from tackroom.runtime.tracker import Tracker

if TYPE_CHECKING:
    from tackroom.runtime.clones import GitClones
    from tackroom.runtime.rebuild import SetupNetwork
    from tackroom.runtime.setup_cache import Made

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
        door: Door | None = None,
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
        self._door = door
        self._home = home
        self._denials = Denials.of(grants)
        self._made: Made | None = None
        self._folder = session_folder(home, session)
        self._store = Store.holding(home, base)
        self._normalised: dict[str, tuple[str | None, str]] = {}
        self._recipe = seeded.recipe if seeded else Recipe.of(self._store, base.snapshot)
        self._publisher = Publisher(self._store, session, base, self._recipe.autocrlf if away else None)
        self._filters = (
            None if base.kind == "folder" else FilterGuard(self._publisher, may_filter=self._recipe.may_filter)
        )
        guard = self._filters.refused if self._filters else None
        self._tracker = Tracker(self._store, session, self._folder, self._recipe, base.snapshot, self._denials, guard)
        if grants.setup:
            with contextlib.suppress(FileNotFoundError, ValueError):
                self._tracker.exclude(json.loads((self._folder / "made.json").read_bytes()))
        (self._tracker.take_over if seeded else self._tracker.restore)(snapshot)
        tree.remove(self._folder / "checks")
        self._last = snapshot
        self._taken = 0
        self._writing = asyncio.Lock()
        root, dependencies = Path(base.root), tuple[str, ...]()
        if backend.shows_host and not away:
            dependencies = find_dependencies(root, (seeded and seeded.paths) or self._store.paths(base.snapshot), home)
        self._spec = SandboxSpec(
            project=root,
            files=self._tracker.files,
            state=self._folder / "state",
            dependencies=dependencies,
            history=None if base.kind == "folder" or self._denials.hidden else self._history(),
            hidden=(home,),
            grants=grants,
            session=session,
        )
        self._sandbox = self._sandbox_for(self._spec, door)
        self._checks: list[Sandbox] = []
        self._spec_before_setup = self._spec
        # For setup steps that run on the agent's files. With none, they have no network.
        self.setup_network: SetupNetwork | None = None

    @cached_property
    def clones(self) -> "GitClones":
        # Its imports take 10 ms, which a sandbox with no setup and no checks need not pay.
        from tackroom.runtime.clones import GitClones
        from tackroom.runtime.fresh_clone import CloneWriter

        return GitClones(
            CloneWriter(self._publisher, self._recipe, self._denials.hidden),
            home=self._home,
            folder=self._folder,
            backend=self._backend,
            spec=self._spec_before_setup,
            door=self._door,
            network=self.setup_network,
            normalise=self._normalise,
            sandbox_for=self._bare,
        )

    def _history(self) -> Path:
        working = self._store.blobs(self.base.snapshot.tree, self._recipe.smudged_paths) if self._recipe.smudged else {}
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
        self, door_for: Callable[[SetupStep], Door | None], on_step: Callable[[SetupStep], None]
    ) -> tuple[SetupResult, ...]:
        """Run the `setup` steps that are not cached, up to the first failure. Call it before the sandbox is used."""
        if not self._spec.grants.setup:
            return ()
        async with self._writing:
            results, made = await self.clones.set_up(door_for, on_step)
            if made:
                await self._sandbox.close()
                await off_loop(lambda: self._show(made))
        return results

    def _show(self, made: "Made") -> None:
        from tackroom.runtime.setup_cache import Tracked

        # What the agent has put at one of these paths is part of its change, and must not be covered.
        tracked = Tracked(self._store.paths(self._last))
        self._made = replace(made, paths=tuple(filter(tracked.has_room_for, made.paths)))
        self._tracker.exclude(self._made.paths)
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
            saved = self._tracker.save(label)
            if saved.tree == self._last.tree:
                return None
            return saved, tuple(map(shown, self._store.differing(self._last.tree, saved.tree)))

        async with self._writing:
            await self._sandbox.pull()
            refused = len(self._tracker.refused)
            try:
                if result := await holding_objects(self._home, save):
                    self._last = result[0]
            finally:
                # A container has its own copy of the files, and gets the host's when it starts.
                if len(self._tracker.refused) != refused and not self._backend.shows_host:
                    await self._sandbox.close()
            return result

    def take_undelivered(self, written: Collection[str] = ()) -> Undelivered:
        put_back: dict[PutBackReason, list[str]] = {}
        for path, reason in sorted(set(self._tracker.refused[self._taken :])):
            put_back.setdefault(reason, []).append(shown(path))
        self._taken = len(self._tracker.refused)
        ignored = self._tracker.left_out(path.encode(errors="replace") for path in written)
        return Undelivered({reason: tuple(paths) for reason, paths in put_back.items()}, tuple(map(shown, ignored)))

    @property
    def bytes_saved(self) -> int:
        return self._tracker.bytes_saved

    async def additions(self, snapshot: Snapshot, since: Snapshot) -> tuple[int, int]:
        return await off_loop(lambda: self._store.additions(since.tree, snapshot.tree))

    async def restore(self, snapshot: Snapshot) -> None:
        async with self._writing:
            await self._sandbox.close()
            await off_loop(lambda: self._tracker.restore(snapshot))
            self._last = snapshot

    @contextlib.asynccontextmanager
    async def fresh(self, snapshot: Snapshot) -> AsyncIterator[SandboxHandle]:
        folder = self._folder / "checks" / uuid.uuid4().hex[:8]
        grants = mounts.read_only(self._spec.grants)
        spec = replace(self._spec, files=folder / "files", state=folder / "state", grants=grants)
        sandbox = self._aside(spec, self._door)
        try:
            await off_loop(lambda: self._store.export(snapshot.tree, folder / "files", self._denials.hidden))
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()
            await off_loop(lambda: tree.remove(folder))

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

    def _aside(self, spec: SandboxSpec, door: Door | None) -> Sandbox:
        """A sandbox beside the session's own, whose time counts and which ends with it."""
        self._checks.append(self._sandbox_for(spec, door))
        return self._checks[-1]

    def _bare(self, spec: SandboxSpec, door: Door | None) -> Sandbox:
        """Like `_aside`, for files that have their .git already."""
        self._checks.append(Sandbox(self._backend, spec, ignore=self._recipe.ignore, door=door))
        return self._checks[-1]

    def _sandbox_for(self, spec: SandboxSpec, door: Door | None) -> Sandbox:
        def prepare() -> None:
            history = self._backend.history(spec) if spec.history else None
            ensure_clone(spec.files, self._store, self.base, self._recipe, history, self._denials.hidden)
            if self._made:
                self._made.copy_single_files(spec.files)

        return Sandbox(self._backend, spec, ignore=self._recipe.ignore, door=door, prepare=lambda: off_loop(prepare))


async def put_away_workspace(home: Path, session: str, base: Base, snapshot: Snapshot) -> None:
    """Delete all of a closed workspace that `snapshot` can give back."""
    await off_loop(lambda: idle.put_away(Store.of_base(home, base), session_folder(home, session), snapshot))


def session_folder(home: Path, session: str) -> Path:
    return home.resolve() / "work/sessions" / checked(session)
