"""The result of a contract's check, and the evidence that a check may look at."""

from collections.abc import Sequence
from typing import Any, Literal

from tackroom.core.frozen import frozen

# `needs_review`: all passes as delivered, but not with the tests as they were at the base.
Acceptance = Literal["accepted", "needs_review", "rejected", "unchecked"]
CheckOutcome = Literal["passed", "failed", "could_not_start"]


@frozen
class CheckResult:
    """The result of one of a contract's checks.

    A check that could not start has judged nothing, so it is neither a pass nor the agent's failure.
    """

    name: str
    kind: Literal["command", "protect", "output", "function", "hook", "rubric", "setup", "original_tests", "conflict"]
    outcome: CheckOutcome
    output: str = ""
    exit_code: int | None = None


def verdict_of(results: Sequence[CheckResult]) -> Acceptance | None:
    """The verdict that these results add up to, or None if a check could not start."""
    outcomes = {result.outcome for result in results}
    if "could_not_start" in outcomes:
        return None
    failed = {result.kind for result in results if result.outcome == "failed"}
    if failed:
        return "needs_review" if failed == {"original_tests"} else "rejected"
    return "accepted" if outcomes else "unchecked"


@frozen
class CallRecord:
    """A tool call that has ended, as a check sees it. `result` is whole, even where the model saw only a part."""

    agent: str
    tool: str
    arguments: dict[str, Any]
    outcome: str
    result: str
    approved_by: str | None


@frozen
class Evidence:
    """What a session did, for a check to look at.

    It comes from the journal, so nothing in it depends on what the model claims. `calls` includes those of child
    sessions. `urls` are the network requests that were allowed.
    """

    session: str
    task: str
    input: Any
    calls: tuple[CallRecord, ...]
    urls: tuple[str, ...]
    changed_files: tuple[str, ...]

    def succeeded(self, tool: str, /, **arguments: object) -> list[CallRecord]:
        """The calls of that tool that succeeded, with these arguments among theirs."""
        return [
            call
            for call in self.calls
            if (call.tool, call.outcome) == (tool, "succeeded") and arguments.items() <= call.arguments.items()
        ]
