"""A session's private copy of a project: its live files under `work/`, and its snapshots under `journal/`."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path

from tackroom.core.backend import SandboxBackend, SandboxSpec
from tackroom.core.door import Door
from tackroom.core.grants import Enforcement, Grants
from tackroom.core.sandbox import SandboxHandle
from tackroom.core.workspace import Base, Branch, FileChange, Snapshot
from tackroom.runtime import tree
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.clone import ensure_clone
from tackroom.runtime.git import shown
from tackroom.runtime.ignores import find_dependencies
from tackroom.runtime.project import Project
from tackroom.runtime.publish import Publisher
from tackroom.runtime.recipe import Recipe
from tackroom.runtime.sandbox import Sandbox
from tackroom.runtime.seed import seed
from tackroom.runtime.store import Store, checked
from tackroom.runtime.tracker import Tracker

_NO_GRANTS = Grants()


class GitWorkspace:
    """Made by `create_workspace` and `open_workspace`."""

    def __init__(
        self,
        home: Path,
        session: str,
        base: Base,
        snapshot: Snapshot,
        backend: SandboxBackend,
        grants: Grants = _NO_GRANTS,
        door: Door | None = None,
    ) -> None:
        self.base = base
        self._session = session
        self._backend = backend
        self._door = door
        self._folder = _folder(home, session)
        self._store = Store.holding(home, base)
        self._recipe = Recipe.of(self._store, base.snapshot)
        self._tracker = Tracker(self._store, session, self._folder, self._recipe, base.snapshot)
        self._tracker.restore(snapshot)
        tree.remove(self._folder / "checks")
        self._last = snapshot
        self._writing = asyncio.Lock()
        root = Path(base.root)
        self._spec = SandboxSpec(
            project=root,
            files=self._tracker.files,
            state=self._folder / "state",
            dependencies=find_dependencies(root, self._store.paths(base.snapshot), home) if backend.shows_host else (),
            history=None if base.kind == "folder" else self._store.history / "objects",
            hidden=(home,),
            grants=grants,
        )
        self._sandbox = self._sandbox_for(self._spec)
        self._checks: list[Sandbox] = []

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
            if result := await off_loop(save):
                self._last = result[0]
            return result

    async def restore(self, snapshot: Snapshot) -> None:
        async with self._writing:
            await self._sandbox.close()
            await off_loop(lambda: self._tracker.restore(snapshot))
            self._last = snapshot

    @contextlib.asynccontextmanager
    async def fresh(self, snapshot: Snapshot) -> AsyncIterator[SandboxHandle]:
        folder = self._folder / "checks" / uuid.uuid4().hex[:8]
        sandbox = self._sandbox_for(replace(self._spec, files=folder / "files", state=folder / "state"))
        self._checks.append(sandbox)
        try:
            await off_loop(lambda: self._store.export(snapshot, folder / "files"))
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()
            await off_loop(lambda: tree.remove(folder))

    async def changes(self, snapshot: Snapshot) -> tuple[FileChange, ...]:
        return await off_loop(lambda: self._store.changes(self.base.snapshot, snapshot))

    async def publish(self, snapshot: Snapshot, message: str, previous: Branch | None) -> Branch | None:
        publisher = Publisher(self._store, self._session, self.base)
        return await off_loop(lambda: publisher.publish(snapshot, message, previous))

    async def close(self) -> None:
        for sandbox in (self._sandbox, *self._checks):
            await sandbox.close()

    def _sandbox_for(self, spec: SandboxSpec) -> Sandbox:
        async def prepare() -> None:
            draft, history = spec.files.with_name("git-draft"), self._backend.history(spec)
            await off_loop(lambda: ensure_clone(spec.files, draft, self._store, self.base, self._recipe, history))

        return Sandbox(self._backend, spec, ignore=self._recipe.ignore, door=self._door, prepare=prepare)


async def create_workspace(
    home: Path,
    session: str,
    project: Project,
    backend: SandboxBackend,
    *,
    dirty: bool,
    grants: Grants = _NO_GRANTS,
    door: Door | None = None,
) -> tuple[GitWorkspace, tuple[str, ...]]:
    """A new workspace, and what the user should be told about its files. It replaces one that a crash left unused."""

    def create() -> tuple[GitWorkspace, tuple[str, ...]]:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        real, folder = home.resolve(), _folder(home, session)
        tree.remove(folder)
        try:
            base, notes = seed(real, session, folder, project, dirty=dirty)
            return GitWorkspace(real, session, base, base.snapshot, backend, grants, door), notes
        except BaseException:
            _discard(real, session)
            raise

    return await off_loop(create)


async def open_workspace(
    home: Path,
    session: str,
    base: Base,
    snapshot: Snapshot,
    backend: SandboxBackend,
    *,
    grants: Grants = _NO_GRANTS,
    door: Door | None = None,
) -> GitWorkspace:
    """A session's workspace with its files exactly at `snapshot`. It needs nothing but `journal/`."""
    return await off_loop(lambda: GitWorkspace(home.resolve(), session, base, snapshot, backend, grants, door))


async def release_workspace(home: Path, session: str) -> None:
    """Delete a closed workspace's live files. Its snapshots stay, so it can be opened again."""
    await off_loop(lambda: tree.remove(_folder(home, session)))


async def discard_workspace(home: Path, session: str) -> None:
    """Delete the closed workspace of a session that never began."""
    await off_loop(lambda: _discard(home, session))


def _discard(home: Path, session: str) -> None:
    tree.remove(_folder(home, session))
    for refs in home.glob(f"journal/snapshots/*/snapshots.git/refs/sessions/{session}"):
        tree.remove(refs)


def _folder(home: Path, session: str) -> Path:
    return home.resolve() / "work/sessions" / checked(session)
