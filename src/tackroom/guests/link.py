"""What the two kinds of guest have in common: one that speaks ACP, and a plain command."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.guests.calls import Calls
from tackroom.guests.gateway import Gateway
from tackroom.runtime.program import Program
from tackroom.steps.run import Run


@frozen
class Ties:
    """`program` gives the guest's program, not yet started, for a task and for that task with the instructions."""

    run: Run
    calls: Calls
    gateway: Gateway | None
    program: Callable[[str, str], Program]
    mcp_url: str | None


@frozen
class Greeting:
    """What a guest calls itself and its session. `not_loaded` says why it lacks its earlier one, if it does."""

    name: str
    session: str | None = None
    not_loaded: str | None = None


class Link(Protocol):
    @property
    def silent_for(self) -> float:
        """Seconds since a guest that ought to speak has done so."""

    async def open(self) -> Greeting: ...

    async def prompt(self, task: str, whole: str, images: Sequence[Image]) -> str | None:
        """One turn: the answer, or None where the guest gave none. `whole` is the task with the instructions."""

    async def cancel(self) -> bool:
        """Ask it to end its turn. False: it cannot be asked."""

    async def close(self) -> None: ...
