"""`Runnable`: the commands on sessions that agents and workflows share. Each blocking one has an async form."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, TypeVar, get_args

from tackroom.api.binding import Binding
from tackroom.api.deps import ANY, context_filter
from tackroom.api.threads import blocking
from tackroom.core.errors import UsageError, require_types
from tackroom.journal.events import Standing
from tackroom.journal.log import Journal
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.queries import result_to_show
from tackroom.sessions.result import Pending, Result
from tackroom.sessions.worker import work

OutputT = TypeVar("OutputT")
Settled = Literal["done", "failed", "retry"]
Always = bool | Standing
OnResult = Callable[[Result[OutputT]], object]


class Runnable(Generic[OutputT]):
    """The base class of `Agent` and `Workflow`."""

    _binding: Binding[OutputT]

    @property
    def name(self) -> str:
        return self._binding.spec.config.name

    async def aget(self, session: str) -> Result[OutputT]:
        """A session's result as it stands, with the state of its change. It drives nothing."""
        journal = await Journal.open(self._binding.store, await self._binding.service.find(session))
        return self._binding.typed(await result_to_show(journal))

    def get(self, session: str) -> Result[OutputT]:
        return blocking(self.aget(session))

    async def asessions(
        self, *, context: object = ANY, limit: int = 50, before: str | None = None
    ) -> list[Result[OutputT]]:
        """This agent's sessions, newest first, starting after the session `before`.

        `context` keeps those whose context is that value or, for a mapping, has all of its entries.
        """
        require_types(limit=(limit, int))
        if limit < 1:
            raise UsageError(f"A limit of {limit} would list nothing. Give 1 or more.")
        service = self._binding.service
        results = await service.list_sessions(limit, before, with_changes=False, context=context_filter(context))
        return [self._binding.typed(result) for result in results]

    def sessions(self, *, context: object = ANY, limit: int = 50, before: str | None = None) -> list[Result[OutputT]]:
        return blocking(self.asessions(context=context, limit=limit, before=before))

    async def apending(self, *, context: object = ANY) -> list[Pending]:
        """All that waits for a person, in this agent's sessions. `context` filters them as it does for `sessions`."""
        return [item for item, _ in await self._binding.service.list_pending(None, None, context_filter(context))]

    def pending(self, *, context: object = ANY) -> list[Pending]:
        return blocking(self.apending(context=context))

    async def aapprove(
        self,
        id: str,
        *,
        by: str | None = None,
        edit: Mapping[str, Any] | None = None,
        always: Always = False,
        context: object = ANY,
    ) -> Result[OutputT]:
        """Record an approval; `resume` or `work` then acts on it. A second answer raises `AlreadyAnswered`.

        `edit` holds arguments to change. `always` also approves later calls that the same rule asks about: True for
        this session, "project" for all of this agent's. With `context`, only what `pending` lists for it is found.
        """
        if always not in (True, False, "session", "project"):
            raise UsageError(f"always cannot be {always!r}. Use True, or 'project'.")
        if always == "project" and context is not ANY:
            raise UsageError("always='project' would approve for every context, and not this one alone. Use True.")
        standing: Standing | None = None
        if always is True:
            standing = "session"
        elif always:
            standing = always
        return await self._answer(id, UserResponse("approved", edit=edit, standing=standing, by=by), context)

    def approve(
        self,
        id: str,
        *,
        by: str | None = None,
        edit: Mapping[str, Any] | None = None,
        always: Always = False,
        context: object = ANY,
    ) -> Result[OutputT]:
        return blocking(self.aapprove(id, by=by, edit=edit, always=always, context=context))

    async def adeny(
        self, id: str, reason: str = "", *, by: str | None = None, context: object = ANY
    ) -> Result[OutputT]:
        """Refuse a call, or decline a question. The model reads `reason`."""
        return await self._answer(id, UserResponse("denied", reason, by=by), context)

    def deny(self, id: str, reason: str = "", *, by: str | None = None, context: object = ANY) -> Result[OutputT]:
        return blocking(self.adeny(id, reason, by=by, context=context))

    async def aanswer(self, id: str, text: str, *, by: str | None = None, context: object = ANY) -> Result[OutputT]:
        """Answer the agent's question."""
        return await self._answer(id, UserResponse("answered", text, by=by), context)

    def answer(self, id: str, text: str, *, by: str | None = None, context: object = ANY) -> Result[OutputT]:
        return blocking(self.aanswer(id, text, by=by, context=context))

    async def asettle(self, id: str, outcome: Settled, *, note: str = "", by: str | None = None) -> Result[OutputT]:
        """Say what became of a call whose outcome is unknown. "retry" runs it again, with the same `Call.key`."""
        if outcome not in get_args(Settled):
            raise UsageError(f"A call cannot be settled as {outcome!r}. Use 'done', 'failed' or 'retry'.")
        return await self._answer(id, UserResponse(outcome, note, by=by))

    def settle(self, id: str, outcome: Settled, *, note: str = "", by: str | None = None) -> Result[OutputT]:
        return blocking(self.asettle(id, outcome, note=note, by=by))

    async def acancel(self, session: str, *, by: str | None = None) -> Result[OutputT]:
        """Stop a session, in whichever process it runs. It can be resumed."""
        service = self._binding.service
        return self._binding.typed(await service.cancel(await service.find(session), by))

    def cancel(self, session: str, *, by: str | None = None) -> Result[OutputT]:
        return blocking(self.acancel(session, by=by))

    async def awork(
        self, *, forever: bool = False, concurrency: int = 16, on_result: OnResult[OutputT] | None = None
    ) -> list[Result[OutputT]]:
        """Drive this agent's ready and interrupted sessions, and return their results.

        With `forever`, keep looking for more, and hand each result to `on_result` alone. Cancelling this leaves the
        sessions that it was driving for the next worker.
        """
        binding = self._binding
        results = list[Result[OutputT]]()

        def deliver(result: Result[Any]) -> None:
            typed = binding.typed(result)
            if not forever:
                results.append(typed)
            if on_result:
                on_result(typed)

        callbacks = binding.background.callbacks()
        with binding.background.counted():
            await work(binding.service, binding.spec, deliver, callbacks, forever=forever, concurrency=concurrency)
        return results

    def work(
        self, *, forever: bool = False, concurrency: int = 16, on_result: OnResult[OutputT] | None = None
    ) -> list[Result[OutputT]]:
        return blocking(self.awork(forever=forever, concurrency=concurrency, on_result=on_result))

    async def adrain(self, timeout: float = 30.0) -> None:
        """Call this before the process exits. Its background turns and its workers stop once their steps have ended.

        It waits up to `timeout` seconds for that. Another process then goes on with those sessions, and loses nothing.
        """
        require_types(timeout=(timeout, (float, int)))
        await self._binding.background.drain(timeout)

    def drain(self, timeout: float = 30.0) -> None:
        blocking(self.adrain(timeout))

    async def _answer(self, id: str, response: UserResponse, context: object = ANY) -> Result[OutputT]:
        return self._binding.typed(await self._binding.service.answer(id, response, context=context_filter(context)))
