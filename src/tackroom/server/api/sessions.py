"""Sessions, their events, and what they wait for."""

from dataclasses import replace
from datetime import date
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import Field

from tackroom.config.overrides import Overrides
from tackroom.control.db.sessions import Only
from tackroom.control.forge.issues import issue_as_task
from tackroom.control.paging import Paged
from tackroom.control.sessions import commands, inbox, starting, streaming
from tackroom.control.sessions.results import find_session
from tackroom.core.attempts import MAX_ATTEMPTS
from tackroom.core.checks import Acceptance
from tackroom.core.config.model_settings import ChosenEffort
from tackroom.core.config.rules import Rule
from tackroom.core.errors import UsageError
from tackroom.journal.events import Answer, UserSaid
from tackroom.journal.search import SessionFilter, StatusFilter
from tackroom.server.api.bodies import Before, Body, Limit, Remark, WithLimits, Word, Words
from tackroom.server.context import CurrentCaller, Plane, credential_of
from tackroom.server.streams import Stream, as_events
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Result

router = APIRouter()
_EXPORTS = {"jsonl": "application/jsonl", "html": "text/html", "atif": "application/json"}
_EVENTS = {"text/event-stream": {"itemSchema": {"type": "object", "required": ["event", "data"]}}}
_LAST_SEQ = 2**53


class NewSession(WithLimits):
    project: Word
    agent: Word | None = None
    task: str | None = None
    issue: Remark | None = Field(default=None, description="The address of one of the project's issues, as the task.")
    input: Any = None
    key: Word | None = Field(default=None, description="The same key again gives the same session.")
    model: Annotated[Word, Field(max_length=200)] | None = None
    checks: Words = ()
    protect: Words = ()
    ask: Words = ()
    deny: Words = ()
    attempts: int | None = Field(
        default=None,
        ge=1,
        le=MAX_ATTEMPTS,
        strict=True,
        description="Try this many times side by side, and keep the best.",
    )
    models: tuple[Annotated[Word, Field(max_length=200)], ...] = Field(
        default=(), max_length=MAX_ATTEMPTS, description="In place of `model`: the attempts take these in turn."
    )
    read_only: bool = Field(default=False, description="Ask a question. No file is changed.")
    effort: ChosenEffort | None = Field(default=None, description="How much the model reasons.")

    @property
    def overrides(self) -> Overrides:
        # `control` gives each rule its source, which is whoever asks.
        denied = tuple(Rule("deny", text, "") for text in self.deny)
        asked = tuple(Rule("ask", text, "") for text in self.ask)
        return replace(
            super().overrides,
            model=self.model,
            models=self.models,
            effort=self.effort,
            attempts=self.attempts,
            read_only=self.read_only,
            checks=self.checks,
            protect=self.protect,
            rules=denied + asked,
        )


class Message(Body):
    text: str


class Resumption(WithLimits):
    text: str | None = Field(default=None, description="A message, which the agent reads before it goes on.")


class GivenAnswer(Body):
    answer: Answer = Field(
        description="approved or denied; answered, for a question; done, failed or retry, if unknown."
    )
    text: Remark = ""
    edit: dict[str, Any] | None = Field(default=None, description="Arguments to change before an approved call runs.")
    always: bool = Field(default=False, description="Also approve what the same rule asks later in this session.")

    @property
    def response(self) -> UserResponse:
        return UserResponse(self.answer, self.text, self.edit, "session" if self.always else None)


@router.post("/sessions", status_code=201, responses={200: {"model": Result[Any], "description": "The key's session."}})
async def start_session(
    plane: Plane,
    caller: CurrentCaller,
    body: NewSession,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="The same as `key`.")] = None,
) -> Result[Any]:
    """Queue a session. It is `ready` until the scheduler has room for it."""
    if body.key and idempotency_key not in (None, body.key):
        raise UsageError("`key` and the Idempotency-Key header differ. Give one of them.")
    key = body.key or idempotency_key
    task: str | UserSaid | None = body.task
    if body.issue is not None:
        task = await issue_as_task(plane, caller, body.project, body.agent, body.issue, body.task)
    result, is_new = await starting.start(
        plane, caller, body.project, body.agent, task, input=body.input, key=key, overrides=body.overrides
    )
    response.status_code = 201 if is_new else 200
    return result


