"""What a contract says of a result."""

from collections.abc import Sequence
from typing import Literal

from tackroom.core.frozen import frozen

# `needs_review`: all passes as delivered, but not with the tests as they were at the base.
Acceptance = Literal["accepted", "needs_review", "rejected", "unchecked"]
CheckOutcome = Literal["passed", "failed", "could_not_start"]


@frozen
class CheckResult:
    """A check that could not start has judged nothing, so it is neither a pass nor the agent's failure."""

    name: str
    kind: Literal["command", "protect", "output", "function", "hook", "rubric", "setup", "original_tests"]
    outcome: CheckOutcome
    output: str = ""
    exit_code: int | None = None


def verdict_of(results: Sequence[CheckResult]) -> Acceptance | None:
    """None: a check is broken, so nothing can be said."""
    outcomes = {result.outcome for result in results}
    if "could_not_start" in outcomes:
        return None
    failed = {result.kind for result in results if result.outcome == "failed"}
    if failed:
        return "needs_review" if failed == {"original_tests"} else "rejected"
    return "accepted" if outcomes else "unchecked"
