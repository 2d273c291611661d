"""The `SessionService` of a store that this process has open.

Methods that run or review a session import what they need, so that a command that only lists never loads a driver.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tackroom.config.overrides import NO_OVERRIDES, Overrides
from tackroom.core.errors import SessionBusy, SessionQueued, UsageError
from tackroom.core.util.home import current_user
from tackroom.core.util.ids import new_session_id
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal, Listener
from tackroom.journal.search import NO_FILTER, SessionFilter
from tackroom.journal.state.session import State
from tackroom.journal.storage.index import KeyTaken
from tackroom.journal.storage.ledger import Spend
from tackroom.journal.storage.store import Store
from tackroom.sessions import keys, queries
from tackroom.sessions.answers import UserResponse, record_answer
from tackroom.sessions.result import Pending, Result, with_change
from tackroom.sessions.scope import AgentScope, DirectoryScope, Scope
from tackroom.sessions.service import Change, CostGrouping, StartRequest

if TYPE_CHECKING:
    from tackroom.record.record import Record
    from tackroom.sessions.assembly.spec import AgentSpec, RunCallbacks, RunContext
    from tackroom.sessions.dispatcher import Dispatcher, Resumption
    from tackroom.sessions.review.edited_tests import EditedTests


def _ignore(note: str) -> None: ...


@dataclass
class LocalSessionService:
    """The commands and queries on a local store. `SessionService` documents those that a server offers too."""

    store: Store
    _: KW_ONLY
    # Which agent new sessions run, and which sessions `last` and the lists are about.
    scope: Scope = field(default_factory=DirectoryScope)
    # By default sessions are driven in this process.
    dispatcher: "Dispatcher | None" = None
    context: "RunContext | None" = None

    is_remote = False

    def for_agent(self, spec: "AgentSpec", context: "RunContext | None" = None) -> Self:
        """The same service, for the sessions of an agent that is already loaded."""
        return replace(self, scope=AgentScope(spec), context=context or self.context)

    def load_agent(self, overrides: Overrides, on_note: Callable[[str], None]) -> "AgentSpec":
        """The agent that a new session would run, with the overrides applied."""
        return self.scope.load_agent(self.store, overrides, on_note)

    async def start(self, request: StartRequest, callbacks: "RunCallbacks") -> Result[Any]:
        from tackroom.sessions.assembly.deps import require_same_context
        from tackroom.sessions.inputs import with_input

        if request.issue is not None:
            request = replace(request, message=await self._issue_as_task(request, callbacks), issue=None)
        message = with_input(request.message, request.input)
        spec = self.load_agent(request.overrides, callbacks.on_note)
        service = self.for_agent(spec)
        while (session := await service.find_by_key(request.key)) is None:
            with suppress(KeyTaken):
                return await service.create(request, callbacks)
        state = await self.get_state(session)
        started = state.started
        require_same_context(state, self._context.caller.context)
        keys.require_same_task(request.key, session, started.task, keys.task_digest(message))
        keys.require_same_kind(request.key, session, started.config, spec.config)
        if spec.config.attempts:
            keys.require_same_models(request.key, session, started.config, spec.config, request.overrides)
        overrides = request.overrides.for_existing_session(spec.config)
        while True:
            with suppress(SessionBusy):
                return await service.resume(session, callbacks, overrides=overrides)
            callbacks.on_note(f"Session {session} is running in another process. Following it.")
            result = await queries.follow(self.store, session, callbacks.on_entry)
            if result.status not in ("interrupted", "ready"):
                return result

    async def create(self, request: StartRequest, callbacks: "RunCallbacks") -> Result[Any]:
        """Start a session of the loaded agent as it is. Raises `KeyTaken` where `start` would resume another."""
        from tackroom.sessions.dispatcher import NewSession, ProjectFiles
        from tackroom.sessions.inputs import with_input

        new = NewSession(
            spec=self._agent,
            message=with_input(request.message, request.input),
            id=request.session or new_session_id(),
            key=request.key,
            history=request.history,
            source=ProjectFiles(request.dirty, request.branches),
            context=self._context,
        )
        return await self._dispatcher.start(new, callbacks)

    async def converse(self, request: StartRequest, callbacks: "RunCallbacks") -> Result[Any]:
        """Send a message under a key. The first starts its session, and each later one is a follow-up."""
        while (session := await self.find_by_key(request.key)) is None:
            with suppress(KeyTaken):
                return await self.create(request, callbacks)
        return await self.resume(session, callbacks, request.message)

    async def resume(
        self,
        session: str,
        callbacks: "RunCallbacks",
        message: str | UserSaid | None = None,
        overrides: Overrides = NO_OVERRIDES,
    ) -> Result[Any]:
        request = await self._resumption(session, message, overrides)
        # An agent with no files has nothing to keep up with, so it need not load git or read its journal twice.
        if request.spec and request.spec.config.sandbox is None:
            return await self._dispatcher.resume(request, callbacks)
        from tackroom.sessions.review import continuing

        return await continuing.resume(self.store, self._dispatcher, request, callbacks)

    async def resume_if_due(
        self, session: str, callbacks: "RunCallbacks", overrides: Overrides = NO_OVERRIDES
    ) -> Result[Any] | None:
        """Go on with a session that is ready or was interrupted, as a worker does. None: it has nothing to do now."""
        from tackroom.sessions.dispatcher import Resumption

        # One that runs elsewhere raises `SessionBusy` below, so that the worker looks again.
        if (await self.get(session)).status not in ("ready", "interrupted", "running"):
            return None
        request = Resumption(
            session=session, spec=self.scope.spec, overrides=overrides, context=self._context, only_if_due=True
        )
        return await self._dispatcher.resume(request, callbacks)

    async def resume_after_answer(self, session: str, callbacks: "RunCallbacks") -> Result[Any]:
        return await self.resume(session, callbacks)

    async def revise(
        self, session: str, callbacks: "RunCallbacks", text: str, *, commit: str | None = None
    ) -> Result[Any]:
        from tackroom.sessions.review import continuing

        request = await self._resumption(session, text, NO_OVERRIDES)
        return await continuing.revise(self.store, self._dispatcher, request, callbacks, seen=commit)

    async def update(
        self,
        session: str,
        callbacks: "RunCallbacks",
        *,
        commit: str | None = None,
        base: str | None = None,
        dirty: bool = False,
        with_request: bool = False,
        overrides: Overrides = NO_OVERRIDES,
    ) -> Result[Any]:
        from tackroom.sessions.review import continuing

        request = await self._resumption(session, None, overrides)
        link = (await self.get_state(session)).forge.pull_request if with_request else None
        if link and link.state != "merged":
            from tackroom.sessions.forge import updating

            if base is not None or dirty:
                raise UsageError(f"The change follows {link.url}, so --base and --dirty go only with --no-pr.")
            return await updating.update(self.store, self._dispatcher, request, callbacks, seen=commit)
        return await continuing.update(
            self.store, self._dispatcher, request, callbacks, seen=commit, base=base, dirty=dirty
        )

    async def send(self, session: str, message: str | UserSaid) -> Result[Any]:
        from tackroom.sessions.inputs import require_accepts_messages, user_message

        journal = await Journal.open(self.store, session)
        require_accepts_messages(journal.state)
        await journal.append(user_message(message), sync=True)
        return await queries.current_result(journal)

    async def answer(
        self, item: str, response: UserResponse, *, signed_in: bool = False, context: str | None = None
    ) -> Result[Any]:
        """Answer a pending item. An agent's service answers only for its own sessions.

        `signed_in`: a server has checked who answers. With `context`, only an item of a session that matches is found.
        """
        owner = None
        if spec := self.scope.spec:
            await self.scope.follow_moves(self.store)
            owner = spec.owner
        return await record_answer(self.store, item, response, owner=owner, signed_in=signed_in, context=context)

    async def cancel(self, session: str, by: str | None = None) -> Result[Any]:
        from tackroom.sessions.cancelling import cancel

        return await queries.current_result(await cancel(self.store, session, by or current_user()))

    async def find(self, name: str) -> str:
        return await self.scope.find(self.store, name)

    async def find_by_key(self, key: str | None) -> str | None:
        """The loaded agent's session that has this key, if any."""
        if key is None:
            return None
        keys.require_valid_key(key)
        await self.scope.follow_moves(self.store)
        session = await self.store.index.session_with_key(*self._agent.owner, key)
        if session and not await self.store.index.sessions_named(session):
            raise UsageError(
                f"The key '{key}' names session {session}, which was pruned. To run it again, use a new key."
            )
        return session

    async def get(self, session: str) -> Result[Any]:
        return await queries.get_result(self.store, session)

    async def get_state(self, session: str) -> State:
        return (await Journal.open(self.store, session)).state

    async def is_read_only(self, session: str) -> bool:
        # That never changes, so only the first event is read.
        rows = await self.store.read(session, limit=1)
        return Journal.of(self.store, session, rows).state.config.read_only

    async def why_not_resumable(self, session: str) -> str | None:
        from tackroom.sessions.assembly.resume_checks import cannot_drive

        return cannot_drive(await self.get_state(session), self.scope.spec)

    async def describe(self, name: str) -> Result[Any]:
        result, _ = await self.describe_with_record(name)
        return result

    async def describe_with_record(self, name: str) -> "tuple[Result[Any], Record | None]":
        from tackroom.sessions.records.lookup import result_in

        try:
            record = await self.get_record(name)
        except SessionQueued as queued:
            for result in await queries.results_named(self.store, [queued.session]):
                return result, None
            raise
        return await result_in(self.store, record), record

    async def get_record(self, name: str) -> "Record":
        from tackroom.sessions.records.lookup import find_record

        return await find_record(self.store, name, self.scope.directory or Path())

    async def export(self, name: str, form: str) -> Iterable[bytes]:
        from tackroom.sessions.records.lookup import exported

        return await exported(self.store, await self.get_record(name), form)

    async def follow_events(self, session: str, listener: Listener) -> None:
        await queries.follow(self.store, session, listener)

    async def list_sessions(
        self,
        limit: int,
        before: str | None,
        *,
        with_changes: bool,
        context: str | None = None,
        wanted: SessionFilter = NO_FILTER,
    ) -> list[Result[Any]]:
        project = await self.scope.listed_project(self.store)
        try:
            last = await self.find(before) if before else None
        except SessionQueued as queued:
            last = queued.session
        return await queries.list_results(
            self.store,
            project=project,
            limit=limit,
            agent=self._listed_agent,
            before=last,
            with_changes=with_changes,
            wanted=wanted,
            context=context,
        )

    async def list_pending(
        self, limit: int | None, before: str | None, context: str | None = None
    ) -> list[tuple[Pending, str | None]]:
        project = await self.scope.listed_project(self.store)
        items = await queries.list_pending(
            self.store, project=project, agent=self._listed_agent, limit=limit, before=before, context=context
        )
        return [(item, None) for item in items]

    async def list_costs(self, by: CostGrouping, since: str) -> list[Spend]:
        if by == "project" or by == "person":
            raise UsageError(f"Only a server totals by {by}. Add --server URL, or use session, agent, model or day.")
        return await self.store.ledger.report(by, project=await self.scope.listed_project(self.store), since=since)

    async def get_change(self, session: str, *, as_patch: bool = False, since: int | None = None) -> Change:
        from tackroom.sessions.review import changes

        journal = await Journal.open(self.store, session)
        result = await queries.current_result(journal)
        diff = await changes.diff_of(self.store, journal.state, since=since, binary=as_patch)
        return Change(with_change(result, diff.status), journal.state, diff.files, diff.patch, diff.status)

    async def check(
        self, session: str, *, commit: str | None = None, on_note: Callable[[str], None] = _ignore
    ) -> Change:
        from tackroom.sessions.review import merging

        await merging.check(self.store, session, commit, self._context.variables, on_note)
        return await self.get_change(session)

    async def edits_to_accept(self, session: str) -> "EditedTests | None":
        from tackroom.sessions.review import changes

        return await changes.edits_to_accept(self.store, await self.get_state(session))

    async def merge(
        self,
        session: str,
        *,
        commit: str | None = None,
        force: bool = False,
        run_hooks: bool | None = None,
        accepted: "EditedTests | None" = None,
        squash: bool = False,
        message: str | None = None,
        on_note: Callable[[str], None] = _ignore,
    ) -> str:
        from tackroom.sessions.review import merging

        options = merging.MergeOptions(
            seen=commit, force=force, squash=squash, message=message, run_hooks=run_hooks, accepted=accepted
        )
        return await merging.merge(self.store, session, options, self._context.variables, on_note)

    async def reject(self, session: str, reason: str, *, commit: str | None = None) -> str:
        from tackroom.sessions.review import rejecting

        return await rejecting.reject(self.store, session, reason, by=current_user(), seen=commit)

    async def reopen(self, session: str, *, commit: str | None = None) -> str:
        from tackroom.sessions.review import rejecting

        return await rejecting.reopen(self.store, session, by=current_user(), seen=commit)

    async def apply(self, session: str) -> str:
        """Put the change in the user's working tree, uncommitted."""
        from tackroom.sessions.review import changes

        return await changes.apply(self.store, session)

    async def checkout(self, session: str, directory: Path | None, on_note: Callable[[str], None] = _ignore) -> Path:
        """Give a git worktree on the change's branch. What is committed there comes back by `update`."""
        from tackroom.sessions.review.branch_upkeep import catch_up
        from tackroom.sessions.review.changes import change_request

        state = await self.get_state(session)
        request = await change_request(self.store, state)
        if note := await catch_up(self.store.home, state):
            on_note(note)
        return await request.checkout(directory)

    async def _issue_as_task(self, request: StartRequest, callbacks: "RunCallbacks") -> UserSaid:
        from tackroom.runtime.git.project import find_project
        from tackroom.sessions.forge.local import issue_as_task

        assert request.issue is not None
        project = find_project(self.scope.directory or Path())
        own_words = request.message if request.message.text else None
        return await issue_as_task(
            self.store.home, project, request.issue, own_words, request.overrides, callbacks.on_note
        )

    async def _resumption(self, session: str, message: str | UserSaid | None, overrides: Overrides) -> "Resumption":
        from tackroom.sessions.dispatcher import Resumption
        from tackroom.sessions.inputs import user_message

        return Resumption(
            session=session,
            message=None if message is None else user_message(message),
            spec=self.scope.spec,
            overrides=await self.scope.resolve_model(self.store, session, overrides),
            context=self._context,
        )

    @property
    def _agent(self) -> "AgentSpec":
        assert self.scope.spec, "Call for_agent first."
        return self.scope.spec

    @property
    def _listed_agent(self) -> str | None:
        return self.scope.spec.config.name if self.scope.spec else None

    @cached_property
    def _dispatcher(self) -> "Dispatcher":
        from tackroom.sessions.runner import InlineDispatcher

        return self.dispatcher or InlineDispatcher(self.store)

    @cached_property
    def _context(self) -> "RunContext":
        from tackroom.sessions.assembly.spec import RunContext

        return self.context or RunContext()
