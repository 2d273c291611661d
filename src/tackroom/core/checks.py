"""What a contract says of a result."""

from dataclasses import dataclass
from typing import Literal

Acceptance = Literal["accepted", "rejected", "unchecked"]


@dataclass(frozen=True, slots=True)
class CheckResult:
    """A check that could not start has judged nothing, so it is neither a pass nor the agent's failure."""

    name: str
    kind: Literal["command", "protect", "output", "function"]
    outcome: Literal["passed", "failed", "could_not_start"]
    output: str = ""
    exit_code: int | None = None
