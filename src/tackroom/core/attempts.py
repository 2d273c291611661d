"""Best-of-N attempts at one task: what each one runs with, how it ended, and which is best."""

from collections.abc import Sequence
from typing import Literal

from tackroom.core.checks import Acceptance
from tackroom.core.config.guest import GuestConfig
from tackroom.core.frozen import frozen
from tackroom.core.proof import Proof
from tackroom.core.util.cost import Cost
from tackroom.core.util.ids import child_id

# Each attempt has a sandbox and a copy of the project, all at the same time.
MAX_ATTEMPTS = 8
_WORST_FIRST: tuple[Acceptance, ...] = ("rejected", "needs_review", "unchecked", "accepted")


@frozen
class Attempt:
    """The settings in which one attempt may differ from the agent's."""

    model: str
    guest: GuestConfig | None = None


@frozen
class DiffSize:
    """The size of a change. `added` and `removed` count lines, and a binary file has none."""

    files: int = 0
    added: int = 0
    removed: int = 0


@frozen
class AttemptResult:
    """The status and the result of one attempt."""

    number: int
    session: str
    model: str
    guest: str | None
    # `stopped`: another attempt was chosen while this one waited for a person or for more budget.
    status: Literal["running", "interrupted", "finished", "failed", "waiting", "paused", "cancelled", "stopped"]
    reason: str | None = None
    verdict: Acceptance | None = None
    proof: Proof | None = None
    diff: DiffSize = DiffSize()
    steps: int = 0
    cost_usd: float | None = 0.0
    error: str | None = None
    chosen: bool = False
    # As in a session's `usage`.
    known_cost_usd: float = 0.0
    estimated: bool = False

    @property
    def cost(self) -> Cost:
        return Cost.of(self.cost_usd, self.known_cost_usd, self.estimated)


def attempt_session(root: str, number: int) -> str:
    """The id of an attempt's session, which is the same through every resume and follow-up. Numbers start at 1."""
    return child_id(f"{root}-attempt{number}")


def best_of(attempts: Sequence[AttemptResult]) -> AttemptResult | None:
    """The best of the finished attempts, or None if none has finished."""
    return max((attempt for attempt in attempts if attempt.verdict), key=_rank, default=None)


def _rank(attempt: AttemptResult) -> tuple[int, tuple[int, ...], bool, int, int, int]:
    assert attempt.verdict
    diff = attempt.diff
    return (
        _WORST_FIRST.index(attempt.verdict),
        attempt.proof.strength if attempt.proof else (),
        # Where the checks cannot tell them apart, giving up would otherwise be the smallest diff, and always win.
        diff.files > 0,
        -(diff.added + diff.removed),
        -diff.files,
        -attempt.number,
    )
