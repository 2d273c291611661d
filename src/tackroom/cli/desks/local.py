"""The desk of this machine's store. Each method imports what it needs, so that a list never loads a driver."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tackroom.cli.agent_specs import changes_from, for_one_run, spec_from
from tackroom.cli.desks.desk import Change, Drive, Grouping, RunRequest
from tackroom.cli.options import find_here, open_store, project_here, wait
from tackroom.core.errors import UsageError
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal, Listener
from tackroom.journal.state.session import State
from tackroom.journal.storage.ledger import Spend
from tackroom.sessions import queries
from tackroom.sessions.result import Pending, Result

if TYPE_CHECKING:
    from tackroom.config.overrides import Changes
    from tackroom.record.record import Record
    from tackroom.sessions.commands import UserResponse
    from tackroom.sessions.review.edited_tests import EditedTests


class LocalDesk:
    is_server = False

    def __init__(self, repo: Path | None) -> None:
        self._store, self._repo = open_store(), repo

    async def _only(self) -> str | None:
        return await project_here(self._store, self._repo) if self._repo else None

    async def find(self, name: str) -> str:
        return await find_here(self._store, name, self._repo)

    async def results(self, limit: int, before: str | None, *, with_changes: bool) -> list[Result[Any]]:
        only, last = await self._only(), await self.find(before) if before else None
        return await queries.list_results(
            self._store, project=only, limit=limit, before=last, with_changes=with_changes
        )

    async def pending(self, limit: int, before: str | None) -> list[tuple[Pending, str | None]]:
        items = await queries.list_pending(self._store, project=await self._only(), limit=limit, before=before)
        return [(item, None) for item in items]

    async def spends(self, by: Grouping, since: str) -> list[Spend]:
        if by == "project" or by == "person":
            raise UsageError(f"Only a server totals by {by}. Add --server URL, or use session, agent, model or day.")
        return await self._store.ledger.report(by, project=await self._only(), since=since)

    async def result(self, name: str) -> Result[Any]:
        return (await self.story(name))[0]

    async def record(self, name: str) -> "Record":
        from tackroom.sessions.records.lookup import find_record

        return await find_record(self._store, name, self._repo or Path())

    async def story(self, name: str) -> "tuple[Result[Any], Record]":
        from tackroom.sessions.records.lookup import result_in

        record = await self.record(name)
        return await result_in(self._store, record), record

    async def standing(self, session: str, known: Result[Any] | None) -> tuple[Result[Any], State]:
        journal = await Journal.open(self._store, session)
        return known or await queries.current_result(journal), journal.state

    async def is_read_only(self, session: str) -> bool:
        """That never changes, so only the first event is folded."""
        rows = await self._store.read(session)
        return Journal.of(self._store, session, rows[:1]).state.config.read_only

    async def follow(self, session: str, listener: Listener) -> None:
        await queries.follow(self._store, session, listener)

    async def exported(self, name: str, form: str) -> Iterable[bytes]:
        from tackroom.sessions.records.exporting import exported

        return await exported(self._store, await self.record(name), form)

    def start(self, asked: RunRequest, note: Callable[[str], None]) -> Drive:
        from tackroom.sessions import runner
        from tackroom.sessions.inputs import with_input

        flags, said = asked.flags, with_input(asked.said, asked.input)
        spec = spec_from(self._store, self._repo, flags, asked.limits, note)
        spec = for_one_run(self._store, spec, asked, note)
        changes = changes_from(flags, asked.limits, spec)
        return lambda callbacks: runner.run(
            self._store, spec, said, callbacks, key=asked.key, dirty=asked.dirty, changes=changes
        )

    def resume(self, session: str, said: str | UserSaid | None, changes: "Changes") -> Drive:
        from tackroom.sessions import runner

        if changes.model is not None:
            from tackroom.sessions.interactive.session import with_model

            project = wait(queries.get_result(self._store, session)).project
            changes = with_model(changes, changes.model, self._store, project)
        return lambda callbacks: runner.resume(self._store, session, callbacks, said, changes=changes)

    def revise(self, session: str, text: str) -> Drive:
        from tackroom.sessions import runner

        return lambda callbacks: runner.resume(self._store, session, callbacks, text)

    def after_answer(self, session: str) -> Drive:
        from tackroom.sessions import runner

        return lambda callbacks: runner.resume(self._store, session, callbacks)

    async def hindrance(self, session: str) -> str | None:
        from tackroom.sessions.resume_checks import cannot_drive

        return cannot_drive((await Journal.open(self._store, session)).state, None)

    async def send(self, session: str, text: str) -> Result[Any]:
        from tackroom.sessions import commands

        return await commands.send(self._store, session, text)

    async def cancel(self, session: str) -> Result[Any]:
        from tackroom.sessions import commands

        return await commands.cancel(self._store, session)

    async def answer(self, item: str, reply: "UserResponse") -> Result[Any]:
        from tackroom.sessions import commands

        return await commands.answer(self._store, item, reply)

    async def change(self, session: str, *, as_patch: bool) -> Change:
        from tackroom.sessions.review.changes import change_request

        journal = await Journal.open(self._store, session)
        result, request = await queries.result_to_show(journal), await change_request(self._store, journal.state)
        return Change(result, journal.state, await request.files(), await request.diff(binary=as_patch))

    async def edits_to_accept(self, session: str) -> "EditedTests | None":
        from tackroom.sessions.review import changes

        return await changes.edits_to_accept(self._store, (await Journal.open(self._store, session)).state)

    async def merge(
        self, session: str, commit: str | None, *, force: bool, run_hooks: bool | None, accepted: "EditedTests | None"
    ) -> str:
        from tackroom.sessions.review import changes

        if commit is not None:
            raise UsageError("--commit names the change that you reviewed on a server. Add --server URL, or drop it.")
        return await changes.merge(self._store, session, force=force, run_hooks=run_hooks, accepted=accepted)

    async def reject(self, session: str, reason: str) -> str:
        from tackroom.sessions.review import changes

        return await changes.reject(self._store, session, reason)
