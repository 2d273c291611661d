"""What served sessions have spent, and how much of the organisation's budgets is left."""

from typing import Literal

from tackroom.control.auth.directory import all_projects
from tackroom.control.auth.rights import EVERYTHING, Caller
from tackroom.control.paging import Paged, by_name
from tackroom.control.plane import ControlPlane
from tackroom.control.scheduling import queue
from tackroom.core.frozen import frozen
from tackroom.journal.storage.ledger import Renewal, Spend, spends

Grouping = Literal["day", "project", "agent", "person", "model", "session"]

_GROUPS: dict[Grouping, str] = {
    "day": "day",
    "project": "served.project",
    "agent": "served.project || '/' || served.agent",
    "person": "starter",
    "model": "model",
    "session": "served.id",
}


@frozen
class Allowance:
    """`spent_usd` is for this UTC day or month, and includes what is reserved for requests in flight."""

    payer: str
    renews: Renewal
    budget_usd: float
    spent_usd: float


async def report(
    plane: ControlPlane, caller: Caller, by: Grouping, since: str, project: str | None, limit: int, before: str | None
) -> Paged[Spend]:
    """From the UTC day `since` on. A subagent's cost is its root's."""
    where, parameters = queue.visible_to(caller, project)
    joined = f"JOIN served ON served.id = COALESCE(root, sessions.id) WHERE day >= ? AND {where}"
    found = spends(plane.store.database, _GROUPS[by], joined, (since, *parameters))
    return by_name(found, limit, before, lambda spend: spend.group)


async def allowances(plane: ControlPlane, caller: Caller, limit: int, before: str | None) -> Paged[Allowance]:
    payers = [f"project:{project.name}" for project in await all_projects(plane) if caller.may("viewer", project.name)]
    everybody = plane.query("SELECT id FROM principals WHERE id LIKE 'person:%' OR id LIKE 'service:%'")
    payers += [name for (name,) in everybody if name == caller.id or caller.may("viewer", EVERYTHING)]
    found = [
        Allowance(payer, budget.renews, budget.usd, await plane.store.ledger.spent_from(budget.account))
        for payer in payers
        for budget in plane.organisation.budgets(payer)
        if budget.usd is not None
    ]
    return by_name(found, limit, before, lambda each: f"{each.payer} {each.renews}")
