"""The `Record` class: a session's events with its children's, wherever they were read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tackroom.core.errors import Hint, TackroomError
from tackroom.core.workspace import Branch
from tackroom.journal import codec
from tackroom.journal import events as e
from tackroom.journal.bundle import Chains, chains_of
from tackroom.journal.log import Listener
from tackroom.journal.state import fold
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.runtime.git.snapshot_store import SnapshotStore

if TYPE_CHECKING:
    from tackroom.runtime.git.command import Git


class BadRecord(TackroomError):
    """A record differs from what was written. `session` and `seq` name the first wrong event, where there is one."""

    def __init__(
        self, message: str, session: str | None = None, seq: int | None = None, hint: Hint | None = None
    ) -> None:
        super().__init__(message, *filter(None, [hint]))
        self.session = session
        self.seq = seq


@dataclass(frozen=True)
class Record:
    """The events of a session and its children. Every hash in it has been checked."""

    session: str
    # This and `entries` are by session, the root first.
    chains: Chains
    entries: Mapping[str, Sequence[e.Entry]]
    # Where its snapshots may be found.
    git: "Git | None" = None
    # False for a copy, to which no driver adds.
    live: bool = False

    @property
    def started(self) -> e.Started:
        first = self.entries[self.session][0].event
        assert isinstance(first, e.Started)
        return first

    @property
    def has_content(self) -> bool:
        first = self.chains[self.session][0]
        return len(first.blobs) == len(set(codec.blob_names(first.body)))

    def fold(self, listener: Listener | None = None, on_child: Listener | None = None, session: str = "") -> State:
        """Fold a session's events into its state, and pass each to `listener` first.

        `on_child` gets all of a child's entries just before the end of its call.
        """
        session = session or self.session
        entries = self.entries[session]
        visited = set[str]()
        state = fold.begin(session, entries[0])

        def fold_child(child: str | None) -> None:
            if on_child and child and child in self.entries and child not in visited:
                visited.add(child)
                self.fold(on_child, on_child, child)

        for entry in entries:
            if isinstance(entry.event, e.CallEnded):
                fold_child(state.calls[entry.event.call].child)
            if listener:
                listener(entry, state)
            if entry.seq > 1:
                fold.apply(state, entry)
        for call in state.open_calls:
            fold_child(call.child)
        sealed = entries[-1].event
        if isinstance(sealed, e.RecordSealed) and not self.live:
            # The record in git ends at its seal. All that followed was to publish the branch and stop.
            state.status = "finished"
            state.stopped = e.Stopped("finished")
            state.workspace.set_files(sealed.files)
            if sealed.tree and state.base:
                state.delivery.published = e.Published(sealed.tree, Branch(state.base.branch_for(session), ""))
        return state


async def from_store(store: Store, session: str) -> Record:
    """Read a session's record from the journal."""
    chains = await chains_of(store, session)
    entries = dict[str, list[e.Entry]]()
    for name, rows in chains.items():
        hashes = [name, *(row.hash for row in rows)]
        entries[name] = [codec.decode(row, name, previous) for row, previous in zip(rows, hashes, strict=False)]
    first = entries[session][0].event
    git = None
    if isinstance(first, e.Started) and first.base:
        await store.restore(fold.begin(session, entries[session][0]))
        snapshots = SnapshotStore.of_base(store.home, first.base)
        git = snapshots.git if snapshots.directory.is_dir() else None
    return Record(session, chains, entries, git, live=True)
