"""What served sessions have spent, and how much of the organisation's budgets is left."""

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.db.sessions import CostGrouping
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen
from tackroom.journal.storage.ledger import Renewal, Spend


@frozen
class Allowance:
    """A budget. `spent_usd` is for this UTC day or month, and includes what is reserved for requests in flight."""

    payer: str
    renews: Renewal
    budget_usd: float
    spent_usd: float


async def report(
    plane: ControlPlane,
    caller: Caller,
    by: CostGrouping,
    since: str,
    project: str | None,
    limit: int,
    before: str | None,
) -> Paged[Spend]:
    """A page of totals, from the UTC day `since` on. A subagent's cost is its root's."""
    found = await plane.db.sessions.costs(caller.visible, by, since=since, project=project)
    return by_name(found, limit, before, lambda spend: spend.group)


async def allowances(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Allowance]:
    payers = [
        f"project:{project.name}" for project in await plane.db.projects.all() if caller.may("viewer", project.name)
    ]
    for principal in await plane.db.principals.all():
        is_visible = principal.id == caller.id or caller.may("viewer", EVERYTHING)
        if is_visible and principal.id.startswith(("person:", "service:")):
            payers.append(principal.id)
    found = [
        Allowance(payer, budget.renews, budget.usd, await plane.store.ledger.spent_from(budget.account))
        for payer in payers
        for budget in plane.organisation.budgets(payer)
        if budget.usd is not None
    ]
    return by_name(found, limit, before, lambda each: f"{each.payer} {each.renews}")
