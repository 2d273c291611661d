"""Human-in-the-loop answers: recording an approval, a denial, a reply to a question or a call's outcome.

Each is an event, on disk before it is confirmed. None needs the session's model, tools or sandbox.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tackroom.core.errors import AlreadyAnswered, Hint, UsageError, require_types
from tackroom.core.frozen import frozen
from tackroom.core.util.home import current_user
from tackroom.journal.events import COVERED_BY, Answer, Answered, PendingKind, Revoked, Standing
from tackroom.journal.log import Journal
from tackroom.journal.state.session import State
from tackroom.journal.storage.store import Store
from tackroom.sessions.queries import current_result, find_request, get_result
from tackroom.sessions.result import Pending, Result, pending_of

_ANSWERS: dict[PendingKind, tuple[Answer, ...]] = {
    "approval": ("approved", "denied"),
    "question": ("answered", "denied"),
    "timer": (),
    "unknown": ("done", "failed", "retry"),
}


@frozen
class UserResponse:
    """A person's answer to a pending item. `edit` holds the arguments to change."""

    answer: Answer
    text: str = ""
    edit: Mapping[str, Any] | None = None
    standing: Standing | None = None
    by: str | None = None


async def record_answer(
    store: Store,
    name: str,
    response: UserResponse,
    *,
    owner: tuple[str, str] | None = None,
    signed_in: bool = False,
    context: str | None = None,
) -> Result[Any]:
    """Record an answer, and give its root's result. With `owner`, a project and an agent, no other's is taken.

    `signed_in`: a server has checked who answers. With `context`, only an item of a session that matches is found.
    """
    require_types(id=(name, str), by=(response.by or "", str), text=(response.text, str))
    request, session = await find_request(store, name, "pending item", "pending", context)
    journal = await Journal.open(store, session)
    state = journal.state
    by = response.by or current_user()
    if owner and owner != state.owner:
        raise UsageError(f"{request} belongs to the agent '{state.owner[1]}', not to this one.")
    if response.standing and state.config.served and not signed_in:
        raise UsageError(
            "On a server, a standing approval lasts while its approver has the role, so it must come from somebody "
            "who is signed in. Give it with --server, or approve this call alone."
        )

    items = {item.id: item for item in pending_of(state)}
    arguments = None
    if item := items.get(request):
        _require_valid_answer(item, response)
        arguments = None if response.edit is None else _edited_arguments(state, item, response.edit)
    # An item that no longer waits is refused by the append, which also settles a race between two answers.
    await journal.append(
        Answered(
            id=request,
            answer=response.answer,
            by=by,
            text=response.text,
            arguments=arguments,
            standing=response.standing,
        )
    )
    if item and response.standing:
        for other in (other for other in items.values() if _covers(item, other)):
            with suppress(AlreadyAnswered):
                await journal.append(Answered(other.id, "approved", by, f"{COVERED_BY} {request}"))
    await store.sync()
    return await get_result(store, state.ancestors[0]) if state.ancestors else await current_result(journal)


def _require_valid_answer(item: Pending, response: UserResponse) -> None:
    if response.answer not in _ANSWERS[item.kind]:
        raise _wrong_kind_of_answer(item)
    if response.answer == "answered" and not response.text.strip():
        raise UsageError("The answer is empty. Give it in words, or deny the question.")
    if response.standing and item.approvers:
        raise UsageError(
            f"The rule behind {item.id} names who must approve, so it is asked each time. Approve it once."
        )
    if response.standing and response.edit is not None and not item.is_scoped_by_rule:
        raise UsageError(
            f"A standing approval of {item.id} would cover the call as it was, and not as you edited it. "
            "Approve the edit once."
        )


def _wrong_kind_of_answer(item: Pending) -> UsageError:
    match item.kind:
        case "approval":
            hints = (Hint("Use", f"approve {item.id}"), Hint("Or", f"deny {item.id}"))
            return UsageError(f"{item.id} waits for approval.", *hints)
        case "question":
            return UsageError(f"{item.id} is a question.", Hint("Use", f"answer {item.id} TEXT"))
        case "timer":
            hint = Hint("To stop its session, use", f"cancel {item.session}")
            return UsageError(f"{item.id} is a timer, which ends by itself.", hint)
        case "unknown":
            hint = Hint("Use", f"settle {item.id} --as done|failed|retry")
            return UsageError(f"{item.id} has an unknown outcome.", hint)


def _covers(item: Pending, other: Pending) -> bool:
    """Whether a standing approval of `item` also answers `other`. A rule that names its approvers is always asked."""
    return other is not item and not other.approvers and bool(other.scopes) and set(other.scopes) <= set(item.scopes)


async def revoke_standing(store: Store, name: str, by: str | None = None) -> None:
    request, session = await find_request(store, name, "standing approval", "policy standing")
    journal = await Journal.open(store, session)
    given = journal.state.approvals.answers.get(request)
    if not given or not given.standing:
        raise UsageError(f"{request} gave no standing approval.", Hint("List them with", "policy standing"))
    await journal.append(Revoked(request, by or current_user()), sync=True)


def _edited_arguments(state: State, item: Pending, edit: Mapping[str, Any]) -> str:
    """The call's arguments with an approver's edit, as JSON.

    They are checked here so that the approver learns of a mistake. The pipeline validates and authorises them again.
    """
    import jsonschema

    if item.tool == "net":
        raise UsageError("A network request cannot be edited. Deny it, with a reason that says what to send instead.")
    if any(call.runs_in_guest and call.asked and call.asked.id == item.id for call in state.open_calls):
        raise UsageError("A guest's own call cannot be edited. Deny it, with a reason that says what to do instead.")
    try:
        dropped = {name for name, value in edit.items() if value is None}
        text = json.dumps({k: v for k, v in {**item.arguments, **edit}.items() if k not in dropped}, allow_nan=False)
    except (AttributeError, TypeError, ValueError):
        raise UsageError('The edit must be a JSON object of the arguments to change, such as {"amount": 50}.') from None
    schema = next((tool.parameters for tool in state.prompt.tools if tool.name == item.tool), {})
    for error in jsonschema.Draft202012Validator(schema).iter_errors(json.loads(text)):
        raise UsageError(f"The edited arguments do not fit {item.tool}: {error.message}. {item.id} still waits.")
    return text