@router.get("/sessions")
async def list_sessions(
    plane: Plane,
    caller: CurrentCaller,
    project: str | None = None,
    agent: str | None = None,
    only: Only | None = None,
    q: Annotated[str, Query(description="Words in a message, an answer or an error. Quotes make a phrase.")] = "",
    status: StatusFilter | None = None,
    verdict: Acceptance | None = None,
    person: Annotated[str | None, Query(description="Any part of the name of who started it.")] = None,
    since: Annotated[date | None, Query(description="Started on this UTC day or later.")] = None,
    until: Annotated[date | None, Query(description="Started on this UTC day or earlier.")] = None,
    limit: Limit = 50,
    before: Before = None,
) -> Paged[Result[Any]]:
    """Newest first."""
    wanted = SessionFilter(text=q, status=status, verdict=verdict, person=person, agent=agent, since=since, until=until)
    return await commands.listed(plane, caller, limit, before, project=project, wanted=wanted, only=only)


@router.get("/sessions/{session}")
async def get_session(plane: Plane, caller: CurrentCaller, session: str) -> Result[Any]:
    return await commands.get(plane, caller, session)


@router.post("/sessions/{session}/messages")
async def send_message(plane: Plane, caller: CurrentCaller, session: str, body: Message) -> Result[Any]:
    """A running session reads it before its next reply. Any other goes on with it."""
    return await commands.send(plane, caller, session, body.text)


@router.post("/sessions/{session}/resume")
async def resume_session(
    plane: Plane, caller: CurrentCaller, session: str, body: Resumption | None = None
) -> Result[Any]:
    """After a failure, a cancel or a pause, with higher limits where they are given."""
    given = body or Resumption()
    return await commands.resume(plane, caller, session, given.overrides, given.text)


@router.post("/sessions/{session}/cancel")
async def cancel_session(plane: Plane, caller: CurrentCaller, session: str) -> Result[Any]:
    return await commands.cancel(plane, caller, session)


@router.get("/sessions/{session}/events", response_class=Response, responses={200: {"content": _EVENTS}})
async def follow_session(
    plane: Plane,
    caller: CurrentCaller,
    request: Request,
    session: str,
    after: Annotated[int, Query(ge=0, le=_LAST_SEQ, description="Begin after this event.")] = 0,
    stay: Annotated[bool, Query(description="Stay open once the session is idle.")] = False,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LAST_SEQ)] = None,
) -> Stream:
    """Server-sent events. An `entry` is an event of the journal, with its place as the id. `text` is more of the reply
    under way, and `reasoning` more of what leads to it. `stir` says that a subagent has moved. `rest` has the result,
    once nothing happens until a person acts.
    """
    row, found = await find_session(plane, caller, session)
    authenticate = partial(credential_of(request).caller, plane)
    start = after if last_event_id is None else last_event_id
    return Stream(as_events(streaming.follow(plane, authenticate, row, found, start), stay=stay))


@router.get(
    "/sessions/{session}/export",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in _EXPORTS.values()}}},
)
async def export_session(
    plane: Plane, caller: CurrentCaller, session: str, format: Literal["jsonl", "html", "atif"] = "jsonl"
) -> Response:
    found, pieces = await commands.export(plane, caller, session, format)
    saved = {"Content-Disposition": f'attachment; filename="{found}.{format}"'}
    return Response(b"".join(pieces), headers=saved, media_type=_EXPORTS[format])


@router.get("/pending")
async def list_pending(
    plane: Plane, caller: CurrentCaller, project: str | None = None, limit: Limit = 50, before: Before = None
) -> Paged[inbox.InboxItem]:
    return await inbox.listed(plane, caller, limit, before, project)


@router.post("/pending/{item}/answer")
async def answer_pending(plane: Plane, caller: CurrentCaller, item: str, body: GivenAnswer) -> Result[Any] | None:
    """Gives the session, or null to an approver who may not view it."""
    return await inbox.answer(plane, caller, item, body.response)
