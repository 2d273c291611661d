"""Following a project that has moved. Its sessions then belong to its new path, as if they had begun there."""

from pathlib import Path

from tackroom.core.workspace import Base
from tackroom.journal.events import Moved
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git import identity
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.project import settings
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots

_ALL = 10**9


async def follow_checkout(store: Store, root: Path) -> None:
    """Move all of a checkout's sessions to `root`, if that checkout was last seen elsewhere."""
    checkout = await off_loop(lambda: identity.checkout_id(root))
    old = identity.last_known_location(store.home, checkout)
    # One directory may be mounted at two paths.
    if old is None or old == root or await off_loop(lambda: identity.checkout_id(old)) == checkout:
        return
    for session in await store.index.newest(project=str(old), before=None, limit=_ALL):
        base = _own_base((await Journal.open(store, session)).state)
        if base and base.checkout == checkout:
            await _move(store, session, base, root)
    identity.record_location(store.home, checkout, root)


async def follow_session(store: Store, session: str, root: Path, *, named: bool) -> None:
    """Move one session whose project is no longer at its path, if `root` is a copy or another clone of that.

    A plain directory, or a clone with another remote, counts only if the user has `named` it.
    """
    await follow_checkout(store, root)
    state = (await Journal.open(store, session)).state
    base = _own_base(state)
    if base is None or state.ancestors:
        return
    snapshots = Snapshots.of_base(store.home, base)

    def has_moved_here() -> bool:
        if base.kind == "folder":
            return named and not Path(base.root).exists()
        if not snapshots.directory.is_dir() or identity.is_repository_of(snapshots, base, Path(base.root)):
            return False
        return identity.is_repository_of(snapshots, base, root, any_origin=named)

    if await off_loop(has_moved_here):
        await _move(store, session, base, root)


def _own_base(state: State) -> Base | None:
    """The base of a session that can move. A server's clone does not, and a fleet's path may be another machine's."""
    stays = state.config.served or state.base is None or state.base.family or not state.started.project
    return None if stays else state.base


async def _move(store: Store, session: str, base: Base, root: Path) -> None:
    moved = await off_loop(
        lambda: Moved(str(root), identity.checkout_id(root), identity.origin_of(settings(Git.users(root))))
    )
    for member in await store.index.tree(session):
        journal = await Journal.open(store, member)
        if journal.state.started.project == base.root:
            await journal.append(moved, sync=True)
