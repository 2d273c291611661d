"""What was spent, as charts, and what is left of the budgets."""

import time
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from tackroom.control.db.sessions import CostGrouping
from tackroom.control.reporting import costs
from tackroom.core.frozen import frozen
from tackroom.core.util.cost import Cost
from tackroom.core.util.units import format_share
from tackroom.journal.storage.ledger import Spend, day_of
from tackroom.server.api.bodies import Body, Word
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import ALL, read
from tackroom.server.console.pages import page

router = APIRouter()
_RANKINGS: tuple[CostGrouping, ...] = ("project", "person", "model", "agent")


class Period(Body):
    days: int = Field(default=30, ge=1, le=366)
    project: Word | None = None
    unit: Literal["usd", "tokens"] = "usd"


@frozen
class Bar:
    """A bar of a chart. `share` is in hundredths of the largest."""

    name: str
    amount: float
    words: str
    share: float


def _bars(spends: list[Spend], unit: str) -> list[Bar]:
    tokens = [each.input_tokens + each.output_tokens for each in spends]
    amounts = [each.cost.usd for each in spends] if unit == "usd" else [*map(float, tokens)]
    most = max(amounts, default=0) or 1
    return [
        Bar(each.group, amount, each.cost.brief if unit == "usd" else f"{count:,}", round(100 * amount / most, 2))
        for each, amount, count in zip(spends, amounts, tokens, strict=True)
    ]


@router.get("/cost")
async def show_cost(browser: Browser) -> Response:
    plane = browser.plane
    caller = browser.caller
    asked = read(Period, browser.query)
    now = time.time()
    days = [day_of(now - ago * 86_400) for ago in reversed(range(asked.days))]

    async def spent(by: CostGrouping) -> list[Spend]:
        return (await costs.report(plane, caller, by, days[0], asked.project, ALL, None)).items

    daily = {each.group: each for each in await spent("day")}
    cached = sum(each.cached_tokens for each in daily.values())
    inputs = sum(each.input_tokens for each in daily.values())
    rankings = {by: sorted(_bars(await spent(by), asked.unit), key=lambda bar: -bar.amount) for by in _RANKINGS}
    return await page(
        browser,
        "cost.html",
        asked=asked,
        spends=list(daily.values()),
        total=sum((each.cost for each in daily.values()), Cost()),
        cached_share=format_share(cached, inputs),
        days=_bars([daily.get(day, Spend(day, 0, 0, 0, 0, 0)) for day in days], asked.unit),
        rankings=rankings,
        budgets=(await costs.allowances(plane, caller, ALL, None)).items,
        projects=[each.name for each in await browser.visible_projects()],
    )
