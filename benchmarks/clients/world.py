"""What every `killed_*.py` acts on: two tools and a person, who note all that happens in the file `world.log`.

Such a client is started twice in one folder, with the server's address and then `start` or `resume`.
"""

import asyncio
import sys
from pathlib import Path

URL, RESUMED = sys.argv[1], sys.argv[2] == "resume"
TASK, FOLLOW_UP = "Send the letters.", "Go on."
LOG = Path("world.log")


def note(line: str) -> None:
    with LOG.open("a") as log:
        print(line, file=log)


async def await_the_kill() -> None:
    if not RESUMED:
        note("ready to be killed")
        await asyncio.Event().wait()


async def send(to: str) -> str:
    """Send a letter."""
    if to == "stalls-before":
        await await_the_kill()
    note(f"sent {to}")
    if to == "stalls-after":
        await await_the_kill()
    return f"receipt for {to}"


async def send_if_approved(to: str) -> str:
    """Send a letter that a person must approve."""
    return await send(to)


def approve() -> bool:
    note("approved")
    return True


def was_sent(to: str) -> bool:
    """A person's answer, when a client asks what became of a call."""
    note(f"asked about {to}")
    return f"sent {to}" in LOG.read_text().splitlines()
