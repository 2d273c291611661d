"""All that a server's parts share."""

import asyncio
import logging
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from tackroom.control.auth.keys import ServerKeys
from tackroom.control.policy.organisation import Organisation
from tackroom.control.projects.checkouts import ProjectClone
from tackroom.core.config.agent import AgentConfig
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage import audit
from tackroom.journal.storage.database import Transaction
from tackroom.journal.storage.store import Store
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.result import Result

log = logging.getLogger("tackroom.server")


@dataclass
class ActiveRun:
    """A session that this process drives. `text` is the reply under way, and `reasoning` what leads to it.

    It has a `config` from when it is let in, and a `state` once its journal says that it runs.
    """

    project: str
    task: asyncio.Task[None]
    leaving: Callable[[], bool]
    since: float = field(default_factory=time.monotonic)
    config: AgentConfig | None = None
    state: State | None = None
    text: str = ""
    reasoning: str = ""
    variables: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass
class ControlPlane:
    """`url` is where people reach the console. `policy_problem` says why the policy's last edit is not in force."""

    store: Store
    keys: ServerKeys
    url: str
    organisation: Organisation = field(default_factory=Organisation)
    policy_problem: str | None = None
    # In a fleet: given a pool's name, says what is wrong with its workers, if anything.
    check_workers: Callable[[str], Awaitable[str | None]] | None = None
    # A fleet's workers drive the sessions, and none of them has a project's checkout as a replica has it.
    in_a_fleet: bool = False
    concurrency: int = 16
    draining: bool = False
    drives: dict[str, ActiveRun] = field(default_factory=dict)
    # The checks that run again before a merge, each with its session's settings.
    rechecks: dict[asyncio.Task[Any], AgentConfig] = field(default_factory=dict)
    # Set when the scheduler may have work.
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    # By root session: an event for each watcher.
    watchers: dict[str, set[asyncio.Event]] = field(default_factory=dict)
    checkouts: dict[str, ProjectClone] = field(default_factory=dict)
    # By session: a result, and the length of the tree that it was folded from.
    results: OrderedDict[str, tuple[int, Result[Any]]] = field(default_factory=OrderedDict)
    # Of sessions that go on elsewhere, so that each look folds only what is new.
    journals: OrderedDict[str, Journal] = field(default_factory=OrderedDict)
    # By project and starter: the model requests in flight.
    flights: defaultdict[tuple[str, str], set[asyncio.Event]] = field(default_factory=lambda: defaultdict(set))

    @property
    def sessions(self) -> LocalSessionService:
        """It checks no rights, so only `control.sessions` calls it, once that has."""
        return LocalSessionService(self.store)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.store.database.query(sql, parameters)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """How many rows it changed. It is on disk only after the next sync."""
        with self.store.database.transaction() as transaction:
            return transaction.execute(sql, parameters).rowcount

    @asynccontextmanager
    async def audited_transaction(
        self, actor: str, action: str, project: str = "", session: str = "", **detail: Any
    ) -> AsyncIterator[Transaction]:
        """A change with its entry in the audit, on disk when the block is left. Nothing in the block may await."""
        with self.store.database.transaction() as transaction:
            yield transaction
            audit.write(transaction, actor, action, project, session, **detail)
        await self.store.sync()

    async def note(self, actor: str, action: str, project: str = "", session: str = "", **detail: Any) -> None:
        async with self.audited_transaction(actor, action, project, session, **detail):
            pass

    def without_own_paths(self, text: str) -> str:
        """Where the server keeps its files is no business of a caller's. A project's are named from its name on."""
        for home in (self.store.home.resolve(), self.store.home.absolute()):
            text = text.replace(f"{home}/projects/", "").replace(f"{home}/", "TACKROOM_HOME/")
        return text

    def notify_watchers(self, session: str) -> None:
        """With no session, every watcher looks again."""
        for watchers in [self.watchers.get(session, set())] if session else self.watchers.values():
            for watcher in watchers:
                watcher.set()

    def session_changed(self, session: str) -> None:
        """A person has done something to the session."""
        self.notify_watchers(session)
        self.wake.set()
