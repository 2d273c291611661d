"""What one server process keeps in memory: its watchers, its active runs and cached results. None outlasts it."""

import asyncio
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tackroom.core.change_state import ChangeStatus
from tackroom.core.config.agent import AgentConfig
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import ACTIVE, Result, result_of

_RESULTS_KEPT = 2000
_JOURNALS_KEPT = 500
_STATUSES_KEPT = 5000


class EventBus:
    """Tells watchers and the scheduler that something may have changed. They read the store to learn what."""

    def __init__(self) -> None:
        # Set when the scheduler may have work.
        self.scheduler_wake = asyncio.Event()
        self._watchers: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def subscribe(self, root: str) -> Iterator[asyncio.Event]:
        """Give an event that is set whenever the session's tree may have changed."""
        changed = asyncio.Event()
        self._watchers.setdefault(root, set()).add(changed)
        try:
            yield changed
        finally:
            self._watchers[root].discard(changed)
            if not self._watchers[root]:
                del self._watchers[root]

    def notify_watchers(self, root: str) -> None:
        """Wake a session's watchers, or with "" all."""
        for name in [root] if root else self._watchers:
            for watcher in self._watchers.get(name, ()):
                watcher.set()

    def publish(self, root: str) -> None:
        """Wake the scheduler too, since the session, or with "" any, may have work."""
        self.notify_watchers(root)
        self.scheduler_wake.set()


@dataclass(kw_only=True)
class ActiveRun:
    """A session that this process is running."""

    project: str
    task: asyncio.Task[None]
    # Whether to stop between two steps.
    is_shutting_down: Callable[[], bool]
    since: float = field(default_factory=time.monotonic)
    # Set just before it is admitted.
    config: AgentConfig | None = None
    # Set once its journal says that it runs.
    state: State | None = None
    # The reply under way, and the reasoning that leads to it.
    text: str = ""
    reasoning: str = ""
    # The project's secrets. They are read under the lock, so that older values never replace newer ones.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    variables_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class ActiveRuns:
    """All that this process is running."""

    by_session: dict[str, ActiveRun] = field(default_factory=dict)
    # The checks that run again before a merge, each with its session's settings.
    rechecks: dict[asyncio.Task[Any], AgentConfig] = field(default_factory=dict)
    # By project and starter: the model requests in flight.
    requests: defaultdict[tuple[str, str], set[asyncio.Event]] = field(default_factory=lambda: defaultdict(set))
    # The process is shutting down, and starts no more.
    draining: bool = False

    def get(self, session: str) -> ActiveRun | None:
        return self.by_session.get(session)

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        return [run.task for run in self.by_session.values()]


class ResultCache:
    """The results of the sessions that were last looked at, so that a list need not fold each journal again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # By session: the length of the tree, and the result that was folded from that.
        self._results: OrderedDict[str, tuple[int, Result[Any]]] = OrderedDict()
        # Of sessions that run elsewhere, so that each look folds only what is new.
        self._journals: OrderedDict[str, Journal] = OrderedDict()

    async def get(self, root: str) -> Result[Any] | None:
        """The session's result now. None: it has no journal."""
        length = await self._store.index.length_of_tree(root)
        if not length:
            return None
        cached_length, result = self._results.pop(root, (0, None))
        if result is None or cached_length != length or result.status in ACTIVE:
            result = await self._fold(root)
        self._results[root] = length, result
        if len(self._results) > _RESULTS_KEPT:
            self._results.popitem(last=False)
        return result

    async def at_once(self, roots: Sequence[str]) -> dict[str, Result[Any]]:
        """Those results of a page that a few queries give, where `get` takes some for each session.

        They are of the sessions that have not moved, and of those that are still running.
        """
        cached = {root: self._results[root] for root in roots if root in self._results}
        if not cached:
            return {}
        active = [root for root, (_, result) in cached.items() if result.status in ACTIVE]
        # Before the lengths, or a driver that stopped in between would look as if it had died.
        held = await self._store.locks.held_among(active) if active else set()
        lengths = await self._store.index.lengths_of_trees(list(cached))
        found = {}
        for root, (length, result) in cached.items():
            is_running = result.status == "running" and root in held
            if lengths.get(root) == length and (is_running or result.status not in ACTIVE):
                found[root] = result
                if root in self._results:
                    self._results.move_to_end(root)
        for root, result in (await self._still_running(held - found.keys())).items():
            self._results[root] = lengths.get(root, 0), result
            found[root] = result
        return found

    async def _still_running(self, held: set[str]) -> dict[str, Result[Any]]:
        places = {root: self._journals[root].head.seq for root in held if root in self._journals}
        for root, row in await self._store.read_each(places):
            # Another request may have taken the journal meanwhile, or folded these rows.
            if (journal := self._journals.get(root)) and row.seq == journal.head.seq + 1:
                journal.fold_row(row)
        states = [self._journals[root].state for root in places if root in self._journals]
        return {
            state.id: result_of(state, driven=True)
            for state in states
            # A parent's result depends on its children's.
            if state.status == "running" and not state.tree.children
        }

    def state_while_active(self, root: str) -> State | None:
        """The state that `get` last folded, if the session was active then."""
        journal = self._journals.get(root)
        return journal.state if journal else None

    async def _fold(self, root: str) -> Result[Any]:
        journal = self._journals.pop(root, None) or await Journal.open(self._store, root)
        result = await current_result(journal)
        if result.status in ACTIVE:
            self._journals[root] = journal
        if len(self._journals) > _JOURNALS_KEPT:
            self._journals.popitem(last=False)
        return result


@dataclass(kw_only=True)
class CachedStatus:
    """What is known of a change's status, for one length of its session's tree."""

    length: int
    # None until it has been compared with its target, and if that was not possible.
    status: ChangeStatus | None
    # Whether it depends on the project's branch. That of an unfinished or a merged change does not.
    follows_target: bool
    was_compared: bool = False
    # The tip of the project's branch that it was compared with.
    tip: str | None = None


class StatusCache:
    """The statuses of the changes that were last looked at, so that a list need not ask git about each again."""

    def __init__(self) -> None:
        self._known: OrderedDict[str, CachedStatus] = OrderedDict()

    def get(self, root: str, length: int) -> CachedStatus | None:
        known = self._known.get(root)
        if known is None or known.length != length:
            return None
        self._known.move_to_end(root)
        return known

    def put(self, root: str, known: CachedStatus) -> None:
        self._known[root] = known
        self._known.move_to_end(root)
        if len(self._known) > _STATUSES_KEPT:
            self._known.popitem(last=False)
