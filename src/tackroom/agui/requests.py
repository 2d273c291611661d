"""Reading an AG-UI request. Of all that a browser sends, only its newest message and its answers count.

The history is the journal's. So a client cannot put words in the model's mouth, or forge a tool's result.
"""

import base64
import json
import mimetypes
from pathlib import PurePosixPath
from typing import Any

from ag_ui import core as ag
from pydantic import BaseModel, Field, StrictBool, StrictStr, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from tackroom.api.conversation import new_message
from tackroom.core.errors import UsageError
from tackroom.core.util.text import describe_errors
from tackroom.journal.events import UserSaid
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.attachments import Supplied
from tackroom.sessions.result import Pending

MAX_BODY_BYTES = 32 * 2**20
_FILES_ALONE = "See the attached files."


class _Approval(BaseModel):
    """The payload of an approval. It is strict, so that "false" approves nothing."""

    approved: StrictBool
    edited_args: dict[str, Any] | None = Field(None, alias="editedArgs")
    reason: StrictStr | None = None


class _Answer(BaseModel):
    """The payload of an answer to a question."""

    answer: StrictStr


def response_schema(item: Pending, *, with_edits: bool = False) -> dict[str, Any]:
    """The JSON Schema of the payload that answers an item. A client offers to edit a call if it names `editedArgs`."""
    if item.kind == "question":
        return {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
    properties = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    if with_edits:
        properties["editedArgs"] = {"type": "object"}
    return {"type": "object", "properties": properties, "required": ["approved"]}


async def read_input(request: Request) -> ag.RunAgentInput:
    # Another site's page can post a form with the user's cookies, but no JSON unless this site allows it.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send the request as application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request is over {MAX_BODY_BYTES // 2**20} MiB. Send smaller files.")
    try:
        return ag.RunAgentInput.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(422, f"This is no AG-UI RunAgentInput: {describe_errors(error.errors()[:5])}.") from None


async def message_of(given: ag.UserMessage) -> UserSaid:
    if isinstance(given.content, str):
        return await new_message(given.content, (), given.id)
    text = "\n".join(part.text for part in given.content if isinstance(part, ag.TextPart))
    others = [part for part in given.content if not isinstance(part, ag.TextPart)]
    files = [_file(part, number) for number, part in enumerate(others, start=1)]
    if files and not text.strip():
        text = _FILES_ALONE
    return await new_message(text, files, given.id)


def _file(part: Any, number: int) -> Supplied:
    # Fetching an address that a user names would let them reach whatever this server can.
    if not isinstance(part, ag.ImagePart | ag.DocumentPart) or not isinstance(part.source, ag.DataSource):
        raise UsageError("A message can hold text, and images and documents whose source is `data`. Send it so.")
    try:
        data = base64.b64decode(part.source.value, validate=True)
    except ValueError:
        raise UsageError(f"File {number} of the message is not base64. Encode it so, with no `data:` prefix.") from None
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    if isinstance(name, str) and name.strip():
        return Supplied(PurePosixPath(name.replace("\\", "/")).name[-200:], data)
    suffix = mimetypes.guess_extension(part.source.mime_type.partition(";")[0]) or ""
    return Supplied(f"file-{number}{suffix}", data)


def response_to(item: Pending, entry: ag.ResumeEntry, by: str) -> UserResponse:
    if entry.status == "cancelled":
        return UserResponse("denied", by=by)
    try:
        if item.kind == "question":
            return UserResponse("answered", _Answer.model_validate(entry.payload).answer, by=by)
        approval = _Approval.model_validate(entry.payload)
    except ValidationError:
        schema = json.dumps(response_schema(item))
        raise UsageError(f"The payload for {item.id} must fit its responseSchema, {schema}. It still waits.") from None
    if not approval.approved:
        return UserResponse("denied", approval.reason or "", by=by)
    if approval.edited_args is None or approval.edited_args == item.arguments:
        return UserResponse("approved", by=by)
    # The protocol's edit replaces all of the arguments, and in ours None drops one.
    return UserResponse("approved", edit=dict.fromkeys(item.arguments) | approval.edited_args, by=by)
