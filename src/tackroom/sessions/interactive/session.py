"""A front end's line to its session, which does not exist until the first message."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from tackroom.config import overrides
from tackroom.config.load import current_providers
from tackroom.config.model_names import anchored
from tackroom.config.model_settings import effective_settings, require_no_guest
from tackroom.core.config.agent import AgentConfig, Limits
from tackroom.core.config.model_settings import ChosenEffort, Effort, parse_effort, with_effort
from tackroom.core.errors import SessionBusy, UsageError
from tackroom.core.model import Model
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.models import open_model
from tackroom.runtime.git.project import find_project
from tackroom.sessions import runner
from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks
from tackroom.sessions.idle import put_away
from tackroom.sessions.queries import current_result
from tackroom.sessions.records import forking
from tackroom.sessions.result import Result
from tackroom.sessions.resume_checks import cannot_drive
from tackroom.sessions.review.reverting import has_change, was_taken


def with_model(changes: overrides.Changes, model: str, store: Store, root: str | None) -> overrides.Changes:
    """A person who names a model means its provider as the project's manifest now has it."""
    providers = current_providers(store.home, find_project(Path(root))) if root and Path(root).is_dir() else {}
    return replace(changes, model=anchored(model, Path.cwd()), providers=providers)


@dataclass
class InteractiveSession:
    """`changes` are what the person has asked for since the session was last driven.

    `promised` is the id that the session is to get, for a front end that must name it before it exists.

    `to_take_back` is set from an undo that leaves no change until the next message. It is the session whose undone
    change is still in the user's files.
    """

    store: Store
    project: str
    changes: overrides.Changes = overrides.NO_CHANGES
    spec: AgentSpec | None = None
    dirty: bool = False
    state: State | None = None
    promised: str | None = None
    to_take_back: str | None = None

    @classmethod
    def new(cls, store: Store, spec: AgentSpec, *, dirty: bool) -> Self:
        return cls(store, spec.owner[0], spec=spec, dirty=dirty)

    @classmethod
    async def resumed(cls, store: Store, session: str, changes: overrides.Changes, model: str | None) -> Self:
        state = (await Journal.open(store, session)).state
        if state.ancestors:
            raise UsageError(f"Session {session} is a subagent's. Use: tackroom chat --resume {state.ancestors[0]}")
        if problem := cannot_drive(state, None):
            raise UsageError(problem)
        if store.locks.is_held(session):
            raise SessionBusy(f'Session {session} is running elsewhere. Steer it with: tackroom send {session} "..."')
        project = state.started.project
        changes.limits(state.limits)
        return cls(store, project, with_model(changes, model, store, project) if model else changes, state=state)

    @property
    def config(self) -> AgentConfig:
        holder = self.state or self.spec
        assert holder
        return holder.config

    @property
    def model(self) -> str:
        return self.changes.model or (self.state or self.config).model

    @property
    def limits(self) -> Limits:
        return self.changes.limits((self.state or self.config).limits)

    @property
    def effort(self) -> Effort | None:
        """That of the next request. None is the model's default."""
        return with_effort(self.config.settings, self._chosen_effort(self.changes)).effort

    def _chosen_effort(self, changes: overrides.Changes) -> ChosenEffort | None:
        holder = self.state or self.spec
        assert holder
        return changes.effort or holder.effort

    async def check_model(self, changes: overrides.Changes) -> None:
        """A missing key or a wrong setting is better heard of now than after a long message."""
        await self._try_model(changes.model or self.model, changes)

    async def _try_model(self, name: str, changes: overrides.Changes) -> None:
        settings = effective_settings(self.config, Model(name), self._chosen_effort(changes))
        require_no_guest(self.config, settings)
        providers = {**self.config.providers, **changes.providers}
        await open_model(Model(name, settings=settings), providers, os.environ).close()

    async def choose_effort(self, word: str) -> None:
        changes = replace(self.changes, effort=parse_effort(word))
        for name in (self.model, *self.config.fallback):
            await self._try_model(name, changes)
        self.changes = changes

    async def choose_model(self, name: str) -> None:
        changes = with_model(self.changes, name, self.store, self.project)
        await self.check_model(changes)
        self.changes = changes

    async def drive(self, said: UserSaid | None, callbacks: RunCallbacks) -> None:
        self.to_take_back = None
        said = said and replace(said, conversational=True)
        if self.state:
            await runner.resume(self.store, self.state.id, callbacks, said, changes=self.changes)
            return
        assert self.spec and said
        providers = {**self.changes.providers, **self.config.providers}
        config = replace(self.config, model=self.model, limits=self.limits, providers=providers)
        spec = replace(self.spec, config=config, effort=self._chosen_effort(self.changes))
        await runner.start(self.store, spec, said, callbacks, dirty=self.dirty, session=self.promised)

    async def undo(self) -> None:
        """The line moves to a fork from before the last message, or before the first back to having no session."""
        state = (await self.look())[0]
        fork = await forking.undo(self.store, state.id)
        await self.close()
        if fork is None:
            config = replace(state.config, model=state.model, limits=forking.limits_left(state))
            self.spec = AgentSpec(config, find_project(Path(self.project)), effort=state.effort)
            self.dirty = state.started.base is not None and state.started.base.kind == "dirty"
        self.state, self.promised = fork.state if fork else None, None
        self.to_take_back = None
        if was_taken(state) and not (fork and has_change(fork.state)):
            self.to_take_back = fork.state.id if fork else state.id

    async def close(self) -> None:
        """For a front end that has kept the session's files between its messages."""
        if self.state:
            await put_away(self.store, self.state.id)

    async def look(self) -> tuple[State, Result[Any]]:
        """The session as its journal has it now, since other processes may have added to it."""
        if self.state is None:
            raise UsageError("There is no session yet. It starts with your first message.")
        journal = await Journal.open(self.store, self.state.id)
        return journal.state, await current_result(journal)
