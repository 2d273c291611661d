"""The interface to a running guest, and its implementation for a plain command. `acp_link.py` has the one for ACP."""

import shlex
from collections.abc import Callable, Sequence
from typing import Protocol

from tackroom.core.config.guest import GUEST_TOOL, GuestConfig
from tackroom.core.errors import GuestError
from tackroom.core.frozen import frozen
from tackroom.core.messages import Image
from tackroom.guests.calls import GuestCalls, use_of
from tackroom.guests.gateway import Gateway
from tackroom.journal.events import Warned
from tackroom.runtime.sandbox.program import Program
from tackroom.steps.run import Run

# The end of what it prints is its answer.
ANSWER_BYTES = 2**20
# The kernel takes 128 KiB for one argument or variable.
MAX_TASK_BYTES = 120_000


@frozen
class GuestDeps:
    """What a link needs from its host."""

    run: Run
    calls: GuestCalls
    gateway: Gateway | None
    # Gives the guest's program, not yet started, for a task and for that task with the instructions.
    program: Callable[[str, str], Program]
    mcp_url: str | None


@frozen
class GuestHandshake:
    """What a guest calls itself and its session."""

    name: str
    session: str | None = None
    # Why it lacks its earlier session, if it does.
    not_loaded: str | None = None


class GuestLink(Protocol):
    """The connection to a running guest."""

    @property
    def silent_for(self) -> float:
        """Seconds since a guest that ought to speak has done so."""

    async def open(self) -> GuestHandshake: ...

    async def prompt(self, task: str, full_prompt: str, images: Sequence[Image]) -> str | None:
        """Run one turn, and return the answer, or None where the guest gave none.

        `full_prompt` is the task with the instructions.
        """

    async def cancel(self) -> bool:
        """Ask the guest to end its turn. Returns False if it cannot be asked."""

    async def close(self) -> None: ...


class CommandLink:
    """The `GuestLink` to a plain command. It runs once for each turn, and that whole run is one call."""

    silent_for = 0.0

    def __init__(self, deps: GuestDeps, guest: GuestConfig) -> None:
        self._deps = deps
        self._guest = guest

    async def open(self) -> GuestHandshake:
        return GuestHandshake(self._guest.name, not_loaded="a command starts afresh each time")

    async def prompt(self, task: str, full_prompt: str, images: Sequence[Image]) -> str | None:
        deps = self._deps
        name = self._guest.name
        if len(full_prompt.encode(errors="replace")) > MAX_TASK_BYTES:
            raise GuestError(f"A command can be given {MAX_TASK_BYTES:,} bytes. Put the task in a file, and name that.")
        if images:
            await deps.run.journal.append(Warned("guest", "A command guest is given text alone, and no image."))
        call = await deps.calls.make(use_of(GUEST_TOOL, {"command": shlex.join(self._guest.command)}), "observed")
        # On disk before it starts, as for any call that may have an effect.
        await deps.run.journal.store.sync()
        printed = bytearray()
        size = 0
        async with deps.program(task, full_prompt) as program:
            program.end_input()
            while data := await program.stdout.read(1 << 16):
                printed += data
                size += len(data)
                del printed[:-ANSWER_BYTES]
            await program.exited(None)
        text = printed.decode(errors="replace").strip()
        if size > len(printed):
            text = f"[The first {size - len(printed)} bytes are left out.]\n{text}"
        if program.exit_code is None:
            raise GuestError(f"The guest {name} did not finish. {program.diagnostics()}")
        if program.exit_code:
            program.keep(b"\n" + bytes(printed[-1000:]))
            await deps.calls.finish(call, "failed", program.diagnostics())
            raise GuestError(f"The guest {name} failed. {program.diagnostics()}")
        await deps.calls.finish(call, "succeeded", text)
        if deps.gateway and not self._guest.prints_answer:
            return deps.gateway.last_reply
        return text

    async def cancel(self) -> bool:
        return False

    async def close(self) -> None:
        """Do nothing, since its process ends with its turn."""
