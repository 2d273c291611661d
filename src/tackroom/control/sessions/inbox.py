"""What waits for a person, and who may answer it."""

import time
from dataclasses import fields, replace
from typing import Any

from tackroom.control.auth.rights import Caller, project_of, scope_of, secrets_of
from tackroom.control.errors import Forbidden, Hidden, NotFound
from tackroom.control.paging import Paged, cut, in_turns
from tackroom.control.plane import ControlPlane
from tackroom.control.policy.steering import require_its_rights, require_its_roles
from tackroom.control.scheduling import queue
from tackroom.control.scheduling.queue import SessionRow
from tackroom.control.sessions.commands import session_changed
from tackroom.control.sessions.results import result_for
from tackroom.core.errors import AlreadyAnswered, UsageError
from tackroom.core.frozen import frozen
from tackroom.journal.log import Journal
from tackroom.sessions.answers import UserResponse
from tackroom.sessions.result import Pending, Result, timestamp

_ASKING = "number IN (SELECT served FROM requests WHERE open = 1)"
_AT_A_TIME = 100


@frozen
class InboxItem(Pending):
    """`root` is the session at the top of its tree. `objection` says why the caller cannot answer it, if so."""

    project: str = ""
    agent: str = ""
    root: str = ""
    started_by: str = ""
    task: str = ""
    objection: str | None = None


async def listed(
    plane: ControlPlane, caller: Caller, limit: int, before: str | None, project: str | None = None
) -> Paged[InboxItem]:
    """Newest session first. It has what the caller may view, and what they may answer."""
    where, visible = queue.visible_to(caller)
    # An approver of a connector or a secret may answer in sessions that they cannot view.
    in_part = sorted({project_of(at) for _, at in caller.grants if caller.may("approver", at) and "/agent/" not in at})
    where = f"({where} OR project IN ({', '.join('?' * len(in_part)) or 'NULL'}))"
    where += f" AND project = COALESCE(?, project) AND number < ? AND {_ASKING}"
    parameters = [*visible, *in_part, project]
    below = 2**62
    last = None
    found = list[InboxItem]()
    if before is not None:
        last, before = await _find(plane, caller, before)
        below = last.number + 1
    while len(found) <= limit and (batch := await queue.session_rows(plane, where, (*parameters, below), _AT_A_TIME)):
        async for row in in_turns(batch):
            items = await items_of(plane, caller, row)
            found += [item for item in items if not (last and before and row.id == last.id and item.id <= before)]
            if len(found) > limit:
                break
        below = batch[-1].number
    return cut(found, limit, lambda item: item.id)


async def items_of(plane: ControlPlane, caller: Caller, row: SessionRow) -> list[InboxItem]:
    result = await result_for(plane, row)
    now = timestamp(time.time())
    items = []
    may_view = caller.may("viewer", row.scope)
    for pending in sorted(result.pending, key=lambda each: each.id):
        objection = await _objection(plane, caller, row, pending)
        if (may_view or objection is None) and (pending.expires is None or pending.expires >= now):
            own = {field.name: getattr(pending, field.name) for field in fields(pending)}
            item = InboxItem(**own, project=row.project, agent=row.agent, root=row.id, started_by=row.starter)
            items.append(replace(item, task=result.task[:300] if may_view else "", objection=objection))
    return items


async def _objection(plane: ControlPlane, caller: Caller, row: SessionRow, item: Pending) -> str | None:
    if caller.is_agent:
        return "An agent cannot answer for itself or for another. A person must."
    if item.kind == "question" and caller.may("operator", row.scope):
        return None
    if not caller.may("approver", row.scope):
        parts = await _parts_behind(plane, row, item)
        if not parts or not all(caller.may("approver", scope) for scope in parts):
            return f"{caller.id} lacks the role approver on {row.scope}. Ask an admin for it."
    for named in item.approvers:
        if {caller.id, *caller.groups}.isdisjoint(named):
            return f"A rule says that this must be answered by {' or '.join(named)}."
    return None


async def _parts_behind(plane: ControlPlane, row: SessionRow, item: Pending) -> list[str]:
    """An approver of a connector answers for its tools, and one of a secret for the requests that carry it."""
    if item.tool == "net" and (carried := item.arguments.get("secrets")):
        stored = secrets_of((await Journal.open(plane.store, item.session)).state.config)
        return [scope_of(row.project, "secret", stored.get(name, name)) for name in carried]
    return [scope_of(row.project, "connector", item.tool.partition(".")[0])] if "." in item.tool else []


async def _find(plane: ControlPlane, caller: Caller, name: str) -> tuple[SessionRow, str]:
    """By an id or the start of one. What the caller may neither view nor answer is not there."""
    message = f"There is no pending item '{name}'."
    found = []
    hidden = None
    for request, session in (await plane.store.index.requests_named(name) if name else {}).items():
        for row in await queue.session_rows(
            plane, "id = (SELECT COALESCE(root, id) FROM sessions WHERE id = ?)", (session,)
        ):
            if caller.may("viewer", row.scope) or any(
                item.id == request for item in await items_of(plane, caller, row)
            ):
                found.append((row, request))
            elif request == name:
                hidden = Hidden(message, row.project, session)
    if len(found) > 1:
        raise UsageError(f"The pending item '{name}' could be any of {', '.join(each for _, each in found)}.")
    if not found:
        raise hidden or NotFound(message)
    return found[0]


async def answer(plane: ControlPlane, caller: Caller, name: str, reply: UserResponse) -> Result[Any] | None:
    """Gives the session, to a caller who may view it."""
    row, request = await _find(plane, caller, name)
    item = next((item for item in await items_of(plane, caller, row) if item.id == request), None)
    if item is None:
        session = (await plane.store.index.requests_named(request))[request]
        earlier = (await Journal.open(plane.store, session)).state.approvals.answers.get(request)
        fate = f"{earlier.by} has answered it: {earlier.answer}" if earlier else "it expired or was cancelled"
        raise AlreadyAnswered(f"{request} no longer waits: {fate}.")
    if item.objection:
        raise Forbidden(item.objection, row.project, item.session)
    if reply.standing == "project":
        raise UsageError("On a server, what holds for a whole project is a rule in its manifest. Add an `allow` there.")
    if reply.standing or reply.edit is not None:
        # Both reach past the one call, whose connector or secret may be all that the caller has a say in.
        caller.require("approver", row.scope, item.session)
    if reply.edit is not None or reply.text.strip():
        config = (await Journal.open(plane.store, row.id)).state.config
        if reply.edit is None:
            await require_its_roles(plane, caller, row, config)
        else:
            await require_its_rights(plane, caller, row, config, "approver", "operator")
    await plane.sessions.answer(request, replace(reply, by=caller.id), signed_in=True)
    result = await session_changed(plane, row)
    return result if caller.may("viewer", row.scope) else None
