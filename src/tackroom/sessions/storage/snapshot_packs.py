"""Snapshots in a shared store, so that a machine with an empty disk can go on with any session.

A commit is stored as an incremental git pack, in the transaction of the event that names it. Packs form series, which
the column `shelf` names: one for each root session's tree, and one for the commits that a project's sessions began at.

Each pack of a project's history builds on those before it, so that series is pruned whole, with its last session.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tackroom.core.frozen import frozen
from tackroom.core.workspace import Base
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import Database, Transaction, retry_while_unavailable
from tackroom.journal.storage.store import Pack
from tackroom.runtime.blocking import off_loop
from tackroom.runtime.git import packs
from tackroom.runtime.git.command import Git
from tackroom.runtime.git.snapshot_store import SnapshotStore as Snapshots
from tackroom.runtime.git.snapshot_store import objects_lock, require_session_id
from tackroom.sessions.storage.parts import numbered_parts, stored_parts

# Siblings take turns on one series, so the snapshot before this one is among its last few.
_RECENT = 16
_HISTORY = "history"
# In `TACKROOM_HOME`, a file for each tree whose snapshots are there. Its time is when they were last wanted.
USE_MARKS = "work/used"
# And a file for each session. Its time is when its workspace began to be opened here, before any event said so.
OPENING_MARKS = "work/opened"


@frozen
class DatabasePackStore:
    """The `SnapshotPackStore` of PostgreSQL."""

    home: Path
    database: Database

    async def pack(self, state: State, events: Sequence[e.Event]) -> list[Pack]:
        named = [each for event in events for each in named_by(state, event)]
        base = [state.base, *(event.base for event in events if isinstance(event, e.Updated))][-1]
        if not named or base is None:
            return []
        root = (*state.ancestors, state.id)[0]
        return await retry_while_unavailable(lambda: off_loop(lambda: self.packs_of(root, state.id, base, named)))

    def packs_of(self, root: str, session: str, base: Base, named: Sequence[tuple[str, str]]) -> list[Pack]:
        """Pack the `named` commits, each with the name of the session's ref that is to hold it."""
        snapshots = Snapshots.existing(self.home, base)
        series = _series_of(root, base)
        made = list[Pack]()
        builds_on: tuple[tuple[str, str], ...] = ()
        self._mark_used(root)
        if any(name.partition("/")[0] in ("base", "bases") for name, _ in named):
            # What the series has must be here, to be left out of the next pack.
            self._restore(root, base, snapshots)
            if base.commit:
                self._put_history(snapshots, base, base.commit)
                builds_on = ((_history_of(base), base.commit),)
        sql = "SELECT tip FROM packs WHERE shelf = ? AND part = 0 ORDER BY number DESC LIMIT ?"
        had = [tip for (tip,) in self.database.query(sql, (series, _RECENT))]
        for name, commit in named:
            with packs.packed(snapshots, snapshots.git, commit, [*had, *filter(None, [base.commit])]) as pack:
                ref = snapshots.ref(session, name)
                made += [Pack(series, ref, commit, place, "", part, builds_on) for place, part in numbered_parts(pack)]
            had.append(commit)
        return made

    def _put_history(self, snapshots: Snapshots, base: Base, commit: str) -> None:
        series = _history_of(base)
        history = Git.private(snapshots.history)
        stored = dict(self.database.query("SELECT tip, shallow FROM packs WHERE shelf = ? AND part = 0", (series,)))
        if commit in stored:
            return
        # Also those that came as ancestors, or each machine with an empty disk would store the whole history again.
        here = set(history.objects(*stored)) if stored else set()
        cut = snapshots.history / "shallow"
        shallow = cut.read_text() if cut.exists() else ""
        # A commit that was stored without its ancestors stands for none of them.
        had = [tip for tip, its_cut in stored.items() if tip in here and its_cut in ("", shallow)]
        with packs.packed(snapshots, history, commit, had) as pack, self.database.transaction() as transaction:
            for place, part in numbered_parts(pack):
                builds_on = tuple((series, tip) for tip in had if place == 0)
                # Of two machines that put the same commit there, whose packs may differ, one puts all its parts.
                if not Pack(series, f"refs/bases/{commit}", commit, place, shallow, part, builds_on).put(transaction):
                    break

    async def restore(self, root: str, base: Base) -> None:
        """Bring this machine's store up to date with a tree's."""
        await off_loop(lambda: self._restore(root, base, Snapshots.of_base(self.home, base)))

    def _restore(self, root: str, base: Base, snapshots: Snapshots) -> None:
        with objects_lock(self.home):
            self._mark_used(root)
            snapshots.create()
            with snapshots.locked():
                history = Git.private(snapshots.history)
                if base.commit and not history.commit(f"refs/bases/{base.commit}"):
                    self._unpack(snapshots, history, _history_of(base), "refs/bases")
                self._unpack(snapshots, snapshots.git, _series_of(root, base), snapshots.ref(root, "shelved"))

    async def mark_opening(self, session: str) -> None:
        """Keep `cache_expiry.py` from freeing the caches that the session uses from now on, for as long as it runs."""
        await off_loop(lambda: _mark(self.home / OPENING_MARKS, session))

    def _mark_used(self, root: str) -> None:
        """Keep `cache_expiry.py` from freeing the tree's snapshots."""
        _mark(self.home / USE_MARKS, root)

    def _unpack(self, snapshots: Snapshots, git: Git, series: str, marks: str) -> None:
        """A ref under `marks` says that a commit is here whole, and keeps it from being pruned."""
        here = set(packs.tips_under(git, marks).values())
        refs = dict[str, str]()
        listed = "SELECT ref, tip, shallow, LENGTH(content) FROM packs WHERE shelf = ? AND part = 0 ORDER BY number"
        content = "SELECT content FROM packs WHERE shelf = ? AND ref = ? AND tip = ? AND part = ?"

        cut = snapshots.history / "shallow"
        for ref, tip, shallow, size in self.database.query(listed, (series,)):
            if tip not in here:
                packs.unpack(snapshots, git, stored_parts(self.database, content, series, ref, tip), large=size > 2**20)
                if shallow:
                    known = cut.read_text().split() if cut.exists() else []
                    cut.write_text("".join(f"{each}\n" for each in sorted({*known, *shallow.split()})))
                refs |= {f"{marks}/{tip}": tip, ref: tip}
        packs.update_refs(git, refs)


