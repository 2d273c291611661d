"""Converting genai-prices' data into a validated price table.

The same classes read the JSON that it publishes and the objects of its installed library, which have the same shape.
"""

import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from tackroom.models.presets import PRESETS
from tackroom.models.price_format import PriceRow, PriceTable

_Usd = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
}


class _Data(BaseModel):
    """The base class, which reads both JSON and the library's objects."""

    model_config = ConfigDict(from_attributes=True)


class _Tier(_Data):
    """A rate that applies from `start` input tokens on."""

    start: PositiveInt
    price: _Usd


class _Tiered(_Data):
    """A rate that rises with the size of the prompt."""

    base: _Usd
    tiers: list[_Tier]


class _Prices(_Data):
    """A model's rates, in USD per million tokens."""

    input_mtok: _Usd | _Tiered
    output_mtok: _Usd | _Tiered
    cache_read_mtok: _Usd | _Tiered | None = None
    cache_write_mtok: _Usd | _Tiered | None = None


class _Constraint(_Data):
    """The condition under which a price holds. Without a date it is some other one, such as a time of day."""

    start_date: date | None = None


class _Conditional(_Data):
    """Rates with the condition under which they hold."""

    constraint: _Constraint | None = None
    prices: _Prices


class _Match(_Data):
    """A rule for the names that a model goes by."""

    equals: str | None = None
    starts_with: str | None = None
    ends_with: str | None = None
    contains: str | None = None
    regex: re.Pattern[str] | None = None
    any: "list[_Match] | None" = Field(default=None, validation_alias=AliasChoices("or", "or_"))
    all: "list[_Match] | None" = Field(default=None, validation_alias=AliasChoices("and", "and_"), min_length=1)


class _Model(_Data):
    """One model of a provider's list."""

    id: str
    match: _Match
    context_window: PositiveInt | None = None
    prices: _Prices | Annotated[list[_Conditional], Field(min_length=1)]


class _PriceList(_Data):
    """One provider's list. Its models are validated one by one, so that a bad one spoils no other."""

    id: str
    fallback_model_providers: list[str] | None = None
    models: list[Any] = []


def table_of(providers: Iterable[object], version: str) -> PriceTable:
    """Build a table of the price lists that the presets use.

    It raises `ValidationError` for anything but a list of providers. A model is left out unless it has a valid price
    for both input and output, so that it cannot pass for a free one.
    """
    by_id = {provider.id: provider for provider in TypeAdapter(list[_PriceList]).validate_python(providers)}
    used = [by_id[preset.price_list] for preset in PRESETS.values() if preset.price_list in by_id]
    fallbacks = {provider.id: provider.fallback_model_providers or [] for provider in used}
    wanted = set(fallbacks).union(*fallbacks.values())
    lists = {name: _rows(provider) for name, provider in by_id.items() if name in wanted}
    return {"genai_prices": version, "fallbacks": fallbacks, "lists": lists}


def _rows(provider: _PriceList) -> dict[str, PriceRow]:
    rows: dict[str, PriceRow] = {}
    for entry in provider.models:
        try:
            model = _Model.model_validate(entry)
        except ValidationError:
            continue
        row: PriceRow = {
            "prices": _by_date(model.prices),
            "match": model.match.model_dump(mode="json", exclude_none=True),
        }
        if model.context_window:
            row["context_window"] = model.context_window
        rows[model.id.lower()] = row
    return rows


def _by_date(prices: _Prices | list[_Conditional]) -> dict[str, dict[str, Any]]:
    """Return the rates from each date on, in order. The first date is earlier than any real one."""
    if isinstance(prices, _Prices):
        prices = [_Conditional(prices=prices)]
    starts = {each.constraint.start_date for each in prices if each.constraint and each.constraint.start_date}
    return {day.isoformat(): _peak_on(day, prices) for day in sorted({date.min, *starts})}


def _peak_on(day: date, prices: list[_Conditional]) -> dict[str, Any]:
    """Return the highest rates that can apply on a day.

    The last price whose condition holds is in force. A budget must hold at any hour, so the most expensive one counts.
    """
    possible = [prices[0]]
    for each in prices[1:]:
        if each.constraint and each.constraint.start_date is None:
            possible.append(each)
        elif each.constraint is None or (each.constraint.start_date or day) <= day:
            possible = [each]
    return max((_rates(each.prices) for each in possible), key=lambda rates: (rates["output"], rates["input"]))


def _rates(prices: _Prices) -> dict[str, Any]:
    rates: dict[str, Any] = {}
    tiers: dict[str, list[_Tier]] = {}
    for ours, theirs in _RATES.items():
        rate = getattr(prices, theirs)
        if isinstance(rate, _Tiered):
            rates[ours] = rate.base
            if rate.tiers:
                tiers[ours] = rate.tiers
        elif rate is not None:
            rates[ours] = rate
    if tiers:
        # `Price` has one step, so with several the highest rate starts at the first.
        long = rates | {name: max(tier.price for tier in steps) for name, steps in tiers.items()}
        rates |= {"long_above": min(tier.start for steps in tiers.values() for tier in steps), "long": long}
    return rates
