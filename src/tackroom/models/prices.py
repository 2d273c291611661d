"""List prices, context windows and output caps.

genai-prices takes longer to import than the rest of start-up together, so common models are in `prices.json`, which
`scripts/update-prices` generates from it. Only a miss imports the library.
"""

import json
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from tackroom.core.frozen import frozen
from tackroom.core.model import Price

FREE = Price(0, 0)
TABLE = Path(__file__).with_name("prices.json")

# The cap that a request asks for. genai-prices lists none, and one above a model's own limit is refused.
_CAPS = (
    (re.compile(r"claude-3-(haiku|sonnet|opus)|gpt-3\.5|gpt-4(-|$)|gpt-4o-2024-05"), 4096),
    (re.compile(r"gpt-4o"), 16384),
    (re.compile(r"claude-[a-z]+-\d|gpt-(4\.1|[5-9])|^o[134]|gemini-(2\.5|[3-9])|deepseek-(v[4-9]|flash)"), 32000),
)
_DEFAULT_CAP = 8192

_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


@frozen
class Listing:
    price: Price | None
    context_window: int | None


@cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_bytes()))


def look_up(price_list: str, model: str) -> Listing:
    row = _table().get(f"{price_list}:{model}") or library_row(price_list, model)
    return Listing(_price(row["price"]) if "price" in row else None, row.get("context_window"))


def output_cap(model: str, context_window: int | None) -> int:
    cap = next((cap for pattern, cap in _CAPS if pattern.search(model)), _DEFAULT_CAP)
    # Some servers count the requested output against the window, so most of it is left to the prompt.
    return min(cap, max(context_window // 4, 1)) if context_window else cap


def library_row(price_list: str, model: str) -> dict[str, Any]:
    """A row of the table, from genai-prices. It is empty for an unknown model."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, found = get_snapshot().find_provider_model(model, None, price_list, None)
    except LookupError:
        return {}
    row: dict[str, Any] = {"context_window": found.context_window} if found.context_window else {}
    # A budget must hold at any time of day, so a price that varies with the hour counts at its peak.
    today = datetime.now(UTC)
    if priced := [rates for hour in range(24) if (rates := _rates(found.get_prices(today.replace(hour=hour))))]:
        row["price"] = max(priced, key=lambda rates: rates["output"])
    return row


def _rates(prices: object) -> dict[str, Any] | None:
    listed = {ours: rate for ours, theirs in _RATES.items() if (rate := getattr(prices, theirs, None)) is not None}
    if "input" not in listed or "output" not in listed:
        return None
    rates: dict[str, Any] = {name: float(getattr(rate, "base", rate)) for name, rate in listed.items()}
    tiers = {name: rate.tiers for name, rate in listed.items() if getattr(rate, "tiers", None)}
    if tiers:
        # `Price` has one step, so with several the dearest rate starts at the first.
        long = rates | {name: float(max(tier.price for tier in steps)) for name, steps in tiers.items()}
        rates |= {"long_above": min(tier.start for steps in tiers.values() for tier in steps), "long": long}
    return rates


def _price(rates: dict[str, Any]) -> Price:
    long: dict[str, Any] = {"long": _price(rates["long"])} if "long" in rates else {}
    return Price(**rates | long)
