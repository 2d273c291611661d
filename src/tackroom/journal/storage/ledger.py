"""The cost ledger. A session draws on its own budget and on that of each ancestor."""

import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal, get_args

from tackroom.core.config.agent import AgentConfig, Limits
from tackroom.core.frozen import frozen
from tackroom.core.model import Usage
from tackroom.core.util.cost import Cost
from tackroom.journal import events as e
from tackroom.journal.state.session import State
from tackroom.journal.storage.database import Database, Transaction, placeholders

Grouping = Literal["session", "agent", "model", "day"]
Renewal = Literal["day", "month"]
_SPANS: dict[Renewal | None, int] = {"day": len("2026-12-31"), "month": len("2026-12"), None: 0}
# A row of `purses` is a budget account. This is what it has spent in the period of the day that is the parameter.
_SPENT = "CASE WHEN period = SUBSTR(?, 1, span) THEN spent ELSE 0 END"
# The error of a session that has paused at such a budget. Once that has renewed, the accounts no longer tell.
ORGANISATION_BUDGET_RAN_OUT = "The budget of its project, or of whoever started it, ran out."


class OverBudget(Exception):
    """The reservation does not fit, and nothing was written."""


@frozen
class Spend:
    """What a group of sessions has spent.

    `cost_usd` is None when a request in the group had no price, and `known_cost_usd` is the cost of all that had one.
    `estimated_usd` is the part of that which is an estimate, such as the reservation for a request in flight.
    """

    group: str
    cost_usd: float | None
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    sandbox_seconds: float
    known_cost_usd: float = 0.0
    estimated_usd: float = 0.0

    @property
    def cost(self) -> Cost:
        return Cost.of(self.cost_usd, self.known_cost_usd, self.estimated_usd > 0)


# The columns of a `Spend` after its group, over rows of the ledger.
SPEND_TOTALS = (
    "SUM(nano_usd), SUM(estimated_nano_usd), SUM(unpriced), SUM(input_tokens), SUM(cached_tokens), "
    "SUM(output_tokens), SUM(sandbox_seconds)"
)


def spends_of(rows: Iterable[Sequence[Any]]) -> list[Spend]:
    """Read rows of a group's name and `SPEND_TOTALS`."""
    return [
        Spend(
            group=group,
            cost_usd=None if unpriced else nano_usd / 1e9,
            input_tokens=inputs,
            cached_tokens=cached,
            output_tokens=outputs,
            sandbox_seconds=round(seconds, 3),
            known_cost_usd=nano_usd / 1e9,
            estimated_usd=estimated / 1e9,
        )
        for group, nano_usd, estimated, unpriced, inputs, cached, outputs, seconds in rows
    ]


def _nano(usd: float | None) -> int:
    return round((usd or 0) * 1e9)


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(at))


def set_budget(transaction: Transaction, account: str, usd: float | None, renews: Renewal | None = None) -> None:
    sql = (
        "INSERT INTO purses (id, budget, span) VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET budget = excluded.budget"
    )
    transaction.execute(sql, (account, None if usd is None else _nano(usd), _SPANS[renews]))


