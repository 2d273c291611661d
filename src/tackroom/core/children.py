"""Child sessions: their ancestry, their usage totals, and the protocol by which a parent drives them."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tackroom.core.attempts import DiffSize
from tackroom.core.checks import Acceptance
from tackroom.core.frozen import frozen
from tackroom.core.proof import Proof
from tackroom.core.tool import Handoff
from tackroom.core.util.cost import Cost
from tackroom.core.workspace import Snapshot

# A session, its children, theirs, and theirs.
MAX_DEPTH = 3
# Workflows and judges make children too, so a tree may be deeper than delegation alone goes.
MAX_TREE_DEPTH = 12


@frozen
class Lineage:
    """A child session's ancestry."""

    # From the tree's root down to the parent.
    ancestors: tuple[str, ...]
    call: str
    # The name of the root's agent.
    owner: str
    # The parent's snapshot that the child starts from. Where it is set, the child's change goes back to the parent.
    origin: Snapshot | None = None
    # Where the root makes several attempts: the number of the one that this session is, or works for.
    attempt: int | None = None


@dataclass(slots=True)
class Totals:
    """Summed usage: tokens, cost and sandbox time."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    # None once a request had no price.
    usd: float | None = 0.0
    sandbox_seconds: float = 0.0
    # Some of it is an estimate or an unsettled reservation.
    estimated: bool = False
    # Once `usd` is None: the cost of the requests that had a price.
    priced_usd: float = 0.0

    @property
    def cost(self) -> Cost:
        return Cost.of(self.usd, self.priced_usd, self.estimated)

    def add_cost(self, cost: Cost) -> None:
        total = self.cost + cost
        self.usd = None if total.is_partial else total.usd
        self.priced_usd = total.usd if total.is_partial else 0.0
        self.estimated = total.is_estimate

    def __add__(self, other: "Totals") -> "Totals":
        total = Totals(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            sandbox_seconds=self.sandbox_seconds + other.sandbox_seconds,
        )
        total.add_cost(self.cost + other.cost)
        return total


@frozen
class ChildReport:
    """How a child session stopped, as its parent records it."""

    status: Literal["finished", "failed", "waiting", "paused", "cancelled"]
    reason: str | None = None
    # Its answer or its error.
    text: str = ""
    verdict: Acceptance | None = None
    detail: str = ""
    # It blocks its parent, because it waits for a person or for more of a budget that they share.
    holds: bool = False
    # These include its own children's.
    totals: Totals | None = None
    # The hash of its latest event.
    head: str | None = None
    # Its files went from `origin` to `snapshot`.
    origin: Snapshot | None = None
    snapshot: Snapshot | None = None
    warnings: tuple[str, ...] = ()
    steps: int = 0
    diff: DiffSize = DiffSize()
    proof: Proof | None = None


class Children(Protocol):
    """The operations that a running session has on its child sessions."""

    async def drive(self, child: str, call: str, handoff: Handoff) -> ChildReport:
        """Start the child, or go on with it, until it stops. Cancelling this leaves it as a crash would."""

    async def has_woken(self, child: str) -> bool:
        """Whether a child that waited no longer does."""

    async def cancel(self, child: str) -> ChildReport | None:
        """Cancel the child and return its report, or None if it never began."""
