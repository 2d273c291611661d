"""Creating, opening and deleting a session's workspace."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from tackroom.core.backend import SandboxBackend
from tackroom.core.egress import EgressListener
from tackroom.core.errors import UsageError
from tackroom.core.grants import Grants
from tackroom.core.util.ids import new_session_id
from tackroom.core.workspace import DEFAULT_BRANCHES, Base, BranchOptions, Snapshot
from tackroom.runtime import safe_files
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.flock import flock
from tackroom.runtime.git.identity import repository_of
from tackroom.runtime.git.project import Project
from tackroom.runtime.git.snapshot_store import SnapshotStore, objects_lock
from tackroom.runtime.host import require_posix
from tackroom.runtime.private_files import make_private
from tackroom.runtime.workspace.git_workspace import NO_GRANTS, GitWorkspace, session_directory
from tackroom.runtime.workspace.seed import seed

# Each workspace of no session has a file here, which is locked for as long as its process lives.
_THROWAWAY_LOCKS = "work/throwaway"


async def create_workspace(
    home: Path,
    session: str,
    project: Project,
    backend: SandboxBackend,
    *,
    dirty: bool,
    branches: BranchOptions = DEFAULT_BRANCHES,
    grants: Grants = NO_GRANTS,
    egress: EgressListener | None = None,
    project_is_remote: bool = False,
) -> tuple[GitWorkspace, tuple[str, ...]]:
    """Create a workspace, and return it with notes for the user about its files.

    It replaces one that a crash left unused.
    """

    def create() -> tuple[GitWorkspace, tuple[str, ...]]:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        real = home.resolve()
        directory = session_directory(home, session)
        safe_files.remove(directory)
        try:
            with objects_lock(real):
                seeded = seed(real, session, directory, project, dirty=dirty, branches=branches, grants=grants)
            base = seeded.base
            workspace = GitWorkspace(
                real,
                session,
                base,
                base.snapshot,
                backend=backend,
                grants=grants,
                egress=egress,
                project_is_remote=project_is_remote,
                seeded=seeded,
            )
            return workspace, (*seeded.notes, *workspace.granted.notes)
        except BaseException:
            _discard(real, session)
            raise

    return await off_loop(create)


async def seed_for_elsewhere(
    home: Path, session: str, project: Project, *, dirty: bool, branches: BranchOptions, grants: Grants
) -> tuple[Base, tuple[str, ...]]:
    """Take only the first snapshot, for a session that another machine is to begin."""
    if grants.files:
        raise UsageError(
            "`runtime.files` are never stored, so a worker on another machine cannot have them. Give it what it needs "
            "under `env` or as a secret, or run the session here."
        )

    def take() -> tuple[Base, tuple[str, ...]]:
        try:
            with objects_lock(home.resolve()):
                seeded = seed(
                    home.resolve(),
                    session,
                    session_directory(home, session),
                    project,
                    dirty=dirty,
                    branches=branches,
                    grants=grants,
                )
            return seeded.base, seeded.notes
        finally:
            safe_files.remove(session_directory(home, session))

    return await off_loop(take)


async def open_workspace(
    home: Path,
    session: str,
    base: Base,
    snapshot: Snapshot,
    backend: SandboxBackend,
    *,
    grants: Grants = NO_GRANTS,
    egress: EgressListener | None = None,
    project_is_remote: bool = False,
) -> GitWorkspace:
    """Open a session's workspace, with its files exactly at `snapshot`. They need nothing but `journal/`."""

    def open() -> GitWorkspace:
        # A change that could not be delivered is found out before anything is spent on it.
        if base.kind != "folder" and not project_is_remote:
            repository_of(SnapshotStore.existing(home, base), base)
        return GitWorkspace(
            home.resolve(),
            session,
            base,
            snapshot,
            backend=backend,
            grants=grants,
            egress=egress,
            project_is_remote=project_is_remote,
        )

    return await off_loop(open)


async def keep_commits(home: Path, session: str, base: Base, commits: dict[str, str]) -> None:
    """Give a forked session its own refs to the commits that it starts from, under these names."""
    store = SnapshotStore.existing(home, base)
    updates = "".join(f"update {store.ref(session, name)} {commit}\n" for name, commit in commits.items())
    await off_loop(lambda: store.git.run("update-ref", "--stdin", data=updates.encode()))


async def release_workspace(home: Path, session: str) -> None:
    """Delete a closed workspace's live files. Its snapshots stay, so it can be opened again."""
    await off_loop(lambda: safe_files.remove(session_directory(home, session)))


async def discard_workspace(home: Path, session: str) -> None:
    """Delete the closed workspace of a session that never began."""
    await off_loop(lambda: _discard(home, session))


@contextlib.asynccontextmanager
async def throwaway_name(home: Path) -> AsyncIterator[str]:
    """A name for a workspace of no session, which the caller discards. After a kill, `discard_abandoned` does."""
    require_posix()
    make_private(home)
    await off_loop(lambda: discard_abandoned(home))
    lock = home / _THROWAWAY_LOCKS / f"alone-{new_session_id()}"
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as file:
        flock(file)
        try:
            yield lock.name
        finally:
            if not session_directory(home, lock.name).exists():
                lock.unlink(missing_ok=True)


def discard_abandoned(home: Path) -> None:
    """Delete the throwaway workspaces of processes that were killed. They may hold copies of granted files."""
    for lock in home.glob(f"{_THROWAWAY_LOCKS}/alone-*"):
        with contextlib.suppress(OSError), lock.open() as file:
            flock(file, wait=False)
            _discard(home, lock.name)
            lock.unlink()


def _discard(home: Path, session: str) -> None:
    safe_files.remove(session_directory(home, session))
    for refs in home.glob(f"journal/snapshots/*/snapshots.git/refs/sessions/{session}"):
        safe_files.remove(refs)
