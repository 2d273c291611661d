"""`Conversation`: one session over many turns."""

import re
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Literal, TypeVar, overload

from tackroom.api.binding import Binding
from tackroom.api.chat_completions import export_history, import_history
from tackroom.api.deps import caller_of
from tackroom.api.streaming.events import StreamEvent
from tackroom.api.streaming.messages import Message, Transcript
from tackroom.api.streaming.owned import streamed
from tackroom.api.streaming.turn import Turn, find_turn, start_turn
from tackroom.api.threads import blocking, blocking_iterator
from tackroom.core.errors import SessionBusy, UsageError
from tackroom.core.util.ids import new_session_id
from tackroom.journal.events import UserSaid
from tackroom.journal.log import Journal
from tackroom.sessions.assembly.deps import require_same_context
from tackroom.sessions.assembly.spec import Caller, RunCallbacks
from tackroom.sessions.attachments import Attachments, attached_off_loop
from tackroom.sessions.inputs import is_repeat
from tackroom.sessions.queries import current_result
from tackroom.sessions.result import Pending, Result
from tackroom.sessions.service import StartRequest

OutputT = TypeVar("OutputT")
ID_CHARACTERS = 200
_OWN_ID = re.compile(r"(message|history)-[0-9]+")


class Conversation(Generic[OutputT]):
    """A session of many turns, made by `Agent.session`. Any process that gives the same `key` talks to the same one.

    A message takes `attach`, files to send with it; `deps`, in place of the conversation's; and an `id` of your own,
    under which sending it again adds nothing.
    """

    def __init__(
        self, binding: Binding[OutputT], key: str | None, history: Iterable[Mapping[str, Any]], caller: Caller
    ) -> None:
        self.key = f"conversation-{new_session_id()}" if key is None else key
        self._binding = binding
        self._history = import_history(history or ())
        self._caller = caller

    async def arun(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> Result[OutputT]:
        """Send a message and wait for the reply. Raises `SessionBusy` if the last turn is still running.

        While something waits for a person, the result is still `waiting`, and has the message in `queued`.
        """
        return await self._converse(RunCallbacks(), text=message, attach=attach, deps=deps, id=id)

    def run(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> Result[OutputT]:
        return blocking(self.arun(message, attach=attach, deps=deps, id=id))

    def astream(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> AsyncGenerator[StreamEvent[OutputT], None]:
        """As `run`, with the events of the turn. Closing the stream early cancels the turn."""
        drive = partial(self._converse, text=message, attach=attach, deps=deps, id=id)
        return streamed(drive, self._binding.spec.answer_contract.output)

    def stream(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(message, attach=attach, deps=deps, id=id))

    async def astart(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> Turn[OutputT]:
        """Send a message, and return once it is on disk. The turn goes on in the background."""
        return await self._start(await new_message(message, attach, id), deps)

    def start(
        self, message: str, *, attach: Attachments = (), deps: object = None, id: str | None = None
    ) -> Turn[OutputT]:
        return blocking(self.astart(message, attach=attach, deps=deps, id=id))

    async def aturn(self) -> Turn[OutputT] | None:
        """The latest turn, wherever it runs or ran. None before the first message."""
        session = await self._binding.service.find_by_key(self.key)
        return await find_turn(self._binding, self._caller, session) if session else None

    def turn(self) -> Turn[OutputT] | None:
        return blocking(self.aturn())

    @overload
    async def amessages(self, form: Literal["typed"] = "typed") -> list[Message[OutputT]]: ...

    @overload
    async def amessages(self, form: Literal["chat-completions"]) -> list[dict[str, Any]]: ...

    async def amessages(self, form: Literal["typed", "chat-completions"] = "typed") -> list[Any]:
        """All of the messages, oldest first, without the harness's notes and without answers that were rejected."""
        if form not in ("typed", "chat-completions"):
            raise UsageError(f"Messages have no form {form!r}. Use 'typed' or 'chat-completions'.")
        transcript = Transcript(self._binding.spec.answer_contract.output)
        if await self._journal(transcript) is None:
            transcript.begin_with(self._history, time.time())
        return transcript.messages if form == "typed" else export_history(transcript.messages)

    @overload
    def messages(self, form: Literal["typed"] = "typed") -> list[Message[OutputT]]: ...

    @overload
    def messages(self, form: Literal["chat-completions"]) -> list[dict[str, Any]]: ...

    def messages(self, form: Literal["typed", "chat-completions"] = "typed") -> list[Any]:
        return blocking(self.amessages(form))

    async def apending(self) -> list[Pending]:
        """What waits for a person in this conversation."""
        journal = await self._journal()
        return (await current_result(journal)).pending if journal else []

    def pending(self) -> list[Pending]:
        return blocking(self.apending())

    async def _journal(self, transcript: Transcript | None = None) -> Journal | None:
        session = await self._binding.service.find_by_key(self.key)
        if session is None:
            return None
        journal = await Journal.open(self._binding.store, session, transcript.on_entry if transcript else None)
        require_same_context(journal.state, self._caller.context)
        return journal

    def _caller_with(self, deps: object) -> Caller:
        return self._caller if deps is None else replace(self._caller, deps=caller_of(deps, None).deps)

    async def _converse(
        self, callbacks: RunCallbacks, *, text: str, attach: Attachments, deps: object, id: str | None
    ) -> Result[OutputT]:
        caller = self._caller_with(deps)
        message = await new_message(text, attach, id)
        if earlier := await self._turn_that_has(message, caller):
            return await earlier.aresult()
        return await self._drive(message, caller, callbacks)

    async def _start(self, message: UserSaid, deps: object = None) -> Turn[OutputT]:
        caller = self._caller_with(deps)
        try:
            return await start_turn(self._binding, caller, partial(self._drive, message, caller), message_id=message.id)
        except SessionBusy:
            if earlier := await self._turn_that_has(message, caller):
                return earlier
            raise

    async def _turn_that_has(self, message: UserSaid, caller: Caller) -> Turn[OutputT] | None:
        """The turn that an earlier try at sending this message began."""
        journal = await self._journal() if message.id else None
        if journal is None or not is_repeat(message, journal.state):
            return None
        return await find_turn(self._binding, caller, journal.state.id, is_wanted=lambda _, each: each.id == message.id)

    async def _drive(self, message: UserSaid, caller: Caller, callbacks: RunCallbacks) -> Result[OutputT]:
        request = StartRequest(message, key=self.key, history=self._history)
        return self._binding.typed(await self._binding.service_for(caller).converse(request, callbacks))


async def new_message(text: str, attach: Attachments, id: str | None) -> UserSaid:
    if id is not None and not (isinstance(id, str) and 0 < len(id) <= ID_CHARACTERS and id.isprintable()):
        raise UsageError(f"A message's id must be 1 to {ID_CHARACTERS} printable characters, such as a UUID.")
    if id is not None and _OWN_ID.fullmatch(id):
        raise UsageError(f"Ids such as '{id}' are for the conversation's own use. Give another, such as a UUID.")
    return replace(await attached_off_loop(text, attach), id=id)
