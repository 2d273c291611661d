"""What a contract says of a result."""

from collections.abc import Sequence
from typing import Literal

from tackroom.core.frozen import frozen

Acceptance = Literal["accepted", "rejected", "unchecked"]


@frozen
class CheckResult:
    """A check that could not start has judged nothing, so it is neither a pass nor the agent's failure."""

    name: str
    kind: Literal["command", "protect", "output", "function", "hook", "rubric"]
    outcome: Literal["passed", "failed", "could_not_start"]
    output: str = ""
    exit_code: int | None = None


def verdict_of(results: Sequence[CheckResult]) -> Acceptance | None:
    """None: a check is broken, so nothing can be said."""
    outcomes = {result.outcome for result in results}
    if "could_not_start" in outcomes:
        return None
    if "failed" in outcomes:
        return "rejected"
    return "accepted" if outcomes else "unchecked"
