"""What served sessions have spent, and how much of the organisation's budgets is left."""

import time

from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.db.sessions import CostGrouping
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.core.frozen import frozen
from tackroom.core.util.cost import Cost
from tackroom.journal.storage.ledger import Renewal, Spend, day_of


@frozen
class Allowance:
    """A budget. `spent_usd` is for this UTC day or month, and `estimated_usd` is the part that is an estimate."""

    payer: str
    renews: Renewal
    budget_usd: float
    spent_usd: float
    estimated_usd: float = 0.0

    @property
    def spent(self) -> Cost:
        return Cost(self.spent_usd, is_estimate=self.estimated_usd > 0)

    @property
    def left(self) -> Cost:
        return Cost(max(self.budget_usd - self.spent_usd, 0), is_estimate=self.estimated_usd > 0)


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
    budgets = [(payer, budget) for payer in payers for budget in plane.organisation.budgets(payer)]
    estimates = {renews: await _estimates(plane, renews) for renews in {budget.renews for _, budget in budgets}}
    found = []
    for payer, budget in budgets:
        if budget.usd is not None:
            spent = await plane.store.ledger.spent_from(budget.account)
            estimated = min(estimates[budget.renews].get(payer, 0.0), spent)
            found.append(Allowance(payer, budget.renews, budget.usd, spent, estimated))
    return by_name(found, limit, before, lambda each: f"{each.payer} {each.renews}")


async def _estimates(plane: ControlPlane, renews: Renewal) -> dict[str, float]:
    """By payer, the estimated spend of this day or month."""
    today = day_of(time.time())
    # A month, such as 2026-12, sorts before each of its days.
    since = today if renews == "day" else today.rpartition("-")[0]
    projects = await plane.db.sessions.costs([EVERYTHING], "project", since=since, project=None)
    people = await plane.db.sessions.costs([EVERYTHING], "person", since=since, project=None)
    of_projects = {f"project:{each.group}": each.estimated_usd for each in projects}
    return of_projects | {each.group: each.estimated_usd for each in people}
