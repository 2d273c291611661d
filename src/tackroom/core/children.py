"""What a session needs from the sessions that it delegates to."""

from dataclasses import dataclass
from typing import Literal, Protocol

from tackroom.core.attempts import DiffSize
from tackroom.core.checks import Acceptance
from tackroom.core.frozen import frozen
from tackroom.core.proof import Proof
from tackroom.core.tool import Handoff
from tackroom.core.workspace import Snapshot

# A session, its children, theirs, and theirs.
MAX_DEPTH = 3
# Workflows and judges make children too, so a tree may be deeper than delegation alone goes.
MAX_TREE_DEPTH = 12


@frozen
class Lineage:
    """Where a child comes from. `ancestors` starts with the tree's root, whose agent is the `owner`.

    With an `origin`, it starts from its parent's files, and its change goes back there. Where the root makes several
    attempts, `attempt` is the number of the one that this session is, or works for.
    """

    ancestors: tuple[str, ...]
    call: str
    owner: str
    origin: Snapshot | None = None
    attempt: int | None = None


@dataclass(slots=True)
class Totals:
    """`usd` is None once a request had no price. `estimated`: some of it is a guess or an unsettled reservation."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = 0.0
    sandbox_seconds: float = 0.0
    estimated: bool = False

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.input_tokens + other.input_tokens,
            self.cached_tokens + other.cached_tokens,
            self.output_tokens + other.output_tokens,
            None if self.usd is None or other.usd is None else self.usd + other.usd,
            self.sandbox_seconds + other.sandbox_seconds,
            self.estimated or other.estimated,
        )


@frozen
class ChildReport:
    """How a child stopped. `text` is its answer or its error, and `head` the hash of its latest event.

    It `holds` its parent up when it waits for a person, or for more of a budget that they share. `totals` include its
    own children's. Its files went from `origin` to `snapshot`.
    """

    status: Literal["finished", "failed", "waiting", "paused", "cancelled"]
    reason: str | None = None
    text: str = ""
    verdict: Acceptance | None = None
    detail: str = ""
    holds: bool = False
    totals: Totals | None = None
    head: str | None = None
    origin: Snapshot | None = None
    snapshot: Snapshot | None = None
    warnings: tuple[str, ...] = ()
    steps: int = 0
    diff: DiffSize = DiffSize()
    proof: Proof | None = None


class Children(Protocol):
    async def drive(self, child: str, call: str, handoff: Handoff) -> ChildReport:
        """Start the child, or go on with it, until it stops. Cancelling this leaves it as a crash would."""

    async def has_woken(self, child: str) -> bool:
        """Whether a child that waited no longer does."""

    async def cancel(self, child: str) -> ChildReport | None:
        """None: it never began."""