def post(transaction: Transaction, state: State, entry: e.Entry) -> None:
    """Enter an event's reservation, settlement or sandbox time. `state` is the one before it."""
    event = entry.event
    usage = Usage()
    seconds = 0.0
    amount = 0
    estimated = 0
    unpriced = 0
    at = entry.at
    match event:
        case e.Started(config=AgentConfig(limits=limits)) | e.Resumed(limits=Limits() as limits):
            set_budget(transaction, state.id, limits.budget)
            return
        case e.RequestStarted():
            model = event.model
            amount = _nano(event.reserved)
            estimated = amount
            unpriced = int(event.reserved is None)
        case e.Replied() | e.Summarised() | e.RequestFailed() if state.requests.in_flight:
            model = state.requests.in_flight.model
            reserved = state.requests.in_flight.reserved
            amount = _nano(event.cost) - _nano(reserved)
            estimated = amount if event.usage is None or event.usage.estimated else -_nano(reserved)
            # One that was refused costs nothing, whatever its price would have been.
            unpriced = int(event.cost is None) - int(reserved is None)
            usage = event.usage or usage
            at = state.requests.requested_at
        case e.Stopped() if event.sandbox_seconds:
            model = state.requests.last_model or state.model
            seconds = event.sandbox_seconds
        case e.GuestStarted() if state.config.guest and state.config.guest.granted_login:
            # A plan's login has no price per token.
            model = state.model
            unpriced = 1
        case _:
            return
    day = day_of(at)
    tokens = (usage.input_tokens, usage.cached_tokens, usage.output_tokens)
    transaction.execute(
        """INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, day, model) DO UPDATE SET
           estimated_nano_usd = ledger.estimated_nano_usd + excluded.estimated_nano_usd,
           nano_usd = ledger.nano_usd + excluded.nano_usd,
           unpriced = ledger.unpriced + excluded.unpriced,
           input_tokens = ledger.input_tokens + excluded.input_tokens,
           cached_tokens = ledger.cached_tokens + excluded.cached_tokens,
           output_tokens = ledger.output_tokens + excluded.output_tokens,
           sandbox_seconds = ledger.sandbox_seconds + excluded.sandbox_seconds""",
        (state.id, day, model, amount, unpriced, *tokens, seconds, estimated),
    )
    for account in (state.id, *state.shared_budget_accounts) if amount else ():
        # A request that settles after its period has ended gives nothing back to the next.
        over = transaction.execute(
            f"UPDATE purses SET spent = {_SPENT} + ?, period = SUBSTR(?, 1, span) "
            "WHERE id = ? AND period <= SUBSTR(?, 1, span) RETURNING spent > budget",
            (day, amount, day, account, day),
        ).fetchall()
        if over == [(True,)] and isinstance(event, e.RequestStarted):
            raise OverBudget


class Ledger:
    """Budget accounts, and reports of spending."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def left(self, state: State) -> float:
        """USD that the session may still spend: the least that is neither spent nor reserved in any of its accounts."""
        if state.limits.budget is None and not state.shared_budget_accounts:
            return math.inf
        return await self.left_in((state.id, *state.shared_budget_accounts))

    async def left_in(self, accounts: Sequence[str]) -> float:
        sql = f"SELECT MIN(budget - {_SPENT}) FROM purses WHERE id IN ({placeholders(accounts)})"
        ((least,),) = await self._database.fetch(sql, (day_of(time.time()), *accounts), retry=True)
        return math.inf if least is None else int(least) / 1e9

    async def set_budgets(self, budgets: Sequence[tuple[str, float | None, Renewal]]) -> None:
        """Set budgets that renew. Each is an account's name, its USD and its period."""

        def save(transaction: Transaction) -> None:
            for account, usd, renews in budgets:
                set_budget(transaction, account, usd, renews)

        await self._database.write(save)

    async def open_account(self, name: str, usd: float | None, spent: float | None = None) -> None:
        """Set a budget that sessions share by naming it. What they have spent from it stays, unless that is given."""

        def save(transaction: Transaction) -> None:
            set_budget(transaction, name, usd)
            if spent is not None:
                transaction.execute("UPDATE purses SET spent = ? WHERE id = ?", (_nano(spent), name))

        await self._database.write(save)

    async def spent_from(self, account: str) -> float:
        found = await self._database.fetch(f"SELECT {_SPENT} FROM purses WHERE id = ?", (day_of(time.time()), account))
        return sum(spent for (spent,) in found) / 1e9

    async def report(self, by: Grouping, *, project: str | None = None, since: str = "") -> list[Spend]:
        """Totals from the UTC day `since` on, most recently used first."""
        assert by in get_args(Grouping)
        sql = (
            f"SELECT {by}, {SPEND_TOTALS} FROM ledger JOIN sessions ON sessions.id = ledger.session "
            "WHERE day >= ? AND project = COALESCE(?, project) "
            "GROUP BY 1 ORDER BY MAX(day) DESC, MAX(sessions.number) DESC"
        )
        return spends_of(await self._database.fetch(sql, (since, project)))
