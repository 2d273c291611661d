"""`AGUIApp`: the ASGI application. Each request sends a message or answers, and then reads the turn from the store."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from typing import Any

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from tackroom.agui.events import EventTranslator, error_event
from tackroom.agui.requests import message_of, read_input, response_to
from tackroom.api.conversation import Conversation
from tackroom.api.streaming.events import Ended
from tackroom.api.streaming.reader import Snapshot
from tackroom.api.streaming.turn import Turn
from tackroom.api.threads import invoke
from tackroom.core.errors import AlreadyAnswered, OtherContext, SessionBusy, TackroomError, UsageError
from tackroom.journal.events import UserSaid
from tackroom.sessions.result import Pending

ConversationOf = Callable[[Request, str], Conversation[Any] | Awaitable[Conversation[Any]]]
Approver = Callable[[Request, Pending], str | Awaitable[str | None] | None]
MAX_THREAD_CHARACTERS = 200
# Who a browser's cancel, or its answer to a question, is recorded as.
_USER = "the user"
_WAITING_POLL_SECONDS = 0.5
_log = logging.getLogger("tackroom")


class AGUIApp:
    """An ASGI application that serves conversations over AG-UI. POST runs or reconnects, and DELETE cancels.

    Args:
        conversation: A function of the request and the thread's id. It authenticates the user, and gives their
            conversation or raises `HTTPException`.
        approver: A function of the request and a pending approval. It gives the name of the user if they may decide
            it, or else None. Without it, no approval can be given from a browser.
        edits: Whether a user who approves a call may change its arguments. `approver` must then allow the new ones too.
        reasoning: Whether the model's reasoning is sent too. That may quote its instructions.
    """

    def __init__(
        self,
        conversation: ConversationOf,
        *,
        approver: Approver | None = None,
        edits: bool = False,
        reasoning: bool = False,
    ) -> None:
        if not callable(conversation):
            raise UsageError(
                "AGUIApp takes a function of the request and the thread's id, which says whose conversation it is: "
                "return agent.session(key=..., context=...) from it."
            )
        self._conversation = conversation
        self._approver = approver
        self._with_edits = edits
        self._with_reasoning = reasoning

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        try:
            response = await self._respond(request)
        except ClientDisconnect:
            return
        except (HTTPException, TackroomError) as error:
            response = _error_response(error)
        await response(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        if request.method == "DELETE":
            conversation = await self._conversation_of(request, request.query_params.get("threadId", ""))
            if turn := await conversation.aturn():
                await turn.acancel(by=_USER)
            return Response(status_code=204)
        if request.method != "POST":
            raise HTTPException(405, "POST a RunAgentInput, or DELETE to cancel.", {"Allow": "POST, DELETE"})
        given = await read_input(request)
        conversation = await self._conversation_of(request, given.thread_id)
        message = await _new_message(conversation, given)
        # It is found before the answers are recorded, so that the client is sent all that they lead to as events.
        turn = None if message else await conversation.aturn()
        await self._answer(request, conversation, given.resume or [])
        if message:
            turn = await conversation._start(message)
        translator = EventTranslator(given, with_reasoning=self._with_reasoning, with_edits=self._with_edits)
        return EventSourceResponse(_encoded(self._events(request, translator, turn)), sep="\n")

    async def _conversation_of(self, request: Request, thread: str) -> Conversation[Any]:
        if not (0 < len(thread) <= MAX_THREAD_CHARACTERS and thread.isprintable()):
            raise HTTPException(422, f"A threadId must be 1 to {MAX_THREAD_CHARACTERS} printable characters.")
        conversation = await invoke(self._conversation, request, thread)
        if not isinstance(conversation, Conversation):
            raise TypeError(f"AGUIApp's function returned a {type(conversation).__name__}. Return agent.session(...).")
        return conversation

    async def _answerer(self, request: Request, item: Pending) -> str | None:
        """The name under which this user may answer an item, if they may."""
        if item.kind == "question":
            return _USER
        # Only an operator can find out what became of a call, and only a server knows who has an approver's role.
        if item.kind != "approval" or item.approvers or self._approver is None:
            return None
        name = await invoke(self._approver, request, item)
        if name and not isinstance(name, str):
            raise TypeError(f"AGUIApp's approver returned a {type(name).__name__}. Return the user's name, or None.")
        return name or None

    async def _answer(self, request: Request, conversation: Conversation[Any], entries: list[ag.ResumeEntry]) -> None:
        """Record the answers. One for an item that no longer waits here, such as a repeat, changes nothing."""
        waiting = {item.id: item for item in await conversation.apending()} if entries else {}
        responses = {}
        for entry in entries:
            if item := waiting.pop(entry.interrupt_id, None):
                if not (name := await self._answerer(request, item)):
                    raise HTTPException(403, f"{item.id} is for somebody else to decide.")
                with _as_bad_request():
                    response = response_to(item, entry, name)
                if response.edit is not None:
                    await self._require_may_edit(request, item, response.edit)
                responses[item.id] = response
        for id, response in responses.items():
            with suppress(AlreadyAnswered), _as_bad_request():
                await conversation._binding.service.answer(id, response)

    async def _require_may_edit(self, request: Request, item: Pending, edit: Mapping[str, Any]) -> None:
        """The right to approve one call is no right to approve whatever the user turns it into."""
        arguments = {name: value for name, value in edit.items() if value is not None}
        if not (self._with_edits and await self._answerer(request, replace(item, arguments=arguments))):
            raise HTTPException(403, f"You may not change {item.id} so. Approve it as it is, or deny it.")

    async def _events(
        self, request: Request, translator: EventTranslator, turn: Turn[Any] | None
    ) -> AsyncGenerator[ag.BaseEvent, None]:
        yield translator.started()
        if turn is None:
            for event in translator.translate(Snapshot([])):
                yield event
            yield translator.ended(None)
            return
        after = turn._found_at
        while True:
            async with aclosing(turn._reader_events(after)) as events:
                async for last in events:
                    for event in translator.translate(last):
                        yield event
            assert isinstance(last, Ended)
            for event in translator.close_messages():
                yield event
            result = last.result
            if result.status != "waiting":
                yield translator.ended(result)
                return
            if own := [item for item in result.pending if await self._answerer(request, item)]:
                yield translator.interrupted(own, turn.session)
                return
            # A client must answer each interrupt that it is sent. So for what others decide, the run stays open.
            yield translator.waiting(result.pending)
            await _until_changed(turn, result.pending)
            after = last.cursor


async def _new_message(conversation: Conversation[Any], given: ag.RunAgentInput) -> UserSaid | None:
    last = given.messages[-1] if given.messages else None
    if not isinstance(last, ag.UserMessage) or any(each.id == last.id for each in await conversation.amessages()):
        return None
    with _as_bad_request():
        return await message_of(last)


async def _until_changed(turn: Turn[Any], pending: list[Pending]) -> None:
    """Wait until something has happened to a session that waits, or one of its items has expired."""
    index = turn._binding.store.index
    length = None
    while True:
        now = await index.length_of_tree(turn.session)
        wake_at = await index.wake_at(turn.session)
        if now != length or (wake_at is not None and wake_at <= time.time()):
            result = await turn._binding.service.get(turn.session)
            if (result.status, result.pending) != ("waiting", pending):
                return
        length = now
        await asyncio.sleep(_WAITING_POLL_SECONDS)


async def _encoded(events: AsyncGenerator[ag.BaseEvent, None]) -> AsyncGenerator[bytes, None]:
    encoder = EventEncoder()
    try:
        async with aclosing(events):
            async for event in events:
                yield encoder.encode(event).encode()
    except Exception:
        _log.exception("An AG-UI run failed")
        yield encoder.encode(error_event("failed")).encode()


@contextmanager
def _as_bad_request() -> Iterator[None]:
    """A mistake in what the browser sent is its own to read. Any other error is the application's, and is logged."""
    try:
        yield
    except UsageError as error:
        raise HTTPException(422, str(error)) from None


def _error_response(error: HTTPException | TackroomError) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    if isinstance(error, OtherContext):
        return JSONResponse({"detail": "There is no such conversation."}, 404)
    if isinstance(error, SessionBusy):
        return JSONResponse({"detail": "The agent is still replying. Wait for that, or cancel it."}, 409)
    _log.error("An AG-UI request failed: %s", error)
    return JSONResponse({"detail": "The agent cannot go on for now."}, 500)
