"""`Cost`: what was spent, with how far that is known. Every front end words a cost through it."""

from tackroom.core.frozen import frozen
from tackroom.core.util.units import format_usd


@frozen
class Cost:
    """A sum of model requests."""

    # Of those that had a price.
    usd: float = 0.0
    # Others had none.
    is_partial: bool = False
    # Some of `usd` is a reservation, or comes from tackroom's own count of tokens.
    is_estimate: bool = False

    @classmethod
    def of(cls, total: float | None, known: float = 0.0, estimated: bool = False) -> "Cost":
        """From a total that is None if any part had no price. `known` is then the sum of the others."""
        return cls(known if total is None else total, total is None, estimated)

    @property
    def known(self) -> float:
        """Without the noise that adding floats leaves."""
        return round(self.usd, 9)

    @property
    def total(self) -> float | None:
        return None if self.is_partial else self.known

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.usd + other.usd, self.is_partial or other.is_partial, self.is_estimate or other.is_estimate)

    def __str__(self) -> str:
        amount = format_usd(self.usd)
        if not self.usd:
            return "cost unknown" if self.is_partial else amount
        if self.is_estimate:
            return f"about {amount} or more" if self.is_partial else f"about {amount}"
        return f"at least {amount}" if self.is_partial else amount

    @property
    def brief(self) -> str:
        """For a place that says itself that this is a cost."""
        return str(self).removeprefix("cost ")
