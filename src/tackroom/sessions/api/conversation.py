"""One session over many turns."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from tackroom.core.ids import new_session_id
from tackroom.journal.events import UserSaid
from tackroom.sessions.api.binding import Binding
from tackroom.sessions.api.history import import_history
from tackroom.sessions.api.stream import StreamEvent, streamed
from tackroom.sessions.api.threads import blocking, blocking_iterator
from tackroom.sessions.assembly import Watch
from tackroom.sessions.attachments import Attachments, attached
from tackroom.sessions.result import Result

OutputT = TypeVar("OutputT")


class Conversation(Generic[OutputT]):
    """Made by `Agent.session`. Any process that gives the same `key` talks to the same session."""

    def __init__(self, binding: Binding[OutputT], key: str | None, history: Iterable[Mapping[str, Any]]) -> None:
        self.key = f"conversation-{new_session_id()}" if key is None else key
        self._binding = binding
        self._history = import_history(history or ())

    async def arun(self, message: str, *, attach: Attachments = ()) -> Result[OutputT]:
        """Say something and wait for the reply. `SessionBusy`: the last turn is still running."""
        return await self._turn(attached(message, attach), Watch())

    def run(self, message: str, *, attach: Attachments = ()) -> Result[OutputT]:
        return blocking(self.arun(message, attach=attach))

    def astream(self, message: str, *, attach: Attachments = ()) -> AsyncGenerator[StreamEvent[OutputT], None]:
        return streamed(partial(self._turn, attached(message, attach)))

    def stream(self, message: str, *, attach: Attachments = ()) -> Iterator[StreamEvent[OutputT]]:
        return blocking_iterator(self.astream(message, attach=attach))

    async def _turn(self, message: UserSaid, watch: Watch) -> Result[OutputT]:
        return await self._binding.converse(self.key, message, watch, self._history)
