"""Human-in-the-loop approvals and questions on a server, and who may answer them."""

import time
from dataclasses import fields, replace
from typing import Any

from tackroom.control.auth.rights import Caller, project_of, scope_of, secrets_of
from tackroom.control.db.sessions import SessionRow
from tackroom.control.errors import Forbidden, Hidden, NotFound
from tackroom.control.paging import Paged, first_page
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.steering import require_session_rights, require_session_roles
from tackroom.control.sessions.commands import publish_change
from tackroom.control.sessions.results import result_for, results_for
from tackroom.core.errors import AlreadyAnswered, UsageError
from tackroom.core.frozen import frozen
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Pending, Result, timestamp

_AT_A_TIME = 100
_UNSEEN_MESSAGE = "(A message that only viewers of the session may read.)"


@frozen
class InboxItem(Pending):
    """A pending item. `root` is the top of its session's tree, and `objection` why the caller cannot answer it."""

    project: str = ""
    agent: str = ""
    root: str = ""
    started_by: str = ""
    task: str = ""
    objection: str | None = None


async def listed(
    plane: ControlPlane, caller: Caller, limit: int, before: str | None, project: str | None = None
) -> Paged[InboxItem]:
    """A page of the items that the caller may view or answer, newest session first."""
    # An approver of a connector or a secret may answer in sessions that they cannot view.
    approving = sorted(
        {project_of(at) for _, at in caller.grants if caller.may("approver", at) and "/agent/" not in at}
    )
    below = 2**62
    last = None
    found = list[InboxItem]()
    if before is not None:
        last, before = await _find(plane, caller, before)
        below = last.number + 1
    while len(found) <= limit:
        batch = await plane.db.sessions.asking(caller.visible, approving, _AT_A_TIME, project=project, below=below)
        if not batch:
            break
        async for row, result in results_for(plane, batch):
            items = await _items_in(plane, caller, row, result)
            found += [item for item in items if not (last and before and row.id == last.id and item.id <= before)]
            if len(found) > limit:
                break
        below = batch[-1].number
    return first_page(found, limit, lambda item: item.id)


async def items_of(plane: ControlPlane, caller: Caller, row: SessionRow) -> list[InboxItem]:
    return await _items_in(plane, caller, row, await result_for(plane, row))


async def _items_in(plane: ControlPlane, caller: Caller, row: SessionRow, result: Result[Any]) -> list[InboxItem]:
    now = timestamp(time.time())
    items = []
    may_view = caller.may("viewer", row.scope)
    for pending in sorted(result.pending, key=lambda each: each.id):
        objection = await _objection(plane, caller, row, pending)
        if (may_view or objection is None) and (pending.expires is None or pending.expires >= now):
            own = {field.name: getattr(pending, field.name) for field in fields(pending)}
            item = InboxItem(**own, project=row.project, agent=row.agent, root=row.id, started_by=row.starter)
            if may_view:
                items.append(replace(item, task=result.task[:300], objection=objection))
            else:
                items.append(replace(item, queued=(_UNSEEN_MESSAGE,) * len(item.queued)))
    return items


async def _objection(plane: ControlPlane, caller: Caller, row: SessionRow, item: Pending) -> str | None:
    if caller.is_agent:
        return "An agent cannot answer for itself or for another. A person must."
    if item.kind == "question" and caller.may("operator", row.scope):
        return None
    if not caller.may("approver", row.scope):
        parts = await _scopes_behind(plane, row, item)
        if not parts or not all(caller.may("approver", scope) for scope in parts):
            return f"{caller.id} lacks the role approver on {row.scope}. Ask an admin for it."
    for named in item.approvers:
        if {caller.id, *caller.groups}.isdisjoint(named):
            return f"A rule says that this must be answered by {' or '.join(named)}."
    return None


async def _scopes_behind(plane: ControlPlane, row: SessionRow, item: Pending) -> list[str]:
    """The scopes whose approvers may answer: a connector's for its tools, and a secret's for requests with it."""
    if item.tool == "net" and (carried := item.arguments.get("secrets")):
        stored = secrets_of((await plane.sessions.get_state(item.session)).config)
        return [scope_of(row.project, "secret", stored.get(name, name)) for name in carried]
    return [scope_of(row.project, "connector", item.tool.partition(".")[0])] if "." in item.tool else []


async def _find(plane: ControlPlane, caller: Caller, name: str) -> tuple[SessionRow, str]:
    """An item by its id or the start of one. What the caller may neither view nor answer is not there."""
    message = f"There is no pending item '{name}'."
    found = []
    hidden = None
    for request, session in (await plane.store.index.requests_named(name) if name else {}).items():
        row = await plane.db.sessions.get(session)
        if row is None:
            continue
        if caller.may("viewer", row.scope) or any(item.id == request for item in await items_of(plane, caller, row)):
            found.append((row, request))
        elif request == name:
            hidden = Hidden(message, row.project, session)
    if len(found) > 1:
        raise UsageError(f"The pending item '{name}' could be any of {', '.join(each for _, each in found)}.")
    if not found:
        raise hidden or NotFound(message)
    return found[0]


async def answerable(plane: ControlPlane, caller: Caller, name: str) -> tuple[SessionRow, InboxItem]:
    """An item that still waits, and that the caller may answer."""
    row, request = await _find(plane, caller, name)
    item = next((item for item in await items_of(plane, caller, row) if item.id == request), None)
    if item is None:
        session = (await plane.store.index.requests_named(request))[request]
        earlier = (await plane.sessions.get_state(session)).approvals.answers.get(request)
        outcome = f"{earlier.by} has answered it: {earlier.answer}" if earlier else "it expired or was cancelled"
        raise AlreadyAnswered(f"{request} no longer waits: {outcome}.")
    if item.objection:
        raise Forbidden(item.objection, row.project, item.session)
    return row, item


async def answer(plane: ControlPlane, caller: Caller, name: str, reply: UserResponse) -> Result[Any] | None:
    """Answer an item. Gives the session, to a caller who may view it."""
    row, item = await answerable(plane, caller, name)
    if reply.standing == "project":
        raise UsageError("On a server, what holds for a whole project is a rule in its manifest. Add an `allow` there.")
    if reply.standing or reply.edit is not None:
        # Both reach past the one call, whose connector or secret may be all that the caller has a say in.
        caller.require("approver", row.scope, item.session)
    if reply.edit is not None or reply.text.strip():
        config = (await plane.sessions.get_state(row.id)).config
        if reply.edit is None:
            await require_session_roles(plane, caller, row, config)
        else:
            await require_session_rights(plane, caller, row, config, "approver", "operator")
    await plane.sessions.answer(item.id, replace(reply, by=caller.id), signed_in=True)
    result = await publish_change(plane, row)
    return result if caller.may("viewer", row.scope) else None
