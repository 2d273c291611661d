"""Printing lines, tables, JSON and errors. Text from models, tools and files is always escaped by `visible`."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import takewhile
from typing import Any

from tackroom.cli.server_url import server_flag
from tackroom.core.errors import AlreadyAnswered, SessionBusy, TackroomError, UsageError
from tackroom.core.util.text import INVISIBLE, shell_word, visible

Piece = str | tuple[str, str]


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def one_line(text: str, width: int) -> str:
    flat = visible(" ".join(text[: width * 4].split()))
    return flat if len(flat) <= width else flat[: width - 3] + "..."


@cache
def own_command() -> str:
    """How to call this very tackroom, so that a suggested command can be pasted as printed."""
    if given := os.environ.get("TACKROOM_COMMAND"):
        return shell_word(given)
    if sys.argv[0].endswith("__main__.py"):
        return f"{shell_word(sys.executable)} -m tackroom"
    on_path = shutil.which("tackroom")
    same = on_path and os.path.realpath(on_path) == os.path.realpath(sys.argv[0])
    return "tackroom" if same else shell_word(os.path.abspath(sys.argv[0]))


def as_typed(command: str) -> str:
    """What to type to run a command of this very tackroom, on the same server."""
    return f"{own_command()}{server_flag()} {command}"


class Printer:
    """Prints lines made of plain and styled pieces. Piped, or with NO_COLOR, they come out plain."""

    def __init__(self, *, stderr: bool = False, file: Any = None) -> None:
        from rich.console import Console

        plain: dict[str, Any] = {"color_system": None} if os.environ.get("NO_COLOR") else {}
        self.console = Console(file=file, stderr=stderr, soft_wrap=True, highlight=False, markup=False, **plain)
        if reconfigure := getattr(self.console.file, "reconfigure", None):
            reconfigure(errors="replace")

    def line(self, *pieces: Piece) -> None:
        from rich.text import Text

        safe = [(visible(piece), "") if isinstance(piece, str) else (visible(piece[0]), piece[1]) for piece in pieces]
        if self.console.is_terminal:
            self.console.print(Text.assemble(*safe))
        else:
            try:
                print("".join(text for text, _ in safe), file=self.console.file, flush=True)
            except BrokenPipeError:
                # The reader has left, as `head` does. That is no reason for a session to fail.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self.console.file.fileno())

    def note(self, text: str) -> None:
        self.line((f"note: {text}", "yellow"))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Piece]]) -> None:
        """Print a table. In a terminal the last column is cut to fit."""
        cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
        cells.insert(0, [(title, "dim") for title in header])
        widths = [max(len(row[column][0]) for row in cells) for column in range(len(header) - 1)]
        last_width = max(self.console.width - sum(widths) - 2 * len(widths), 20) if self.console.is_terminal else 200
        for *first, (last, style) in cells:
            padded = [
                (text.ljust(width + 2), cell_style) for (text, cell_style), width in zip(first, widths, strict=True)
            ]
            self.line(*padded, (one_line(last, last_width), style))

    def suggest(self, *commands: tuple[str, str]) -> None:
        """Print commands to run next. Each is what follows `tackroom`, and what it does."""
        width = max(len(command) for command, _ in commands)
        for command, purpose in commands:
            self.line((f"  {as_typed(command.ljust(width))}", "cyan"), (f"  # {purpose}", "dim"))


def print_json(value: object, *, indent: int | None = 2) -> None:
    from pydantic_core import to_jsonable_python

    text = json.dumps(to_jsonable_python(value), indent=indent, ensure_ascii=False)
    # JSON leaves some controls as they are. Escaped, they mean the same and cannot act on a terminal.
    escaped = INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", "\\u007f"), text)
    sys.stdout.buffer.write(escaped.encode() + b"\n")
    sys.stdout.flush()


def error_text(error: Exception, spell: Callable[[str], str] = as_typed) -> str:
    if isinstance(error, OSError):
        return f"{error}. Check that the path exists, that you may use it, and that its disk has room."
    if not isinstance(error, TackroomError):
        return f"tackroom has a bug: {error!r}. Set TACKROOM_DEBUG=1 to see where, and please report it."
    return error.describe(spell)


def report_error(error: Exception) -> int:
    """Print an error with no traceback, and give the exit code."""
    message = error_text(error)
    Printer(stderr=True).line(("error: ", "bold red"), message)
    # What follows `--` is another program's.
    if "--json" in takewhile(lambda word: word != "--", sys.argv):
        print_json({"error": visible(message)})
    return 2 if isinstance(error, UsageError | SessionBusy | AlreadyAnswered) else 1
