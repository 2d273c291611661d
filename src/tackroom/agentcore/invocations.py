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


class InvocationNotFound(TackroomError):
    """There is no such session, or no such item in it."""


class _Body(BaseModel):
    """The JSON body of an invocation."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _AttributedBody(_Body):
    """A body that says who acts."""

    by: Annotated[str, Field(min_length=1, max_length=200)] = "agentcore"


class PromptAction(_Body):
    """Start the session, or send it a follow-up."""

    action: Literal["prompt"]
    prompt: str | None = None
    input: Any = None


class StatusOrResumeAction(_Body):
    """Get the session's result, or go on with it."""

    action: Literal["status", "resume"]


class CancelAction(_AttributedBody):
    """Cancel the session."""

    action: Literal["cancel"]


class ApproveAction(_AttributedBody):
    """Approve a waiting call."""

    action: Literal["approve"]
    id: str
    edit: dict[str, Any] | None = None
    always: bool = False

    @property
    def response(self) -> UserResponse:
        return UserResponse("approved", edit=self.edit, standing="session" if self.always else None, by=self.by)


class DenyOrAnswerAction(_AttributedBody):
    """Deny a waiting call, or answer a question."""

    action: Literal["deny", "answer"]
    id: str
    text: str = ""

    @property
    def response(self) -> UserResponse:
        return UserResponse("denied" if self.action == "deny" else "answered", self.text, by=self.by)


class SettleAction(_AttributedBody):
    """Say what became of a call whose outcome is unknown."""

    action: Literal["settle"]
    id: str
    outcome: Literal["done", "failed", "retry"]

    @property
    def response(self) -> UserResponse:
        return UserResponse(self.outcome, by=self.by)


Invocation = PromptAction | StatusOrResumeAction | CancelAction | ApproveAction | DenyOrAnswerAction | SettleAction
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


async def handle_invocation(
    service: LocalSessionService, key: str, invocation: Invocation, callbacks: RunCallbacks
) -> Result[Any]:
    session = await service.find_by_key(key)
    if isinstance(invocation, PromptAction):
        if session and invocation.input is not None:
            raise UsageError("`input` goes with a session's first invocation. Use a new session id, or `prompt` alone.")
        return await service.converse(StartRequest(with_input(invocation.prompt, invocation.input), key=key), callbacks)
    if session is None:
        raise InvocationNotFound("Nothing has run under this session id, or its store is gone. Begin with a `prompt`.")
    if isinstance(invocation, CancelAction):
        return await service.cancel(session, invocation.by)
    if invocation.action == "status":
        return await service.get(session)
    if not isinstance(invocation, StatusOrResumeAction):
        await _require_waiting(service, session, invocation.id)
        result = await service.answer(invocation.id, invocation.response)
        if result.status == "running":
            return result
    return await service.resume(session, callbacks)


async def _require_waiting(service: LocalSessionService, session: str, id: str) -> None:
    """Refuse an item that this session does not wait for. A caller answers for its own session alone."""
    state = await service.get_state(session)
    if given := state.approvals.answers.get(id):
        raise AlreadyAnswered(f'{id} was already {given.answer} by {given.by}. To go on, send {{"action": "resume"}}.')
    if id not in [item.id for item in (await service.get(session)).pending]:
        raise InvocationNotFound(
            'This session waits for no item of that id. {"action": "status"} lists what it waits for.'
        )
