"""The person's terminal, while it is attached to a program in a sandbox.

The program gets a pseudo-terminal of the sandbox's own, and only bytes cross. It may move the cursor and set colours,
as an editor must. It may not send control strings, with which it could set the clipboard, write files or fake links.
"""

import asyncio
import codecs
import contextlib
import os
import re
import signal
from collections.abc import Callable, Iterator

# An ESC passes only as the start of a whole sequence, so what is taken out cannot leave halves that join. The strings
# are OSC, DCS, APC, PM, SOS and screen's title. Their usual terminator, ESC and a backslash, is harmless by itself.
_SEQUENCE = re.compile(
    r"(?P<string>\x1b[\]P_^Xk][^\x07\x18\x1a\x1b\n\x9c]*+\x07?)"
    r"|(?P<allowed>\x1b\[[0-?]*+[ -/]*+[@-~]|\x1b(?!\[)[ -/]*+[0-~])"
    r"|[\x1b\x80-\x9f]"
)
_UNFINISHED = re.compile(r"\x1b(?:(?P<string>[\]P_^Xk])[^\x07\x18\x1a\x1b\n\x9c]*+|(?:\[[0-?]{0,256}+)?[ -/]{0,8}+)\Z")
# Plain text, a visible cursor, and no mouse, focus or paste reports, in case a program was killed with those set.
_RESET = b"\x1b[0m\x1b[?25h\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l"


class ControlStringFilter:
    """Takes control strings out of a program's output, chunk by chunk."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""

    def feed(self, chunk: bytes) -> bytes:
        text = self._held + self._decoder.decode(chunk)
        self._held = ""
        if unfinished := _UNFINISHED.search(text):
            text = text[: unfinished.start()]
            self._held = unfinished[0][:2] if unfinished["string"] else unfinished[0]
        return _SEQUENCE.sub(lambda found: found["allowed"] or "", text).encode()


def size_of(descriptor: int) -> list[int]:
    columns, rows = os.get_terminal_size(descriptor)
    return [rows, columns]


@contextlib.contextmanager
def raw_mode(keyboard: int, screen: int, on_resize: Callable[[], None]) -> Iterator[None]:
    """Pass every key on, Ctrl-C included, and put the terminal back afterwards."""
    loop = asyncio.get_running_loop()
    import termios
    import tty

    settings = termios.tcgetattr(keyboard)
    tty.setraw(keyboard, termios.TCSADRAIN)
    loop.add_signal_handler(signal.SIGWINCH, on_resize)
    try:
        yield
    finally:
        loop.remove_signal_handler(signal.SIGWINCH)
        # A terminal that has hung up takes neither. Unread input is dropped: it may be a reply that the program asked
        # the terminal for, which must not reach the person's own shell.
        with contextlib.suppress(OSError, termios.error):
            os.write(screen, _RESET)
            termios.tcsetattr(keyboard, termios.TCSAFLUSH, settings)
