"""Looking up a model's list price and limits, as they are at the time of each request."""

import re
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from typing import Any

from tackroom.core.frozen import frozen
from tackroom.core.model import Price, Usage
from tackroom.models.price_tables import find_row

FREE = Price(0, 0)

# The cap that a request asks for. genai-prices lists none, and one above a model's own limit is refused.
_CAPS = (
    (re.compile(r"claude-3-(haiku|sonnet|opus)|gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05"), 4096),
    (re.compile(r"claude-3"), 8192),
    (re.compile(r"gpt-4o|gpt-5[.\d]*-chat"), 16384),
    (re.compile(r"claude-[a-z]*-?\d|gpt-(4\.1|[5-9]|[12]\d)|^o[13-9]|gemini-(2\.5|[3-9]|\d\d)"), 32000),
    (re.compile(r"deepseek-(v[4-9]|flash)"), 32000),
)
_DEFAULT_CAP = 8192
# No request lasts longer than this, so a reservation need not look further ahead.
_IN_FLIGHT = timedelta(hours=2)


def now() -> datetime:
    return datetime.now(UTC)


@frozen
class DatedPrice(Price):
    """A price that is known to change. Its own rates are those that held when it was looked up."""

    changes: tuple[tuple[datetime, Price], ...] = ()

    def cost(self, usage: Usage) -> float:
        return self._at(now()).cost(usage)

    def dearest(self, input_tokens: int) -> tuple[float, float]:
        # A request may be reserved for before a change and settled after it.
        rates = [self._at(moment).dearest(input_tokens) for moment in (now(), now() + _IN_FLIGHT)]
        return max(rate[0] for rate in rates), max(rate[1] for rate in rates)

    def _at(self, moment: datetime) -> Price:
        started = [price for start, price in self.changes if start <= moment]
        return started[-1] if started else Price(**_fields_of(self))


@frozen
class Listing:
    """What a price list says of a model."""

    price: Price | None
    context_window: int | None


def look_up(price_list: str, model: str, premium: float = 1.0) -> Listing:
    """Return a model's entry in a price list. `premium` multiplies every rate."""
    row = find_row(price_list, model)
    if row is None:
        return Listing(None, None)
    today = now()
    dated = [
        (datetime.fromisoformat(day).replace(tzinfo=UTC), _price(rates, premium))
        for day, rates in row["prices"].items()
    ]
    price = [price for start, price in dated if start <= today][-1]
    if changes := tuple(change for change in dated if change[0] > today):
        price = DatedPrice(**_fields_of(price), changes=changes)
    return Listing(price, row.get("context_window"))


def output_cap(model: str, context_window: int | None, unknown: int = _DEFAULT_CAP) -> int:
    """Return the most output tokens that a request to this model asks for."""
    cap = next((cap for pattern, cap in _CAPS if pattern.search(model)), unknown)
    # Some servers count the requested output against the context window, so most of it is left to the prompt.
    return min(cap, max(context_window // 4, 1)) if context_window else cap


def _price(rates: dict[str, Any], premium: float) -> Price:
    scaled = {name: round(rate * premium, 9) for name, rate in rates.items() if not name.startswith("long")}
    if "long" in rates:
        scaled |= {"long_above": rates["long_above"], "long": _price(rates["long"], premium)}
    return Price(**scaled)


def _fields_of(price: Price) -> dict[str, Any]:
    return {each.name: getattr(price, each.name) for each in fields(Price)}
