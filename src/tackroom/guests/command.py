"""A guest that is a plain command. It runs once for each turn, and that whole run is one call."""

import shlex
from collections.abc import Sequence

from tackroom.core.errors import GuestError
from tackroom.core.guest import GUEST_TOOL, GuestConfig
from tackroom.core.messages import Image
from tackroom.guests.calls import use_of
from tackroom.guests.link import Greeting, Ties
from tackroom.journal.events import Warned

# The end of what it prints is its answer.
ANSWER_BYTES = 2**20
# The kernel takes 128 KiB for one argument or variable.
MAX_TASK_BYTES = 120_000


class CommandLink:
    silent_for = 0.0

    def __init__(self, ties: Ties, guest: GuestConfig) -> None:
        self._ties, self._guest = ties, guest

    async def open(self) -> Greeting:
        return Greeting(self._guest.name, not_loaded="a command starts afresh each time")

    async def prompt(self, task: str, whole: str, images: Sequence[Image]) -> str | None:
        ties, name = self._ties, self._guest.name
        if len(whole.encode(errors="replace")) > MAX_TASK_BYTES:
            raise GuestError(f"A command can be given {MAX_TASK_BYTES:,} bytes. Put the task in a file, and name that.")
        if images:
            await ties.run.journal.append(Warned("guest", "A command guest is given text alone, and no image."))
        call = await ties.calls.make(use_of(GUEST_TOOL, {"command": shlex.join(self._guest.command)}), "observed")
        # On disk before it starts, as for any call that may have an effect.
        await ties.run.journal.store.sync()
        printed = bytearray()
        size = 0
        async with ties.program(task, whole) as program:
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
            raise GuestError(f"The guest {name} did not finish. {program.troubles()}")
        if program.exit_code:
            program.keep(b"\n" + bytes(printed[-1000:]))
            await ties.calls.finish(call, "failed", program.troubles())
            raise GuestError(f"The guest {name} failed. {program.troubles()}")
        await ties.calls.finish(call, "succeeded", text)
        return text if self._guest.prints_answer or not ties.gateway else ties.gateway.last_words

    async def cancel(self) -> bool:
        return False

    async def close(self) -> None:
        """Its process ends with its turn."""
