"""What the body of an invocation can ask for, and the commands that each stands for."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from tackroom.core.errors import AlreadyAnswered, TackroomError, UsageError
from tackroom.core.util.text import describe_errors
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.assembly.spec import RunCallbacks
from tackroom.sessions.inputs import with_input
from tackroom.sessions.local_service import LocalSessionService
from tackroom.sessions.result import Result
from tackroom.sessions.service import StartRequest

_EXAMPLE = '{"prompt": "What to do"}'


class NotFound(TackroomError):
    """There is no such session, or no such item in it."""


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Signed(_Body):
    by: Annotated[str, Field(min_length=1, max_length=200)] = "agentcore"


class Prompt(_Body):
    action: Literal["prompt"]
    prompt: str | None = None
    input: Any = None


class Look(_Body):
    action: Literal["status", "resume"]


class Cancel(_Signed):
    action: Literal["cancel"]


class Approve(_Signed):
    action: Literal["approve"]
    id: str
    edit: dict[str, Any] | None = None
    always: bool = False

    @property
    def reply(self) -> UserResponse:
        return UserResponse("approved", edit=self.edit, standing="session" if self.always else None, by=self.by)


class Tell(_Signed):
    action: Literal["deny", "answer"]
    id: str
    text: str = ""

    @property
    def reply(self) -> UserResponse:
        return UserResponse("denied" if self.action == "deny" else "answered", self.text, by=self.by)


class Settle(_Signed):
    action: Literal["settle"]
    id: str
    outcome: Literal["done", "failed", "retry"]

    @property
    def reply(self) -> UserResponse:
        return UserResponse(self.outcome, by=self.by)


Invocation = Prompt | Look | Cancel | Approve | Tell | Settle
_READER: TypeAdapter[Invocation] = TypeAdapter(Annotated[Invocation, Field(discriminator="action")])


def invocation_of(body: bytes) -> Invocation:
    try:
        given = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise UsageError(f"The body is not JSON: {error}. Send an object, such as {_EXAMPLE}.") from None
    if not isinstance(given, dict):
        raise UsageError(f"The body must be a JSON object, such as {_EXAMPLE}.")
    try:
        return _READER.validate_python({"action": "prompt"} | given)
    except ValidationError as error:
        raise UsageError(f"The body does not fit: {describe_errors(error.errors())}") from None


async def carry_out(service: LocalSessionService, key: str, asked: Invocation, callbacks: RunCallbacks) -> Result[Any]:
    session = await service.find_by_key(key)
    if isinstance(asked, Prompt):
        if session and asked.input is not None:
            raise UsageError("`input` goes with a session's first invocation. Use a new session id, or `prompt` alone.")
        return await service.converse(StartRequest(with_input(asked.prompt, asked.input), key=key), callbacks)
    if session is None:
        raise NotFound("Nothing has run under this session id, or its store is gone. Begin with a `prompt`.")
    if isinstance(asked, Cancel):
        return await service.cancel(session, asked.by)
    if asked.action == "status":
        return await service.get(session)
    if not isinstance(asked, Look):
        await _require_waiting(service, session, asked.id)
        result = await service.answer(asked.id, asked.reply)
        if result.status == "running":
            return result
    return await service.resume(session, callbacks)


async def _require_waiting(service: LocalSessionService, session: str, id: str) -> None:
    """A caller answers for its own session alone, though one store may hold many."""
    state = await service.get_state(session)
    if given := state.approvals.answers.get(id):
        raise AlreadyAnswered(f'{id} was already {given.answer} by {given.by}. To go on, send {{"action": "resume"}}.')
    if id not in [item.id for item in (await service.get(session)).pending]:
        raise NotFound('This session waits for no item of that id. {"action": "status"} lists what it waits for.')
