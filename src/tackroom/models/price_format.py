"""The format of a price table, as it is shipped and as `prices update` saves it."""

from typing import Any, NotRequired, TypedDict


class PriceRow(TypedDict):
    """One model's entry in a price list."""

    prices: dict[str, dict[str, Any]]  # The fields of a `Price`, by the date from which they hold.
    context_window: NotRequired[int]
    match: NotRequired[dict[str, Any]]  # The other names that the model goes by.


class PriceTable(TypedDict):
    """Price lists by provider, from one release of genai-prices."""

    genai_prices: str  # The release that it was made from, or that was the newest at hand when it was fetched.
    fallbacks: dict[str, list[str]]  # By list, the lists whose models that provider resells.
    lists: dict[str, dict[str, PriceRow]]
