"""An agent's recipe together with its store and its output's type."""

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import ValidationError
from pydantic_core import to_json

from tackroom.config import overrides
from tackroom.config.model_names import model_name
from tackroom.core.config.agent import Limits
from tackroom.core.config.model_settings import parse_effort
from tackroom.core.errors import require_types
from tackroom.core.messages import Message
from tackroom.core.model import Model, ModelBackend
from tackroom.core.util.home import tackroom_home
from tackroom.journal.events import UserSaid
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.store import Store
from tackroom.sessions import commands, runner
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.opening import checked_url, database_url, open_store
from tackroom.sessions.queries import find_session
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")
# The second is how SQLite spells it, and nobody means a folder by that.
IN_MEMORY = ("memory", ":memory:")


def url_of(store: str | os.PathLike[str] | None) -> str | None:
    return database_url() if store is None else store if isinstance(store, str) and "://" in store else None


def home_of(store: str | os.PathLike[str] | None) -> Path:
    if store is None or store in IN_MEMORY or url_of(store):
        return tackroom_home()
    return Path(store).expanduser().resolve()


class Binding(Generic[OutputT]):
    def __init__(self, spec: AgentSpec, store: str | os.PathLike[str] | None) -> None:
        self.spec = spec
        self._home = None if store in IN_MEMORY else home_of(store)
        self._url = checked_url(url) if (url := url_of(store)) else None
        if self._url and spec.config.pool == "default":
            # As on one machine, only a worker that was given the program takes its sessions from it.
            self.spec = replace(spec, config=replace(spec.config, pool=f"agent/{spec.config.name}"))
        self._opening = threading.Lock()
        self._stores: dict[int, Store] = {}

    @property
    def store(self) -> Store:
        """Opened on first use and once per process, so that an agent can be made at import, before a server forks."""
        with self._opening:
            if (pid := os.getpid()) not in self._stores:
                self._stores[pid] = open_store(self._home, self._url) if self._home else _store_in_memory()
                weakref.finalize(self, _close, self._stores[pid], pid).atexit = False
            return self._stores[pid]

    async def find(self, name: str) -> str:
        require_types(session=(name, str))
        await runner.follow_project(self.store, self.spec)
        session = await find_session(self.store, name, self.spec.owner[0])
        await runner.follow_project(self.store, self.spec, session)
        return session

    async def run(
        self, task: str | UserSaid, key: str | None, callbacks: RunCallbacks, *, spec: AgentSpec | None = None
    ) -> Result[OutputT]:
        """`recipe` is the agent's own, with what holds for this run alone."""
        return self.typed(await runner.run(self.store, spec or self.spec, task, callbacks, key=key))

    async def converse(
        self, key: str, message: UserSaid, callbacks: RunCallbacks, history: tuple[Message, ...] = ()
    ) -> Result[OutputT]:
        """The first message under a key starts its session, and each later one is a follow-up."""
        while (session := await runner.find_keyed(self.store, self.spec, key)) is None:
            with suppress(KeyTaken):
                return self.typed(
                    await runner.start(self.store, self.spec, message, callbacks, key=key, history=history)
                )
        return await self.resume(session, message, callbacks)

    async def resume(
        self,
        name: str,
        message: str | UserSaid | None,
        callbacks: RunCallbacks,
        limits: Limits | None = None,
        model: str | Model | ModelBackend | None = None,
        effort: str | None = None,
    ) -> Result[OutputT]:
        spec, changes = self.spec, overrides.Changes()
        if effort is not None:
            changes = replace(changes, effort=parse_effort(effort))
        if limits:
            changes = replace(changes, **{name: getattr(limits, name) for name in limits.stated})
        if isinstance(model, str):
            changes = replace(changes, model=model_name(model, spec.config))
        elif model is not None:
            own = next((name for name, known in spec.models.items() if known == model), None)
            # Marked so, no later turn can take the name for one that the environment's address and key would serve.
            chosen = own or model_name(model, spec.config) + runner.PASSED_IN
            spec, changes = replace(spec, models={**spec.models, chosen: model}), replace(changes, model=chosen)
        session = await self.find(name)
        return self.typed(await runner.resume(self.store, session, callbacks, message, spec=spec, changes=changes))

    async def answer(self, id: str, reply: commands.UserResponse) -> Result[OutputT]:
        await runner.follow_project(self.store, self.spec)
        return self.typed(await commands.answer(self.store, id, reply, owner=self.spec.owner))

    def typed(self, result: Result[Any]) -> Result[OutputT]:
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
    """Workspaces and locks still need a folder. It goes when the store does."""
    folder = tempfile.mkdtemp(prefix="tackroom-")
    store = Store(Path(folder), in_memory=True)
    weakref.finalize(store, shutil.rmtree, folder, ignore_errors=True)
    return store
