"""An agent's spec bound to its store: the session service that a Python program's calls go to."""

import os
import shutil
import tempfile
import threading
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from tackroom.api.streaming.background import BackgroundRuns
from tackroom.core.util.home import tackroom_home
from tackroom.journal.storage.store import Store
from tackroom.sessions.assembly.spec import AgentSpec, Caller, RunContext
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.opening import checked_url, database_url, open_store
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")
# The second is how SQLite spells it, and nobody means a directory by that.
IN_MEMORY = ("memory", ":memory:")


def url_of(store: str | os.PathLike[str] | None) -> str | None:
    if store is None:
        return database_url()
    return store if isinstance(store, str) and "://" in store else None


def home_of(store: str | os.PathLike[str] | None) -> Path:
    if store is None or store in IN_MEMORY or url_of(store):
        return tackroom_home()
    return Path(store).expanduser().resolve()


class Binding(Generic[OutputT]):
    """An agent's spec, and the store that its sessions are in."""

    def __init__(self, spec: AgentSpec, store: str | os.PathLike[str] | None) -> None:
        self.spec = spec
        self._home = None if store in IN_MEMORY else home_of(store)
        url = url_of(store)
        self._url = checked_url(url) if url else None
        if self._url and spec.config.pool == "default":
            # As on one machine, only a worker that was given the program takes its sessions from it.
            self.spec = replace(spec, config=replace(spec.config, pool=f"agent/{spec.config.name}"))
        self._opening = threading.Lock()
        self._stores: dict[int, Store] = {}
        self.background = BackgroundRuns()

    @property
    def store(self) -> Store:
        """The store. It is opened on first use in each process, so an agent can be made before a server forks."""
        pid = os.getpid()
        with self._opening:
            if pid not in self._stores:
                self._stores[pid] = open_store(self._home, self._url) if self._home else _store_in_memory()
                weakref.finalize(self, _close, self._stores[pid], pid).atexit = False
            return self._stores[pid]

    @property
    def service(self) -> LocalSessionService:
        return self.service_for(Caller())

    def service_for(self, caller: Caller) -> LocalSessionService:
        return LocalSessionService(self.store).for_agent(self.spec, RunContext(caller=caller, stores_deltas=True))

    def typed(self, result: Result[Any]) -> Result[OutputT]:
        """The result with its output parsed as the agent's output type."""
        adapter = self.spec.answer_contract.output
        if adapter is None or result.output is None:
            return result
        try:
            return replace(result, output=adapter.validate_json(to_json(result.output)))
        except ValidationError:
            # The type has changed since the session ended. Its `answer` is still there to read.
            return replace(result, output=None)


def _close(store: Store, pid: int) -> None:
    if os.getpid() == pid:
        store.close()


def _store_in_memory() -> Store:
    """A store in memory. Workspaces and locks still need a directory, which is removed with the store."""
    directory = tempfile.mkdtemp(prefix="tackroom-")
    store = Store(Path(directory), in_memory=True)
    weakref.finalize(store, shutil.rmtree, directory, ignore_errors=True)
    return store
