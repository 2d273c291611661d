"""Cost, the audit log, and the emergency stop."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from tackroom.control import admin
from tackroom.control.db.audit import AuditQuery
from tackroom.control.db.sessions import CostGrouping
from tackroom.control.paging import Paged
from tackroom.control.reporting import audit, costs
from tackroom.journal.storage.ledger import Spend
from tackroom.server.api.bodies import Before, Body, Limit, Remark
from tackroom.server.context import CurrentCaller, Plane
from tackroom.server.streams import Stream

router = APIRouter()
_EXPORTS = {"jsonl": "application/jsonl", "csv": "text/csv"}


class Stop(Body):
    reason: Remark = ""


async def _search(
    project: str | None = None,
    session: str | None = None,
    actor: str | None = None,
    action: Annotated[str | None, Query(description="Its start, such as answer or role.")] = None,
    text: Annotated[str | None, Query(description="Anywhere in an entry.")] = None,
    since: date | None = None,
    until: date | None = None,
) -> AuditQuery:
    return AuditQuery(
        project=project,
        session=session,
        actor=actor,
        action=action,
        text=text,
        since=since.isoformat() if since else None,
        until=until.isoformat() if until else None,
    )


Search = Annotated[AuditQuery, Depends(_search)]


@router.get("/cost")
async def get_cost(
    plane: Plane,
    caller: CurrentCaller,
    by: CostGrouping = "day",
    since: date | None = None,
    project: str | None = None,
    limit: Limit = 50,
    before: Before = None,
) -> Paged[Spend]:
    """Of the sessions that the caller may view. Days are in UTC."""
    return await costs.report(plane, caller, by, since.isoformat() if since else "", project, limit, before)


@router.get("/budgets")
async def list_budgets(
    plane: Plane, caller: CurrentCaller, limit: Limit = 50, before: Before = None
) -> Paged[costs.Allowance]:
    return await costs.allowances(plane, caller, limit, before)


@router.get("/audit")
async def search_audit(
    plane: Plane,
    caller: CurrentCaller,
    search: Search,
    limit: Limit = 50,
    before: Annotated[int | None, Query(ge=1, le=2**53, description="The `next` of the page before.")] = None,
) -> Paged[audit.AuditEntry]:
    """Newest first."""
    return await audit.listed(plane, caller, search, limit, before)


@router.get(
    "/audit/export", response_class=Response, responses={200: {"content": {kind: {} for kind in _EXPORTS.values()}}}
)
async def export_audit(
    plane: Plane, caller: CurrentCaller, search: Search, format: Literal["jsonl", "csv"] = "jsonl"
) -> Stream:
    """Oldest first."""
    saved = {"Content-Disposition": f'attachment; filename="audit.{format}"'}
    return Stream(audit.exported(plane, caller, search, format), headers=saved, media_type=_EXPORTS[format])


@router.get("/audit/chain")
async def verify_audit(plane: Plane, caller: CurrentCaller) -> audit.ChainStatus:
    """Check every hash."""
    return await audit.verify(plane, caller)


@router.get("/status")
async def get_status(plane: Plane, caller: CurrentCaller) -> admin.ServerStatus:
    return await admin.status(plane, caller)


@router.put("/stop")
async def stop_everything(plane: Plane, caller: CurrentCaller, body: Stop | None = None) -> admin.ServerStatus:
    """The emergency stop. It answers once every session has stopped, and none starts until it is lifted."""
    return await admin.stop_everything(plane, caller, body.reason if body else "")


@router.delete("/stop")
async def lift_stop(plane: Plane, caller: CurrentCaller) -> admin.ServerStatus:
    """Lift the emergency stop. The sessions that were stopped go on."""
    return await admin.lift_stop(plane, caller)