def _mark(marks: Path, session: str) -> None:
    marks.mkdir(parents=True, exist_ok=True)
    (marks / require_session_id(session)).touch()


async def drop_unused_packs(database: Database) -> None:
    """Delete the packs of jobs that were dropped, and each project's history that no session or job begins from."""

    def delete(transaction: Transaction, *, locked: bool) -> bool:
        if locked:
            # A session that starts meanwhile has its packs in first, or finds the history gone: see `Pack.put`.
            database.exclude_writers(transaction, "packs")
        owner = "split_part(shelf, ' ', 1)"
        shelves = transaction.execute(
            f"SELECT shelf, EXISTS (SELECT 1 FROM sessions WHERE id = {owner} AND status <> 'pruned') "
            f"OR EXISTS (SELECT 1 FROM jobs WHERE session = {owner}) FROM (SELECT DISTINCT shelf FROM packs) AS found"
        ).fetchall()
        projects = {_project_of(shelf) for shelf, has_owner in shelves if has_owner}
        unused = [
            (shelf,)
            for shelf, has_owner in shelves
            if not has_owner and not (shelf.startswith(f"{_HISTORY} ") and _project_of(shelf) in projects)
        ]
        if locked:
            transaction.executemany("DELETE FROM packs WHERE shelf = ?", unused)
        return bool(unused)

    # The lock holds up every session's next snapshot, so it is taken only when there is something to delete.
    if await database.write(partial(delete, locked=False)):
        await database.write(partial(delete, locked=True))


def _project_of(series: str) -> str:
    """The family and the path that the name of either kind of series ends with."""
    return series.split(" ", 2 if series.startswith(f"{_HISTORY} ") else 1)[-1]


def _series_of(root: str, base: Base) -> str:
    """A workflow's agents may work in several projects."""
    return f"{root} {base.family} {base.stored_under}"


def _history_of(base: Base) -> str:
    return f"{_HISTORY} {len(base.snapshot.commit)} {base.family} {base.stored_under}"


def held_by_update(event: e.Updated) -> dict[str, str]:
    """The commits that an update needs, by the name of the session's ref that holds each."""
    merged = event.base.updated.commit if event.base.updated else None
    commits = {
        "bases": event.base.snapshot.commit,
        "heads": event.head,
        "merges": merged,
        "updates": event.snapshot.commit,
    }
    return {f"{kind}/{commit}": commit for kind, commit in commits.items() if commit}


def named_by(state: State, event: e.Event) -> list[tuple[str, str]]:
    match event:
        case e.Started(base=Base() as base) if not (event.lineage and event.lineage.origin):
            return [("base", base.snapshot.commit)]
        case e.Saved():
            return [("saved", event.snapshot.commit)]
        case e.Updated():
            return list(held_by_update(event).items())
        case e.Published() if event.branch:
            return [(f"published/{event.branch.commit}", event.branch.commit)]
        case e.Recorded() if event.commit:
            return [("record", event.commit)]
        case e.Forked() if state.base and state.workspace.snapshot:
            held = {
                "base": state.base.snapshot,
                "saved": state.workspace.snapshot,
                "taken": event.taken,
                "taken_from": event.taken_from,
                "merged": event.merged,
            }
            updated = [pair for update in state.updates.events for pair in held_by_update(update).items()]
            return [*((name, each.commit) for name, each in held.items() if each), *updated]
    return []
