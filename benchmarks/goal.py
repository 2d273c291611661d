"""A figure of tackroom's, the figure beside it, and the ratio that it is to reach."""

from dataclasses import dataclass
from statistics import median

from report import print_table, spread


@dataclass(frozen=True)
class Goal:
    """`allowance` is taken off our figure first. With no `reach`, the ratio is only shown."""

    measure: str
    ours: list[float]
    beside: str
    theirs: list[float]
    reach: float | None = None
    allowance: float = 0
    at_least: bool = False

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.theirs)

    @property
    def verdict(self) -> str:
        if self.reach is None:
            return ""
        ours, bound = median(self.ours) - self.allowance, self.reach * median(self.theirs)
        wanted = f"{self.reach:g}" + (f", plus {self.allowance:g}" if self.allowance else "")
        return wanted if (ours >= bound if self.at_least else ours <= bound) else f"{wanted}: **missed**"


def print_goals(goals: list[Goal]) -> None:
    print_table(
        ["", "tackroom", "Beside", "", "Ratio", "Goal"],
        [[g.measure, spread(g.ours), g.beside, spread(g.theirs), f"{g.ratio:.2f}", g.verdict] for g in goals],
    )
